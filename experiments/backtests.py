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
from rs_tools.backtest.verdict import NAMES, winner
from rs_tools.report import stats

LEAD_TIMES = (1, 3)  # besides 0, which every series has
WITH_LEAD_TIMES = ("store2_product101", "store24_product109", "lamb")


def backtest(series: pd.DataFrame, column: str, lead_time: int) -> pd.DataFrame:
    """The test period's row for each policy, with its difference from the rule."""
    with tempfile.TemporaryDirectory() as scratch:
        file, out = Path(scratch, "series.csv"), Path(scratch, "out")
        series.to_csv(file, index=False)
        command = [sys.executable, "-m", "rs_tools.backtest", str(file), "--column", column]
        command += ["--lead-time", str(lead_time), "--out", str(out)]
        start = time.perf_counter()
        subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
        seconds = round(time.perf_counter() - start)
        names = ("summary", "trials", "differences")
        summary, trials, differences = (pd.read_csv(out / f"{name}.csv") for name in names)
    rows = summary.loc[summary.period == "test", ["policy", "profit", "fill_rate", "waste"]]
    ends = differences.loc[differences.against == "base-stock", ["policy", "low", "high"]]
    rows = rows.merge(ends, how="left").round(4)
    rows["chosen"] = rows.policy.map(trials[trials.chosen].set_index("policy").run)
    rows["winner"] = rows.policy == winner(differences)
    return rows.assign(seconds=seconds, series=column, lead_time=lead_time)


def print_tables(rows: pd.DataFrame) -> None:
    lines = []
    for (lead_time, series), own in rows.groupby(["lead_time", "series"], sort=False):
        own, line = own.set_index("policy"), {"Series": series, "Lead time": lead_time}
        rule = own.profit["base-stock"]
        line["The rule's profit"] = f"{rule:,.0f}"
        for policy in ("rs", "sac"):
            gains = own.profit[policy] - rule, own.low[policy], own.high[policy]
            estimate = stats.Estimate(*(100 * gain / abs(rule) for gain in gains))
            line[f"{NAMES[policy]} (%)"] = estimate.spell("+.1f")
        lines.append(line | {"Winner": "".join(NAMES[name] for name in own.index[own.winner])})
    print(pd.DataFrame(lines).to_markdown(index=False, disable_numparse=True))

    for lead_time, own in rows.groupby("lead_time"):
        profits = own.pivot(index="series", columns="policy", values="profit")
        print(f"\nLead time {lead_time}. Highest:", profits.idxmax(axis=1).value_counts().to_dict())
        profits["the better"] = profits[["sac", "base-stock"]].max(axis=1)
        for one, other in (("rs", "base-stock"), ("sac", "base-stock"), ("rs", "the better")):
            gains = 100 * (profits[one] - profits[other]) / profits[other].abs()
            spread = f"lowest {gains.min():+.1f}, within 1% on {(gains > -1).sum()} of {len(gains)}"
            print(f"{one} over {other} (%): {stats.mean(gains).spell('+.2f')}, {spread}")
        print("Mean fill rate:", own.groupby("policy").fill_rate.mean().round(3).to_dict())


def main(bikes: Path | None = None, rehearse: bool = False) -> None:
    """Run the backtests that have no rows yet.

    Args:
        bikes: day.csv of the UCI Bike Sharing data, whose column `registered` is then added.
        rehearse: Cut each series before its test period, so that a design can be tried freely.
    """
    files = sorted((ROOT / "context_data").glob("*.csv"))
    columns = {name: file for file in files for name in pd.read_csv(file).columns[1:]}
    columns |= {"registered": bikes} if bikes else {}
    cases = [(name, 0) for name in columns]
    cases += [(name, lead_time) for lead_time in LEAD_TIMES for name in WITH_LEAD_TIMES]
    path = ROOT / "results/backtests" / ("rehearsal.csv" if rehearse else "test.csv")
    path.parent.mkdir(exist_ok=True)
    rows = pd.read_csv(path) if path.exists() else pd.DataFrame()
    for column, lead_time in cases:
        if rows.empty or not ((rows.series == column) & (rows.lead_time == lead_time)).any():
            series = pd.read_csv(columns[column])
            days = Inventory.span("before-test" if rehearse else "all", len(series))[1]
            rows = pd.concat([rows, backtest(series[:days], column, lead_time)])
            rows.to_csv(path, index=False)
            print(f"finished {column}, lead time {lead_time}", flush=True)
    print_tables(rows)


if __name__ == "__main__":
    tyro.cli(main)
