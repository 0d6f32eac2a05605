"""Run an ordering policy through a whole demand series, and keep its books in the user's units."""

from collections.abc import Sequence

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from envs_context import Episode, Inventory, Policy

PERIODS = ("train", "validation", "test")
COLOURS = {"rs": "#D55E00", "sac": "#0072B2", "base-stock": "#009E73"}


def keep(task: Inventory, policy: Policy, days: int) -> pd.DataFrame:
    """A row for each of the first `days` days. Stock carries over from one period to the next."""
    episode, rows = Episode(task, seed=0), []
    for _ in range(days):
        profit = episode.step(policy(episode.observation))
        rows.append(episode.info | {"profit": profit})
    day = task.unit * pd.DataFrame(rows)
    starts = {task.span(period, task.end)[0]: period for period in PERIODS}
    return pd.DataFrame(
        {
            "period": day.index.to_series().map(starts).ffill(),
            "opening_stock": day.stock,
            "demand": day.demand,
            "sales": day.sales,
            "lost_sales": day.demand - day.sales,
            "waste": day.waste,
            "closing_stock": day.carried,
            "order": day.order,
            "next_delivery": day.delivery,
            "revenue": task.price * day.sales,
            "cost_of_goods": task.unit_cost * (day.sales + day.waste),
            "holding_cost": task.holding_cost * day.carried,
            "lost_sale_cost": task.lost_sale_cost * (day.demand - day.sales),
            "profit": day.profit,
        }
    )


def summarise(ledger: pd.DataFrame) -> pd.DataFrame:
    """A row for each policy and period."""
    periods = ledger.groupby(["policy", "period"], sort=False)
    table = periods[["profit", "waste", "demand", "sales"]].sum()
    table.insert(1, "fill_rate", (table.sales / table.demand).fillna(1.0))
    return table.assign(days=periods.size()).reset_index()


def next_order(
    task: Inventory, policy: Policy, on_hand: float | None, on_order: Sequence[float] | None
) -> tuple[float, float]:
    """The stock left after the last day's sales (by default the policy's), and its order."""
    keep(task, policy, task.end - 1)
    if on_hand is not None:
        task.stock = task.context + on_hand / task.unit
        task.under_way = [order / task.unit for order in on_order or ()]
    left = max(task.stock - task.context, 0)
    return task.unit * left, task.unit * float(policy(task.observe())[0])


@matplotlib.rc_context({"date.converter": "concise"})
def plot(ledger: pd.DataFrame, title: str) -> Figure:
    figure = Figure((9, 8), layout="constrained")
    history, stock, profit = figure.subplots(3)
    books = {name: rows.set_index("time") for name, rows in ledger.groupby("policy", sort=False)}
    rule = books["base-stock"]
    for period, grey in zip(PERIODS, ("0.7", "0.45", "0.1"), strict=True):
        history.plot(rule.demand[rule.period == period], color=grey, lw=0.7, label=period)
    history.set_ylabel("demand")
    history.set_title(title, parse_math=False)

    test = rule.period == "test"
    recent = np.flatnonzero(test)[-56:]
    stock.plot(rule.demand.iloc[recent], "k.", label="demand")
    for name, book in books.items():
        look = {"color": COLOURS[str(name)], "label": name}
        stock.plot(book.opening_stock.iloc[recent], drawstyle="steps-mid", lw=1, **look)
        profit.plot((book.profit - rule.profit)[test].cumsum(), **look)
    stock.set(ylabel="opening stock", title="The end of the test period")
    profit.set(ylabel="profit so far, less the rule's", title="The test period")
    for axes in figure.axes:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure
