import math

import numpy as np
import pytest

from rs_tools.report import stats


def test_interval_of_a_mean_is_students():
    half = 2.7764 * math.sqrt(2.5 / 5)  # from a table, for 4 degrees of freedom
    assert stats.mean([1, 2, 3, 4, 5]) == pytest.approx((3, 3 - half, 3 + half), abs=1e-3)


def covered(estimates, truth):
    return np.mean([one.low <= truth <= one.high for one in estimates])


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_intervals_hold_the_truth_95_times_in_100(seeds):
    x, base = np.random.default_rng(seeds).standard_normal((2, 2000, seeds))
    assert 0.93 <= covered(map(stats.mean, 130 + 20 * x), 130) <= 0.97
    assert 0.93 <= covered(map(stats.gain, 130 + 20 * x, 100 + 10 * base, strict=True), 30) <= 0.97
    assert 0.93 <= covered(map(stats.gain, -50 + 3 * x, -100 + 10 * base, strict=True), 50) <= 0.97


def test_interval_of_the_iqm_holds_the_truth_with_five_seeds():
    x, base = np.random.default_rng(0).standard_normal((2, 300, 3, 5))
    assert (
        0.92
        <= covered(map(stats.normalised_iqm, 120 + 15 * x, 100 + 10 * base, strict=True), 1.2)
        <= 0.98
    )


def test_with_one_failed_seed_in_five_the_interval_holds_the_truth_seven_times_in_ten():
    rng = np.random.default_rng(0)
    returns = rng.normal(np.where(rng.random((2000, 5)) < 0.2, 250, 900), 50)
    assert covered(map(stats.mean, returns), 770) == pytest.approx(0.7, abs=0.03)


def test_one_seed_gives_no_interval():
    iqm = stats.normalised_iqm([[3]], [[2, 3]])
    for value, *ends in (stats.mean([3]), stats.gain([3, 4], [2]), iqm):
        assert math.isfinite(value) and all(map(math.isnan, ends))


def test_gain_counts_the_spread_of_both_sides():
    t = 12.7062  # for 1 degree of freedom
    assert stats.gain([150, 150], [100, 100]) == pytest.approx((50, 50, 50))
    assert stats.gain([148, 152], [100, 100]) == pytest.approx((50, 50 - 2 * t, 50 + 2 * t), 1e-4)
    assert stats.gain([150, 150], [98, 102]) == pytest.approx((50, 50 - 3 * t, 50 + 3 * t), 1e-4)


def test_a_smaller_cost_is_a_gain_and_a_zero_baseline_gives_none():
    assert stats.gain([-50, -50], [-100, -100]).value == pytest.approx(50)
    assert math.isnan(stats.gain([1, 2], [0, 0]).value)


def test_iqm_drops_the_outer_quarters_after_normalising_each_task():
    scores = [[10, 11, 12, 900], [0, 1300, 1400, 1500]]  # 1, 1.1, 1.2, 90 and 0, 1.3, 1.4, 1.5
    estimate = stats.normalised_iqm(scores, [[9, 11], [900, 1100]])
    assert estimate.value == pytest.approx(1.25) and estimate.low < 1.25 < estimate.high


def test_baseline_is_resampled_together_with_itself():
    assert stats.normalised_iqm([[90, 110], [1, 3]]) == pytest.approx((1, 1, 1))
