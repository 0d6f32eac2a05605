"""Do the defaults find a known optimum in any units of reward? On `Chase`, in tests/toy_tasks.py.

    python experiments/units.py

The operator is the slides' (radius 1), since the optimum is known for that. The offset is 20 times
the rewards' deviation under random actions.
"""

import subprocess
import tempfile

import numpy as np
import pandas as pd
from stages import ROOT, show

from rs_tools import cli
from rs_tools.policy import load_policy
from rs_tools.sweep.trainers import command

ROWS = ROOT / "results/units.csv"
FLAGS = {"env_id": "toy_tasks:Chase", "beta": 0.25, "context_radius": 1, "eval_episodes": 0}
FLAGS |= {"total_timesteps": 40_000, "seed": 1001}
OPTIMUM = [0.35, -0.29]  # for each dimension of the context
CASES = [(1, 1e-4, 0), (1, 1e4, 0), (2, 1e-4, 0), (2, 1e4, 0), (2, 1, 28)]  # size, gain, offset


def error(size: int, gain: float, offset: float) -> float:
    """The policy's mean distance from the optimum, as a percentage of the action range."""
    with tempfile.TemporaryDirectory() as run_dir:
        task = {"size": size, "gain": gain, "offset": offset}
        line = command("rs", FLAGS | {"env_kwargs": task, "run_dir": run_dir})
        subprocess.run(line, cwd=ROOT / "tests", check=True)
        actions = load_policy(run_dir)(np.random.default_rng(0).uniform(-1, 1, (500, 2 * size)))
    return float(100 * np.abs(actions - OPTIMUM[:size]).mean(0).max() / 2)


def main() -> None:
    """Train the cases that have no row yet, and print the table."""
    rows = pd.read_csv(ROWS).to_numpy().tolist() if ROWS.exists() else []
    table = pd.DataFrame(rows, columns=["size", "gain", "offset", "error (%)"])
    for case in CASES[len(table) :]:
        table.loc[len(table)] = *case, round(error(*case), 2)
        table.to_csv(ROWS, index=False, float_format="%g")
    show(table.map("{:g}".format))


if __name__ == "__main__":
    cli.run(main)
