"""The test: each method's best trial, with fresh seeds, on the test grids. Then RS-SAC's ablations.

python benchmarks/compare.py
python -m rs_tools.report results/test --out report    # every method's tables and figures
"""

import json

import pandas as pd
from stages import ALGOS, STEPS, Stage, Variant
from tune import TUNE, winner

from rs_tools import cli, stats, tables

TEST = Stage("test", (1, 2, 3, 4, 5), "test", 20)
ABLATIONS = Stage("ablations", TEST.seeds, "test", 20)
ABLATED_TASK = "Hopper-acc"
ABLATED = {
    "beta": (0.01, 0.03, 0.1, 0.3),
    "context_radius": (0.1, 0.3, 1.0),
    "softmin_temperature": (0.1, 10.0, 100.0),
    "robust_fraction": (1.0,),
}
PAPERS_GAINS = {"HalfCheetah-acc": "+41.8", "Hopper-acc": "+6.4", "Ant-cross": "-0.3"}


def ablations(best: Variant) -> dict[str, Variant]:
    """RS-SAC's best trial, with one setting changed at a time."""
    return {
        tables.spell({name: value}): Variant(best.env_id, "rs", best.flags | {name: value})
        for name, values in ABLATED.items()
        for value in values
        if value != best.flags.get(name)
    }


def against(own: pd.DataFrame, sac: pd.DataFrame) -> dict[str, str]:
    """Some seeds beside SAC's, with 95% intervals."""

    def gain(score: str) -> str:
        return "{:+.1f} [{:+.1f}, {:+.1f}]".format(*stats.gain(own[score], sac[score]))

    collisions = f"{own.collisions.mean():.0f}; {sac.collisions.mean():.0f}".replace("nan; nan", "")
    gains = {"Test grid (%)": gain("average"), "Nominal (%)": gain("nominal")}
    return gains | {"Collisions; SAC's (%)": collisions}


def gains(runs: pd.DataFrame) -> pd.DataFrame:
    """RS-SAC's gains over SAC, beside the paper's."""
    lines = []
    for env_id in STEPS:
        rs, sac = (Variant(env_id, algo).among(runs) for algo in ("rs", "sac"))
        lines.append({"Task": env_id, "Paper (%)": PAPERS_GAINS.get(env_id, "")} | against(rs, sac))
    return pd.DataFrame(lines)


def periods(episodes: pd.DataFrame) -> pd.DataFrame:
    """Inventory's return in the training and test periods, with demand as it was recorded."""
    cells = {"Training period": {}, "Test period": {"period": "test", "demand_scale": 1.0}}
    lines = []
    for algo in ALGOS:
        variant = Variant("Inventory", algo)
        own, line = variant.among(episodes), {"Method": variant.method.upper()}
        for name, cell in cells.items():
            seeds = own.loc[[json.loads(text) == cell for text in own.cell]].groupby("seed")
            line[name] = "{:.2f} [{:.2f}, {:.2f}]".format(*stats.mean(seeds["return"].mean()))
        lines.append(line)
    return pd.DataFrame(lines)


def ablation_table(best: Variant, tested: pd.DataFrame, ablated: pd.DataFrame) -> pd.DataFrame:
    """Each ablation's gains over SAC."""
    sac = Variant(best.env_id, "sac").among(tested)
    lines = [{"Change": "none"} | against(best.among(tested), sac)]
    for label, one in ablations(best).items():
        lines.append({"Change": label} | against(one.among(ablated), sac))
    return pd.DataFrame(lines)


def main() -> None:
    """Train what has no rows yet, and print the tables."""
    tuned = TUNE.scores()
    TEST.run([winner(env_id, algo, tuned) for env_id in STEPS for algo in ALGOS], TEST.seeds)
    best = winner(ABLATED_TASK, "rs", tuned)
    ABLATIONS.run(ablations(best).values(), ABLATIONS.seeds)

    rows, runs = TEST.rows(), TEST.scores()
    ablated = ablation_table(best, runs, ABLATIONS.scores())
    for table in gains(runs), periods(rows.episodes.merge(rows.runs)), ablated:
        print(table.to_markdown(index=False, disable_numparse=True), end="\n\n")


if __name__ == "__main__":
    cli.run(main)
