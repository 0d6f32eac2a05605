"""What each part of the learner gains: plain SAC on the hopper, with one part left out at a time.

python experiments/learner.py
"""

import pandas as pd
from compare import scores
from stages import Flags, Stage, Variant, show

from rs_tools import cli

TASK, FOLLOWS = "Hopper-acc", 15  # metres in a nominal episode; the car covers about 20
LEARNER = Stage("learner", (301, 302, 303, 304), "validation", 5, {TASK: 40_000}, learner={})
DEFAULTS: Flags = {"early_updates": 20_000, "average_rate": 2e-4}
DEFAULTS |= {"policy_lr": 3e-4, "policy_frequency": 2}
CHANGES: dict[str, Flags] = {
    "Nothing": {},
    "The early updates": {"early_updates": 0},
    "The average actor": {"average_rate": 1.0},
    "The slower actor": {"policy_lr": 1e-3, "policy_frequency": 1},
}


def main() -> None:
    """Train what has no rows yet, and print the table."""
    variants = {name: Variant(TASK, "sac", DEFAULTS | flags) for name, flags in CHANGES.items()}
    LEARNER.run(variants.values(), LEARNER.seeds)
    lines = []
    for name, variant in variants.items():
        own = variant.among(scores(LEARNER))
        line = {"Left out": name, "Each seed's return": "; ".join(f"{x:.0f}" for x in own.average)}
        line |= {"Mean": f"{own.average.mean():.0f}", "Falls (%)": f"{own.falls.mean():.0f}"}
        lines.append(line | {"Seeds that follow the car": str((own.distance >= FOLLOWS).sum())})
    show(pd.DataFrame(lines))


if __name__ == "__main__":
    cli.run(main)
