"""Start a training process on chosen cores and time its log rows from the outside."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
from rs_tools.sweep import trainers

PEERS = {"sbx": "sbx", "sb3": "stable_baselines3"}


def command(program: str, flags: dict[str, object]) -> list[str]:
    """A program is a peer, one of our methods, "ours" (SAC) or "eager" (SAC, not compiled)."""
    if program not in PEERS:
        algo = program if program in trainers.ALGOS else "sac"
        return trainers.command(algo, flags | {"eval_episodes": 0, "compile": program != "eager"})
    python = ROOT / "benchmarks/peers/.venv/bin/python"
    if not python.exists():
        sys.exit("error: the peers are not installed: run `make benchmark`")
    words = trainers.spell(flags | {"library": PEERS[program]})
    return [str(python), str(ROOT / "benchmarks/peers/train.py"), *words]


def empty_caches(scratch: str) -> dict[str, str]:
    """Inductor keeps its precompiled headers under TMPDIR, whatever its cache folder is."""
    return {"TORCHINDUCTOR_CACHE_DIR": f"{scratch}/cache", "TMPDIR": scratch}


def timed_rows(
    program: str, cores: Sequence[int], cold: bool = False, **flags: object
) -> Generator[dict[str, float]]:
    """Yield each row of the run's log, with the `seconds` since the process started and its memory.

    `cold` gives the process an empty compile cache. Closing the generator ends the process.
    """
    with tempfile.TemporaryDirectory() as scratch:
        log, output = Path(scratch, "run/metrics.jsonl"), Path(scratch, "output.txt")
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
            if process.returncode:
                sys.exit(f"{program} failed:\n{output.read_text()}")
        finally:
            process.kill()
            process.wait()
