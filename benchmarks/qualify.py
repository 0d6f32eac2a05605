"""Does each task leave a robust method something to win? Plain SAC alone is asked.

    python benchmarks/qualify.py

SAC trained in the nominal setting is compared, in a hard validation cell, with a specialist: SAC
trained on that cell's disturbance. The rows are in results/qualify/; delete them to run it again.
"""

import json

import pandas as pd
from stages import Stage

from envs_context import Settings
from rs_tools import cli

STEPS = {
    "HalfCheetah-acc": 100_000,
    "Hopper-acc": 100_000,
    "Ant-cross": 150_000,
    "Inventory": 30_000,
}
HARD_CELLS: dict[str, Settings] = {
    "HalfCheetah-acc": {"mu": 0.0, "sigma": 6.0},
    "Hopper-acc": {"mu": 0.0, "sigma": 3.0},
    "Ant-cross": {"mu": 0.0, "sigma": 1.0},
    "Inventory": {"demand_scale": 0.5},
}


def table(stage: Stage) -> pd.DataFrame:
    rows, lines = stage.rows(), []
    episodes = rows.episodes.merge(rows.runs)
    for env_id, cell in HARD_CELLS.items():
        own = episodes[episodes.env_id == env_id]
        hard = own.loc[[json.loads(text).items() >= cell.items() for text in own.cell]]
        nominal = own[(own.env_kwargs == "{}") & (own.grid == "nominal")]
        plain = hard[hard.env_kwargs == "{}"]
        specialist = hard[hard.env_kwargs == json.dumps(cell, sort_keys=True)]
        line = {"task": env_id, "hard cell": ", ".join(f"{k} {v:g}" for k, v in cell.items())}
        parts = {"nominal": nominal, "in the cell": plain, "specialist": specialist}
        for name, part in parts.items():
            line[name] = ", ".join(f"{x:,.4g}" for x in part.groupby("seed")["return"].mean())
            line[f"{name}, collisions"] = f"{part.collision.mean():.0%}".replace("nan%", "")
        gain = specialist["return"].mean() / plain["return"].mean() - 1
        lines.append(line | {"gain": f"{gain:+.0%}"})
    return pd.DataFrame(lines)


def main(
    env_ids: tuple[str, ...] = tuple(STEPS),
    seeds: tuple[int, ...] = (201, 202),
    specialists: bool = True,
) -> None:
    """Train what has no rows yet, and print the table."""
    stage, planned = Stage("qualify"), []
    for env_id in env_ids:
        keywords = " ".join(f"{key} {value}" for key, value in HARD_CELLS[env_id].items())
        for settings in [[], [f"env-kwargs={keywords}"]][: 1 + specialists]:
            planned += stage.plan(
                env_id, "sac", seeds, settings, total_timesteps=STEPS[env_id], eval_episodes=20
            )
    stage.run(planned)
    print(table(stage).to_markdown(index=False, disable_numparse=True))


if __name__ == "__main__":
    cli.run(main)
