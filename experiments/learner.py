"""What each part of the learner gains: short runs on the hopper, with one part left out at a time.

python experiments/learner.py
"""

import pandas as pd
from compare import scores
from stages import Flags, Stage, Variant, seed_returns, show

from rs_tools import cli

TASK, FOLLOWS = "Hopper-acc", 0.75  # of the car's distance, in nominal episodes
SEEDS = (301, 302, 303, 304)
DEFAULTS: Flags = {"early_updates": 20_000, "average_rate": 2e-4, "learning_starts": 10_000}
DEFAULTS |= {"policy_lr": 3e-4, "policy_frequency": 2}
CHANGES: dict[tuple[str, int], dict[str, Flags]] = {
    ("sac", 40_000): {
        "Nothing": {},
        "The early updates": {"early_updates": 0},
        "The average actor": {"average_rate": 1.0},
        "The slower actor": {"policy_lr": 1e-3, "policy_frequency": 1},
    },
    # With one update fewer, this run is too short for the adversary to wait.
    ("rs", 70_000): {"Nothing": {}, "The adversary's wait": {"learning_starts": 10_001}},
}


def main() -> None:
    """Train what has no rows yet, and print the table."""
    lines = []
    for (algo, steps), changes in CHANGES.items():
        stage = Stage("learner", SEEDS, "validation", 5, {TASK: steps}, learner={})
        variants = {name: Variant(TASK, algo, DEFAULTS | flags) for name, flags in changes.items()}
        stage.run(variants.values(), SEEDS)
        for name, variant in variants.items():
            own = variant.among(scores(stage))
            line = {"Run": f"{variant.method.upper()}, {steps:,} steps", "Left out": name}
            line |= {"Each seed's return": seed_returns(own), "Mean": f"{own.average.mean():.0f}"}
            line |= {"Falls (%)": f"{own.falls.mean():.0f}"}
            lines.append(line | {"Seeds that follow": str(sum(own.distance > FOLLOWS * own.lead))})
    show(pd.DataFrame(lines))


if __name__ == "__main__":
    cli.run(main)
