"""Result rows: the small CSV files, gathered from run folders, from which a report is built.

runs.csv       a row for each run: its task, method, seed, settings and status
episodes.csv   a row for each evaluation episode
curves.csv     each run's mean training return in 50 equal stretches of steps, and any evaluations
traces.csv     a row for each step and signal of one episode, for SAC and RS-SAC on each task
"""

import collections
import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import envs_context as envs
from envs_context import RunError, require
from rs_tools.runs import folder as run_folder
from rs_tools.sweep.trainers import ALGOS, method_name

# Runs that differ in any other flag are never pooled, nor are those of different scripts.
NOT_SETTINGS = run_folder.BOOKKEEPING | {"env_id", "env_kwargs", "seed", "exp_name"}
METHODS = [method_name(algo) for algo in ALGOS]
EVALUATED = ("nominal", "average", "worst")
GRIDS = ("nominal", "validation", "test", "shocks", "custom")
DIGITS = "%.8g"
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

    def __post_init__(self) -> None:
        """Round as `write` does, so that the stored rows give the very same report."""
        for name, table in vars(self).items():
            rounded = table.select_dtypes("float").map(lambda number: float(DIGITS % number))
            setattr(self, name, table.assign(**rounded))

    @classmethod
    def read(cls, folder: Path) -> Rows:
        return cls(*(read_table(folder / f"{name}.csv", c) for name, c in COLUMNS.items()))

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for field in fields(self):
            with envs.replacing(folder / f"{field.name}.csv") as file:
                table = getattr(self, field.name).infer_objects()
                table.to_csv(file, index=False, lineterminator="\n", float_format=DIGITS)


def outcomes(episodes: pd.DataFrame) -> list[str]:
    """The columns that tasks have named in their `outcomes`."""
    return [name for name in episodes if name not in COLUMNS["episodes"]]


def read_table(path: Path, columns: list[str]) -> pd.DataFrame:
    """A table with these columns. Any others hold numbers."""
    texts = (*COLUMNS["runs"], "grid", "cell", "signal")
    types = collections.defaultdict(lambda: "float", dict.fromkeys(texts, "str"))
    types |= dict.fromkeys(("seed", "episode", "length", "step"), "Int64")
    try:
        table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    except (ValueError, TypeError) as error:
        raise RunError(f"{path} is damaged: {error}") from error
    require(set(columns) <= set(table), f"{path} is damaged: it lacks one of {columns}")
    if "grid" in columns:  # an edited row must not pass for one more cell
        whole = table.grid.isin(GRIDS) & np.isfinite(table["return"]) & table.cell.notna()
        require(len(table), f"{path} is damaged: it has no episodes")
        require(whole.all(), f"{path} is damaged: row {whole.argmin() + 2} is not an episode")
    return table


def learning_curve(run_dir: Path, args: dict[str, Any]) -> list[dict[str, float]]:
    """Points of the mean training return, and with --eval-every, of the evaluations."""
    total = args["total_timesteps"]
    steps, returns = run_folder.logged(run_dir, "charts/episodic_return").T
    kept = steps <= total  # an extension that failed before it saved leaves later rows
    stretch = np.ceil(50 * steps[kept] / total).astype(int)
    counts, sums = np.bincount(stretch), np.bincount(stretch, returns[kept])
    points = [{"step": k * total // 50, "return": sums[k] / n} for k, n in enumerate(counts) if n]
    if args["eval_every"]:
        rows = run_folder.logged(run_dir, *(f"eval/{name}_return" for name in EVALUATED))
        latest = {int(step): dict(zip(EVALUATED, row, strict=True)) for step, *row in rows}
        points += [{"step": step} | scores for step, scores in latest.items() if step <= total]
    return points


def describe_run(run_dir: Path, config: dict[str, Any]) -> dict[str, Any]:
    args, method = config["args"], config["method"]
    script = run_folder.script_of(run_dir, method)
    settings = {name: value for name, value in args.items() if name not in NOT_SETTINGS}
    if not script or script.stem in ("rs_sac_continuous", "sac_baselines"):
        others = ("algo", *(f"{algo}_" for algo in ALGOS[2:] if method_name(algo) != method))
        settings = {name: value for name, value in settings.items() if not name.startswith(others)}
    elif method in METHODS:  # a copy called sac.py is not SAC
        method = script.name
    if script:
        settings["script"] = run_folder.fingerprint(script.read_bytes())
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
                row |= describe_run(run_dir, config)
                if (run_dir / "evaluation.csv").exists():
                    curve = learning_curve(run_dir, config["args"])
                    episodes[name] = read_table(run_dir / "evaluation.csv", COLUMNS["episodes"][1:])
                    curves += [{"run": name} | point for point in curve]
                    row["status"] = "finished"
        except (RunError, OSError, SyntaxError) as error:
            row["status"] = f"unreadable: {str(error).replace(f'{run_dir}/', '')}"
        runs.append(row)
    require(episodes, f"{folder} holds no evaluated run, and no runs.csv")
    return Rows(
        pd.DataFrame(runs, columns=COLUMNS["runs"]).astype({"seed": "Int64"}),
        pd.concat(episodes, names=["run"]).reset_index("run"),
        pd.DataFrame(curves or None, columns=None if curves else COLUMNS["curves"]),
        pd.DataFrame(columns=COLUMNS["traces"]),
    )


def record_trace(folder: Path, run: str, cell: str) -> list[tuple[str, str, str, int, float]]:
    """The signals that a task lists in `trace`, through the first evaluation episode in a cell."""
    args = run_folder.read_config(folder / run)["args"]
    settings = args["env_kwargs"] | json.loads(cell)
    with envs.make_env(args["env_id"], settings) as env, envs.blaming("its trace fails"):
        policy = run_folder.read_policy(folder / run, env)
        signals = getattr(env.unwrapped, "trace", {})
        trace = [
            (run, cell, label, len(episode.actions), float(episode.info[key]))
            for episode in envs.play(env, policy, run_folder.evaluation_seeds(folder / run, 1)[0])
            for key, label in signals.items()
        ]
    return trace
