"""Does each task leave a robust method something to win? Plain SAC alone is asked.

    python experiments/qualify.py

SAC trained in the nominal setting is compared, in a hard validation cell, with a specialist: SAC
trained on that cell's disturbance.
"""

import json

import pandas as pd
from stages import STEPS, Flags, Stage, Variant, collision_note, show

from envs_context import Settings
from rs_tools import cli
from rs_tools.report import tables

QUALIFY = Stage("qualify", (201, 202), "validation", 20)
# Qualifying comes before tuning, so the tasks have the discounts that any other task would get.
UNTUNED_DISCOUNTS = dict.fromkeys(STEPS, 0.98) | {"Inventory": 0.99}
HARD_CELLS: list[tuple[str, Settings]] = [
    ("HalfCheetah-acc", {"mu": 0.0, "sigma": 6.0}),
    ("Hopper-acc", {"mu": 0.0, "sigma": 3.0}),
    ("Ant-cross", {"mu": 0.0, "sigma": 1.0}),
    ("Ant-cross", {"mu": 1.0, "sigma": 0.6}),
    ("Inventory", {"demand_scale": 0.4}),
]


def variants(env_id: str, cell: Settings) -> list[Variant]:
    """Nominal SAC, and the specialist."""
    flags: Flags = {"gamma": UNTUNED_DISCOUNTS[env_id]}
    return [Variant(env_id, "sac", flags), Variant(env_id, "sac", flags | {"env_kwargs": cell})]


def in_cell(episodes: pd.DataFrame, cell: Settings) -> pd.DataFrame:
    return episodes.loc[[json.loads(text).items() >= cell.items() for text in episodes.cell]]


def table() -> pd.DataFrame:
    rows, lines = QUALIFY.rows(), []
    episodes = rows.episodes.merge(rows.runs)
    for env_id, cell in HARD_CELLS:
        plain, specialist = (variant.among(episodes) for variant in variants(env_id, cell))
        there = [in_cell(part, cell) for part in (plain, specialist)]
        line = {"Task": env_id, "Hard cell": tables.spell(cell)}
        names = "SAC, nominal", "SAC in the cell", "Specialist in the cell"
        for name, part in zip(names, [plain[plain.grid == "nominal"], *there], strict=True):
            returns = "; ".join(f"{x:,.4g}" for x in part.groupby("seed")["return"].mean())
            line[name] = returns + collision_note(100 * part.collision.mean())
        lines.append(
            line | {"Gain": f"{there[1]['return'].mean() / there[0]['return'].mean() - 1:+.0%}"}
        )
    return pd.DataFrame(lines)


def main(env_ids: tuple[str, ...] = tuple(STEPS), seeds: tuple[int, ...] = QUALIFY.seeds) -> None:
    """Train what has no rows yet, and print the table."""
    chosen = [one for case in HARD_CELLS for one in variants(*case) if one.env_id in env_ids]
    QUALIFY.run(chosen, seeds)
    show(table())


if __name__ == "__main__":
    cli.run(main)
