"""The learners' task in a backtest: each day, raise or lower the base-stock rule's target."""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.spaces import Box

from envs_context import Inventory, Policy, Step, grid, require
from rs_tools.backtest.base_stock import BaseStock

ENV_ID = "rs_tools.backtest.adjusted_rule:AdjustedRule"


class AdjustedRule(gym.Wrapper):
    """The rule's `Inventory`, seen as departures from the rule's forecast.

    State:    how far the stock and each order under way exceed the forecast for their day, and
              the forecast's recent errors, smoothed over about 4 and 20 days. Quantities are in
              units of a day's forecast demand, so a level never seen in training looks familiar.
    Context:  today's demand less its forecast.
    Action:   a factor within 1 +- REACH on the stock that the rule aims for.
    Reward:   profit, less that of a shop which stocks exactly the demand. No order changes the
              second term, but it is most of profit's noise.
    """

    REACH = 0.15
    context_keys = (-1,)
    disturbance_grids = {period: grid(period=[period]) for period in ("validation", "test")}

    def __init__(self, rule: BaseStock) -> None:
        super().__init__(rule.task)
        self.rule = rule
        task = self.task = rule.task
        # Row t is the evening before's, so that nothing but the context depends on day t's demand.
        self.forecasts = np.array([np.ones(task.cycle), *rule.forecasts[:-1]])
        self.level = self.forecasts.mean(1).clip(min=0.1)  # demand may pause altogether
        expected = self.forecasts[np.arange(len(task.demand)), task.season]
        errors = pd.Series((task.demand - expected) / self.level)
        smoothed = [errors.ewm(alpha=rate).mean().shift(fill_value=0) for rate in (0.25, 0.05)]
        self.recent_errors = np.column_stack(smoothed)

        known = errors[: task.span("train", task.length)[1]]
        self.context_space = Box(known.min(), known.max(), (1,), np.float64)
        self.action_space = Box(1 - self.REACH, 1 + self.REACH, (1,), np.float64)
        self.observation_space = Box(-np.inf, np.inf, (task.lead_time + 4,), np.float64)

    def observe(self) -> np.ndarray:
        task, day = self.task, self.task.day
        expected = self.forecasts[
            day, (task.season[day] + np.arange(1 + task.lead_time)) % task.cycle
        ]
        surplus = ([task.stock, *task.under_way] - expected) / self.level[day]
        error = (task.context - expected[0]) / self.level[day]
        return np.array([*surplus, *self.recent_errors[day], error])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        info = self.task.reset(seed=seed)[1]
        return self.observe(), info

    def step(self, action: np.ndarray) -> Step:
        task, level = self.task, self.level[self.task.day]
        _, profit, terminated, truncated, info = task.step(self.rule.order(action[0]))
        reward = (profit - (task.price - task.unit_cost) * info["demand"]) / level
        return self.observe(), reward, terminated, truncated, info

    def ordering(self, policy: Policy) -> Policy:
        """A policy of this task, as one that places orders in the `Inventory` beneath."""
        return lambda _: self.rule.order(policy(self.observe())[0])


def build(level_rate: float, weekday_rate: float, cover: float, **shop: Any) -> AdjustedRule:
    task = Inventory(**shop)
    require(task.demand_scale == task.scale_spread == 1, "the rule's demand cannot be scaled")
    return AdjustedRule(BaseStock(task, level_rate, weekday_rate, cover))


gym.register(ENV_ID.split(":")[1], f"{__name__}:build")
