"""Does every seed learn? The defaults, with fresh seeds, on the validation grids.

python experiments/reliability.py
"""

import numpy as np
import pandas as pd
from compare import scores
from stages import Stage, Variant, show

from rs_tools import cli

RELIABILITY = Stage("reliability", tuple(range(2001, 2031)), "validation", 10, steps={}, learner={})
SEEDS = {  # how many of the stage's seeds each case has
    ("Hopper-acc", "rs"): 30,
    ("Hopper-acc", "sac"): 10,
    ("HalfCheetah-acc", "rs"): 10,
    ("Ant-cross", "rs"): 5,
}


def last_fifth(runs: pd.DataFrame) -> float:
    """The gain (%) in mean training return from the eighth tenth of the runs to their last."""
    curves = RELIABILITY.rows().curves.merge(runs.run)
    means = curves.groupby(np.ceil(10 * curves.step / curves.step.max()))["return"].mean()
    return float(100 * (means[10] / means[8] - 1))


def table() -> pd.DataFrame:
    runs, lines = scores(RELIABILITY), []
    for (env_id, algo), seeds in SEEDS.items():
        own = Variant(env_id, algo).among(runs)
        if own.empty:
            continue
        line = {"Task": env_id, "Method": Variant(env_id, algo).method.upper()}
        line |= {"Seeds": f"{len(own)} of {seeds}"}
        line |= {"Return ± deviation": f"{own.average.mean():,.0f} ± {own.average.std():.0f}"}
        line |= {"Nominal distance (m)": f"{own.distance.min():.0f} to {own.distance.max():.0f}"}
        line |= {"The car's": f"{own.lead.mean():.0f}".replace("nan", "")}
        line |= {"Falls (%)": f"{own.falls.mean():.1f}"}
        line |= {"Collisions (%)": f"{own.collisions.mean():.1f}"}
        lines.append(line | {"Last fifth adds (%)": f"{last_fifth(own):+.1f}"})
    return pd.DataFrame(lines)


def main(env_ids: tuple[str, ...] = ("Hopper-acc", "HalfCheetah-acc", "Ant-cross")) -> None:
    """Train what has no rows yet, and print the table."""
    RELIABILITY.run_cases(
        (Variant(env_id, algo), seed)
        for index, seed in enumerate(RELIABILITY.seeds)
        for (env_id, algo), seeds in SEEDS.items()
        if index < seeds and env_id in env_ids
    )
    show(table())


if __name__ == "__main__":
    cli.run(main)
