"""Run trainer processes side by side, and show how far the whole has come."""

import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from envs_context import require
from rs_tools.runs.folder import busy, share_done
from rs_tools.sweep.jobs import Job


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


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
                    if len(running) < slots and not busy(job.run_dir):  # a killed sweep's may be
                        waiting.remove(job)
                        if not job.finished():
                            running.append((job, start(job)))
                time.sleep(0.2)
                for job, process in [pair for pair in running if pair[1].poll() is not None]:
                    running.remove((job, process))
                    if process.poll() != 0 and (busy(job.run_dir) or job.finished()):
                        waiting.append(job)  # a trainer that outlived its sweep came first
                        resumed[job.run_dir] = share_done(job.run_dir)
                        continue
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


def finish(jobs: list[Job], start: Callable[[Job], Any], slots: int) -> None:
    """Run the unfinished jobs. If any fail, the others go on, and the failures are named."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failed = run_all(jobs, start, slots)
    for job in failed:
        lines = job.log.read_text(errors="replace").splitlines() if job.log.exists() else []
        print(f"Failed: {job.run_dir}, see {job.log}", *lines[-1:], sep="\n    ", file=sys.stderr)
    require(not failed, f"{len(failed)} of {len(jobs)} runs failed")
