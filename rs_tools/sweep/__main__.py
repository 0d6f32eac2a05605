"""Train tasks x methods x seeds x settings, one process on each core, or on a Slurm cluster.

    python -m rs_tools.sweep --env-ids Hopper-acc --algos rs sac --seeds 1 2 3 --out runs/hopper

Run it again after any interruption: finished runs are skipped, and broken ones resumed.
"""

import importlib.util
import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

import envs_context as envs
from envs_context import require
from rs_tools import cli
from rs_tools.runs.folder import fingerprint, planned_runs
from rs_tools.sweep import pool
from rs_tools.sweep.jobs import Job, plan
from rs_tools.sweep.trainers import ALGOS, flags_of, method_name
lazy from rs_tools.sweep.slurm import submitter


@dataclass
class Sweep:
    """Train every combination of tasks, methods, seeds and settings."""

    env_ids: tuple[str, ...]
    """the tasks"""
    out: Path
    """folder for the runs, as TASK/METHOD/seedN, each with a log beside it"""
    algos: tuple[Literal["rs", "sac", "dr", "pr", "sc"], ...] = ("rs", "sac", "dr", "pr", "sc")
    """the methods"""
    scripts: tuple[Path, ...] = ()
    """your edited copies of a trainer, as further methods, each named after its file"""
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5)
    """the training seeds"""
    settings: tuple[str, ...] = ()
    """trainer flags with lists of values, as in `beta=0.05,0.1 gamma=0.98`"""
    total_timesteps: int | None = None
    """steps in each run (default: the trainers'); a larger number extends finished runs"""
    eval_grid: Literal["validation", "test", "shocks"] = "validation"
    """the disturbances to evaluate on; keep the test grid for final results"""
    eval_episodes: int = 10
    """episodes in each cell of the grid"""
    track: bool = False
    """log to Weights & Biases, with a group for each task, method and setting"""
    jobs: int | None = None
    """runs at a time (default: one for each core, or 100 on Slurm)"""
    slurm: str | None = None
    """submit the runs to this Slurm partition"""
    slurm_minutes: int = 60
    """time limit of a Slurm job; a run that needs longer is requeued and resumes"""


def check(sweep: Sweep) -> None:
    for name in ("env_ids", "seeds", *([] if sweep.scripts else ["algos"])):
        require(getattr(sweep, name), f"--{name.replace('_', '-')} needs at least one value")
    taken = {"rs_sac_continuous", "sac_baselines", *map(method_name, ALGOS)}
    for path in sweep.scripts:
        require(path.is_file() and path.suffix == ".py", f"there is no script {path}")
        require(path.stem not in taken, f"another method has the name of {path}: rename the file")
        taken.add(path.stem)
        flags_of(str(path))
    require(min(sweep.seeds) >= 0, "--seeds must be at least 0")
    for name in ("total_timesteps", "eval_episodes", "jobs", "slurm_minutes"):
        value = getattr(sweep, name)
        require(value is None or value > 0, f"--{name.replace('_', '-')} must be above 0")
    if not any(text.startswith(("env-kwargs", "env_kwargs")) for text in sweep.settings):
        for env_id in sweep.env_ids:
            envs.check_task(env_id, {}, [sweep.eval_grid], context="rs" in sweep.algos)


def check_scripts(scripts: tuple[Path, ...], jobs: list[Job]) -> None:
    """Runs that a script began must not pass for those of its later edit."""
    for path in scripts:
        now = fingerprint(path.read_bytes())
        for saved in (job.run_dir / path.name for job in jobs):
            same = not saved.exists() or fingerprint(saved.read_bytes()) == now
            require(same, f"{path} has changed since {saved.parent} began: rename it")


def main(sweep: Annotated[Sweep, tyro.conf.arg(name="")]) -> None:
    check(sweep)
    wanted: dict[str, Any] = {"eval_grid": sweep.eval_grid, "eval_episodes": sweep.eval_episodes}
    if sweep.total_timesteps:
        wanted["total_timesteps"] = sweep.total_timesteps
    methods = [*sweep.algos, *map(str, sweep.scripts)]
    jobs = plan(sweep.out, sweep.env_ids, methods, sweep.seeds, sweep.settings, wanted, sweep.track)
    check_scripts(sweep.scripts, jobs)
    start: Callable[[Job], Any] = Job.start
    slots = pool.cores()
    if sweep.slurm:
        require(
            importlib.util.find_spec("submitit"), "--slurm needs submitit: pip install submitit"
        )
        start, slots = submitter(sweep.out / "slurm", sweep.slurm, sweep.slurm_minutes), 100

    sweep.out.mkdir(parents=True, exist_ok=True)
    planned = {job.run_dir.relative_to(sweep.out.absolute()).as_posix() for job in jobs}
    planned |= set(planned_runs(sweep.out))
    with envs.replacing(sweep.out / "sweep.json") as file:  # for the report to find missing runs
        json.dump(sorted(planned), file, indent=0)

    pool.finish(jobs, start, sweep.jobs or slots)
    print(f"Next: python -m rs_tools.report {shlex.quote(str(sweep.out))} --out report")


if __name__ == "__main__":
    cli.run(main)
