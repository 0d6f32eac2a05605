"""A stage of the comparison: runs whose rows go to results/STAGE/ as each one finishes.

Runs that have rows there are skipped, so a stage can be stopped, and can move between machines with
the repository. Delete its rows, and its folder under runs/, to run it again.
"""

import itertools
import json
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
from rs_tools.report import tables
from rs_tools.report.rows import COLUMNS, Rows, gather
from rs_tools.sweep import jobs, pool, trainers

STEPS = {
    "HalfCheetah-acc": 100_000,
    "Hopper-acc": 100_000,
    "Ant-cross": 150_000,
    "Inventory": 30_000,
}
ALGOS = trainers.ALGOS
Flags = dict[str, Any]  # a trainer's arguments, as config.json has them
# The comparison of the five methods was trained with these in place of today's defaults.
PLAIN_LEARNER: Flags = {"early_updates": 0, "scale_rewards": False, "average_rate": 1.0}
PLAIN_LEARNER |= {"policy_lr": 1e-3, "policy_frequency": 1, "alpha": 0.1}
PLAIN_LEARNER |= {"robust_fraction": 0.125, "softmin_temperature": 0.1}
PLAIN_LEARNER |= {"updates_per_step": 1, "q_lr": 1e-3, "target_entropy": -1}


def return_format(mean_return: float) -> str:
    return ",.0f" if mean_return > 99 else ",.1f"


def spell_return(mean_return: float) -> str:
    return format(mean_return, return_format(mean_return))


def collision_note(percent: float) -> str:
    """What follows a return in a table: nothing, on a task without collisions."""
    return "" if pd.isna(percent) else f" ({percent:.0f}%)"


def seed_returns(runs: pd.DataFrame) -> str:
    """Each seed's average return over the grid, and the share of collisions."""
    returns = "; ".join(map(spell_return, runs.sort_values("seed").average))
    return returns + collision_note(runs.collisions.mean())


def show(*frames: pd.DataFrame) -> None:
    for frame in frames:
        print(frame.to_markdown(index=False, disable_numparse=True), end="\n\n")


@dataclass
class Variant:
    """A method with some settings on a task: all that makes a run, but for its seed."""

    env_id: str
    algo: str
    flags: Flags = field(default_factory=dict)

    @property
    def method(self) -> str:
        return trainers.method_name(self.algo)

    def among(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Its runs in a table of runs."""
        wanted: Flags = {"env_kwargs": {}} | self.flags
        fits = [
            (json.loads(settings) | {"env_kwargs": json.loads(keywords)}).items() >= wanted.items()
            for settings, keywords in zip(runs.settings, runs.env_kwargs, strict=True)
        ]
        runs = runs.loc[fits]
        return runs[(runs.env_id == self.env_id) & (runs.method == self.method)]


@dataclass
class Stage:
    name: str
    seeds: tuple[int, ...]
    eval_grid: str
    eval_episodes: int
    steps: dict[str, int] = field(default_factory=lambda: STEPS)  # other tasks have their default
    learner: Flags = field(default_factory=lambda: PLAIN_LEARNER)  # unless a variant says otherwise

    def rows(self) -> Rows:
        if (ROOT / "results" / self.name / "runs.csv").exists():
            return Rows.read(ROOT / "results" / self.name)
        return Rows(*(pd.DataFrame(columns=columns) for columns in COLUMNS.values()))

    def scores(self) -> pd.DataFrame:
        """A row for each finished run, with its returns and collisions."""
        rows = self.rows()
        empty = rows.runs.reindex(columns=[*rows.runs, *tables.SCORES])
        return tables.score_runs(rows) if len(rows.runs) else empty

    def keep(self) -> None:
        """Add the rows of newly finished runs."""
        folder = ROOT / "runs" / self.name
        if any(folder.rglob("evaluation.csv")):
            with filelock.FileLock(folder / ".lock"):
                old, new = self.rows(), gather(folder)
                fresh = set(new.runs.run[new.runs.status == "finished"]) - set(old.runs.run)
                pairs = zip(vars(old).values(), vars(new).values(), strict=True)
                joined = (pd.concat([one, other[other.run.isin(fresh)]]) for one, other in pairs)
                Rows(*joined).write(ROOT / "results" / self.name)

    def run(self, variants: Iterable[Variant], seeds: Iterable[int]) -> None:
        """Train every variant with every seed, a seed at a time."""
        self.run_cases((one, seed) for seed, one in itertools.product(seeds, variants))

    def run_cases(self, cases: Iterable[tuple[Variant, int]]) -> None:
        """Train the runs that have no rows yet, one on each core."""
        done, planned = self.rows().runs, {}
        for one, seed in cases:
            if seed not in set(one.among(done).seed):
                known = trainers.flags_of(one.algo)
                flags = {k: v for k, v in self.learner.items() if k in known} | one.flags
                settings = [f"{k}={' '.join(trainers.words(v))}" for k, v in flags.items()]
                wanted = {"eval_grid": self.eval_grid, "eval_episodes": self.eval_episodes}
                if one.env_id in self.steps:
                    wanted["total_timesteps"] = self.steps[one.env_id]
                case = [one.env_id], [one.algo], [seed], settings
                (job,) = jobs.plan(ROOT / "runs" / self.name, *case, wanted, track=False)
                planned[job.run_dir] = job
        if not planned:
            return

        def start(job: jobs.Job) -> subprocess.Popen:
            process = job.start()
            self.keep()
            return process

        try:
            pool.finish([*planned.values()], start, pool.cores())
        finally:
            self.keep()
