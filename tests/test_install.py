"""The project as a user gets it: installed from a wheel, in a folder of their own."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, SMALL, flags, python


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("build") / "source", tmp_path_factory.mktemp("site")
    ignored = shutil.ignore_patterns(".*", "results", "build", "*.egg-info", "*.pt", "wandb")
    shutil.copytree(ROOT, source, ignore=ignored)
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    python("-m", "pip", "install", *options, source, env={"PYTHONPATH": ""})
    return {"PYTHONPATH": str(site)}


def test_sweep_and_report_work_on_the_shipped_data(installed):
    words = ["--env-ids", "Inventory", "--algos", "rs", "sac", "--seeds", "1", "--out", "runs"]
    words += ["--total-timesteps", "120", "--settings", "compile=false", "learning-starts=100"]
    python("-m", "rs_tools.sweep", *words, env=installed)
    assert "Inventory (validation)" in python("-m", "rs_tools.report", "runs", env=installed)
    assert Path(installed["PYTHONPATH"], "context_data/LICENSE-ddop").exists()


def test_the_docs_example_of_an_own_task_runs_with_and_without_a_grid(installed):
    page = (ROOT / "docs/own-task.md").read_text()
    code, commands = (
        re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "bash")
    )
    Path("heating.py").write_text(code)
    for command in commands.splitlines():
        shorter = (
            ["--total-timesteps", "120", "--learning-starts", "100", "--no-compile"]
            if "rs_sac" in command
            else []
        )
        output = python(*shlex.split(command)[1:], *shorter, env=installed)
    assert "drift=-2" in output
    assert pd.read_csv("runs/heating/evaluation.csv").cell.nunique() == 3

    Path("plain.py").write_text(code + "del Heating.disturbance_grids\n")
    settings = SMALL | {"env_id": "plain:Heating", "eval_episodes": 1, "run_dir": "plain-run"}
    script = Path(installed["PYTHONPATH"], "rs_sac_continuous.py")  # so "." is not on the path
    python(script, *flags(**settings), env=installed)
    assert pd.read_csv("plain-run/evaluation.csv").grid.tolist() == ["nominal"]
