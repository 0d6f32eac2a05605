"""The test: each method's best trial, with fresh seeds, on the test grids.

python experiments/compare.py                            # the tables, and docs/results.png
python -m rs_tools.report results/test --out report     # worst cells, grids and learning curves
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from stages import (
    ALGOS,
    ROOT,
    STEPS,
    Stage,
    Variant,
    collision_note,
    return_format,
    show,
    spell_return,
)
from tune import TUNE, winner

from rs_tools import cli
from rs_tools.report import figures, stats, tables

TEST = Stage("test", (1, 2, 3, 4, 5), "test", 20)
PAPERS_GAINS = {"HalfCheetah-acc": "+41.8", "Hopper-acc": "+6.4", "Ant-cross": "-0.3"}
PAPERS_MARGINS = {"HalfCheetah-acc": "+10.0", "Hopper-acc": "+2.8", "Ant-cross": "-0.3"}


def scores(stage: Stage) -> pd.DataFrame:
    """The stage's runs, each with `falls` on the grid (%), nominal `distance` and the car's."""
    runs, episodes = stage.scores(), stage.rows().episodes
    nominal = episodes.grid == "nominal"
    falls = 100 * episodes[~nominal].groupby("run").fall.mean()
    distance = episodes[nominal].groupby("run").distance.mean()
    lead = episodes[nominal].groupby("run").lead_distance.mean()
    found = {"falls": falls, "distance": distance, "lead": lead}
    return runs.assign(**{name: runs.run.map(values) for name, values in found.items()})


def whole(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs of the methods that have every seed on a task. No figure rests on fewer."""
    return runs[runs.groupby(["task", "variant"]).seed.transform("size") == len(TEST.seeds)]


def against(own: pd.DataFrame, sac: pd.DataFrame) -> dict[str, str]:
    """Some seeds beside SAC's."""
    collisions = f"{own.collisions.mean():.0f}; {sac.collisions.mean():.0f}".replace("nan; nan", "")
    return {
        "Test grid (%)": stats.gain(own.average, sac.average).spell("+.1f"),
        "Nominal (%)": stats.gain(own.nominal, sac.nominal).spell("+.1f"),
        "Collisions; SAC's (%)": collisions,
    }


def gains(runs: pd.DataFrame) -> pd.DataFrame:
    """RS-SAC's gains over SAC, beside the paper's."""
    lines = []
    for env_id in STEPS:
        rs, sac = (Variant(env_id, algo).among(runs) for algo in ("rs", "sac"))
        if len(rs) and len(sac):
            paper = PAPERS_GAINS.get(env_id, "")
            lines.append({"Task": env_id, "Paper (%)": paper} | against(rs, sac))
    return pd.DataFrame(lines)


def margins(runs: pd.DataFrame) -> pd.DataFrame:
    """RS-SAC's gain over the best of the other four, on the tasks that have all five."""
    lines = []
    for env_id in STEPS:
        rs, *others = (Variant(env_id, algo).among(runs) for algo in ALGOS)
        if all(map(len, [rs, *others])):
            best = tables.best_variant(pd.concat(others))
            line = {"Task": env_id, "Paper (%)": PAPERS_MARGINS.get(env_id, "")}
            line |= {"Best baseline": best.variant.iloc[0]}
            lines.append(line | {"Gain (%)": stats.gain(rs.average, best.average).spell("+.1f")})
    return pd.DataFrame(lines)


def returns(runs: pd.DataFrame) -> pd.DataFrame:
    """Each method's average return on each task, and its interquartile mean across them."""
    table: dict[str, dict[str, str]] = {env_id: {} for env_id in STEPS}
    for (env_id, variant), own in runs.groupby(["env_id", "variant"], sort=False):
        text = stats.mean(own.average).spell(return_format(own.average.mean()))
        text += collision_note(own.collisions.mean())
        table[str(env_id)][str(variant)] = text
    table["All, with SAC as 1"] = {
        row.variant: tables.with_interval(row, "iqm", ".2f")
        for _, row in tables.across_tasks(runs).iterrows()
    }
    return pd.DataFrame(table).T.fillna("").reset_index(names="Task")


def by_seed(runs: pd.DataFrame) -> pd.DataFrame:
    """What a mean hides: each run of the robots, from the lowest average return to the highest."""
    names = {"average": "Average return", "distance": "Nominal distance (m)", "falls": "Falls (%)"}
    robots = pd.concat(runs[runs.env_id == env_id] for env_id in STEPS).dropna(subset="falls")
    lines = []
    for (env_id, variant), own in robots.groupby(["env_id", "variant"], sort=False):
        line, own = {"Task": env_id, "Method": variant}, own.sort_values("average")
        for column, name in names.items():
            line[name] = "; ".join(f"{x:z,.0f}" for x in own[column])
        lines.append(line)
    return pd.DataFrame(lines)


def periods(episodes: pd.DataFrame) -> pd.DataFrame:
    """Inventory's return in the training and test periods, with demand as it was recorded."""
    cells = {"Training period": {}, "Test period": {"period": "test", "demand_scale": 1.0}}
    lines = []
    for variant, own in episodes[episodes.env_id == "Inventory"].groupby("variant", sort=False):
        line = {"Method": variant}
        for name, cell in cells.items():
            seeds = own.loc[[json.loads(text) == cell for text in own.cell]].groupby("seed")
            line[name] = stats.mean(seeds["return"].mean()).spell(".2f")
        lines.append(line)
    return pd.DataFrame(lines)


def by_severity(episodes: pd.DataFrame) -> pd.DataFrame:
    """Mean returns for each value of the grid's last keyword: the noise, or the demand's scale."""
    episodes = episodes[episodes.cell != "{}"]
    level = [tables.spell(dict([json.loads(text).popitem()])) for text in episodes.cell]
    cells = episodes.assign(Task=episodes.env_id, Level=level).groupby(["Task", "Level", "variant"])
    means = cells[["return", "collision"]].mean()
    text = means["return"].map(spell_return) + (100 * means.collision).map(collision_note)
    wide = text.unstack()[episodes.variant.unique()]
    return wide.reindex(list(STEPS), level="Task").fillna("").reset_index()


def figure(runs: pd.DataFrame) -> Figure:
    """A panel for each task, with a dot for each seed."""
    tasks = [env_id for env_id in STEPS if env_id in set(runs.env_id)]
    drawing = Figure((2.7 * len(tasks), 3), layout="constrained")
    panels = drawing.subplots(1, len(tasks), squeeze=False)[0]
    for axes, env_id in zip(panels, tasks, strict=True):
        methods = dict(iter(runs[runs.env_id == env_id].groupby("method", sort=False)))
        for x, (method, own) in enumerate(methods.items()):
            colour, (mean, low, high) = figures.COLOURS[str(method)], stats.mean(own.average)
            axes.bar(x, high - low, 0.7, low, color=colour, alpha=0.2)
            axes.hlines(mean, x - 0.35, x + 0.35, colour)
            axes.plot(x + np.linspace(-0.2, 0.2, len(own)), own.average, ".", color=colour)
        axes.set_xticks(range(len(methods)), [str(m).split("-")[0].upper() for m in methods])
        axes.set(title=env_id, ylim=(min(0, axes.get_ylim()[0]), 1.1 * axes.get_ylim()[1]))
    panels[0].set_ylabel("average return on the test grid")
    return drawing


def main(
    env_ids: tuple[str, ...] = tuple(STEPS),
    algos: tuple[str, ...] = ALGOS,
    plot: Path = ROOT / "docs/results.png",
) -> None:
    """Train what has no rows yet, print the tables, and draw the figure."""
    tuned = TUNE.scores()
    TEST.run([winner(env_id, algo, tuned) for env_id in env_ids for algo in algos], TEST.seeds)
    runs = whole(scores(TEST))
    episodes = runs.merge(TEST.rows().episodes, on="run")
    show(gains(runs), returns(runs), margins(runs), by_seed(runs))
    show(by_severity(episodes), periods(episodes))
    figure(runs).savefig(plot, dpi=120)


if __name__ == "__main__":
    cli.run(main)
