"""Race our SAC against SBX's SAC and CrossQ, which get twice the time. Needs Linux and idle cores.

    python benchmarks/race.py

It trains whatever has no rows in results/race/, and then prints the table and draws the figure.
To race a changed learner, delete the scores of both "ours" contenders.
"""

import itertools
import json
import math
import subprocess
import sys
import tempfile
import threading
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from score import score
from stopwatch import PEERS, PEERS_PYTHON, ROOT, one_per_core, processor, timed_rows

from envs_context import require
from rs_tools import cli
from rs_tools.policy import load_policy
from sac_baselines import Args

RESULTS = ROOT / "results/race"
SEEDS = (9001, 9002, 9003)  # never used in tuning
# SAC after 1,000,000 steps: the curves of Haarnoja et al. 2018, as Tianshou's benchmark reads them.
PUBLISHED = {"HalfCheetah-v5": 10_400, "Hopper-v5": 3370, "Walker2d-v5": 3740}
PUBLISHED |= {"Ant-v5": 3720, "Humanoid-v5": 5200}
KEPT_OUT = ("HumanoidStandup-v5", "Pusher-v5")  # of all tuning
TASKS = (*PUBLISHED, *KEPT_OUT)
RETURN, CURVE_SECONDS = "charts/episodic_return", 20
RUN = ["cpu", "env_id", "contender", "seed"]
VERSIONS = """import importlib.metadata, platform, sys
print("Python", platform.python_version(), end="")
for name in sys.argv[1:]:
    print(";", name, importlib.metadata.version(name), end="")"""


class Contender(NamedTuple):
    program: str
    seconds: float
    flags: dict[str, int]


OUR_SIZES = {"hidden_size": Args.hidden_size, "batch_size": Args.batch_size}
OURS, LONG = "ours", "ours, 400,000 steps"
CONTENDERS = {
    OURS: Contender("ours", 300, {}),
    "SAC": Contender("sbx", 600, {}),
    "SAC, our sizes": Contender("sbx", 600, OUR_SIZES),
    "CrossQ": Contender("crossq", 600, {}),
    "CrossQ, our sizes": Contender("crossq", 600, OUR_SIZES),
    LONG: Contender("ours", math.inf, {"total_timesteps": 400_000}),
}
TIMED = [name for name in CONTENDERS if name != LONG]


def versions(program: str) -> str:
    peers = [str(PEERS_PYTHON), "-c", VERSIONS, "sbx-rl", "jax"]
    command = peers if program in PEERS else [sys.executable, "-c", VERSIONS, "torch"]
    return subprocess.check_output([*command, "gymnasium", "mujoco"], text=True)


def run(core: int, env_id: str, name: str, seed: int) -> tuple[dict[str, Any], pd.DataFrame]:
    """One run from a cold start: its score, and its mean training return in each span of time."""
    program, seconds, own = CONTENDERS[name]
    with tempfile.TemporaryDirectory() as folder:
        flags = {"env_id": env_id, "seed": seed, "total_timesteps": 10**7, "run_dir": folder} | own
        log = pd.DataFrame(timed_rows(program, [core], True, seconds, **flags))
        final = log.score.iloc[-1] if program in PEERS else score(load_policy(folder), env_id)
    row = {"steps": log.global_step.max(), "score": round(final, 1), "flags": json.dumps(own)}
    log = log[log.seconds <= seconds].dropna(subset=RETURN)
    spans = (log.seconds // CURVE_SECONDS + 1).astype(int) * CURVE_SECONDS
    curve = log.groupby(spans)[RETURN].mean().round(1).rename("return").reset_index()
    return row | {"versions": versions(program)}, curve


def read(name: str) -> pd.DataFrame:
    path = RESULTS / f"{name}.csv"
    return pd.read_csv(path) if path.exists() else pd.DataFrame(columns=RUN)


def keep(case: dict[str, Any], row: dict[str, Any], curve: pd.DataFrame) -> None:
    """Add a run. Curves whose scores have been deleted go at the same time."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    scores = read("scores")
    curves = pd.concat([read("curves").merge(scores[RUN]), curve.assign(**case)])
    curves.to_csv(RESULTS / "curves.csv", index=False)
    pd.concat([scores, pd.DataFrame([case | row])]).to_csv(RESULTS / "scores.csv", index=False)


def counted(scores: pd.DataFrame) -> pd.DataFrame:
    """The runs of finished heats: a task and seed with every contender, on one kind of processor.

    A long run is not timed, so it counts on any.
    """
    timed = scores.contender.isin(TIMED)
    entrants = timed.groupby([scores.cpu, scores.env_id, scores.seed]).transform("sum")
    return scores[~timed | (entrants == len(TIMED))]


def table(scores: pd.DataFrame) -> pd.DataFrame:
    """Means of `counted` scores, with their number of heats. Long runs need every seed."""
    seeds = scores.groupby(["env_id", "contender"]).score
    means, counts = (
        figures.unstack().reindex(index=TASKS, columns=CONTENDERS)
        for figures in (seeds.mean(), seeds.count())
    )
    long = means.pop(LONG).where(counts[LONG] == len(SEEDS))
    means["ours - best peer"] = means[OURS] - means.drop(columns=OURS).max(axis=1)
    return means.assign(heats=counts[OURS], **{LONG: long}, published=pd.Series(PUBLISHED))


def figure(scores: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    """Lines are mean training returns, and dots the mean scores."""
    drawing = Figure(figsize=(12, 5.5), layout="constrained")
    *panels, key = drawing.subplots(2, 4).flat
    for axes, env_id in zip(panels, TASKS, strict=True):
        axes.set(title=env_id, xlabel="minutes", ylabel="return")
        for index, name in enumerate(TIMED):
            lines, ends = (
                t[(t.env_id == env_id) & (t.contender == name)] for t in (curves, scores)
            )
            # A seed that ends no episode in a span keeps its last return, and so its weight.
            seeds = lines.pivot_table("return", "seconds", ["cpu", "seed"]).ffill().dropna()
            mean, colour = seeds.mean(axis=1).loc[: CONTENDERS[name].seconds], f"C{index}"
            axes.plot(mean.index / 60, mean, colour, label=name, linewidth=2.5 if index == 0 else 1)
            axes.plot(CONTENDERS[name].seconds / 60, ends.score.mean(), "o", color=colour)
    key.legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    key.axis("off")
    return drawing


def main(
    contenders: tuple[str, ...] = tuple(CONTENDERS),
    env_ids: tuple[str, ...] = TASKS,
    cores: tuple[int, ...] = (0, 1),
) -> None:
    """Run what has no rows yet, one run on each core, with the contenders taking turns."""
    unknown = [name for name in contenders if name not in CONTENDERS]
    require(not unknown, f"--contenders must be among {[*CONTENDERS]}, not {unknown}")
    cpu, lock = processor(), threading.Lock()
    scores = read("scores")
    done = pd.concat([scores, counted(scores).assign(cpu=cpu)])[RUN].to_numpy().tolist()

    def run_and_keep(core: int, seed: int, env_id: str, name: str) -> None:
        case = [cpu, env_id, name, seed]
        if case not in done and (name != LONG or env_id in PUBLISHED):
            row, curve = run(core, env_id, name, seed)
            with lock:
                keep(dict(zip(RUN, case, strict=True)), row, curve)
            print(f"{name} on {env_id}, seed {seed}: {row['score']:,.0f}", flush=True)

    one_per_core(cores, run_and_keep, itertools.product(SEEDS, env_ids, contenders))
    scores = counted(read("scores"))
    require(len(scores), f"no heat in {RESULTS} is finished yet: run the other contenders")
    print(table(scores).reset_index().to_markdown(index=False, floatfmt=",.0f"))
    figure(scores, read("curves").merge(scores[RUN])).savefig(ROOT / "docs/race.png", dpi=90)


if __name__ == "__main__":
    cli.run(main)
