import numpy as np
import pytest
from support import write_series

import envs_context as envs
from rs_tools.backtest import ledger

COSTS = {"price": 2, "unit_cost": 1, "holding_cost": 0.2, "lost_sale_cost": 0.5, "spoilage": 0.5}


@pytest.mark.parametrize(
    "lead_time, stocks, profits",
    [
        (0, [20, 35, 10, 20, 0], [4, 32.5, 5, 20, -10]),
        (1, [20, 25, 30, 15, 20], [4, 17.5, 14, 12.5, 20]),
        (3, [20, 25, 20, 20, 30], [4, 17.5, 20, 20, 14]),
    ],
)
def test_ledger_matches_a_hand_worked_case(lead_time, stocks, profits):
    """Demand is 10, 40, 20, 20, 20 and orders are 30, 10, 20, 0, 0. Half of what is left spoils.

    The mean demand, 20, is in stock, and is due on each morning before the first order can come.
    On the first day 10 sell at a margin of 1, 5 spoil at 1 each, and 5 are held at 0.2: profit 4.
    """
    write_series("series.csv", range(10), [10, 40, 20, 20, 20, 10, 1, 1, 1, 1])
    task = envs.Inventory("series.csv", "all", lead_time=lead_time, **COSTS)
    orders = iter([30, 10, 20, 0, 0])
    book = ledger.keep(task, lambda _: np.array([next(orders) / 20]), 5)
    assert book.order.tolist() == pytest.approx([30, 10, 20, 0, 0])
    assert book.opening_stock.tolist() == pytest.approx(stocks)
    assert book.profit.tolist() == pytest.approx(profits)


@pytest.mark.parametrize("seed", range(5))
def test_ledger_balances_in_goods_and_in_money(seed):
    rng = np.random.default_rng(seed)
    task = envs.Inventory("lamb", "all", lead_time=seed, **{key: rng.random() for key in COSTS})
    book = ledger.keep(task, lambda _: 3 * rng.random(1), task.end)
    assert np.allclose(book.demand, envs.shipped_demand()["lamb"][1])
    assert np.allclose(book.sales, np.minimum(book.opening_stock, book.demand))
    assert np.allclose(book.opening_stock, book.sales + book.waste + book.closing_stock)
    assert np.allclose(book.opening_stock[1:], (book.closing_stock + book.next_delivery)[:-1])
    assert np.allclose(book.next_delivery[seed:], book.order[: task.end - seed])
    costs = book.cost_of_goods + book.holding_cost + book.lost_sale_cost
    assert np.allclose(book.profit, book.revenue - costs)
    assert book.period.value_counts().to_dict() == {"train": 459, "validation": 153, "test": 153}


def test_next_order_is_from_the_stock_on_hand_and_the_orders_under_way():
    task = envs.Inventory("lamb", "all", lead_time=2)

    def up_to_100(observation):
        return np.array([100 / task.unit - (observation[:3].sum() - observation[-1])])

    assert ledger.next_order(task, up_to_100, 12, [20, 30]) == pytest.approx((12, 38))
