"""What each part of the learner gains: short runs on the hopper, with one part left out at a time.

python experiments/learner.py
"""

import pandas as pd
from stages import Flags, Stage, Variant, seed_returns, show

from rs_tools import cli
from sac_baselines import Args

TASK, FOLLOWS = "Hopper-acc", 0.75  # of the car's distance, in nominal episodes
SEEDS = (301, 302, 303, 304)
STAGE = Stage("learner", SEEDS, "validation", 5, steps=70_000)
CHANGES: dict[str, dict[str, Flags]] = {
    "sac": {
        "Nothing": {},
        "The early updates": {"early_updates": 0},
        "The average actor": {"average_rate": 1.0},
    },
    "rs": {"Nothing": {}, "The early updates": {"early_updates": 0}},
}
CHANGED = ("early_updates", "average_rate")
DEFAULTS: Flags = {name: getattr(Args, name) for name in CHANGED}


def main() -> None:
    """Train what has no rows yet, and print the table."""
    lines = []
    for algo, changes in CHANGES.items():
        variants = {name: Variant(TASK, algo, DEFAULTS | flags) for name, flags in changes.items()}
        STAGE.run(variants.values())
        runs = STAGE.scores()
        for name, variant in variants.items():
            own = variant.among(runs)
            line = {"Method": variant.method.upper(), "Left out": name}
            line |= {"Each seed's return": seed_returns(own), "Mean": f"{own.average.mean():.0f}"}
            line |= {"Falls (%)": f"{own.falls.mean():.0f}"}
            lines.append(line | {"Seeds that follow": str(sum(own.distance > FOLLOWS * own.lead))})
    show(pd.DataFrame(lines))


if __name__ == "__main__":
    cli.run(main)
