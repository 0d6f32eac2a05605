"""Run a sweep's jobs on Slurm through submitit. A job that is stopped requeues and resumes."""

import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from envs_context import RunError, require
from rs_tools.runs.folder import busy
from rs_tools.sweep.jobs import Job


class OnNode:
    """What runs on the compute node: the job's trainer, resumed if it has started before."""

    process: subprocess.Popen | None = None

    def __call__(self, job: Job) -> int:
        while busy(job.run_dir):
            time.sleep(1)
        if job.finished():
            return 0
        # Slurm's SIGUSR2 warning reaches the whole job, but is meant for `checkpoint` alone.
        self.process = job.start(preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN))
        while (status := self.process.poll()) is None:
            time.sleep(0.5)
        if status in (128 + signal.SIGTERM, -signal.SIGTERM):
            time.sleep(600)  # Slurm is taking the node back; a result would end the job for good
        return status

    def checkpoint(self, job: Job) -> submitit.helpers.DelayedSubmission:
        """Called by submitit shortly before the job loses its node."""
        if self.process:
            self.process.terminate()
            self.process.wait(60)
        return submitit.helpers.DelayedSubmission(OnNode(), job)


class Submitted:
    """A Slurm job, with the three methods of Popen that the sweep uses."""

    def __init__(self, job: submitit.Job) -> None:
        self.job = job

    def poll(self) -> int | None:
        try:
            return self.job.result() if self.job.done() else None
        except UncompletedJobError:
            return 1

    def terminate(self) -> None:
        self.job.cancel(check=False)

    def wait(self) -> None:
        """The trainer saves on its node, and keeps its folder locked until it has."""


def submitter(folder: Path, partition: str, minutes: int) -> Callable[[Job], Submitted]:
    require(
        shutil.which("sbatch") and shutil.which("srun"), "--slurm needs Slurm's sbatch and srun"
    )
    executor = submitit.AutoExecutor(folder, cluster="slurm", slurm_max_num_timeout=1000)
    executor.update_parameters(name="rs-sac", slurm_partition=partition, timeout_min=minutes)
    executor.update_parameters(
        cpus_per_task=1, mem_gb=3, slurm_signal_delay_s=min(90, 20 * minutes)
    )

    def submit(job: Job) -> Submitted:
        try:
            return Submitted(executor.submit(OnNode(), job))
        except FailedJobError as error:
            raise RunError(f"Slurm refused the job: {' '.join(str(error).split())}") from error

    return submit
