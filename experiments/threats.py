"""A stage whose policies also meet shocks and real drive cycles, with those rows in threats.csv.

The cycles are the US EPA's, as NREL's FASTSim distributes them. They are not part of this project:
to train such a stage, put udds.csv, hwfet.csv and us06.csv in drive_cycles/.
"""

import json
import tempfile
from pathlib import Path

import pandas as pd
from stages import CRUISE, ROOT, Stage

import envs_context as envs
from envs_context import require
from rs_tools.report.rows import COLUMNS, DIGITS, Rows, read_table
from rs_tools.runs.folder import read_config, read_policy
from rs_tools.sweep.jobs import Job
from rs_tools.traces import series

CYCLES = ROOT / "drive_cycles"
CONDITIONS = {  # a column of scores for each, which is empty where a task has no such episodes
    "nominal": "Nominal",
    "average": "Test grid",
    "calm": "Calmest cells",
    "erratic": "Most erratic cells",
    "shocks": "Shocks",
    "cycles": "Drive cycles",
    "recorded": "Recorded demand",
}


def drive_cycles() -> dict[str, str]:
    """The text of each cycle as a clean series."""
    files = [CYCLES / f"{name}.csv" for name in ("udds", "hwfet", "us06")]
    for file in files:
        require(file.is_file(), f"{file} is missing: docs/protocol.md says where to get it")
    return {x.stem: series.read(series.Source(x, column="cycMps"), "speed").csv() for x in files}


def face_threats(run_dir: Path, episodes: int) -> pd.DataFrame:
    """A row for each episode of a run's policy under shocks and, in cruise control, the cycles."""
    args = read_config(run_dir)["args"]
    task = args["env_id"], args["env_kwargs"]
    with envs.make_env(*task) as env:
        policy = read_policy(run_dir, env)
    rows = pd.DataFrame(envs.evaluate(policy, *task, "shocks", episodes))
    if args["env_id"] in CRUISE:
        with tempfile.TemporaryDirectory() as folder:
            cells, names = [], {}
            for name, text in drive_cycles().items():
                Path(folder, name).write_text(text)
                cells.append({"series": str(Path(folder, name))})
                names[envs.as_json(cells[-1])] = envs.as_json({"series": name})
            driven = pd.DataFrame(envs.evaluate(policy, *task, cells, episodes))
        rows = pd.concat([rows, driven.replace({"cell": names})])
    return rows[rows.grid != "nominal"]


class ThreatStage(Stage):
    def threats(self) -> pd.DataFrame:
        path, columns = self.results / "threats.csv", COLUMNS["episodes"]
        return read_table(path, columns) if path.exists() else pd.DataFrame(columns=columns)

    def train(self, planned: list[Job]) -> None:
        drive_cycles()  # a missing file is found before hours of training
        super().train(planned)

    def add(self, old: Rows, new: Rows, fresh: set[str]) -> None:
        """The threats are written first, so that a run with rows always has them."""
        parts = [self.threats().merge(old.runs.run)]
        for run in sorted(fresh):
            parts.append(face_threats(self.folder / run, self.eval_episodes).assign(run=run))
        self.results.mkdir(parents=True, exist_ok=True)
        with envs.replacing(self.results / "threats.csv") as file:
            pd.concat(parts).infer_objects().to_csv(file, index=False, float_format=DIGITS)
        super().add(old, new, fresh)

    def scores(self) -> pd.DataFrame:
        """With the mean return in each of CONDITIONS, and its collisions (%) as NAME_collisions."""
        episodes = pd.concat([self.rows().episodes, self.threats()], ignore_index=True)
        cells = pd.DataFrame([*map(json.loads, episodes.cell)], columns=["sigma", "demand_scale"])
        sigmas = cells.sigma.groupby(episodes.run)
        chosen = {
            "nominal": episodes.grid == "nominal",
            "average": episodes.grid == self.eval_grid,
            "calm": cells.sigma == sigmas.transform("min"),
            "erratic": cells.sigma == sigmas.transform("max"),
            "shocks": episodes.grid == "shocks",
            "cycles": episodes.grid == "custom",
            "recorded": cells.demand_scale == 1,
        }
        runs = super().scores()
        for name, kept in chosen.items():
            means = episodes[kept].groupby("run")[["return", "collision"]].mean()
            runs[name] = runs.run.map(means["return"])
            runs[f"{name}_collisions"] = runs.run.map(100 * means.collision)
        return runs
