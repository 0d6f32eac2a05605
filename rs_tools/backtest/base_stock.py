"""The textbook rule for a backtest: order up to a multiple of a weekday-aware forecast."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar

from envs_context import Inventory

LEVEL_RATES = (0.003, 0.01, 0.03, 0.1, 0.3, 0.7)
WEEKDAY_RATES = (0, 0.005, 0.03, 0.1, 0.3)


@dataclass
class BaseStock:
    """Brings the stock expected on the day of delivery up to `cover` times that day's forecast.

    A `weekday_rate` of 0 ignores the weekday. A `level_rate` of 0 gives one fixed level,
    towards which the orders under way count in full.
    """

    task: Inventory
    level_rate: float
    weekday_rate: float
    cover: float

    def __post_init__(self) -> None:
        """Exponential smoothing. Row t of each table uses no demand after day t."""
        demand, season = pd.Series(self.task.demand), self.task.season
        usual = pd.DataFrame(1.0, demand.index, range(self.task.cycle))
        self.forecasts = usual.to_numpy().tolist()
        if self.weekday_rate:
            by_weekday = pd.DataFrame({k: demand.where(season == k) for k in usual})
            usual = by_weekday.ewm(alpha=self.weekday_rate, ignore_na=True).mean().fillna(1.0)
        if not self.level_rate:
            return
        expected = pd.Series(usual.to_numpy()[demand.index, season])
        # Recent demand over what those weekdays usually bring. A ratio of sums lets them be closed.
        seen, due = (x.ewm(alpha=self.level_rate).mean() for x in (demand, expected))
        self.forecasts = usual.mul((seen / due).fillna(1.0), axis=0).to_numpy().tolist()

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        return self.order()

    def order(self, factor: float = 1.0) -> np.ndarray:
        """Today's order, with the stock that it aims for multiplied by `factor`."""
        task = self.task
        forecast, today = self.forecasts[task.day], task.season[task.day]
        left = (1 - task.spoilage) * max(task.stock - task.context, 0)
        if not self.level_rate:
            return np.array([max(factor * self.cover - left - sum(task.under_way), 0)])
        for ahead, delivery in enumerate(task.under_way, 1):
            left = (1 - task.spoilage) * max(
                left + delivery - forecast[(today + ahead) % task.cycle], 0
            )
        wanted = factor * self.cover * forecast[(today + task.lead_time + 1) % task.cycle]
        return np.array([max(wanted - left, 0)])

    def profit(self, days: int) -> float:
        observation, total = self.task.reset(seed=0)[0], 0.0
        for _ in range(days):
            observation, reward, *_ = self.task.step(self(observation))
            total += reward
        return round(total, 6)  # so that a tie does not turn on the units of demand


def best_cover(rule: BaseStock, days: int, ladder: Iterable[float]) -> tuple[float, BaseStock]:
    """The profit and the rule at the best rung of a rising ladder of covers, or next to it."""

    def loss(cover: float) -> float:
        rule.cover = round(float(cover), 9)
        return -rule.profit(days)

    rungs = list(ladder)
    at = int(np.argmin([loss(cover) for cover in rungs]))
    bounds = rungs[max(at - 1, 0)], rungs[min(at + 1, len(rungs) - 1)]
    # Rounding keeps the search on one path in any units of demand and money.
    near = minimize_scalar(lambda x: loss(round(x, 3)), bounds=bounds, options={"xatol": 0.005})
    return -loss(min(rungs[at], round(near.x, 3), key=loss)), rule


def fit(task: Inventory, days: int) -> BaseStock:
    """The rule that earns the most in the first `days` days of the task's whole series."""
    # Profit may have several peaks, at levels that just serve some demand over the lead time.
    needs = pd.Series(task.demand[:days]).rolling(1 + task.lead_time, min_periods=1).sum()
    peaks = needs.quantile(np.linspace(0, 1, 101), "nearest")
    levels = np.union1d(peaks, np.linspace(0, 2 * needs.max(), 41))
    fitted = [best_cover(BaseStock(task, 0, 0, 0), days, levels)]
    for rates in itertools.product(LEVEL_RATES, WEEKDAY_RATES):
        fitted.append(best_cover(BaseStock(task, *rates, 0), days, (0, 1, 3, 20)))
    return max(fitted, key=lambda pair: pair[0])[1]
