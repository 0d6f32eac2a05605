"""Six trials for each method, on the validation grids and with the tuning seeds.

    python experiments/tune.py

SAC's trials go to the discount. The other methods then take SAC's best discount on each task, so
that a comparison with SAC shows the effect of their own term alone. Ant-cross is not tuned: it
keeps the default discount, and each method's trial that did best across the other tasks.
"""

import pandas as pd
import qualify
from stages import ALGOS, Flags, Stage, Variant, seed_returns, show, spell_return

import envs_context as envs
from envs_context import require
from rs_tools import cli
from sac_baselines import Args, DomainRandomisation

TUNE = Stage("tune", (211, 212), "validation", 10)
DISCOUNTS = {
    "HalfCheetah-acc": (0.95, 0.97, 0.98, 0.99, 0.995, 0.998),
    "Hopper-acc": (0.95, 0.97, 0.98, 0.99, 0.995, 0.998),
    "Inventory": (0.3, 0.5, 0.7, 0.9, 0.97, 0.99),  # an order's effects are over in a few days
}
ADVERSARIES = [  # beta, radius, temperature
    (0.1, 0.1, 0.1),
    (0.1, 0.3, 0.1),
    (0.1, 1.0, 0.1),
    (0.1, 0.3, 10.0),
    (0.03, 1.0, 0.1),
    (0.01, 1.0, 0.1),
]
BOX_SIZES = (0.1, 0.25, 0.5, 0.75, 1.0, 1.5)
PROBABILITIES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
EPSILONS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05)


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
        names = "beta", "context_radius", "softmin_temperature"
        return {
            "{:g}, {:g}, {:g}".format(*x): dict(zip(names, x, strict=True)) for x in ADVERSARIES
        }
    if algo == "dr":
        return {f"{size:g}": {"dr_box": box(env_id, size)} for size in BOX_SIZES}
    name, values = ("pr_probability", PROBABILITIES) if algo == "pr" else ("sc_epsilon", EPSILONS)
    return {f"{value:g}": {name: value} for value in values}


def variants(env_id: str, algo: str, runs: pd.DataFrame) -> dict[str, Variant]:
    if algo == "sac":
        shared: Flags = {}
    else:
        shared = winner(env_id, "sac", runs).flags
    return {k: Variant(env_id, algo, shared | own) for k, own in trials(env_id, algo).items()}


def returns(env_id: str, algo: str, runs: pd.DataFrame) -> pd.Series:
    """Each trial's average validation return. None is judged before all have every seed."""
    found = {label: one.among(runs) for label, one in variants(env_id, algo, runs).items()}
    whole = all(set(one.seed) == set(TUNE.seeds) for one in found.values())
    require(whole, f"the trials of {algo} on {env_id} are unfinished: run experiments/tune.py")
    return pd.Series({label: one.average.mean() for label, one in found.items()})


def best_overall(algo: str, runs: pd.DataFrame) -> str:
    """The trial with the highest return as a share of the best trial's, averaged over tasks."""
    by_task = pd.DataFrame({env_id: returns(env_id, algo, runs) for env_id in DISCOUNTS})
    return str((by_task / by_task.max()).mean(axis=1).idxmax())


def winner(env_id: str, algo: str, runs: pd.DataFrame) -> Variant:
    """The method as it goes to the test."""
    if env_id in DISCOUNTS:
        return variants(env_id, algo, runs)[str(returns(env_id, algo, runs).idxmax())]
    own = {} if algo == "sac" else trials(env_id, algo)[best_overall(algo, runs)]
    return Variant(env_id, algo, own)


def table() -> pd.DataFrame:
    runs, lines = TUNE.scores(), []
    for algo in ALGOS:
        for env_id in DISCOUNTS:
            for label, own in trials(env_id, algo).items():
                found = Variant(env_id, algo, own).among(runs)
                if len(found):
                    lines.append((found.method.iloc[0].upper(), label, env_id, seed_returns(found)))
    long = pd.DataFrame(lines, columns=["Method", "Trial", "task", "text"])
    wide = long.pivot(index=["Method", "Trial"], columns="task", values="text")
    return wide.fillna("").reset_index()


def hard_cells() -> pd.DataFrame:
    """Each method's best trial beside the specialist, in the same episodes of the hard cell."""
    runs, lines = TUNE.scores(), []
    tuned, qualified = (x.episodes.merge(x.runs) for x in (TUNE.rows(), qualify.QUALIFY.rows()))
    qualified = qualified[qualified.episode < TUNE.eval_episodes]
    for env_id, cell in (case for case in qualify.HARD_CELLS if case[0] in DISCOUNTS):
        best = [winner(env_id, algo, runs) for algo in ALGOS]
        found = {one.method.upper(): one.among(tuned) for one in best}
        found["Specialist"] = qualify.variants(env_id, cell)[1].among(qualified)
        means = {name: qualify.in_cell(own, cell)["return"].mean() for name, own in found.items()}
        lines.append({"Task": env_id} | {name: spell_return(x) for name, x in means.items()})
    return pd.DataFrame(lines)


def main(
    env_ids: tuple[str, ...] = tuple(DISCOUNTS),
    algos: tuple[str, ...] = ALGOS,
    seeds: tuple[int, ...] = TUNE.seeds,
) -> None:
    """Train what has no rows yet, and print the table."""
    for heat in ([a for a in algos if a == "sac"], [a for a in algos if a != "sac"]):
        runs = TUNE.scores()
        chosen = [variants(env_id, algo, runs) for env_id in env_ids for algo in heat]
        TUNE.run((one for trial in chosen for one in trial.values()), seeds)
    show(table())
    if (env_ids, algos, seeds) == (tuple(DISCOUNTS), ALGOS, TUNE.seeds):
        show(hard_cells())


if __name__ == "__main__":
    cli.run(main)
