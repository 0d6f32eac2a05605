"""Run a stage of an experiment, and keep its rows in results/STAGE/ as each run finishes.

Runs that have rows there are skipped, so a stage can move between machines with the repository.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
from rs_tools import jobs, pool
from rs_tools.rows import COLUMNS, Rows, gather


class Stage:
    def __init__(self, name: str) -> None:
        self.runs, self.results = ROOT / "runs" / name, ROOT / "results" / name

    def rows(self) -> Rows:
        if (self.results / "runs.csv").exists():
            return Rows.read(self.results)
        return Rows(*(pd.DataFrame(columns=columns) for columns in COLUMNS.values()))

    def plan(
        self, env_id: str, algo: str, seeds: Sequence[int], settings: Sequence[str], **wanted: Any
    ) -> list[jobs.Job]:
        """The jobs that have no rows yet."""
        done = {self.runs / run for run in self.rows().runs.run}
        planned = jobs.plan(self.runs, [env_id], [algo], seeds, settings, wanted, track=False)
        return [job for job in planned if job.run_dir not in done]

    def keep(self) -> None:
        """Add the rows of newly finished runs."""
        with filelock.FileLock(self.runs / ".lock"):
            old, new = self.rows(), gather(self.runs)
            fresh = set(new.runs.run[new.runs.status == "finished"]) - set(old.runs.run)
            pairs = zip(vars(old).values(), vars(new).values(), strict=True)
            tables = (pd.concat([one, other[other.run.isin(fresh)]]) for one, other in pairs)
            Rows(*tables).write(self.results)

    def run(self, planned: list[jobs.Job]) -> None:
        try:
            pool.finish(planned, jobs.Job.start, pool.cores())
        finally:
            if any(job.finished() for job in planned):
                self.keep()
