import math

import numpy as np
import pytest

from rs_tools.report import stats


def test_interval_of_a_mean_matches_the_exact_bootstrap():
    # A resample of five 0s and five 1s is Binomial(10, 1/2) / 10, with these 2.5% quantiles.
    assert stats.mean([0, 1] * 5) == pytest.approx((0.5, 0.2, 0.8))


def test_interval_of_many_seeds_is_the_normal_one():
    scores = np.random.default_rng(0).normal(50, 10, 400)
    half = 1.96 * scores.std() / 20
    assert stats.mean(scores)[1:] == pytest.approx(
        (scores.mean() - half, scores.mean() + half), abs=0.05
    )


def test_one_seed_gives_no_interval():
    for estimate in (
        stats.mean([3]),
        stats.gain([3, 4], [2]),
        stats.normalised_iqm([[3]], [[2, 3]]),
    ):
        assert (
            math.isfinite(estimate.value) and math.isnan(estimate.low) and math.isnan(estimate.high)
        )


def test_gain_counts_the_spread_of_both_sides():
    assert stats.gain([150, 150], [100, 100]) == pytest.approx((50, 50, 50))
    assert stats.gain([120, 180], [100, 100]) == pytest.approx((50, 20, 80))
    assert stats.gain([150, 150], [75, 125]) == pytest.approx((50, 20, 100))


def test_a_smaller_cost_is_a_gain_and_a_zero_baseline_gives_none():
    assert stats.gain([-50, -50], [-100, -100]).value == pytest.approx(50)
    assert math.isnan(stats.gain([1, 2], [0, 0]).value)


def test_iqm_drops_the_outer_quarters_after_normalising_each_task():
    scores = [[10, 11, 12, 900], [0, 1300, 1400, 1500]]  # 1, 1.1, 1.2, 90 and 0, 1.3, 1.4, 1.5
    estimate = stats.normalised_iqm(scores, [[9, 11], [900, 1100]])
    assert estimate.value == pytest.approx(1.25) and estimate.low < 1.25 < estimate.high


def test_baseline_is_resampled_together_with_itself():
    assert stats.normalised_iqm([[90, 110], [1, 3]]) == pytest.approx((1, 1, 1))
