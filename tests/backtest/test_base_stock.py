import numpy as np
import pytest
from support import write_series

import envs_context as envs
from rs_tools.backtest import base_stock, ledger

WEEK = np.array([10, 10, 20, 20, 40, 60, 0])


def fitted_book(demand, **shop):
    write_series("series.csv", range(len(demand)), demand)
    task = envs.Inventory("series.csv", "all", **shop)
    return ledger.keep(task, base_stock.fit(task, round(0.8 * len(demand))), task.end)


@pytest.mark.parametrize("lead_time", [0, 2])
def test_rule_learns_a_weekly_pattern_with_a_closed_day(lead_time):
    book = fitted_book(np.tile(WEEK, 15), lead_time=lead_time)[-21:]
    assert book.opening_stock.to_numpy() == pytest.approx(book.demand, rel=0.02, abs=0.6)


def test_rule_follows_a_rising_level():
    book = fitted_book(np.tile(WEEK, 20) * np.linspace(1, 4, 140))[-28:]
    assert book.profit.sum() > 0.97 * 0.5 * book.demand.sum()


def test_rule_finds_the_newsvendors_quantile():
    demand = np.random.default_rng(0).uniform(0, 100, 700)
    shop = {"price": 4, "unit_cost": 1, "lost_sale_cost": 0, "spoilage": 1}
    assert fitted_book(demand, **shop).order[-140:].mean() == pytest.approx(75, rel=0.07)


@pytest.mark.parametrize("lead_time, spoilage", [(0, 0.3), (0, 0.02), (2, 0.02)])
def test_on_intermittent_demand_no_fixed_level_beats_the_fitted_rule(lead_time, spoilage):
    rng = np.random.default_rng(lead_time)
    demand = rng.poisson(3, 150) * (rng.random(150) < 0.25)
    fitted = fitted_book(demand, lead_time=lead_time, spoilage=spoilage).profit[:120].sum()
    task = envs.Inventory("series.csv", "all", lead_time=lead_time, spoilage=spoilage)
    for level in np.arange(0, 12, 0.5) / task.unit:

        def order_up_to(_, level=level):
            left = (1 - spoilage) * max(task.stock - task.context, 0)
            return np.array([max(level - left - sum(task.under_way), 0)])

        assert fitted >= ledger.keep(task, order_up_to, 120).profit.sum() - 1e-4
