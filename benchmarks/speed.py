"""Time our trainers beside SBX and Stable-Baselines3. Needs Linux and two idle cores.

    python benchmarks/speed.py throughput   # steps a second at equal work
    python benchmarks/speed.py gpu          # steps a second with --cuda, and without
    python benchmarks/speed.py endurance    # speed and memory over a long run
    python benchmarks/speed.py first-run    # `make train`, from an empty compile cache
    python benchmarks/speed.py waits        # starting, evaluating, sweeping, reporting and reading

Each writes its raw rows under results/speed/, and `python benchmarks/summary.py` makes the tables.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import tyro
from stopwatch import ROOT, empty_caches, processor, timed_rows
from summary import RESULTS

sys.path.insert(0, str(ROOT))
from rs_tools.report.rows import METHODS
from rs_tools.sweep import trainers
from sac_baselines import Args

Flags = dict[str, Any]
# A process's peak memory starts from its parent's, so this small parent stands in between.
PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def save(name: str, rows: Iterable[dict[str, Any]]) -> None:
    path = RESULTS / f"{name}.csv"
    table = pd.DataFrame(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)
    print(f"wrote {path.relative_to(ROOT)}", flush=True)


def endurance(core: int = 1) -> None:
    """Speed and memory over ten times the default length."""
    flags: Flags = {"env_id": "HalfCheetah-v5", "seed": 21, "total_timesteps": 10**6}
    rows = timed_rows("ours", [core], False, **flags)
    kept = (row for row in rows if "charts/SPS" in row and row["global_step"] % 50_000 == 0)
    save(
        "endurance", ({k: r.get(k) for k in ("global_step", "seconds", "memory_mb")} for r in kept)
    )


def steps_per_second(program: str, **flags: Any) -> float:
    """The rate over about four seconds of learning, once compiling is well over."""
    if program not in ("sbx", "sb3"):
        flags |= {"learning_starts": 100}  # the peers' warm-up
    with closing(timed_rows(program, [0], seed=1, total_timesteps=10**6, **flags)) as rows:
        first = next(row for row in rows if row["global_step"] > 300)
        last = next(row for row in rows if row["seconds"] > first["seconds"] + 4)
    return (last["global_step"] - first["global_step"]) / (last["seconds"] - first["seconds"])


def matrix_limit(size: int) -> float:
    command = ["taskset", "-c", "0", sys.executable, "benchmarks/matrix_limit.py", str(size)]
    return float(subprocess.check_output(command, cwd=ROOT))


def throughput(rounds: int = 12) -> None:
    """Each program in turn on one core, round after round, so that ratios pair up in time."""
    sizes = {"env_id": "Hopper-v5", "hidden_size": 128, "batch_size": 128}
    as_peers = sizes | {"updates_per_step": 1, "policy_frequency": 1}
    rows = []

    def record(group: str, number: int, program: str, rate: float) -> None:
        row = {"cpu": processor(), "group": group, "round": number, "program": program}
        rows.append(row | {"steps_per_second": round(rate, 1)})
        print(rows[-1], flush=True)

    for number in range(rounds):
        for program, flags in {"ours": as_peers, "sbx": sizes, "sb3": sizes}.items():
            record("equal work", number, program, steps_per_second(program, **flags))
        record("equal work", number, "matrix products", matrix_limit(128))
    for number in range(rounds // 2):
        for program in ("ours", "rs", "dr", "pr", "sc", "eager"):
            record("defaults", number, program, steps_per_second(program, env_id="Hopper-acc"))
    save("throughput", rows)


def gpu() -> None:
    """Our trainers on either device, at our sizes and at CleanRL's, and at four times that."""
    rows, machine = [], {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    cases = [("ours", "HalfCheetah-v5", size) for size in (128, 256, 1024)]
    for program, env_id, size in [*cases, ("rs", "Hopper-acc", 128)]:
        for cuda in (True, False):
            flags = {"env_id": env_id, "hidden_size": size, "batch_size": size, "cuda": cuda}
            rate = round(steps_per_second(program, **flags), 1)
            rows.append(machine | {"program": program} | flags | {"steps_per_second": rate})
            print(rows[-1], flush=True)
    save("gpu", rows)


def copy_many_times(run_dir: Path, out: Path, runs: int) -> None:
    """4 tasks x 5 methods x some discounts x 5 seeds, with logs five times as long as the run's."""
    config = json.loads((run_dir / "config.json").read_text())
    cases = itertools.product(range(4), METHODS, range(runs // 100), range(5))
    for index, (task, method, discount, seed) in enumerate(cases):
        copy = shutil.copytree(run_dir, out / str(index), ignore=shutil.ignore_patterns("*.pt"))
        args = {"env_kwargs": {"mu": task}, "gamma": 1 - discount / 100, "seed": seed}
        changed = config | {"method": method, "args": config["args"] | args}
        (copy / "config.json").write_text(json.dumps(changed))
        (copy / "metrics.jsonl").write_text((run_dir / "metrics.jsonl").read_text() * 5)


def write_rows(path: Path, count: int) -> str:
    """A till's export with day-first times and decimal commas, in which no two fields are alike."""
    times = pd.date_range("2000-01-01", periods=count, freq="min")
    days, clocks = times[::1440].strftime("%d.%m.%Y"), times[:1440].strftime("%H:%M")
    with path.open("w", encoding="cp1252") as file:
        file.write("Time;Product;Units\n")
        for k, (day, clock) in zip(range(count), itertools.product(days, clocks), strict=False):
            file.write(f"{day} {clock};Brötchen;{k // 100},{k % 100:02}\n")
    return str(path)


def first_run() -> None:
    """`make train` on one core, from an empty compile cache to the end of its evaluation."""
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        command = ["taskset", "-c", "0", "make", "train"]
        subprocess.run(command, cwd=ROOT, env=os.environ | empty_caches(scratch), check=True)
        save("first_run", [{"cpu": processor(), "seconds": round(time.perf_counter() - start)}])


def waits() -> None:
    """Whole commands on one core, with a warm compile cache."""
    rows = []

    def clock(name: str, *words: object) -> None:
        start, command = time.perf_counter(), ["taskset", "-c", "0", sys.executable, *words]
        kilobytes = subprocess.check_output(
            [sys.executable, "-c", PEAK_MEMORY, *map(str, command)], cwd=ROOT
        )
        seconds = round(time.perf_counter() - start, 1)
        row = {"cpu": processor(), "command": name, "seconds": seconds}
        rows.append(row | {"MB": int(kilobytes) // 1000})
        print(rows[-1], flush=True)

    def train(steps: int, run_dir: Path, **flags: Any) -> list[str]:
        flags = {"total_timesteps": steps, "run_dir": run_dir, "eval_episodes": 0} | flags
        return trainers.command("rs", flags)[1:]

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # A cheetah without training plays every episode to its end, as a good policy does.
        run, task = scratch / "run", {"env_id": "HalfCheetah-acc", "learning_starts": 10**6}
        clock("set-up", *train(20_000, run, **task, eval_episodes=10))
        first_update = Args.learning_starts + 1  # an update follows every second step
        clock("set-up", *train(first_update, scratch / "warm"))
        clock("--help", "rs_sac_continuous.py", "--help")
        clock("start, first update, save and exit", *train(first_update, scratch / "new"))
        clock("evaluate HalfCheetah-acc's validation grid", "-m", "rs_tools.evaluate", run)
        for count in (500, 2000):
            out = scratch / f"sweep{count}"
            sweep = ["--env-ids", "HalfCheetah-acc", "--algos", "rs", "--seeds", *range(count)]
            for seed in range(count):
                copy = out / f"HalfCheetah-acc/rs-sac/seed{seed}"
                shutil.copytree(run, copy, ignore=shutil.ignore_patterns("*.pt", "*.npz"))
            start = ["-m", "rs_tools.sweep", *sweep, "--out", out]
            clock(f"start of a sweep with {count:,} finished runs", *start)
            copy_many_times(run, many := scratch / f"many{count}", count)
            report = ["-m", "rs_tools.report", many, "--out", scratch / f"report{count}"]
            clock(f"report on {count:,} runs", *report)
        for count in (10**6, 10**7):
            log = write_rows(scratch / "log.csv", count)
            clock(f"read {count:,} rows", "-m", "rs_tools.traces", log, "--column", "units")
        clock("tabular script", "tabular_robust_vi.py", "--plot", scratch / "plot.png")
    save("waits", (row for row in rows if row["command"] != "set-up"))


if __name__ == "__main__":
    commands = (throughput, gpu, endurance, first_run, waits)
    tyro.extras.subcommand_cli_from_dict({c.__name__.replace("_", "-"): c for c in commands})
