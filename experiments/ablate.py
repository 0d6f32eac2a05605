"""RS-SAC's defaults on one task with one setting changed at a time, and two plainer rivals.

python experiments/ablate.py    # the table, and docs/beta.png
"""

from pathlib import Path

import pandas as pd
import tune
from compare import FEWER_SEEDS, RS, SAC, TEST, collisions, entrants, gain, tested
from matplotlib.figure import Figure
from stages import ROOT, Variant, show
from threats import CONDITIONS, ThreatStage

from rs_tools import cli
from rs_tools.report import figures, tables

ABLATIONS = ThreatStage("ablations", FEWER_SEEDS, TEST.eval_grid, TEST.eval_episodes)
TASK, DISTURBED = "Hopper-acc", ("average", "erratic", "shocks")
VALUES = {
    "beta": (0.01, 0.03, 0.3),
    "context_radius": (0.15, 0.3, 0.6, 1.0),
    "softmin_temperature": (10.0, 100.0),
    "robust_fraction": (0.125, 1.0),
}
HORIZON_SHARES = (0.3, 0.1)  # of SAC's own, 1 / (1 - gamma)
SHOCK_RATES = (0.01, 0.1)


def changes(rs: Variant, sac: Variant) -> dict[str, Variant]:
    changed = {
        tables.spell({name: value}): Variant(TASK, "rs", rs.flags | {name: value})
        for name, values in VALUES.items()
        for value in values
        if value != rs.flags.get(name)
    }
    for share in HORIZON_SHARES:
        gamma = round(1 - (1 - sac.flags["gamma"]) / share, 3)
        changed[f"SAC, gamma={gamma}"] = Variant(TASK, "sac", {"gamma": gamma})
    for rate in SHOCK_RATES:  # DR-SAC's box holds in training alone, so the test is the same
        flags = {"env_kwargs": {"shock": "uniform", "shock_rate": 0}}
        flags |= {"dr_box": {"shock_rate": [rate, rate]}}
        changed[f"SAC, trained with shock_rate={rate}"] = Variant(TASK, "dr", sac.flags | flags)
    return changed


def table(found: dict[str, pd.DataFrame], sac: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {"Change": label}
        | {f"{CONDITIONS[x]} (%)": gain(own, sac, x) for x in ("nominal", *DISTURBED)}
        | {"Collisions; SAC's (%)": collisions(own, sac, "average")}
        for label, own in found.items()
    )


def figure(by_beta: dict[float, pd.DataFrame]) -> Figure:
    """What beta buys and costs: mean disturbed return against mean nominal return."""
    means = pd.DataFrame({k: own[["nominal", *DISTURBED]].mean() for k, own in by_beta.items()})
    means = means.T.sort_index()
    drawing = Figure((10, 3), layout="constrained")
    for axes, condition in zip(drawing.subplots(1, 3, sharey=True), DISTURBED, strict=True):
        axes.plot(means.nominal, means[condition], "o-", color=figures.COLOURS["rs-sac"])
        for beta, row in means.iterrows():
            point = row.nominal, row[condition]
            axes.annotate(f"β = {beta:g}", point, (4, 4), textcoords="offset points")
        axes.set(title=CONDITIONS[condition], xlabel="nominal return")
        axes.margins(0.2)
    drawing.axes[0].set_ylabel("disturbed return")
    return drawing


def main(plot: Path = ROOT / "docs/beta.png") -> None:
    """Train what has no rows yet, print the table, and draw the figure."""
    test, chosen = tested()[TASK], entrants(TASK, tune.TUNE.scores())
    changed = changes(chosen[RS], chosen[SAC])
    ABLATIONS.run(changed.values())
    runs = ABLATIONS.scores()
    found = {label: one.among(runs) for label, one in changed.items()}
    show(table({"none": test[RS]} | found, test[SAC]))
    by_beta = {beta: found[tables.spell({"beta": beta})] for beta in VALUES["beta"]}
    figure({0: test[SAC], tune.BETA: test[RS]} | by_beta).savefig(plot, dpi=120)


if __name__ == "__main__":
    cli.run(main)
