"""Who earned more in the test period, and whether the difference is more than chance."""

import itertools

import numpy as np
import pandas as pd

from rs_tools.report import stats

NAMES = {"rs": "RS-SAC", "sac": "SAC", "base-stock": "the base-stock rule"}


def total(daily: np.ndarray) -> stats.Estimate:
    """The sum of days that depend on their neighbours. Long stretches of them hardly do."""
    stretches = np.array_split(daily, np.clip(len(daily) // 14, 2, 8))
    return stats.mean([len(stretches) * stretch.sum() for stretch in stretches])


def differences(ledger: pd.DataFrame) -> pd.DataFrame:
    """A row for each pair of policies: how much more the first earned, with its 95% interval."""
    profits = ledger[ledger.period == "test"].pivot(index="time", columns="policy", values="profit")
    pairs = itertools.combinations(NAMES, 2)
    rows = [(*pair, *total((profits[pair[0]] - profits[pair[1]]).to_numpy())) for pair in pairs]
    return pd.DataFrame(rows, columns=["policy", "against", "difference", "low", "high"])


def winner(table: pd.DataFrame) -> str | None:
    """The policy that has beaten both of the others, each by an interval that excludes 0."""
    beat = pd.concat([table.policy[table.low > 0], table.against[table.high < 0]])
    return next(iter(beat[beat.duplicated()]), None)


def verdict(table: pd.DataFrame) -> str:
    if policy := winner(table):
        return f"In the test period, {NAMES[policy]} wins."
    return "The test period shows no winner: no policy is clearly ahead of both of the others."
