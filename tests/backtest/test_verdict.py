import numpy as np
import pandas as pd
import pytest
import scipy.signal

from rs_tools.backtest import verdict


def test_interval_holds_the_truth_when_days_depend_on_each_other():
    noise = np.random.default_rng(0).standard_normal((1000, 250))
    days = 1 + scipy.signal.lfilter([1], [1, -0.7], noise)[:, -150:]
    assert 0.92 < np.mean([x.low < 150 < x.high for x in map(verdict.total, days)]) < 0.97
    assert verdict.total(days[0]).value == pytest.approx(days[0].sum())


@pytest.mark.parametrize(
    "means, words",
    [
        ((3, 0, 0), "RS-SAC wins"),
        ((0, 3, 0), ", SAC wins"),
        ((0, 0, 3), "the base-stock rule wins"),
        ((3, 3.01, 0), "no winner"),
        ((0.02, 0, 0.01), "no winner"),
    ],
)
def test_winner_is_named_only_if_clearly_ahead_of_both_others(means, words):
    noise = np.random.default_rng(0).standard_normal((3, 100))
    days = {"time": range(100), "period": "test"}
    books = zip(verdict.NAMES, means, noise, strict=True)
    ledger = pd.concat(pd.DataFrame(days | {"policy": p, "profit": m + x}) for p, m, x in books)
    assert words in verdict.verdict(verdict.differences(ledger))
