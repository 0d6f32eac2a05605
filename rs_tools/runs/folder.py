"""Read what a trainer leaves in its run folder. docs/runs.md describes the files."""

import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import gymnasium as gym
import numpy as np

from envs_context import Policy, RunError, describe, require
from rs_tools.policy import load_policy
from rs_tools.runs.formats import upgrade_config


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


def policy_arrays(run_dir: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(run_dir / "policy.npz") as file:
            return dict(file)
    except (zipfile.BadZipFile, EOFError, ValueError) as error:
        advice = "delete it, and --resume writes it again"
        raise RunError(f"{run_dir / 'policy.npz'} is damaged: {advice}") from error


def check_task(run_dir: Path, env: gym.Env, trained_on: dict[str, Any]) -> None:
    """Refuse a task that differs from `trained_on`, or from what the saved policy shows of it."""
    if (run_dir / "policy.npz").exists():
        saved = policy_arrays(run_dir)
        bounds = [saved["action_low"].tolist(), saved["action_high"].tolist()]
        size = saved["probe_observations" if "probe_actions" in saved else "standardise.mean"]
        trained_on = {
            "number of observations": size.shape[-1],
            "action bounds": bounds,
        } | trained_on
    now = describe(env)
    for name, then in trained_on.items():
        change = f"from {then!s:.80} to {now.get(name)!s:.80}"
        require(
            now.get(name) == then,
            f"the task's {name} changed since {run_dir} was trained, {change}",
        )


def read_policy(run_dir: Path, env: gym.Env) -> Policy:
    require((run_dir / "policy.npz").is_file(), f"{run_dir} has no policy.npz yet")
    try:
        policy = load_policy(run_dir)
    except ValueError as error:
        raise RunError(str(error)) from error
    check_task(run_dir, env, {})
    return policy


def episode_returns(run_dir: Path) -> Iterator[tuple[int, float]]:
    """The last step and the return of each training episode."""
    path = run_dir / "metrics.jsonl"
    lines = [line for line in path.read_text().splitlines() if "charts/episodic_return" in line]
    try:
        rows = json.loads(f"[{','.join(lines)}]")
    except ValueError as error:
        raise RunError(f"{path} is damaged") from error
    return ((row["global_step"], row["charts/episodic_return"]) for row in rows)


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
