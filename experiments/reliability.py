"""Does every seed learn? The defaults, with fresh seeds, on Hopper-acc's validation grid.

python experiments/reliability.py
"""

import numpy as np
import pandas as pd
from stages import Stage, Variant, show

from rs_tools import cli

RELIABILITY = Stage("reliability", tuple(range(5001, 5011)), "validation", 10)
VARIANTS = [Variant("Hopper-acc", "rs"), Variant("Hopper-acc", "sac")]


def last_fifth(runs: pd.DataFrame) -> float:
    """The gain (%) in mean training return from the eighth tenth of the runs to their last."""
    curves = RELIABILITY.rows().curves.merge(runs.run)
    means = curves.groupby(np.ceil(10 * curves.step / curves.step.max()))["return"].mean()
    return float(100 * (means[10] / means[8] - 1))


def table() -> pd.DataFrame:
    runs, lines = RELIABILITY.scores(), []
    for variant in VARIANTS:
        own = variant.among(runs)
        line = {"Method": variant.method.upper(), "Seeds": str(len(own))}
        line |= {"Return ± deviation": f"{own.average.mean():,.0f} ± {own.average.std():.0f}"}
        line |= {"Nominal distance (m)": f"{own.distance.min():.0f} to {own.distance.max():.0f}"}
        line |= {"The car's": f"{own.lead.mean():.0f}"}
        line |= {"Falls (%)": f"{own.falls.mean():.1f}"}
        line |= {"Collisions (%)": f"{own.collisions.mean():.1f}"}
        lines.append(line | {"Last fifth adds (%)": f"{last_fifth(own):+.1f}"})
    return pd.DataFrame(lines)


def main() -> None:
    """Train what has no rows yet, and print the table."""
    RELIABILITY.run(VARIANTS)
    show(table())


if __name__ == "__main__":
    cli.run(main)
