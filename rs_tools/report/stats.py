"""Estimates with 95% intervals that hold for few seeds. The unit is a seed, never an episode."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


class Estimate(NamedTuple):
    value: float
    low: float = math.nan
    high: float = math.nan

    def spell(self, form: str) -> str:
        """As `1.0 [0.5, 1.5]`, in a format such as ".1f", with only the parts that are known."""
        text = "-" if math.isnan(self.value) else f"{self.value:{form}}"
        return text if math.isnan(self.low) else f"{text} [{self.low:{form}}, {self.high:{form}}]"


def around(value: float, error: float, freedom: float) -> Estimate:
    """Student's interval, from a standard error and its degrees of freedom."""
    half = error * float(stats.t.ppf(0.975, freedom)) if error else 0.0
    return Estimate(float(value), float(value - half), float(value + half))


def mean(scores: ArrayLike) -> Estimate:
    x = np.asarray(scores, float)
    if len(x) < 2:
        return Estimate(float(x.mean()))
    return around(x.mean(), x.std(ddof=1) / math.sqrt(len(x)), len(x) - 1)


def relative(scores: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Each score's gain over the baseline's mean, as a share of its size: more is always better."""
    centre = baseline.mean(-1, keepdims=True)
    return (scores - centre) / np.where(centre == 0, np.nan, np.abs(centre))


def gain(scores: ArrayLike, baseline: ArrayLike) -> Estimate:
    """The mean's gain over the baseline's, in percent. Both sides' seeds widen the interval."""
    x, base = np.asarray(scores, float), np.asarray(baseline, float)
    value = float(100 * relative(x, base).mean())
    if min(len(x), len(base)) < 2 or math.isnan(value):
        return Estimate(value)
    # To first order, the error of a ratio r is that of x - r base, which Welch's interval gives.
    scaled = base * x.mean() / base.mean()
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # equal seeds
        low, high = stats.ttest_ind(x, scaled, equal_var=False).confidence_interval()
    half = 100 * float(np.nan_to_num(high - low)) / 2 / abs(float(base.mean()))
    return Estimate(value, value - half, value + half)


def normalised_iqm(scores: Sequence[ArrayLike], baselines: Sequence[ArrayLike] = ()) -> Estimate:
    """The mean of the middle half of all tasks' runs, scaled so that each baseline's mean is 1.

    Without baselines, the scores are their own.
    """

    def iqm(*groups: np.ndarray, axis: int = -1) -> np.ndarray:
        pairs = zip(groups[: len(scores)], groups[-len(scores) :], strict=True)
        pooled = np.concatenate([1 + relative(*pair) for pair in pairs], axis)
        return stats.trim_mean(pooled, 0.25, axis=axis)

    groups = [np.sort(np.asarray(group, float)) for group in (*scores, *baselines)]
    value, seeds = float(iqm(*groups)), min(map(len, groups))
    if seeds < 2 or not math.isfinite(value):
        return Estimate(value)
    options = {"n_resamples": 999, "method": "percentile", "rng": np.random.default_rng(0)}
    error = stats.bootstrap(groups, iqm, vectorized=True, **options).standard_error
    # Resampling n seeds finds (n - 1) / n of their variance.
    return around(value, error * math.sqrt(seeds / (seeds - 1)), len(groups) * (seeds - 1))
