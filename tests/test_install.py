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


def test_shipped_data_is_installed_with_its_licence(installed):
    settings = SMALL | {"env_id": "Inventory", "eval_episodes": 1}
    assert "Return at" in python("-m", "rs_sac_continuous", *flags(**settings), env=installed)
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


def test_the_docs_battery_is_checked_swept_and_reported_under_shocks(installed):
    section = (ROOT / "docs/own-task.md").read_text().split("## A second example")[1]
    code, commands = (re.search(f"```{x}\n(.*?)```", section, re.S)[1] for x in ("python", "bash"))
    Path("battery.py").write_text(code)
    shorter = {"1 2 3 4 5": "1", "20000": "120", "episodes 30": "episodes 1"}
    shorter |= {"--settings": "--settings compile=false learning-starts=100"}
    for long, short in shorter.items():
        commands = commands.replace(long, short)
    for command in commands.splitlines():
        output = python(*shlex.split(command)[1:], env=installed)
    assert "Return under shocks" in output and "dear_power" in output
