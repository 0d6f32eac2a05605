"""Estimates with 95% bootstrap intervals. The unit is a training seed, never an episode."""

import math
from collections.abc import Callable, Sequence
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


def estimate(statistic: Callable[..., np.ndarray], *groups: ArrayLike) -> Estimate:
    """A statistic along the last axis of groups of seeds, each resampled on its own."""
    samples = [np.sort(np.asarray(group, float)) for group in groups]  # whatever the rows' order
    value = float(statistic(*samples))
    if min(map(len, samples)) < 2 or not math.isfinite(value):
        return Estimate(value)
    interval = stats.bootstrap(
        samples,
        lambda *resampled, axis: statistic(*resampled),
        vectorized=True,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, float(interval.low), float(interval.high))


def relative(scores: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Each score's gain over the baseline's mean, as a share of its size: more is always better."""
    centre = baseline.mean(-1, keepdims=True)
    return (scores - centre) / np.where(centre == 0, np.nan, np.abs(centre))


def mean(scores: ArrayLike) -> Estimate:
    return estimate(lambda x: x.mean(-1), scores)


def gain(scores: ArrayLike, baseline: ArrayLike) -> Estimate:
    """The mean's gain over the baseline's, in percent. Both sides' seeds widen the interval."""
    return estimate(lambda x, base: 100 * relative(x, base).mean(-1), scores, baseline)


def normalised_iqm(scores: Sequence[ArrayLike], baselines: Sequence[ArrayLike] = ()) -> Estimate:
    """The mean of the middle half of all tasks' runs, scaled so that each baseline's mean is 1.

    Without baselines, the scores are their own.
    """

    def iqm(*groups: np.ndarray) -> np.ndarray:
        pairs = zip(groups[: len(scores)], groups[-len(scores) :], strict=True)
        pooled = np.concatenate([1 + relative(*pair) for pair in pairs], -1)
        return stats.trim_mean(pooled, 0.25, axis=-1)

    return estimate(iqm, *scores, *baselines)
