"""Would a robust policy have served you better than the textbook ordering rule?

    python -m rs_tools.backtest sales.csv --column Bread --out bread

RS-SAC and SAC learn to adjust the rule. The first 60% of the series trains their trials, and the
next 20% chooses among them. The rule and the chosen trials are fitted to both periods. The last 20%
is the test: nothing is learned or chosen from it.
"""

import json
from typing import Annotated

import pandas as pd
import tyro

import envs_context as envs
from envs_context import Inventory, Policy, require
from rs_tools import cli
from rs_tools.backtest import ledger
from rs_tools.backtest.learners import fitted_rule, learn
from rs_tools.backtest.terms import Backtest, check, check_series
from rs_tools.backtest.verdict import differences, verdict
from rs_tools.traces.series import read

MARKER = "backtest.json"


def claim(backtest: Backtest, series: str) -> None:
    """Take a new folder, or one that holds this very backtest, and put the clean series in it."""
    out = backtest.out
    settings = vars(backtest.shop) | {"betas": [*backtest.betas], "seed": backtest.seed}
    settings["total_timesteps"] = backtest.total_timesteps
    for name, text in ((MARKER, json.dumps(settings, indent=2)), ("series.csv", series)):
        same = not (out / name).exists() or (out / name).read_bytes() == text.encode()
        require(same, f"{out} holds a backtest with another {name}: give another --out")
        empty = not any(out.glob("[!.]*"))
        require(empty or (out / MARKER).exists(), f"{out} is in use: give another --out")
        out.mkdir(parents=True, exist_ok=True)
        with envs.replacing(out / name, "wb") as file:
            file.write(text.encode())


def next_orders(backtest: Backtest, task: Inventory, policies: dict[str, Policy]) -> pd.DataFrame:
    rows = []
    for name, policy in policies.items():
        stock, order = ledger.next_order(task, policy, backtest.stock_on_hand, backtest.on_order)
        rows.append({"policy": name, "stock_on_hand": stock, "next_order": order})
    return pd.DataFrame(rows)


def main(backtest: Annotated[Backtest, tyro.conf.arg(name="")]) -> None:
    check(backtest)
    series, out = read(backtest.source), backtest.out
    print(series.summary, flush=True)
    check_series(series, backtest.shop)
    claim(backtest, series.csv())
    task = Inventory(str(out / "series.csv"), "all", **vars(backtest.shop))
    rule = fitted_rule(backtest, task)
    policies, tried = learn(backtest, rule)
    policies["base-stock"] = rule

    books = {
        name: ledger.keep(task, policy, task.end).set_axis(series.values.index)
        for name, policy in policies.items()
    }
    daily = pd.concat(books, names=["policy", "time"]).reset_index()
    summary, orders = ledger.summarise(daily), next_orders(backtest, task, policies)
    tables = {"summary": summary, "ledger": daily, "trials": tried, "next_order": orders}
    tables["differences"] = compared = differences(daily)
    for name, table in tables.items():
        with envs.replacing(out / f"{name}.csv") as file:
            table.to_csv(file, index=False, lineterminator="\n", float_format="%.12g")
    with envs.replacing(out / "backtest.png", "wb") as picture:
        ledger.plot(daily, backtest.source.column or "Rows").savefig(picture, format="png", dpi=120)

    shown = summary.assign(fill_rate=100 * summary.fill_rate).rename(
        columns={"fill_rate": "fill %"}
    )
    whose = "each policy's own in the ledger" if backtest.stock_on_hand is None else "as given"
    print(
        shown.to_markdown(index=False, floatfmt=",.1f"),
        f"Chosen by validation profit: {' and '.join(tried.run[tried.chosen])}.",
        "Differences in test profit, with 95% intervals:",
        compared.to_markdown(index=False, floatfmt="+,.2f"),
        verdict(compared),
        f"The order to place at the close of the last {series.unit} (--stock-on-hand: {whose}):",
        orders.to_markdown(index=False, floatfmt=",.2f"),
        f"The summary, daily ledger and plot are in {out}",
        sep="\n\n",
    )


if __name__ == "__main__":
    cli.run(main)
