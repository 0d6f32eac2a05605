"""Short training runs, in this process or as a user would start them, and reading them back."""

import ctypes.util
import json
import os
import subprocess
import sys
import time
import types
from pathlib import Path

import numpy as np
import torch
import tyro

import rs_sac_continuous as rs
import sac_baselines as baselines
from rs_tools.sweep.trainers import spell
from rs_tools.traces import series

ROOT = Path(__file__).parent.parent
HAS_EGL = bool(ctypes.util.find_library("EGL"))
METHODS = ["rs", "sac", "dr", "pr", "sc"]
SMALL = {"env_id": "toy_tasks:Chase", "total_timesteps": 160, "learning_starts": 100}
SMALL |= {"hidden_size": 16, "batch_size": 16, "compile": False, "eval_episodes": 0}
SMALL |= {"updates_per_step": 1}


def train(method="rs", run_dir="run", **settings):
    settings = SMALL | {"run_dir": str(run_dir)} | settings
    if settings["compile"]:
        torch.compiler.reset()  # torch keeps only so many versions of a function
    if method == "rs":
        return rs.train(rs.Args(**settings))
    return baselines.train(baselines.Args(algo=method, **settings))


def flags(**settings):
    return list(spell(settings))


def start(*words, env=None, **options):
    paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    command = [sys.executable, *map(str, words)]
    return subprocess.Popen(
        command, env=os.environ | paths | (env or {}), text=True, **pipes | options
    )


def in_this_process(job):
    """In place of `Job.start`, since a new process takes longer than so short a run."""
    trainer = rs if "rs_sac" in job.command[1] else baselines
    trainer.train(tyro.cli(trainer.Args, args=job.command[2:]))
    return types.SimpleNamespace(poll=lambda: 0)


def python(*words, status=0, **options):
    """Run Python to its end, check its exit status, and return all that it printed."""
    process = start(*words, **options)
    output = "".join(process.communicate(timeout=400))
    assert process.returncode == status, output
    assert "Traceback" not in output
    return output


def without(*modules):
    """An environment for `python` in which these modules fail to import."""
    Path("blocked").mkdir()
    for name in modules:
        Path("blocked", f"{name}.py").write_text("raise ImportError")
    return {"PYTHONPATH": os.pathsep.join(["blocked", str(ROOT)])}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.002)


def log_rows(run_dir):
    rows = [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]
    return [{key: value for key, value in row.items() if key != "charts/SPS"} for row in rows]


def checkpoint(run_dir):
    return torch.load(Path(run_dir, "checkpoint.pt"), weights_only=True)


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}


def write_series(path, times, values):
    rows = (f"{time},{value}\n" for time, value in zip(times, values, strict=True))
    Path(path).write_text("time,value\n" + "".join(rows))


def read_file(text, column="sales", kind="demand", **options):
    Path("in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return series.read(series.Source(Path("in.csv"), column, **options), kind)


def assert_same_run(one, other, evaluations=True):
    for part in ("agent", "buffer"):
        torch.testing.assert_close(checkpoint(one)[part], checkpoint(other)[part], rtol=0, atol=0)
    np.testing.assert_equal(*(dict(np.load(Path(run, "policy.npz"))) for run in (one, other)))
    logs = (log_rows(run) for run in (one, other))
    one, other = ([r for r in log if evaluations or "eval/worst_return" not in r] for log in logs)
    assert one == other


def random_problem(module, args, observations=5, actions=2, seed=0):
    """An untrained agent whose targets and standardiser are not trivial, a batch, and noise."""
    torch.manual_seed(seed)
    agent, size = module.Agent(observations, actions, args), args.batch_size
    agent.standardise.observe(1 + 2 * torch.randn(50, observations))
    for parameter in agent.target_critics.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    agent.target_critics.level.fill_(0.7)
    agent.reward_scale.fill_(3.0)
    agent.alpha.fill_(0.1)
    batch = module.Batch(
        torch.randn(size, observations),
        2 * torch.rand(size, actions) - 1,
        torch.randn(size),
        (torch.arange(size) % 4 == 3).float(),
        2 * torch.rand(size, observations) - 1,
    )
    return agent, batch, torch.randn(size, actions)
