"""Print the tables of docs/performance.md from the raw rows in results/speed/."""

from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).resolve().parent.parent / "results/speed"


def spread(values: pd.Series, digits: int = 0) -> str:
    """The median, and the range."""
    middle, low, high = (f"{v:,.{digits}f}" for v in (values.median(), values.min(), values.max()))
    return f"{middle} ({low} to {high})" if values.count() > 1 else middle


def throughput() -> pd.DataFrame:
    rows = []
    for (cpu, group), runs in pd.read_csv(RESULTS / "throughput.csv").groupby(["cpu", "group"]):
        rates = runs.pivot(index="round", columns="program", values="steps_per_second")
        for program in runs.program.unique():
            row = {"cpu": cpu, "group": group, "program": program}
            ratio = "" if program == "ours" else spread(rates.ours / rates[program], 2)
            rows.append(row | {"steps/s": spread(rates[program]), "our SAC's rate / this": ratio})
    return pd.DataFrame(rows)


def endurance() -> pd.DataFrame:
    rows = pd.read_csv(RESULTS / "endurance.csv")
    rows["steps/s"] = (rows.global_step.diff() / rows.seconds.diff()).round()
    return rows[["steps/s", "memory_mb"]].agg(["min", "max"]).reset_index()


def gpu() -> pd.DataFrame:
    return pd.read_csv(RESULTS / "gpu.csv")


def first_run() -> pd.DataFrame:
    return pd.read_csv(RESULTS / "first_run.csv")


def waits() -> pd.DataFrame:
    return pd.read_csv(RESULTS / "waits.csv")


if __name__ == "__main__":
    optional = [endurance] if (RESULTS / "endurance.csv").exists() else []
    for table in (throughput, gpu, *optional, first_run, waits):
        print(f"\n{table.__name__}\n\n{table().to_markdown(index=False, disable_numparse=True)}")
