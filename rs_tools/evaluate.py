"""Evaluate a saved policy under disturbances, without torch.

python -m rs_tools.evaluate RUN_DIR --grid test
python -m rs_tools.evaluate RUN_DIR --cells mu=-2,sigma=1 mu=2,sigma=1
"""

import json
from pathlib import Path
from typing import Literal

import pandas as pd

import envs_context as envs
from envs_context import require
from rs_tools import cli
from rs_tools.runs.folder import evaluation_seeds, read_config, read_policy
lazy from rs_tools.runs.video import film


def parse_cell(text: str) -> envs.Settings:
    """`mu=1,period=test` as keywords, each with the value that it spells."""
    pairs = [[part.strip() for part in pair.partition("=")] for pair in cli.split(text, ",")]
    require(all(map(all, pairs)), f"a cell is KEY=VALUE,KEY=VALUE..., not {text!r}")
    return {key: envs.keyword(cli.unquote(value)) for key, _, value in pairs}


def describe_cell(cell: str) -> str:
    return ", ".join(f"{key}={value}" for key, value in json.loads(cell).items()) or "nominal"


def main(
    run_dir: Path,
    /,
    grid: Literal["validation", "test", "shocks"] = "validation",
    cells: tuple[str, ...] | None = None,
    episodes: int = 10,
    out: Path | None = None,
    video: Path | None = None,
) -> None:
    """Print a saved policy's mean return and outcomes in each cell.

    Args:
        run_dir: A trainer's run folder.
        grid: The task's grid to evaluate on; keep the test grid for final results.
        cells: Your own cells in place of a grid, each as KEY=VALUE,KEY=VALUE.
        episodes: Episodes in each cell.
        out: A new CSV file for the rows, one for each cell and episode.
        video: A new .mp4 file for one episode, in the first of --cells or the nominal setting.
    """
    require(0 < episodes <= 1_000_000, f"--episodes must be 1 to 1,000,000, not {episodes}")
    require(cells != (), "--cells needs at least one cell")
    require(video is None or video.suffix == ".mp4", f"--video needs an .mp4 file, not {video}")
    for path in filter(None, (out, video)):
        require(not path.exists(), f"{path} exists already")
        require(path.parent.is_dir(), f"there is no folder {path.parent}")
    args = read_config(run_dir)["args"]
    env_id, settings = args["env_id"], args["env_kwargs"]

    chosen = [parse_cell(cell) for cell in cells or ()]
    with envs.make_env(env_id, settings) as env:
        policy = read_policy(run_dir, env)
        for cell in chosen or envs.grid_cells(env_id, settings, grid):
            with envs.make_env(env_id, settings | cell) as other:
                same = other.observation_space.shape == env.observation_space.shape
                require(same, f"the cell {cell} changes the number of observations")
    if video:
        film(policy, env_id, settings | (chosen[0] if chosen else {}), video)
    seeds = evaluation_seeds(run_dir, episodes)
    with envs.blaming(f"{env_id} fails"):
        rows = envs.evaluate(policy, env_id, settings, chosen or grid, seeds)
    if out:
        envs.write_rows(out, rows)

    table = pd.DataFrame(rows).set_index("cell").rename(index=describe_cell)
    table = table.drop(columns=["grid", "episode"]).astype(float).dropna(axis=1, how="all")
    means = table.groupby("cell", sort=False).mean()
    means = means.rename(columns={"collision": "collision rate", "fall": "fall rate"})
    print(means.to_markdown(floatfmt=".5g"))
    print("\nReturn: " + ", ".join(f"{k} {v:.5g}" for k, v in envs.summarise(rows).items()))


if __name__ == "__main__":
    cli.run(main)
