"""RS-SAC's best trial on one task with one setting changed at a time, beside the test's SAC.

python experiments/ablate.py
"""

import pandas as pd
from compare import TEST, against, scores
from stages import Stage, Variant, show
from tune import TUNE, winner

from rs_tools import cli
from rs_tools.report import tables

ABLATIONS = Stage("ablations", TEST.seeds, TEST.eval_grid, TEST.eval_episodes)
TASK = "Hopper-acc"
STALLED = 5  # metres in a nominal episode; a hopper that follows the car covers about 20
VALUES = {
    "beta": (0.01, 0.03, 0.1, 0.3),
    "context_radius": (0.1, 0.3, 1.0),
    "softmin_temperature": (0.1, 10.0, 100.0),
    "robust_fraction": (1.0,),
}


def changes(best: Variant) -> dict[str, Variant]:
    return {
        tables.spell({name: value}): Variant(best.env_id, "rs", best.flags | {name: value})
        for name, values in VALUES.items()
        for value in values
        if value != best.flags.get(name)
    }


def main() -> None:
    """Train what has no rows yet, and print the table."""
    tuned = TUNE.scores()
    best, sac = winner(TASK, "rs", tuned), winner(TASK, "sac", tuned)
    TEST.run([best, sac], TEST.seeds)
    ABLATIONS.run(changes(best).values(), ABLATIONS.seeds)

    tested, ablated = scores(TEST), scores(ABLATIONS)
    found = {"none": best.among(tested)} | {k: v.among(ablated) for k, v in changes(best).items()}
    lines = []
    for label, own in found.items():
        line = {"Change": label} | against(own, sac.among(tested))
        lines.append(line | {"Seeds that stall": str((own.distance < STALLED).sum())})
    show(pd.DataFrame(lines))


if __name__ == "__main__":
    cli.run(main)
