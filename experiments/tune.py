"""Five trials for each method on each task, on the validation grids and with the tuning seeds.

    python experiments/tune.py

SAC's trials go to the discount. The other methods then take SAC's best discount on each task, so
that a comparison with SAC shows the effect of their own term alone.
"""

import pandas as pd
from stages import ALGOS, CRUISE, TASKS, Flags, Stage, Variant, seed_returns, show

import envs_context as envs
from envs_context import require
from rs_tools import cli
from sac_baselines import Args, DomainRandomisation

TUNE = Stage("tune", (6001, 6002), "validation", 10)
DISCOUNTS = dict.fromkeys(CRUISE, (0.97, 0.98, 0.99, 0.995, 0.998))
DISCOUNTS["Ant-cross"] = (0.95, 0.97, 0.98, 0.99, 0.995)
DISCOUNTS["Inventory"] = (0.1, 0.3, 0.5, 0.7, 0.9)  # an order's effects are over in a few days
BETA = 0.1  # the default, for which a radius is chosen
ADVERSARIES = ((BETA, 0.15), (BETA, 0.3), (BETA, 0.6), (BETA, 1.0), (0.03, 1.0))  # beta, radius
BOX_SIZES = (0.25, 0.5, 0.75, 1.0, 1.5)
PROBABILITIES = (0.005, 0.01, 0.02, 0.05, 0.1)
EPSILONS = (0.001, 0.002, 0.005, 0.01, 0.02)


def box(env_id: str, size: float) -> dict[str, list[float]]:
    """DR-SAC's box: at size 0 the nominal setting, and at 1 the validation grid's range."""
    with envs.make_env(env_id, {}) as env:
        ends = DomainRandomisation.validation_range(Args(env_id=env_id))
        nominal = {k: env.get_wrapper_attr(k) for k in ends}
    return {k: [round(x + size * (end - x), 4) for end in ends[k]] for k, x in nominal.items()}


def trials(env_id: str, algo: str) -> dict[str, Flags]:
    """The method's own settings in each trial, by a label that is the same on every task."""
    if algo == "sac":
        return {f"{gamma:g}": {"gamma": gamma} for gamma in DISCOUNTS[env_id]}
    if algo == "rs":
        return {f"{b:g}, {r:g}": {"beta": b, "context_radius": r} for b, r in ADVERSARIES}
    if algo == "dr":
        return {f"{size:g}": {"dr_box": box(env_id, size)} for size in BOX_SIZES}
    name, values = ("pr_probability", PROBABILITIES) if algo == "pr" else ("sc_epsilon", EPSILONS)
    return {f"{value:g}": {name: value} for value in values}


def variants(env_id: str, algo: str, runs: pd.DataFrame) -> dict[str, Variant]:
    shared = {} if algo == "sac" else winner(env_id, "sac", runs).flags
    return {k: Variant(env_id, algo, shared | own) for k, own in trials(env_id, algo).items()}


def returns(env_id: str, algo: str, runs: pd.DataFrame) -> pd.Series:
    """Each trial's average validation return. None is judged before all have every seed."""
    found = {label: one.among(runs) for label, one in variants(env_id, algo, runs).items()}
    whole = all(set(one.seed) == set(TUNE.seeds) for one in found.values())
    require(whole, f"the trials of {algo} on {env_id} are unfinished: run experiments/tune.py")
    return pd.Series({label: one.average.mean() for label, one in found.items()})


def winner(env_id: str, algo: str, runs: pd.DataFrame) -> Variant:
    """The method's best trial on this task."""
    return variants(env_id, algo, runs)[str(returns(env_id, algo, runs).idxmax())]


def default(env_id: str, runs: pd.DataFrame) -> Variant:
    """RS-SAC's trial at the default beta with the highest mean share of each task's best return."""
    by_task = pd.DataFrame({task: returns(task, "rs", runs) for task in TASKS})
    own = variants(env_id, "rs", runs)
    eligible = [label for label, one in own.items() if one.flags["beta"] == BETA]
    return own[str((by_task / by_task.max()).mean(axis=1)[eligible].idxmax())]


def table() -> pd.DataFrame:
    runs, lines = TUNE.scores(), []
    for algo in ALGOS:
        for env_id in TASKS:
            for label, own in trials(env_id, algo).items():
                found = Variant(env_id, algo, own).among(runs)
                if len(found):
                    lines.append((found.method.iloc[0].upper(), label, env_id, seed_returns(found)))
    long = pd.DataFrame(lines, columns=["Method", "Trial", "task", "text"])
    wide = long.pivot(index=["Method", "Trial"], columns="task", values="text")
    return wide.reindex(columns=TASKS).fillna("").reset_index()


def main(env_ids: tuple[str, ...] = TASKS, algos: tuple[str, ...] = ALGOS) -> None:
    """Train what has no rows yet, and print the table."""
    unknown = {*env_ids} - {*TASKS} | {*algos} - {*ALGOS}
    require(not unknown, f"choose among {TASKS} and {ALGOS}, not {sorted(unknown)}")
    for heat in (["sac"], [algo for algo in algos if algo != "sac"]):
        runs = TUNE.scores()
        chosen = [variants(env_id, algo, runs) for env_id in env_ids for algo in heat]
        TUNE.run(one for trial in chosen for one in trial.values())
    show(table())


if __name__ == "__main__":
    cli.run(main)
