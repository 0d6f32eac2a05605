"""Read what a trainer leaves in its run folder. docs/runs.md describes the files."""

import ast
import functools
import itertools
import json
import os
import re
import zlib
from pathlib import Path
from typing import Any

import filelock
import gymnasium as gym
import numpy as np

from envs_context import EVALUATION_SEED, Policy, RunError, describe, require
from rs_tools import policy
from rs_tools.runs.formats import upgrade_config

BOOKKEEPING = {  # flags that do not change what a run learns
    *("run_dir", "checkpoint_every", "resume", "eval_episodes", "eval_grid", "eval_every"),
    *("capture_video", "track", "wandb_project_name", "wandb_entity", "cuda", "compile", "threads"),
}


def read_config(run_dir: Path) -> dict[str, Any]:
    path = run_dir / "config.json"
    require(path.is_file(), f"{run_dir} is not a run folder: it has no config.json")
    try:
        config = upgrade_config(json.loads(path.read_text()), path)
        whole = config["method"] and config["run_id"] and config["args"]["env_id"]
        require(whole and isinstance(config["task"], dict), f"{path} is damaged")
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} is damaged") from error
    return config


def busy(run_dir: Path) -> bool:
    """Whether a trainer holds the folder."""
    try:
        with filelock.FileLock(run_dir / ".lock", timeout=0):
            return False
    except filelock.Timeout:
        return True


def saved_policy(run_dir: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays in policy.npz, and what it says of the task."""
    try:
        return policy.read(run_dir)
    except ValueError as error:
        raise RunError(str(error)) from error


def check_task(run_dir: Path, env: gym.Env, trained_on: dict[str, Any]) -> None:
    """Refuse a task that no longer fits what a run has recorded of it."""
    now = describe(env)
    for name, then in trained_on.items():
        change = f"since {run_dir} was trained, from {then!s:.80} to {now.get(name)!s:.80}"
        require(now.get(name) == then, f"the task's {name} changed {change}")


def read_policy(run_dir: Path, env: gym.Env) -> Policy:
    require((run_dir / "policy.npz").is_file(), f"{run_dir} has no policy.npz yet")
    task = saved_policy(run_dir)[1]  # a policy does not mind what the context is
    check_task(run_dir, env, {k: v for k, v in task.items() if not k.startswith("context")})
    try:
        return policy.load_policy(run_dir)
    except ValueError as error:
        raise RunError(str(error)) from error


def evaluation_seeds(run_dir: Path, episodes: int) -> range:
    """The seeds of the episodes in the run's own evaluation."""
    evaluated = (run_dir / "evaluation.csv").exists()
    first = read_config(run_dir).get("evaluation_seed") if evaluated else None
    return range(first := first or EVALUATION_SEED, first + episodes)


@functools.cache
def fingerprint(source: bytes) -> str:
    """A name for a script's code, which its comments, docstrings and layout do not change."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    return f"{zlib.crc32(ast.unparse(tree).encode()):08x}"


def script_of(run_dir: Path, method: str) -> Path | None:
    """The copy of the script that began the run. Format 2 has none."""
    paths = (run_dir / f"{name}.py" for name in (method, "rs_sac_continuous", "sac_baselines"))
    return next((path for path in paths if path.exists()), None)


def logged(run_dir: Path, *names: str) -> np.ndarray:
    """The step and these metrics, from each row of the log that starts with them."""
    path, keys = run_dir / "metrics.jsonl", ("global_step", *names)
    pattern = ", ".join(f'"{key}": ([^,}}\n]+)' for key in keys) + "[,}]"  # faster than JSON
    found = re.findall(pattern.encode(), path.read_bytes())
    try:
        return np.fromiter(map(float, itertools.chain(*found)), float).reshape(-1, len(keys))
    except ValueError as error:
        raise RunError(f"{path} is damaged") from error


def share_done(run_dir: Path) -> float:
    """How far a run has come, from 0 to 1, by the end of a log that may be growing."""
    try:
        with (run_dir / "metrics.jsonl").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2000))
            step = json.loads(file.read().split(b"\n")[-2])["global_step"]
        return min(1.0, step / read_config(run_dir)["args"]["total_timesteps"])
    except OSError, IndexError, ValueError, RunError:
        return 0.0


def planned_runs(sweep_dir: Path) -> list[str]:
    """The run folders, relative to `sweep_dir`, that sweeps into it have asked for."""
    path = sweep_dir / "sweep.json"
    try:
        return list(json.loads(path.read_text())) if path.exists() else []
    except (ValueError, TypeError) as error:
        raise RunError(f"{path} is damaged: delete it") from error
