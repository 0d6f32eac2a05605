"""A sweep on a real one-node Slurm. Opt in, as root: RS_TEST_SLURM=1 pytest tests/sweep"""

import os
import subprocess
from pathlib import Path

import pytest
from support import ROOT, SMALL, assert_same_run, start, train, wait_until

pytestmark = pytest.mark.skipif(not os.environ.get("RS_TEST_SLURM"), reason="needs RS_TEST_SLURM=1")


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    state = tmp_path_factory.mktemp("slurm")
    monkeypatch.setenv("SLURM_CONF", str(state / "slurm.conf"))
    daemons = subprocess.Popen(["bash", ROOT / "tests/sweep/slurm_cluster.sh", state])
    try:
        wait_until((state / "node.pid").exists, 30)
        yield
    finally:
        subprocess.run(["scancel", "--me"], timeout=30)
        daemons.terminate()
        daemons.wait(30)


def test_pre_empted_job_requeues_and_resumes(cluster):
    settings = [
        f"{name}={SMALL[name]}"
        for name in ("learning_starts", "hidden_size", "batch_size", "compile")
    ]
    words = ["--env-ids", "toy_tasks:Chase", "--algos", "rs", "--seeds", "1", "--out", "out"]
    words += ["--total-timesteps", "8000", "--slurm", "low", "--settings", *settings]
    sweep = start("-m", "rs_tools.sweep", *words)
    try:
        wait_until(
            lambda: any(log.stat().st_size > 5000 for log in Path("out").rglob("metrics.jsonl"))
        )
        subprocess.run(["sbatch", "--partition", "urgent", "--wrap", "true"], check=True)
        output = sweep.communicate(timeout=400)
    finally:
        sweep.kill()
    assert sweep.returncode == 0, output

    (log,) = Path("out").glob("*/*/seed1.log")
    assert log.read_text().count("Training rs-sac") == 2 and "Saved step" in log.read_text()
    train(run_dir="whole", total_timesteps=8000, eval_episodes=10)
    assert_same_run("whole", log.with_suffix(""))
