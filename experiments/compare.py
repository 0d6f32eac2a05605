"""The test: each method as tuned, with fresh seeds, on the test grids and under the threats.

python experiments/compare.py                            # the tables, and docs/results.png
python -m rs_tools.report results/test --out report     # worst cells, grids and learning curves
"""

from pathlib import Path

import numpy as np
import pandas as pd
import tune
from matplotlib.figure import Figure
from stages import ALGOS, ROOT, TASKS, Variant, collision_note, return_format, show, spell_return
from threats import CONDITIONS, ThreatStage

import envs_context as envs
from envs_context import require
from rs_sac_continuous import Args
from rs_tools import cli
from rs_tools.report import figures, stats

TEST = ThreatStage("test", tuple(range(7001, 7011)), "test", 20)
FEWER_SEEDS = TEST.seeds[:5]  # for all but RS-SAC's defaults and SAC
RS, SAC, TUNED = "RS-SAC", "SAC", "RS-SAC, tuned"
PAPERS_GAINS = {"HalfCheetah-acc": "+41.8", "Hopper-acc": "+6.4", "Ant-cross": "-0.3"}
type Field = dict[str, dict[str, pd.DataFrame]]  # scores, by task and then by entrant


def entrants(env_id: str, tuned: pd.DataFrame) -> dict[str, Variant]:
    """RS-SAC with its defaults, and then every method's best trial on this task."""
    rs, *others = (tune.winner(env_id, algo, tuned) for algo in ALGOS)
    return {RS: tune.default(env_id, tuned)} | {x.method.upper(): x for x in others} | {TUNED: rs}


def check_defaults(chosen: Variant) -> None:
    """The headline is about the command that users type."""
    with envs.make_env(chosen.env_id, {}) as env:
        typed = vars(Args(gamma=envs.default(env, "gamma")))
    same = chosen.flags.items() <= typed.items()
    require(same, f"the tuning chose {chosen.flags} on {chosen.env_id}: make these the defaults")


def gain(own: pd.DataFrame, sac: pd.DataFrame, condition: str) -> str:
    known = own[condition].notna().all()
    return stats.gain(own[condition], sac[condition]).spell("+.1f") if known else ""


def collisions(own: pd.DataFrame, sac: pd.DataFrame, condition: str) -> str:
    shares = [runs[f"{condition}_collisions"].mean() for runs in (own, sac)]
    return "" if pd.isna(shares[0]) else "{:.1f}; {:.1f}".format(*shares)


def grid_gains(field: Field) -> pd.DataFrame:
    """RS-SAC's gains over SAC on the whole test grid, beside the paper's."""
    lines = []
    for env_id, runs in field.items():
        pair = runs[RS], runs[SAC]
        line = {"Task": env_id, "Paper (%)": PAPERS_GAINS.get(env_id, "")}
        line |= {"Test grid (%)": gain(*pair, "average"), "Nominal (%)": gain(*pair, "nominal")}
        line["Collisions; SAC's (%)"] = collisions(*pair, "average")
        lines.append(line | {"Tuned for the task (%)": gain(runs[TUNED], runs[SAC], "average")})
    return pd.DataFrame(lines)


def threat_gains(field: Field) -> pd.DataFrame:
    """The same under the threat that RS-SAC is built for, and on real data."""
    names = "erratic", "shocks", "cycles", "recorded"
    return pd.DataFrame(
        {"Task": env_id} | {f"{CONDITIONS[x]} (%)": gain(runs[RS], runs[SAC], x) for x in names}
        for env_id, runs in field.items()
    )


def returns(field: Field) -> pd.DataFrame:
    """Each entrant's average return on each task, and its interquartile mean across them."""
    lines, overall = [], {"Task": "All, with SAC as 1"}
    for env_id, runs in field.items():
        form = return_format(runs[SAC].average.mean())
        means = {name: stats.mean(own.average).spell(form) for name, own in runs.items()}
        lines.append({"Task": env_id} | means)
    sac = [runs[SAC].average for runs in field.values()]
    for name in field[TASKS[0]]:
        # A tuned trial that is also the default has more seeds, which must not weigh more.
        seeds = min(len(runs[name]) for runs in field.values())
        scores = [runs[name].sort_values("seed").average[:seeds] for runs in field.values()]
        overall[name] = stats.normalised_iqm(scores, () if name == SAC else sac).spell(".2f")
    return pd.DataFrame([*lines, overall])


def by_condition(field: Field) -> pd.DataFrame:
    """Each entrant's mean return and collisions in every condition that a task has."""
    lines = []
    for env_id, runs in field.items():
        for condition, title in CONDITIONS.items():
            if runs[SAC][condition].notna().all():
                line = {"Task": env_id, "Condition": title}
                for name, own in runs.items():
                    note = collision_note(own[f"{condition}_collisions"].mean())
                    line[name] = spell_return(own[condition].mean()) + note
                lines.append(line)
    return pd.DataFrame(lines)


def figure(field: Field) -> Figure:
    """A panel for each task, with a dot for each seed."""
    drawing = Figure((2.7 * len(field), 3), layout="constrained")
    panels = drawing.subplots(1, len(field))
    for axes, (env_id, runs) in zip(panels, field.items(), strict=True):
        scores = {name: own.average for name, own in runs.items() if name != TUNED}
        for x, (name, own) in enumerate(scores.items()):
            colour, (mean, low, high) = figures.COLOURS[name.lower()], stats.mean(own)
            axes.bar(x, high - low, 0.7, low, color=colour, alpha=0.2)
            axes.hlines(mean, x - 0.35, x + 0.35, colour)
            axes.plot(x + np.linspace(-0.2, 0.2, len(own)), own, ".", color=colour)
        axes.set_xticks(range(len(scores)), [name.split("-")[0] for name in scores])
        axes.set(title=env_id, ylim=(min(0, axes.get_ylim()[0]), 1.1 * axes.get_ylim()[1]))
    panels[0].set_ylabel("average return on the test grid")
    return drawing


def tested() -> Field:
    """Every entrant's scores, after training whatever has no rows yet."""
    tuned = tune.TUNE.scores()
    chosen = {env_id: entrants(env_id, tuned) for env_id in TASKS}
    for own in chosen.values():
        check_defaults(own[RS])
    TEST.run_cases(
        (one, seed)
        for seed in TEST.seeds
        for own in chosen.values()
        for name, one in own.items()
        if name in (RS, SAC) or seed in FEWER_SEEDS
    )
    runs = TEST.scores()
    return {task: {k: one.among(runs) for k, one in own.items()} for task, own in chosen.items()}


def main(plot: Path = ROOT / "docs/results.png") -> None:
    """Train what has no rows yet, print the tables, and draw the figure."""
    field = tested()
    show(grid_gains(field), threat_gains(field), returns(field), by_condition(field))
    figure(field).savefig(plot, dpi=120)


if __name__ == "__main__":
    cli.run(main)
