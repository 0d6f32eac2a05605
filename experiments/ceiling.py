"""How much is there to win on the cruise-control grids? About what specialists gain over SAC.

    python experiments/ceiling.py

A specialist is SAC trained on one test cell's disturbance, and scored in that cell alone. It knows
what a robust method does not. It is trained after the test, and informs no choice.
"""

import pandas as pd
import tune
from compare import RS, SAC, TEST, tested
from stages import CRUISE, Stage, Variant, show, spell_return
from threats import CONDITIONS

import envs_context as envs
from rs_tools import cli

# A specialist's own cell is its nominal setting, so the grid that it is evaluated on goes unused.
CEILING = Stage("ceiling", TEST.seeds[:1], "validation", TEST.eval_episodes)


def specialists(env_id: str) -> list[Variant]:
    flags = tune.winner(env_id, "sac", tune.TUNE.scores()).flags
    cells = envs.grid_cells(env_id, {}, TEST.eval_grid)
    return [Variant(env_id, "sac", flags | {"env_kwargs": cell}) for cell in cells]


def main() -> None:
    """Train what has no rows yet, and print the table."""
    field, lines = tested(), []
    for env_id in CRUISE:
        CEILING.run(own := specialists(env_id))
        runs = CEILING.scores()
        found = pd.Series([one.among(runs).nominal.mean() for one in own])
        sigmas = pd.Series([one.flags["env_kwargs"]["sigma"] for one in own])
        parts = {"average": found, "erratic": found[sigmas == sigmas.max()]}
        for condition, cells in parts.items():
            sac, rs = (field[env_id][name][condition].mean() for name in (SAC, RS))
            line = {"Task": env_id, "Cells": CONDITIONS[condition], SAC: spell_return(sac)}
            for name, mean in {RS: rs, "Specialists": cells.mean()}.items():
                line[name] = f"{spell_return(mean)} ({mean / sac - 1:+.0%})"
            lines.append(line)
    show(pd.DataFrame(lines))


if __name__ == "__main__":
    cli.run(main)
