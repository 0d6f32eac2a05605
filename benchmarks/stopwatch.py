"""Start a training process on chosen cores and time its log rows from the outside."""

import json
import math
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
from rs_tools.sweep import trainers

PEERS = {"sbx": ("sbx", "SAC"), "crossq": ("sbx", "CrossQ"), "sb3": ("stable_baselines3", "SAC")}
PEERS_PYTHON = ROOT / "benchmarks/peers/.venv/bin/python"


def processor() -> str:
    """A virtual machine's processor may have a brand for its name, so the numbers go with it."""
    facts = dict(re.findall(r"(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"


def command(program: str, flags: dict[str, object]) -> list[str]:
    """A program is a peer, one of our methods, "ours" (SAC) or "eager" (SAC, not compiled)."""
    if program not in PEERS:
        algo = program if program in trainers.ALGOS else "sac"
        return trainers.command(algo, flags | {"eval_episodes": 0, "compile": program != "eager"})
    if not PEERS_PYTHON.exists():
        sys.exit("error: the peers are not installed: run `make benchmark`")
    library, algorithm = PEERS[program]
    words = trainers.spell(flags | {"library": library, "algorithm": algorithm})
    return [str(PEERS_PYTHON), str(ROOT / "benchmarks/peers/train.py"), *words]


def empty_caches(scratch: str) -> dict[str, str]:
    """Inductor keeps its precompiled headers under TMPDIR, whatever its cache folder is."""
    return {"TORCHINDUCTOR_CACHE_DIR": f"{scratch}/cache", "TMPDIR": scratch}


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


def timed_rows(
    program: str, cores: Sequence[int], cold: bool = False, seconds: float = math.inf, **flags: Any
) -> Generator[dict[str, float]]:
    """Yield each row of the run's log, with the `seconds` since the process started and its memory.

    `cold` gives the process an empty compile cache. After `seconds` it is asked to stop, and its
    last rows follow. Closing the generator kills it.
    """
    with tempfile.TemporaryDirectory() as scratch:
        log, output = (
            Path(scratch, flags.get("run_dir", "run"), "metrics.jsonl"),
            Path(scratch, "output.txt"),
        )
        caches = empty_caches(scratch) if cold else {}
        pinned = ["taskset", "-c", ",".join(map(str, cores))]
        start = time.perf_counter()
        with output.open("w") as sink:
            process = subprocess.Popen(
                pinned + command(program, flags | {"run_dir": log.parent}),
                cwd=scratch,
                env=os.environ | caches,
                stdout=sink,
                stderr=sink,
            )
        try:
            offset, running = 0, True
            while running:
                time.sleep(0.02)
                if time.perf_counter() - start > seconds:
                    process.terminate()
                    seconds = math.inf
                running = process.poll() is None
                if not log.exists() or log.stat().st_size == offset:
                    continue
                with log.open("rb") as file:
                    file.seek(offset)
                    lines = [line for line in file if line.endswith(b"\n")]
                offset += sum(map(len, lines))
                now = {"seconds": round(time.perf_counter() - start, 2)}
                if running:
                    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                    now["memory_mb"] = round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
                yield from (json.loads(line) | now for line in lines)
            if process.returncode not in (0, 128 + signal.SIGTERM):
                sys.exit(f"{program} failed:\n{output.read_text()}")
        finally:
            process.kill()
            process.wait()
