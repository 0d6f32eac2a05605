"""People copy a trainer and edit it. Each edit must take effect, or be refused by name."""

import importlib.util
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import ROOT, SMALL, checkpoint, files, python, train

import envs_context as envs
from rs_tools import evaluate
from rs_tools.policy import load_policy

SOURCE = (ROOT / "rs_sac_continuous.py").read_text()


@pytest.fixture
def edited(monkeypatch):
    """Train with a copy of the script in which `old` has become `new`."""

    def train_copy(old, new, run_dir="run", **settings):
        assert SOURCE.count(old) == 1
        Path("rs_sac_continuous.py").write_text(SOURCE.replace(old, new))
        spec = importlib.util.spec_from_file_location("mine", "rs_sac_continuous.py")
        monkeypatch.setitem(sys.modules, "mine", mine := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(mine)
        torch.compiler.reset()
        return mine.train(mine.Args(**SMALL | settings, run_dir=run_dir))

    return train_copy


OTHER_NETWORKS = [
    ("nn.ReLU()", "nn.Tanh()"),
    ("nn.ReLU()", "nn.LeakyReLU(0.05)"),
    ("nn.RMSNorm(hidden, 1e-5, False)", "nn.LayerNorm(hidden)"),
    ("(mean + log_std.exp() * noise).tanh()", "(2 * mean + log_std.exp() * noise).tanh()"),
]


@pytest.mark.parametrize("old, new", OTHER_NETWORKS)
def test_run_evaluates_the_network_that_it_trained_and_the_tools_refuse_it(old, new, edited):
    actor = edited(old, new, eval_episodes=1).average_actor

    def policy(observation):  # Chase's actions are in [-1, 1]
        return actor(torch.tensor(observation).float(), torch.zeros(1))[0].detach().numpy()

    rows = envs.evaluate(policy, SMALL["env_id"], {}, "validation", 1)
    saved = pd.read_csv("run/evaluation.csv")["return"]
    assert saved.tolist() == pytest.approx([row["return"] for row in rows], rel=1e-5)
    with pytest.raises(ValueError, match="edited network"):
        load_policy("run")
    with pytest.raises(envs.RunError, match="edited network") as caught:
        evaluate.main(Path("run"))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("old, new", OTHER_NETWORKS)
def test_only_a_script_with_the_runs_network_resumes_it(old, new, edited):
    edited(old, new)
    before = files("run")
    with pytest.raises(envs.RunError, match="networks are not those"):
        train(resume=True, total_timesteps=170)
    assert files("run") == before
    assert edited(old, new, resume=True, total_timesteps=170).updates == 71


def test_tools_run_a_deeper_network_of_the_same_kind(edited):
    actor = edited("in (inputs, hidden):", "in (inputs, hidden, hidden):").average_actor
    observations = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    assert len(actor.network) == 10
    np.testing.assert_allclose(load_policy("run")(observations), actor.act(observations), atol=1e-5)


def test_saved_actor_gets_a_layers_buffers_and_no_dropout(edited):
    agent = edited("nn.ReLU()", "nn.ReLU(), nn.Dropout(0.5)")
    assert agent.average_actor.act(np.ones(2)) == agent.average_actor.act(np.ones(2))
    for actor in (agent.actor, agent.average_actor):
        actor.network.statistic = torch.nn.Buffer(torch.tensor(float(actor is agent.actor)))
    with torch.no_grad():
        sys.modules["mine"].follow(agent.average_actor, agent.actor, 0.25)
    assert agent.average_actor.network.statistic == 0.25


def test_changes_during_training_have_the_same_effect_compiled_or_not(edited, capsys):
    mark = "            # Learn.\n"
    change = """
            if step == 104:
                agent.optimiser.param_groups[1]["lr"] = 0.02
                agent.optimiser.param_groups[0]["lr"] = 0.0
                args.beta = 0.9
"""
    edited(mark, change, "compiled", total_timesteps=110, policy_frequency=1, compile=True)
    edited(mark, change, "eager", total_timesteps=110, policy_frequency=1)
    train(total_timesteps=103, policy_frequency=1)
    assert "eagerly" not in capsys.readouterr().out
    compiled, eager, at_the_change = (checkpoint(run) for run in ("compiled", "eager", "run"))
    for part in ("agent", "losses"):
        torch.testing.assert_close(compiled[part], eager[part], rtol=1e-3, atol=1e-3)
    moved = {k: (v - at_the_change["agent"][k]).abs().max() for k, v in compiled["agent"].items()}
    assert moved["actor.network.3.weight"] < 1e-5 and moved["critics.q1.3.weight"] > 0.05


def test_the_manuals_worked_edit_runs_in_an_empty_folder():
    section = (ROOT / "docs/method.md").read_text().split("## Editing a copy")[1]
    code, commands = (re.search(f"```{x}\n(.*?)```", section, re.S)[1] for x in ("python", "bash"))
    original = re.search(r"def softmin.*?\n(?=\n)", SOURCE, re.S)[0]
    Path("mellow.py").write_text(SOURCE.replace(original, code))
    shutil.copy(ROOT / "envs_context.py", ".")
    words = commands.splitlines()[-1].split()[1:]
    short = ["--total-timesteps", 120, "--learning-starts", 100, "--no-compile"]
    python(*words, *short, "--eval-episodes", 1, env={"PYTHONPATH": ""})

    settings = {"total_timesteps": 120, "hidden_size": 128, "batch_size": 128}
    train(env_id="Hopper-acc", **settings)
    gaps = [checkpoint(run)["losses"]["robust/target_gap"] for run in ("runs/mellow", "run")]
    assert gaps[0] < gaps[1]  # the new SoftMin is milder
    assert load_policy("runs/mellow")(np.zeros(13)).shape == (3,)
