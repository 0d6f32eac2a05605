"""Plan a sweep's runs, and start each as a trainer process."""

import functools
import importlib.util
import itertools
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import filelock

from envs_context import RunError, require
from rs_tools.run_folder import read_config

SET_BY_THE_SWEEP = {"env-id", "algo", "seed", "run-dir", "resume", "exp-name", "track", "help"}
SET_BY_THE_SWEEP |= {"total-timesteps", "eval-grid", "eval-episodes"}


@dataclass
class Job:
    run_dir: Path
    command: list[str]
    wanted: dict[str, Any]  # arguments that may change between sweeps into the same folder

    @property
    def log(self) -> Path:
        return self.run_dir.with_name(self.run_dir.name + ".log")

    def finished(self) -> bool:
        try:
            args = read_config(self.run_dir)["args"]
        except RunError:
            return False  # the trainer will say what is wrong, if anything is
        return (self.run_dir / "evaluation.csv").exists() and self.wanted.items() <= args.items()

    def busy(self) -> bool:
        """Whether a trainer holds the folder, as one may after its sweep was killed."""
        try:
            with filelock.FileLock(self.run_dir / ".lock", timeout=0):
                return False
        except filelock.Timeout:
            return True

    def start(self, **options: Any) -> subprocess.Popen:
        resume = ["--resume"] if (self.run_dir / "config.json").exists() else []
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("a") as log:
            return subprocess.Popen(
                self.command + resume, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )


def method_name(algo: str) -> str:
    return "sac" if algo == "sac" else f"{algo}-sac"


def trainer(algo: str) -> list[str]:
    spec = importlib.util.find_spec("rs_sac_continuous" if algo == "rs" else "sac_baselines")
    assert spec and spec.origin
    return [sys.executable, spec.origin]


@functools.cache
def help_text(*command: str) -> str:
    return subprocess.run([*command, "--help"], capture_output=True, text=True).stdout


def flags_of(algo: str) -> set[str]:
    """The flags that affect a method. A baseline's own flags start with its name."""
    others = tuple(f"{other}-" for other in ("dr", "pr", "sc") if other != algo)
    flags = re.findall(r"--([a-z][a-z-]*)", help_text(*trainer(algo)))
    return {flag for flag in flags if not flag.startswith(others)}


def parse_settings(settings: Sequence[str], algos: Sequence[str]) -> dict[str, list[str]]:
    """`beta=0.1,0.2` as {"beta": ["0.1", "0.2"]}."""
    parsed: dict[str, list[str]] = {}
    for text in settings:
        name, _, listed = text.partition("=")
        name, values = name.strip().replace("_", "-"), [v.strip() for v in listed.split(",")]
        require(all(values), f"a setting is NAME=VALUE,VALUE..., not {text!r}")
        require(name not in parsed, f"the setting {name} is listed twice")
        require(name not in SET_BY_THE_SWEEP, f"{name} is set by the sweep, not by --settings")
        known = any(name in flags_of(algo) for algo in algos)
        require(known, f"none of the methods {', '.join(algos)} has a setting {name}")
        parsed[name] = values
    return dict(sorted(parsed.items()))


def words_for(algo: str, name: str, value: str) -> list[str]:
    if f"no-{name}" in flags_of(algo):
        require(value.lower() in ("true", "false"), f"{name} is true or false, not {value!r}")
        return [f"--{name}" if value.lower() == "true" else f"--no-{name}"]
    return [f"--{name}", *value.split()]


def plan(
    out: Path,
    env_ids: Sequence[str],
    algos: Sequence[str],
    seeds: Sequence[int],
    settings: Sequence[str],
    wanted: dict[str, Any],
    track: bool,
) -> list[Job]:
    """A job for each seed, task, method, and combination of the settings that the method has."""
    listed, jobs = parse_settings(settings, algos), {}
    for seed, env_id, algo in itertools.product(seeds, env_ids, algos):
        names = [name for name in listed if name in flags_of(algo)]
        for values in itertools.product(*(listed[name] for name in names)):
            chosen = list(zip(names, values, strict=True))
            label = "_".join([method_name(algo), *(f"{name}={value}" for name, value in chosen)])
            run_dir = out / quote(env_id, safe="") / quote(label, safe="=") / f"seed{seed}"
            given = {"env_id": env_id, "seed": seed, "exp_name": label, **wanted}
            given |= {"run_dir": run_dir.absolute()} | ({} if algo == "rs" else {"algo": algo})
            command = [*trainer(algo), "--track" if track else "--no-track"]
            command += [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
            command += [word for name, value in chosen for word in words_for(algo, name, value)]
            jobs[run_dir] = Job(run_dir.absolute(), command, wanted)
            require(len(jobs) <= 100_000, "a sweep is limited to 100,000 runs")
    return list(jobs.values())
