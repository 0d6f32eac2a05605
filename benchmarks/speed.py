"""Time our trainers beside SBX and Stable-Baselines3. Needs Linux and two idle cores.

    python benchmarks/speed.py race         # time to a fixed return
    python benchmarks/speed.py throughput   # steps a second at equal work
    python benchmarks/speed.py quality      # final returns
    python benchmarks/speed.py endurance    # speed and memory over a long run
    python benchmarks/speed.py waits        # starting, resuming, evaluating, sweeping and reporting

Each writes its raw rows under results/speed/, and `python benchmarks/summary.py` makes the tables.
"""

import itertools
import json
import queue
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import tyro
from stopwatch import ROOT, timed_rows
from summary import LAST_EPISODES, RESULTS, SBX_STEPS, goals
from torch.backends.cpu import get_cpu_capability

sys.path.insert(0, str(ROOT))
from rs_tools.report.rows import METHODS
from rs_tools.sweep import trainers
from sac_baselines import Args

Contender = Literal["sbx", "sbx-matched", "ours"]
STOCK_TASKS = ("HalfCheetah-v5", "Hopper-v5")
RETURN = "charts/episodic_return"
CPU = get_cpu_capability()  # the ratios depend on the width of the processor's vectors


def save(name: str, rows: Iterable[dict[str, Any]]) -> None:
    path = RESULTS / f"{name}.csv"
    table = pd.DataFrame(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)
    print(f"wrote {path.relative_to(ROOT)}", flush=True)


def one_per_core(cores: Iterable[int], run: Callable[..., None], cases: Iterable[tuple]) -> None:
    free: queue.Queue[int] = queue.Queue()
    for core in cores:
        free.put(core)

    def on_a_free_core(case: tuple) -> None:
        core = free.get()
        try:
            run(core, *case)
        finally:
            free.put(core)

    with ThreadPoolExecutor(free.qsize()) as pool:
        list(pool.map(on_a_free_core, cases))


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
        flags = {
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
        flags = {"env_id": env_id, "seed": seed, "total_timesteps": steps}
        curve = episodes(timed_rows("ours", [core], False, **flags))
        save(f"quality/{steps}/{env_id}_ours_{seed}", curve)

    one_per_core(cores, run, itertools.product(env_ids, seeds))


def endurance(core: int = 1) -> None:
    """Speed and memory over ten times the default length."""
    flags = {"env_id": "HalfCheetah-v5", "seed": 21, "total_timesteps": 10**6}
    rows = timed_rows("ours", [core], False, **flags)
    kept = (row for row in rows if "charts/SPS" in row and row["global_step"] % 50_000 == 0)
    save(
        "endurance", ({k: r.get(k) for k in ("global_step", "seconds", "memory_mb")} for r in kept)
    )


def steps_per_second(program: str, cores: list[int], **flags: Any) -> float:
    """The rate over about four seconds of learning, once compiling is well over."""
    if program not in ("sbx", "sb3"):
        flags |= {"threads": len(cores), "learning_starts": 100}  # the peers' warm-up
        flags |= {"policy_frequency": 1} if "batch_size" in flags else {}  # and their updates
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


def throughput(rounds: int = 5) -> None:
    """Each program in turn on the same cores, round after round, so that ratios pair up in time."""
    targets = [
        ("Hopper-v5", 128, [0], ["ours", "sbx", "sb3", "limit"]),
        ("Hopper-v5", 256, [0], ["ours", "sbx", "limit"]),
        ("Hopper-v5", 256, [0, 1], ["ours", "sbx", "limit"]),
        ("Hopper-acc", None, [0], ["ours", "rs"]),
    ]
    timed_once = [
        ("Hopper-acc", None, [0], ["dr", "pr", "sc", "eager"]),
        ("Ant-cross", None, [0], ["ours", "rs"]),
        ("Humanoid-v5", 128, [0], ["ours", "sbx"]),
    ]
    rows = []
    heats = [*itertools.product(range(rounds), targets), *((rounds - 1, c) for c in timed_once)]
    for number, (env_id, size, cores, programs) in heats:
        sizes = {"hidden_size": size, "batch_size": size} if size else {}
        for program in programs:
            if size and program == "limit":
                rate = matrix_limit(cores, size)
            else:
                rate = steps_per_second(program, cores, env_id=env_id, **sizes)
            case = {"env_id": env_id, "size": size or "default", "cores": len(cores)}
            rows.append(
                case | {"round": number, "program": program, "steps_per_second": round(rate, 1)}
            )
            print(rows[-1], flush=True)
    save(f"throughput/{CPU}", rows)


def copy_a_thousand_times(run_dir: Path, out: Path) -> None:
    """4 tasks x 5 methods x 10 discounts x 5 seeds, with logs five times as long as the run's."""
    config = json.loads((run_dir / "config.json").read_text())
    cases = itertools.product(range(4), METHODS, range(10), range(5))
    for index, (task, method, discount, seed) in enumerate(cases):
        copy = shutil.copytree(run_dir, out / str(index), ignore=shutil.ignore_patterns("*.pt"))
        args = {"env_kwargs": {"mu": task}, "gamma": 1 - discount / 100, "seed": seed}
        changed = config | {"method": method, "args": config["args"] | args}
        (copy / "config.json").write_text(json.dumps(changed))
        (copy / "metrics.jsonl").write_text((run_dir / "metrics.jsonl").read_text() * 5)


def write_a_million_rows(path: Path) -> str:
    """A till's export with day-first times and decimal commas, in which no two cells are alike."""
    times = pd.date_range("2020-01-01", periods=10**6, freq="min").strftime("%d.%m.%Y %H:%M")
    table = pd.DataFrame({"Time": times, "Product": "Brötchen", "Units": range(10**6)})
    table.assign(Units=table.Units / 100).to_csv(
        path, sep=";", decimal=",", encoding="cp1252", index=False
    )
    return str(path)


def waits(rounds: int = 3) -> None:
    """Whole commands, each after one run that fills the compile cache."""
    rows = []

    def clock(name: str, *words: str, cores: str = "0") -> None:
        start = time.perf_counter()
        command = ["taskset", "-c", cores, sys.executable, *words]
        subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
        rows.append({"command": name, "seconds": round(time.perf_counter() - start, 2)})
        print(rows[-1], flush=True)

    def train(steps: int, **flags: Any) -> list[str]:
        return trainers.command("rs", {"total_timesteps": steps, "eval_episodes": 0} | flags)[1:]

    with tempfile.TemporaryDirectory() as scratch:
        log = write_a_million_rows(Path(scratch, "log.csv"))
        full = {
            "env_id": "HalfCheetah-acc",
            "run_dir": f"{scratch}/full",
            "checkpoint_every": 10**6,
        }
        clock("set-up", *train(10**6, **full, learning_starts=2 * 10**6))
        clock("set-up", *train(30_000, run_dir=f"{scratch}/hopper", eval_episodes=10))
        for number in range(rounds):
            clock("--help", "rs_sac_continuous.py", "--help")
            first = train(Args.learning_starts, run_dir=f"{scratch}/{number}")
            clock("start, first gradient step, save and exit", *first)
            clock("resume and save a full buffer of 1,000,000", *train(10**6, **full, resume=True))
            clock(
                "evaluate Hopper-acc's validation grid",
                "-m",
                "rs_tools.evaluate",
                f"{scratch}/hopper",
            )
            tabular = ["tabular_robust_vi.py", "--plot", f"{scratch}/plot.png"]
            clock("tabular script", *tabular)
            clock("read a log of 1,000,000 rows", "-m", "rs_tools.traces", log, "--column", "units")
        large = ["--states", "200", "--contexts", "50", "--actions", "10"]
        clock("tabular script, 200 x 50 x 10", *tabular, *large)
        copy_a_thousand_times(Path(scratch, "hopper"), Path(scratch, "many"))
        report = ["-m", "rs_tools.report", f"{scratch}/many", "--out", f"{scratch}/report"]
        clock("report over 1,000 runs", *report)
        sweep = ["-m", "rs_tools.sweep", "--env-ids", "Hopper-acc", "--algos", "rs"]
        sweep += ["--seeds", "1", "2", "--total-timesteps", "20000", "--eval-episodes", "1"]
        for jobs in "12":
            where = ["--jobs", jobs, "--out", f"{scratch}/sweep{jobs}"]
            clock(f"sweep of two runs, {jobs} at a time", *sweep, *where, cores="0,1")
    save("waits", (row for row in rows if row["command"] != "set-up"))


if __name__ == "__main__":
    commands = (race, throughput, quality, endurance, waits)
    tyro.extras.subcommand_cli_from_dict({command.__name__: command for command in commands})
