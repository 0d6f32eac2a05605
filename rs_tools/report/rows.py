"""Result rows: the small CSV files, gathered from run folders, from which a report is built.

runs.csv       a row for each run: its task, method, seed, settings and status
episodes.csv   a row for each evaluation episode
curves.csv     each run's mean training return in 50 equal stretches of steps
traces.csv     a row for each step and signal of one episode, for SAC and RS-SAC on each task
"""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import envs_context as envs
from envs_context import RunError, require
from rs_tools.runs import folder as run_folder

# Arguments that do not change what a run learns. Runs that differ in any other are never pooled.
NOT_SETTINGS = {"env_id", "env_kwargs", "algo", "seed", "exp_name", "run_dir", "checkpoint_every"}
NOT_SETTINGS |= {"resume", "eval_episodes", "eval_grid", "capture_video", "track", "cuda"}
NOT_SETTINGS |= {"wandb_project_name", "wandb_entity", "compile", "threads"}
GRIDS = ("nominal", "validation", "test", "custom")
COLUMNS = {
    "runs": ["run", "status", "env_id", "env_kwargs", "method", "seed", "settings"],
    "episodes": ["run", "grid", "cell", "episode", "return", "length", *envs.OUTCOMES],
    "curves": ["run", "step", "return"],
    "traces": ["run", "cell", "signal", "step", "value"],
}


@dataclass
class Rows:
    runs: pd.DataFrame
    episodes: pd.DataFrame
    curves: pd.DataFrame
    traces: pd.DataFrame

    @classmethod
    def read(cls, folder: Path) -> Rows:
        return cls(*(read_table(folder / f"{name}.csv", c) for name, c in COLUMNS.items()))

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for field in fields(self):
            with envs.replacing(folder / f"{field.name}.csv") as file:
                table = getattr(self, field.name).infer_objects()
                table.to_csv(file, index=False, lineterminator="\n", float_format="%.8g")


def read_table(path: Path, columns: list[str]) -> pd.DataFrame:
    numbers = dict.fromkeys(("return", "value", *envs.OUTCOMES), float)
    try:
        table = pd.read_csv(path, usecols=columns, dtype=numbers)
    except ValueError as error:
        raise RunError(f"{path} is damaged: {error}") from error
    if "grid" in columns:  # an edited row must not pass for one more cell
        whole = table.grid.isin(GRIDS) & np.isfinite(table["return"]) & table.cell.notna()
        require(len(table), f"{path} is damaged: it has no episodes")
        require(whole.all(), f"{path} is damaged: row {whole.argmin() + 2} is not an episode")
    return table


def learning_curve(run_dir: Path, total_timesteps: int) -> list[tuple[int, float]]:
    steps, returns = np.reshape(list(run_folder.episode_returns(run_dir)), (-1, 2)).T
    # An extension that failed before it saved leaves rows past the run's end.
    steps, returns = steps[steps <= total_timesteps], returns[steps <= total_timesteps]
    stretch = np.ceil(50 * steps / total_timesteps).astype(int)
    counts, sums = np.bincount(stretch), np.bincount(stretch, returns)
    return [(k * total_timesteps // 50, sums[k] / n) for k, n in enumerate(counts) if n]


def describe_run(config: dict[str, Any]) -> dict[str, Any]:
    args, method = config["args"], config["method"]
    others = tuple(f"{algo}_" for algo in ("dr", "pr", "sc") if f"{algo}-sac" != method)
    settings = {k: v for k, v in args.items() if k not in NOT_SETTINGS and not k.startswith(others)}
    row = {"env_id": args["env_id"], "env_kwargs": json.dumps(args["env_kwargs"], sort_keys=True)}
    settings_text = json.dumps(settings, sort_keys=True)
    return row | {"method": method, "seed": args["seed"], "settings": settings_text}


def gather(folder: Path) -> Rows:
    """The rows of every run under `folder`, with those that a sweep planned and never started."""
    started = {path.parent for path in folder.rglob("config.json")}
    sweeps = [path.parent for path in folder.rglob("sweep.json")]
    planned = {sweep / name for sweep in sweeps for name in run_folder.planned_runs(sweep)}
    runs, episodes, curves = [], {}, []
    for run_dir in sorted(started | planned):
        name = f"./{run_dir.relative_to(folder).as_posix()}"  # a spreadsheet reads ./ as text
        row = {"run": name, "status": "not evaluated" if run_dir in started else "not started"}
        try:
            if run_dir in started:
                config = run_folder.read_config(run_dir)
                row |= describe_run(config)
                if (run_dir / "evaluation.csv").exists():
                    curve = learning_curve(run_dir, config["args"]["total_timesteps"])
                    episodes[name] = read_table(run_dir / "evaluation.csv", COLUMNS["episodes"][1:])
                    curves += [(name, *point) for point in curve]
                    row["status"] = "finished"
        except (RunError, OSError) as error:
            row["status"] = f"unreadable: {str(error).replace(f'{run_dir}/', '')}"
        runs.append(row)
    require(episodes, f"{folder} holds no evaluated run, and no runs.csv")
    return Rows(
        pd.DataFrame(runs, columns=COLUMNS["runs"]).astype({"seed": "Int64"}),
        pd.concat(episodes, names=["run"]).reset_index("run"),
        pd.DataFrame(curves, columns=COLUMNS["curves"]),
        pd.DataFrame(columns=COLUMNS["traces"]),
    )


def record_trace(folder: Path, run: str, cell: str) -> list[tuple[str, str, str, int, float]]:
    """The signals that a task lists in `trace`, through the first evaluation episode in a cell."""
    args = run_folder.read_config(folder / run)["args"]
    with envs.make_env(args["env_id"], args["env_kwargs"] | json.loads(cell)) as env:
        policy = run_folder.read_policy(folder / run, env)
        signals = getattr(env.unwrapped, "trace", {})
        trace = [
            (run, cell, label, len(episode.actions), float(episode.info[key]))
            for episode in envs.play(env, policy, 0)
            for key, label in signals.items()
        ]
    return trace
