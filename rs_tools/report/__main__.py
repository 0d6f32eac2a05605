"""Turn run folders, or the result rows of an earlier report, into tables and figures.

python -m rs_tools.report runs/hopper --out report
python -m rs_tools.report report/rows --out again
"""

import re
from dataclasses import replace
from pathlib import Path

import matplotlib
import pandas as pd

import envs_context as envs
from envs_context import RunError, require
from rs_tools import cli
from rs_tools.report import figures, tables
from rs_tools.report.rows import COLUMNS, Rows, gather, record_trace


def record_traces(folder: Path, runs: pd.DataFrame, rows: Rows) -> pd.DataFrame:
    """For each task, an episode of SAC's and RS-SAC's first seeds in their hardest cell."""
    traces = []
    for task, group in runs[runs.method.isin(["rs-sac", "sac"])].groupby("task"):
        chosen = [best.run.iloc[0] for _, _, best in figures.one_variant_each(group)]
        episodes = rows.episodes[rows.episodes.run.isin(chosen)]
        cell = str(episodes.groupby("cell")["return"].mean().idxmin())
        try:
            traces += [row for run in chosen for row in record_trace(folder, run, cell)]
        except RunError as error:
            print(f"No episode trace for {task}: {error}")
    return pd.DataFrame(traces, columns=COLUMNS["traces"])


def draw(
    runs: pd.DataFrame, rows: Rows, table: pd.DataFrame, shocks: pd.DataFrame, out: Path
) -> None:
    out.mkdir(exist_ok=True)
    for stale in out.glob("task*_*.png"):
        stale.unlink()
    for number, (task, group) in enumerate(runs.groupby("task"), 1):
        stem = "_".join([f"task{number}", *re.findall(r"[\w.-]+", str(task))])[:100]
        for name, figure in {
            "curves": figures.learning_curves(group, rows),
            "grid": figures.grid_returns(group, rows),
            "shocks": figures.shock_returns(group, shocks),
            "beta": figures.beta_trade_off(group, table),
            "trace": figures.episode_trace(group, rows),
        }.items():
            if figure:
                figure.savefig(out / f"{stem}_{name}.png", dpi=120)


def main(folder: Path, /, out: Path = Path("report")) -> None:
    """Build the tables and figures of a comparison.

    Args:
        folder: Any folder with run folders below it, or one that holds result rows (runs.csv).
        out: A new folder, or an earlier report's, for table.md, table.csv, figures/ and rows/.
    """
    require(folder.is_dir(), f"there is no folder {folder}")
    from_rows = (folder / "runs.csv").exists()
    taken = [name for name in ("table.md", "table.csv", "rows") if (out / name).exists()]
    earlier_report = (out / "rows/runs.csv").exists()
    require(
        not taken or earlier_report, f"{out} already has {', '.join(taken)}: give another --out"
    )
    rows = Rows.read(folder) if from_rows else gather(folder)

    runs = tables.score_runs(rows)
    unfinished = rows.runs[rows.runs.status != "finished"]
    missing = [f"{run.run}: {run.status}" for run in unfinished.itertuples()]
    missing += [f"{run}: repeats another run's settings and seed" for run in runs.run[runs.repeat]]
    runs = runs[~runs.repeat]
    if not from_rows:
        rows = replace(rows, traces=record_traces(folder, runs, rows))
    table, iqm = tables.summarise(runs), tables.across_tasks(runs)
    shocks = tables.under_shocks(runs, rows)
    text = tables.markdown(table, iqm, shocks, missing)

    rows.write(out / "rows")
    with envs.replacing(out / "table.csv") as file:
        both = pd.concat([table, iqm.assign(task="all tasks")])
        both.convert_dtypes().to_csv(file, index=False, lineterminator="\n", float_format="%.6g")
    with envs.replacing(out / "table.md", "wb") as file:
        file.write(text.encode())
    with matplotlib.rc_context({"text.parse_math": False}):  # a $ in a setting is only a $
        draw(runs, rows, table, shocks, out / "figures")
    print(f"{text}\nTables, figures and rows are in {out}")


if __name__ == "__main__":
    cli.run(main)
