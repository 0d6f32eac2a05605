"""Read what a trainer leaves in its run folder. docs/runs.md describes the files."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from envs_context import Policy, RunError, require
from rs_tools.formats import upgrade_config
from rs_tools.policy import load_policy


def read_config(run_dir: Path) -> dict[str, Any]:
    path = run_dir / "config.json"
    require(path.is_file(), f"{run_dir} is not a run folder: it has no config.json")
    try:
        config = upgrade_config(json.loads(path.read_text()), path)
        require(config["method"] and config["args"]["env_id"], f"{path} is damaged")
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} is damaged") from error
    return config


def read_policy(run_dir: Path, env: gym.Env) -> Policy:
    require((run_dir / "policy.npz").is_file(), f"{run_dir} has no policy.npz yet")
    try:
        policy = load_policy(run_dir)
        policy(np.zeros(env.observation_space.shape or ()))  # the task may have been edited since
    except ValueError as error:
        raise RunError(str(error)) from error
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
