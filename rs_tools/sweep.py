"""Train tasks x methods x seeds x settings, one process on each core, or on a Slurm cluster.

    python -m rs_tools.sweep --env-ids Hopper-acc --algos rs sac --seeds 1 2 3 --out runs/hopper

Run it again after any interruption: finished runs are skipped, and broken ones resumed.
"""

import importlib.util
import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tqdm import tqdm

import envs_context as envs
from envs_context import require
from rs_tools import cli
from rs_tools.jobs import Job, plan
from rs_tools.run_folder import planned_runs, share_done


@dataclass
class Sweep:
    """Train every combination of tasks, methods, seeds and settings."""

    env_ids: tuple[str, ...]
    """the tasks"""
    out: Path
    """folder for the runs, as TASK/METHOD/seedN, each with a log beside it"""
    algos: tuple[Literal["rs", "sac", "dr", "pr", "sc"], ...] = ("rs", "sac", "dr", "pr", "sc")
    """the methods"""
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5)
    """the training seeds"""
    settings: tuple[str, ...] = ()
    """trainer flags with lists of values, as in `beta=0.05,0.1 gamma=0.98`"""
    total_timesteps: int | None = None
    """steps in each run (default: the trainers'); a larger number extends finished runs"""
    eval_grid: Literal["validation", "test"] = "validation"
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
    for name in ("env_ids", "algos", "seeds"):
        require(getattr(sweep, name), f"--{name.replace('_', '-')} needs at least one value")
    require(min(sweep.seeds) >= 0, "--seeds must be at least 0")
    for name in ("total_timesteps", "eval_episodes", "jobs", "slurm_minutes"):
        value = getattr(sweep, name)
        require(value is None or value > 0, f"--{name.replace('_', '-')} must be above 0")
    if not any(text.startswith(("env-kwargs", "env_kwargs")) for text in sweep.settings):
        for env_id in sweep.env_ids:
            envs.make_env(env_id, {}).close()


def run_all(jobs: list[Job], start: Callable[[Job], Any], slots: int) -> list[Job]:
    """Run the unfinished jobs, and return those that failed. `start` gives a Popen, or its like."""
    waiting = [job for job in jobs if not job.finished()]
    print(f"{len(jobs)} runs, of which {len(jobs) - len(waiting)} are finished.", flush=True)
    running: list[tuple[Job, Any]] = []
    failed: list[Job] = []
    layout = "{l_bar}{bar}| {n:.1f}/{total} runs, {elapsed} gone, {remaining} left"

    def runs_done() -> float:
        unfinished = [job for job, _ in running]
        shares = [share_done(job.run_dir) for job in unfinished] + [
            resumed[j.run_dir] for j in waiting
        ]
        return len(jobs) - len(shares) + sum(shares)

    resumed = {job.run_dir: share_done(job.run_dir) for job in waiting}
    began, at_start = time.monotonic(), runs_done()
    with tqdm(
        total=len(jobs), initial=at_start, bar_format=layout, smoothing=0, disable=None
    ) as bar:
        try:
            while waiting or running:
                for job in list(waiting):
                    if len(running) < slots and not job.busy():
                        waiting.remove(job)
                        if not job.finished():
                            running.append((job, start(job)))
                time.sleep(0.2)
                for job, process in [pair for pair in running if pair[1].poll() is not None]:
                    running.remove((job, process))
                    if process.poll() != 0:
                        failed.append(job)
                    done, elapsed = runs_done(), time.monotonic() - began
                    left = elapsed * (len(jobs) - done) / max(done - at_start, 1e-3)
                    outcome = "FAILED" if process.poll() else "finished"
                    status = f"{done / len(jobs):.0%} done, {tqdm.format_interval(left)} left"
                    bar.write(f"{outcome} {job.run_dir} ({status})")
                    sys.stdout.flush()
                if not bar.disable:
                    bar.update(runs_done() - bar.n)
        finally:  # a trainer saves on SIGTERM
            for _, process in running:
                process.terminate()
            for _, process in running:
                process.wait()
    return failed


def main(sweep: Annotated[Sweep, tyro.conf.arg(name="")]) -> None:
    check(sweep)
    wanted: dict[str, Any] = {"eval_grid": sweep.eval_grid, "eval_episodes": sweep.eval_episodes}
    if sweep.total_timesteps:
        wanted["total_timesteps"] = sweep.total_timesteps
    jobs = plan(
        sweep.out, sweep.env_ids, sweep.algos, sweep.seeds, sweep.settings, wanted, sweep.track
    )
    start: Callable[[Job], Any] = Job.start
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if sweep.slurm:
        require(
            importlib.util.find_spec("submitit"), "--slurm needs submitit: pip install submitit"
        )
        from rs_tools.slurm import submitter

        start, cores = submitter(sweep.out / "slurm", sweep.slurm, sweep.slurm_minutes), 100

    sweep.out.mkdir(parents=True, exist_ok=True)
    planned = {job.run_dir.relative_to(sweep.out.absolute()).as_posix() for job in jobs}
    planned |= set(planned_runs(sweep.out))
    with envs.replacing(sweep.out / "sweep.json") as file:  # for the report to find missing runs
        json.dump(sorted(planned), file, indent=0)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failed = run_all(jobs, start, sweep.jobs or cores)
    for job in failed:
        lines = job.log.read_text(errors="replace").splitlines() if job.log.exists() else []
        print(f"Failed: {job.run_dir}, see {job.log}", *lines[-1:], sep="\n    ", file=sys.stderr)
    require(not failed, f"{len(failed)} of {len(jobs)} runs failed")
    print(f"Next: python -m rs_tools.report {shlex.quote(str(sweep.out))} --out report")


if __name__ == "__main__":
    cli.run(main)
