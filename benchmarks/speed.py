"""Time our trainers beside SBX and Stable-Baselines3. Needs Linux and two idle cores.

    python benchmarks/speed.py race         # time to a fixed return
    python benchmarks/speed.py throughput   # steps a second at equal work
    python benchmarks/speed.py gpu          # steps a second with --cuda, and without
    python benchmarks/speed.py quality      # final returns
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
from typing import Any, Literal

import pandas as pd
import torch
import tyro
from stopwatch import ROOT, empty_caches, one_per_core, timed_rows
from summary import LAST_EPISODES, RESULTS, SBX_STEPS, goals

sys.path.insert(0, str(ROOT))
from rs_tools.report.rows import METHODS
from rs_tools.sweep import trainers
from sac_baselines import Args

Contender = Literal["sbx", "sbx-matched", "ours"]
Flags = dict[str, Any]
STOCK_TASKS = ("HalfCheetah-v5", "Hopper-v5")
RETURN = "charts/episodic_return"
CPU = torch.backends.cpu.get_cpu_capability()  # the ratios depend on the width of its vectors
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


def episodes(rows: Iterable[dict[str, float]], goal: float | None = None) -> list[dict[str, float]]:
    """The training episodes among log rows, until the recent mean return reaches `goal`."""
    curve = []
    for row in rows:
        if RETURN in row:
            curve.append(
                {
                    "step": row["global_step"],
                    "seconds": row["seconds"],
                    "return": round(row[RETURN], 1),
                }
            )
            recent = sum(episode["return"] for episode in curve[-LAST_EPISODES:]) / LAST_EPISODES
            if goal is not None and len(curve) >= LAST_EPISODES and recent >= goal:
                break
    return curve


def race(
    contenders: tuple[Contender, ...] = ("sbx", "sbx-matched", "ours"),
    env_ids: tuple[str, ...] = STOCK_TASKS,
    seeds: tuple[int, ...] = (1, 2, 3),
    cores: tuple[int, ...] = (0, 1),
) -> None:
    """Learning curves against wall time, from a cold start. On GOAL_CPU, SBX sets the goals."""
    ours = Args()
    matched = {
        name: getattr(ours, name) for name in ("hidden_size", "batch_size", "policy_lr", "q_lr")
    }

    def run(core: int, seed: int, env_id: str, contender: str) -> None:
        sets_goal = contender == "sbx"
        flags: Flags = {
            "env_id": env_id,
            "seed": seed,
            "total_timesteps": SBX_STEPS * (1 if sets_goal else 3),
        }
        flags |= matched if contender == "sbx-matched" else {}
        with closing(timed_rows(contender.split("-")[0], [core], cold=True, **flags)) as rows:
            curve = episodes(rows, None if sets_goal else max(goals(env_id)))
        save(f"race/{CPU}/{env_id}_{contender}_{seed}", curve)

    for heat in ([c for c in contenders if c == "sbx"], [c for c in contenders if c != "sbx"]):
        one_per_core(cores, run, itertools.product(seeds, env_ids, heat))


def quality(
    env_ids: tuple[str, ...] = STOCK_TASKS,
    seeds: tuple[int, ...] = (61, 62, 63),
    steps: int = 400_000,
    cores: tuple[int, ...] = (0, 1),
) -> None:
    """Training returns of plain SAC with its defaults."""

    def run(core: int, env_id: str, seed: int) -> None:
        flags: Flags = {"env_id": env_id, "seed": seed, "total_timesteps": steps}
        curve = episodes(timed_rows("ours", [core], False, **flags))
        save(f"quality/{steps}/{env_id}_ours_{seed}", curve)

    one_per_core(cores, run, itertools.product(env_ids, seeds))


def endurance(core: int = 1) -> None:
    """Speed and memory over ten times the default length."""
    flags: Flags = {"env_id": "HalfCheetah-v5", "seed": 21, "total_timesteps": 10**6}
    rows = timed_rows("ours", [core], False, **flags)
    kept = (row for row in rows if "charts/SPS" in row and row["global_step"] % 50_000 == 0)
    save(
        "endurance", ({k: r.get(k) for k in ("global_step", "seconds", "memory_mb")} for r in kept)
    )


def steps_per_second(program: str, cores: list[int], **flags: Any) -> float:
    """The rate over about four seconds of learning, once compiling is well over."""
    if program not in ("sbx", "sb3"):
        flags |= {"threads": len(cores), "learning_starts": 100}  # the peers' warm-up
    with closing(timed_rows(program, cores, seed=1, total_timesteps=10**6, **flags)) as rows:
        first = next(row for row in rows if row["global_step"] > 300)
        last = next(row for row in rows if row["seconds"] > first["seconds"] + 4)
    return (last["global_step"] - first["global_step"]) / (last["seconds"] - first["seconds"])


def matrix_limit(cores: list[int], size: int) -> float:
    command = [
        "taskset",
        "-c",
        ",".join(map(str, cores)),
        sys.executable,
        "benchmarks/matrix_limit.py",
    ]
    return float(subprocess.check_output([*command, str(size), str(len(cores))], cwd=ROOT))


def throughput(rounds: int = 3) -> None:
    """Each program in turn on the same cores, round after round, so that ratios pair up in time."""
    targets = [
        ("Hopper-v5", 128, [0], ["ours", "sbx", "sb3", "limit"]),
        ("Hopper-acc", None, [0], ["ours", "rs", "dr", "pr", "sc"]),
    ]
    timed_once = [("Hopper-acc", None, [0], ["eager"])]
    rows = []
    heats = [*itertools.product(range(rounds), targets), *((rounds - 1, c) for c in timed_once)]
    for number, (env_id, size, cores, programs) in heats:
        sizes = {"hidden_size": size, "batch_size": size} if size else {}
        for program in programs:
            if size and program == "limit":
                rate = matrix_limit(cores, size)
            else:
                as_peers = {"updates_per_step": 1, "policy_frequency": 1}
                updates = as_peers if size and program == "ours" else {}
                rate = steps_per_second(program, cores, env_id=env_id, **sizes, **updates)
            case = {"env_id": env_id, "size": size or "default", "cores": len(cores)}
            rows.append(
                case | {"round": number, "program": program, "steps_per_second": round(rate, 1)}
            )
            print(rows[-1], flush=True)
    save(f"throughput/{CPU}", rows)


def gpu() -> None:
    """Our trainers on either device, at our sizes and at CleanRL's, and at four times that."""
    rows, machine = [], {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    cases = [("ours", "HalfCheetah-v5", size) for size in (128, 256, 1024)]
    for program, env_id, size in [*cases, ("rs", "Hopper-acc", 128)]:
        for cuda in (True, False):
            flags = {"env_id": env_id, "hidden_size": size, "batch_size": size, "cuda": cuda}
            rate = round(steps_per_second(program, [0], **flags), 1)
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
        save("first_run", [{"cpu": CPU, "seconds": round(time.perf_counter() - start)}])


def waits() -> None:
    """Whole commands on one core, with a warm compile cache."""
    rows = []

    def clock(name: str, *words: object) -> None:
        start, command = time.perf_counter(), ["taskset", "-c", "0", sys.executable, *words]
        kilobytes = subprocess.check_output(
            [sys.executable, "-c", PEAK_MEMORY, *map(str, command)], cwd=ROOT
        )
        seconds = round(time.perf_counter() - start, 1)
        rows.append({"command": name, "seconds": seconds, "MB": int(kilobytes) // 1000})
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
    commands = (race, throughput, gpu, quality, endurance, first_run, waits)
    tyro.extras.subcommand_cli_from_dict({c.__name__.replace("_", "-"): c for c in commands})
