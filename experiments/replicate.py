"""Ten more seeds of RS-SAC and SAC on the hopper, with the test's settings and grid.

    python experiments/replicate.py

The test's interval there holds both no gain and the paper's. These seeds were fixed after the test
and before any of them ran, and are reported apart from it.
"""

import pandas as pd
from compare import TEST, against, by_seed, scores
from stages import Stage, show
from tune import TUNE, winner

from rs_tools import cli

REPLICATION = Stage("replication", tuple(range(6, 16)), TEST.eval_grid, TEST.eval_episodes)
TASK = "Hopper-acc"


def main() -> None:
    """Train what has no rows yet, and print the tables."""
    tuned = TUNE.scores()
    rs, sac = winner(TASK, "rs", tuned), winner(TASK, "sac", tuned)
    REPLICATION.run([rs, sac], REPLICATION.seeds)
    runs = scores(REPLICATION)
    seeds = f"{REPLICATION.seeds[0]} to {REPLICATION.seeds[-1]}"
    show(pd.DataFrame([{"Seeds": seeds} | against(rs.among(runs), sac.among(runs))]), by_seed(runs))


if __name__ == "__main__":
    cli.run(main)
