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

CRUISE = ("HalfCheetah-acc", "Hopper-acc")
TASKS = (*CRUISE, "Ant-cross", "Inventory")
ALGOS = trainers.ALGOS
Flags = dict[str, Any]  # a trainer's arguments, as config.json has them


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
    steps: int | None = None  # by default, the task's own

    @property
    def folder(self) -> Path:
        return ROOT / "runs" / self.name

    @property
    def results(self) -> Path:
        return ROOT / "results" / self.name

    def rows(self) -> Rows:
        if (self.results / "runs.csv").exists():
            return Rows.read(self.results)
        return Rows(*(pd.DataFrame(columns=columns) for columns in COLUMNS.values()))

    def scores(self) -> pd.DataFrame:
        """A row for each finished run: its returns, and its collisions and `falls` on the grid (%).

        `distance` is the robot's in a nominal episode, and `lead` is the car's.
        """
        rows = self.rows()
        empty = rows.runs.reindex(columns=[*rows.runs, *tables.SCORES])
        runs = tables.score_runs(rows) if len(rows.runs) else empty
        is_nominal = rows.episodes.grid == "nominal"
        nominal, grid = (rows.episodes[kept].groupby("run") for kept in (is_nominal, ~is_nominal))
        found = {"falls": 100 * grid.fall.mean(), "distance": nominal.distance.mean()}
        return runs.join(pd.DataFrame(found | {"lead": nominal.lead_distance.mean()}), on="run")

    def keep(self) -> None:
        """Add the rows of newly finished runs."""
        if any(self.folder.rglob("evaluation.csv")):
            with filelock.FileLock(self.folder / ".lock"):
                old, new = self.rows(), gather(self.folder)
                if fresh := set(new.runs.run[new.runs.status == "finished"]) - set(old.runs.run):
                    self.add(old, new, fresh)

    def add(self, old: Rows, new: Rows, fresh: set[str]) -> None:
        pairs = zip(vars(old).values(), vars(new).values(), strict=True)
        joined = (pd.concat([one, other[other.run.isin(fresh)]]) for one, other in pairs)
        Rows(*joined).write(self.results)

    def run(self, variants: Iterable[Variant]) -> None:
        """Train every variant with every seed, a seed at a time."""
        cases = itertools.product(self.seeds, variants)
        self.run_cases((one, seed) for seed, one in cases)

    def run_cases(self, cases: Iterable[tuple[Variant, int]]) -> None:
        """Train the runs that have no rows yet."""
        wanted: Flags = {"eval_grid": self.eval_grid, "eval_episodes": self.eval_episodes}
        wanted |= {"total_timesteps": self.steps} if self.steps else {}
        done, planned = self.rows().runs, {}
        for one, seed in cases:
            if seed not in set(one.among(done).seed):
                settings = [f"{k}={' '.join(trainers.words(v))}" for k, v in one.flags.items()]
                case = [one.env_id], [one.algo], [seed], settings
                (job,) = jobs.plan(self.folder, *case, wanted, track=False)
                planned[job.run_dir] = job
        if planned:
            self.train([*planned.values()])

    def train(self, planned: list[jobs.Job]) -> None:
        """One run on each core."""

        def start(job: jobs.Job) -> subprocess.Popen:
            process = job.start()
            self.keep()
            return process

        try:
            pool.finish(planned, start, pool.cores())
        finally:
            self.keep()
