"""Run folders that each released format saved, kept in tests/stored/, still open whole.

`answers.json` has what the version that saved them does: its policies' actions, and those after it
has resumed them to step 170. Format 2 was saved on Python 3.11 with torch 2.13, and format 3
on Python 3.15 with torch 2.16.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import ROOT, checkpoint, files, log_rows, python

import envs_context as envs
import rs_sac_continuous as rs
import sac_baselines as baselines
from rs_tools import evaluate, policy
from rs_tools.report import __main__ as report
from rs_tools.runs import formats
from rs_tools.runs.folder import read_config

STORED = ROOT / "tests" / "stored"
RUNS = sorted(path.parent for path in STORED.glob("format?/*/config.json"))


@pytest.fixture(params=RUNS, ids=lambda path: str(path.relative_to(STORED)))
def answers(request):
    shutil.copytree(request.param, "run")
    return json.loads((request.param.parent / "answers.json").read_text())[request.param.name]


def test_every_reader_knows_todays_format():
    assert rs.FORMAT == baselines.FORMAT == formats.FORMAT


def test_policy_gives_the_same_actions(answers):
    actions = policy.load_policy("run")(answers["observations"])
    np.testing.assert_allclose(actions, answers["actions"], atol=1e-6)


def test_evaluation_and_report_give_the_saved_returns_and_change_no_file(answers):
    before, saved = files("run"), pd.read_csv("run/evaluation.csv")
    evaluate.main(Path("run"), episodes=1, out=Path("again.csv"))
    np.testing.assert_allclose(pd.read_csv("again.csv")["return"], saved["return"], rtol=1e-3)
    report.main(Path("run"))
    average = pd.read_csv("report/table.csv").average[0]
    assert average == pytest.approx(saved["return"][1:].mean(), rel=1e-5)
    assert files("run") == before


def test_run_resumes_as_its_own_version_would_and_loses_no_row(answers):
    rows = log_rows("run")
    module = rs if json.loads(files("run")["config.json"])["method"] == "rs-sac" else baselines
    python("-m", module.__name__, "--resume", "--run-dir", "run", "--total-timesteps", 160)
    args = read_config(Path("run"))["args"] | {"total_timesteps": 170}  # now in today's format
    actor, env = module.train(module.Args(**args)).actor, envs.make_env(args["env_id"], {})
    assert log_rows("run")[: len(rows)] == rows
    actions = np.array([envs.rescale(actor.act(x), env) for x in answers["observations"]])
    # Before format 4, the actor's gradient was taken after the critics' step, not beside it.
    moved = np.abs(np.subtract(answers["actions_at_step_170"], answers["actions"])).max()
    np.testing.assert_allclose(actions, answers["actions_at_step_170"], atol=0.03 * moved)


def test_each_weight_keeps_its_own_moments_from_format_3():
    shutil.copytree(STORED / "format3/rs-sac", "run")
    old, args = checkpoint("run"), read_config(Path("run"))["args"]
    agent = rs.train(rs.Args(**args | {"run_dir": "run", "resume": True, "eval_episodes": 0}))
    owners = {"critic": agent.critics.parameters()}
    owners["actor"] = [*agent.actor.parameters(), agent.log_alpha]
    for name, weights in owners.items():
        states = dict(enumerate(agent.optimiser.state[weight] for weight in weights))
        torch.testing.assert_close(states, old[f"{name}_optimiser"]["state"], rtol=0, atol=0)
