"""Print the tables of docs/performance.md from the raw rows in results/speed/."""

import math
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).resolve().parent.parent / "results/speed"
SBX_STEPS, LAST_EPISODES = 100_000, 10
GOAL_CPU = "AVX512"  # SBX's runs on this processor set the goals for every other


def curves(folder: str) -> pd.DataFrame:
    """Each run's episodes, with the `recent` mean return at each and its subfolder as `group`."""
    runs = []
    for path in sorted((RESULTS / folder).glob("*/*.csv")):
        env_id, contender, seed = path.stem.split("_")
        run = pd.read_csv(path).assign(env_id=env_id, contender=contender, seed=int(seed))
        recent = run["return"].rolling(LAST_EPISODES).mean()
        runs.append(run.assign(group=path.parent.name, recent=recent))
    return pd.concat(runs, ignore_index=True)


def goals(env_id: str) -> list[int]:
    """The mean and the median of SBX's final recent returns with its defaults, rounded down.

    Both are given because on Hopper-v5 the median is only a lunge and a fall.
    """
    runs = curves("race")
    runs = runs[(runs.group == GOAL_CPU) & (runs.env_id == env_id) & (runs.contender == "sbx")]
    finals = runs.groupby("seed").recent.last()
    return [100 * math.floor(value / 100) for value in (finals.mean(), finals.median())]


def spread(values: pd.Series, digits: int = 0) -> str:
    """The median, and the range."""
    middle, low, high = (f"{v:,.{digits}f}" for v in (values.median(), values.min(), values.max()))
    return f"{middle} ({low} to {high})" if values.count() > 1 else middle


def race() -> pd.DataFrame:
    """A run that never reaches the goal counts with its whole length, which flatters it."""
    rows = []
    for (cpu, env_id), runs in curves("race").groupby(["group", "env_id"]):
        for goal in goals(str(env_id)) if "ours" in set(runs.contender) else []:
            by_run = ["contender", "seed"]
            ends = runs[runs.recent >= goal].groupby(by_run).first().assign(reached=1)
            ends = ends.combine_first(runs.groupby(by_run).last().assign(reached=0))
            for contender, seeds in ends.groupby("contender"):
                ratio = seeds.seconds.median() / ends.seconds["ours"].median()
                row = {"cpu": cpu, "task": env_id, "goal": goal, "program": contender}
                row |= {"seeds that reach it": f"{seeds.reached.sum()} of {len(seeds)}"}
                row |= {"steps": spread(seeds.step), "seconds": spread(seeds.seconds)}
                rows.append(row | {"time / ours": f"{ratio:.2f}"})
    return pd.DataFrame(rows)


def throughput() -> pd.DataFrame:
    files = sorted((RESULTS / "throughput").glob("*.csv"))
    timings = pd.concat(pd.read_csv(path).assign(cpu=path.stem) for path in files)
    rows, columns = [], ("cpu", "task", "size", "cores")
    for case, runs in timings.groupby(["cpu", "env_id", "size", "cores"], sort=False):
        rates = runs.pivot(index="round", columns="program", values="steps_per_second")
        for program in runs.program.unique():
            row = dict(zip(columns, case, strict=True)) | {"program": program}
            ratio = "" if program == "ours" else spread(rates.ours / rates[program], 2)
            rows.append(row | {"steps/s": spread(rates[program]), "our SAC's rate / this": ratio})
    return pd.DataFrame(rows)


def quality() -> pd.DataFrame:
    runs = curves("quality").rename(columns={"group": "steps"})
    finals = runs.groupby(["env_id", "steps", "seed"]).recent.last().round()
    return finals.groupby(["env_id", "steps"]).agg([list, "mean"]).round().reset_index()


def endurance() -> pd.DataFrame:
    rows = pd.read_csv(RESULTS / "endurance.csv")
    rows["steps/s"] = (rows.global_step.diff() / rows.seconds.diff()).round()
    return rows[["steps/s", "memory_mb"]].agg(["min", "max"]).reset_index()


def waits() -> pd.DataFrame:
    return pd.read_csv(RESULTS / "waits.csv")


if __name__ == "__main__":
    optional = [endurance] if (RESULTS / "endurance.csv").exists() else []
    for table in (race, throughput, quality, *optional, waits):
        print(f"\n{table.__name__}\n\n{table().to_markdown(index=False, disable_numparse=True)}")
