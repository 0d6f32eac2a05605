"""Backtest every shipped demand series with the defaults, and print the table of docs/backtest.md.

    python experiments/backtests.py --bikes day.csv

Series that have rows in results/backtests/ are skipped: delete the file to run them again.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import tyro

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
from envs_context import Inventory
from rs_tools.report import stats


def backtest(series: pd.DataFrame, column: str) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        file, out = Path(scratch, "series.csv"), f"{scratch}/out"
        series.to_csv(file, index=False)
        command = [sys.executable, "-m", "rs_tools.backtest", str(file), "--column", column]
        start = time.perf_counter()
        subprocess.run([*command, "--out", out], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
        seconds = round(time.perf_counter() - start)
        summary, trials = (pd.read_csv(Path(out, name)) for name in ("summary.csv", "trials.csv"))
    chosen = summary.policy.map(trials[trials.chosen].set_index("policy").run)
    rows = summary[["policy", "period", "profit", "fill_rate", "waste"]].round(4)
    return rows.assign(chosen=chosen, seconds=seconds, series=column).set_index("series")


def print_tables(rows: pd.DataFrame) -> None:
    test = rows[rows.period == "test"]
    profits = test.pivot(columns="policy", values="profit").loc[test.index.unique()]
    table = profits[["rs", "sac", "base-stock"]]
    table = pd.concat([table, table.sum().to_frame("total").T])
    for policy in ("rs", "sac"):
        table[f"{policy} against the rule (%)"] = 100 * (table[policy] / table["base-stock"] - 1)
    table["beta"] = test[test.policy == "rs"].chosen.str.split("=").str[1]
    print(table.fillna("").to_markdown(floatfmt=("", ",.0f", ",.0f", ",.0f", "+.1f", "+.1f", "g")))

    print("\nWins:", profits.idxmax(axis=1).value_counts().to_dict())
    for one, other in (("rs", "base-stock"), ("sac", "base-stock"), ("rs", "sac")):
        gain = stats.mean(100 * (profits[one] / profits[other] - 1))
        print(f"Mean gain of {one} over {other}: " + "{:+.2f}% [{:+.2f}, {:+.2f}]".format(*gain))
    print("Mean fill rate:", test.groupby("policy").fill_rate.mean().round(3).to_dict())
    print("Seconds:", test.seconds.agg(["median", "max"]).to_dict())


def main(bikes: Path | None = None, rehearse: bool = False) -> None:
    """Run the backtests that have no rows yet.

    Args:
        bikes: day.csv of the UCI Bike Sharing data, whose column `registered` is then added.
        rehearse: Cut each series before its test period, so that a design can be tried freely.
    """
    files = sorted((ROOT / "context_data").glob("*.csv"))
    cases = [(file, name) for file in files for name in pd.read_csv(file).columns[1:]]
    path = ROOT / "results/backtests" / ("rehearsal.csv" if rehearse else "test.csv")
    path.parent.mkdir(exist_ok=True)
    rows = pd.read_csv(path, index_col="series") if path.exists() else pd.DataFrame()
    for file, column in cases + ([(bikes, "registered")] if bikes else []):
        if column not in rows.index:
            series = pd.read_csv(file)
            days = Inventory.span("before-test" if rehearse else "all", len(series))[1]
            rows = pd.concat([rows, backtest(series[:days], column)])
            rows.to_csv(path)
            print(f"finished {column}", flush=True)
    print_tables(rows)


if __name__ == "__main__":
    tyro.cli(main)
