"""Plan a sweep's runs, and start each as a trainer process."""

import itertools
import os
import subprocess
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from envs_context import RunError, require
from rs_tools import cli
from rs_tools.runs.folder import read_config
from rs_tools.sweep.trainers import command, flags_of, method_name, script

SET_BY_THE_SWEEP = {"env_id", "algo", "seed", "run_dir", "resume", "exp_name", "track"}
SET_BY_THE_SWEEP |= {"total_timesteps", "eval_grid", "eval_episodes"}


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

    def start(self, **options: Any) -> subprocess.Popen:
        resume = ["--resume"] if (self.run_dir / "config.json").exists() else []
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("a") as log:
            pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(self.command + resume, env=environment(), **pipes | options)


def environment() -> dict[str, str]:
    """This process's, in which a copy of a trainer finds the project from any folder."""
    project = str(script("rs").parent)
    paths = [*filter(None, [os.environ.get("PYTHONPATH")])]
    paths += [] if project in sys.path[1:] else [project]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def folder_name(label: str) -> str:
    name = quote(label, safe="=")
    return name if len(name) <= 255 else f"{name[:200]}_{zlib.crc32(label.encode()):08x}"


def parse_settings(settings: Sequence[str], algos: Sequence[str]) -> dict[str, list[str]]:
    """`beta=0.1,0.2` as {"beta": ["0.1", "0.2"]}."""
    parsed: dict[str, list[str]] = {}
    for text in settings:
        name, _, listed = text.partition("=")
        name, values = name.strip().replace("-", "_"), cli.split(listed, ",")
        require(all(values), f"a setting is NAME=VALUE,VALUE..., not {text!r}")
        require(name not in parsed, f"the setting {name} is listed twice")
        require(name not in SET_BY_THE_SWEEP, f"{name} is set by the sweep, not by --settings")
        known = any(name in flags_of(algo) for algo in algos)
        require(known, f"none of the methods {', '.join(algos)} has a setting {name}")
        parsed[name] = values
    return dict(sorted(parsed.items(), key=lambda item: item[0].replace("_", "-")))


def value_of(algo: str, name: str, text: str) -> bool | list[str]:
    if flags_of(algo)[name] == "bool":
        require(text.lower() in ("true", "false"), f"{name} is true or false, not {text!r}")
        return text.lower() == "true"
    return [cli.unquote(word) for word in cli.split(text, " ") if word]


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
            chosen = dict(zip(names, values, strict=True))
            parts = (f"{name.replace('_', '-')}={text}" for name, text in chosen.items())
            label = "_".join([method_name(algo), *parts])
            run_dir = out.absolute() / quote(env_id, safe="") / folder_name(label) / f"seed{seed}"
            flags = {"env_id": env_id, "seed": seed, "exp_name": label, "run_dir": run_dir}
            flags |= wanted | {"track": track}
            flags |= {name: value_of(algo, name, text) for name, text in chosen.items()}
            jobs[run_dir] = Job(run_dir, command(algo, flags), wanted)
            require(len(jobs) <= 100_000, "a sweep is limited to 100,000 runs")
    return list(jobs.values())
