"""The SAC core and the loop, which both trainers have, and what they say to bad input."""

import contextlib
import json
import math
import os
import pty
import re
import select
import shutil
import termios
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
import torch
from support import (
    METHODS,
    ROOT,
    SMALL,
    assert_same_run,
    checkpoint,
    files,
    flags,
    log_rows,
    python,
    random_problem,
    start,
    train,
)

import envs_context as envs
import rs_sac_continuous as rs
import sac_baselines as baselines
from rs_tools.policy import load_policy

LEARNS = {"hidden_size": 32, "batch_size": 64, "total_timesteps": 1200, "policy_frequency": 2}


def test_learning_rates_fall_with_the_updates():
    groups = train(total_timesteps=399).optimiser.param_groups  # after 300 updates
    expected = [lr / math.sqrt(1 + 300 / 50_000) for lr in (3e-4, 2e-3)]
    assert [group["lr"] for group in groups] == pytest.approx(expected, rel=1e-9)


def test_one_thread_by_default_numpys_included():
    train()
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    assert {torch.get_num_threads(), *(pool["num_threads"] for pool in pools)} == {1}


@pytest.mark.parametrize("entropy", [-1.1, -0.9])
def test_alpha_moves_the_entropy_towards_its_target(entropy):
    args = rs.Args(beta=0, gamma=0.9, first_horizon=100, total_timesteps=1)
    agent, batch, noise = random_problem(rs, args)
    agent.actor.register_forward_hook(lambda _, __, out: (out[0], 0 * out[1] - entropy))
    rs.gradients(agent, batch, torch.stack([noise, noise]), True, args)
    rs.descend(agent.optimiser)
    assert (agent.log_alpha.exp() < 0.1) == (entropy > -1)  # the target, for two actions


@pytest.mark.parametrize("terminates", [False, True])
def test_time_limit_bootstraps_and_no_transition_spans_a_reset(terminates):
    train("sac", env_id="toy_tasks:Counter", env_kwargs={"terminates": terminates})
    count, _, _, terminated, next_count = checkpoint("run")["buffer"].T
    assert count[:6].tolist() == [0, 1, 2, 0, 1, 2] and torch.equal(next_count, count + 1)
    assert torch.equal(terminated.bool(), (next_count == 3) & terminates)


def test_end_of_a_demand_series_bootstraps():
    train(env_id="Inventory", env_kwargs={"days": 5})
    assert len(log_rows("run")) == 32 and not checkpoint("run")["buffer"][:, 14].any()


def test_buffer_keeps_the_newest_and_samples_only_what_it_holds():
    buffer, rng = rs.ReplayBuffer(4, 1, 1), np.random.default_rng(0)
    for count in range(1, 7):
        buffer.add([count], [0], count, False, [count + 1])
        rewards = buffer.sample(200, rng).reward
        assert set(rewards.tolist()) == set(range(max(1, count - 3), count + 1))


def test_half_of_the_samples_are_from_the_newest_eighth():
    buffer = rs.ReplayBuffer(80, 1, 1)
    for count in range(130):
        buffer.add([0], [0], count, False, [0])
    rewards = buffer.sample(20_000, np.random.default_rng(0)).reward
    assert (rewards >= 120).float().mean() == pytest.approx(0.5, abs=0.01)


def test_critics_level_follows_the_values_so_that_the_networks_carry_only_differences():
    agent = train("sac", gamma=0.9, **LEARNS)
    observation, action = checkpoint("run")["buffer"][-300:, :3].split([2, 1], 1)
    mean = agent.critics(observation, action).mean().item()
    assert abs(mean) > 1 and agent.critics.level.item() == pytest.approx(mean, rel=0.2)
    assert agent.target_critics.level.item() == pytest.approx(mean, rel=0.2)


def test_default_discount_is_the_usual_one_unless_declared():
    tasks = {"Hopper-v5": 0.99, "Humanoid-v5": 0.99, "Ant-cross": 0.98, "toy_tasks:Chase": 0.99}
    assert {name: envs.default(envs.make_env(name, {}), "gamma") for name in tasks} == tasks


def test_a_task_may_declare_its_discount_and_the_flag_overrides_it():
    for run, flag, expected in ("own", None, 0.3**0.25), ("given", 0.9, 0.9):
        train(env_id="Inventory", env_kwargs={"lead_time": 3}, gamma=flag, run_dir=run)
        assert json.loads(files(run)["config.json"])["args"]["gamma"] == expected


@pytest.mark.parametrize(
    ("name", "unfit"), [("gamma", 1.5), ("timesteps", 0.5), ("first_horizon", 0.5)]
)
def test_a_declared_default_that_cannot_be_meant_is_refused(name, unfit):
    env = envs.make_env("Inventory", {})
    for value in 0, -1, unfit, math.nan, math.inf, "0.9":
        setattr(env.unwrapped, f"default_{name}", value)
        with pytest.raises(envs.RunError, match=f"default_{name}"):
            envs.default(env, name)


def test_uneven_action_bounds_are_respected_and_reached():
    train("sac", env_id="toy_tasks:Bounds", alpha=0.1, **LEARNS)  # the task asserts the bounds
    assert load_policy("run")([0.7]) == pytest.approx([500, -3], rel=0.03)


def test_units_a_thousand_times_larger_learn_alike():
    for name, scale in (("small", 1.0), ("large", 1000.0)):
        train(run_dir=name, env_kwargs={"scale": scale}, **LEARNS)
    observations = np.random.default_rng(0).uniform(-1, 1, (50, 2))
    small, large = load_policy("small")(observations), load_policy("large")(1000 * observations)
    assert small.mean() > 0.5 and np.abs(large / 1000 - small).mean() < 0.03
    alphas = [checkpoint(name)["losses"]["losses/alpha"] for name in ("small", "large")]
    assert alphas[0] == pytest.approx(alphas[1], rel=0.05)


def test_fixed_alpha_is_logged_as_given_and_resumes():
    train(autotune=False, alpha=0.2, total_timesteps=500, learning_starts=450)
    train(autotune=False, alpha=0.2, total_timesteps=1000, learning_starts=450, resume=True)
    assert [row["losses/alpha"] for row in log_rows("run") if "losses/alpha" in row] == [0.2, 0.2]


@pytest.mark.parametrize("rate, critics, actor", [(3, 180, 90), (0.5, 30, 15), (0.1, 6, 3)])
def test_update_counts_follow_the_flags(rate, critics, actor):
    agent = train(updates_per_step=rate, policy_frequency=2, total_timesteps=159)
    weights = (*agent.critics.parameters(), *agent.actor.parameters(), agent.log_alpha)
    assert [agent.optimiser.state[w]["step"] for w in weights] == 12 * [critics] + 7 * [actor]


@pytest.mark.parametrize("field", ["observation", "reward", "loss"])
def test_nan_stops_the_run_by_name_and_keeps_the_last_checkpoint(field):
    step = r"1[2-9]\d" if field == "loss" else "125"  # a loss overflows once the row is sampled
    with pytest.raises(envs.RunError, match=rf"step {step},.*{field} is NaN"):
        train(
            env_kwargs={"nan_in": field, "nan_at": 125}, checkpoint_every=120, total_timesteps=200
        )
    assert checkpoint("run")["step"] == 120 and np.isfinite(load_policy("run")([0, 0])).all()


@pytest.mark.parametrize("env_id", ["HalfCheetah-acc", "Hopper-acc", "Ant-cross", "Inventory"])
def test_every_task_trains_and_is_evaluated(env_id, capsys):
    agent = train(env_id=env_id, eval_episodes=1, total_timesteps=500, learning_starts=480)
    assert agent.updates == 21
    assert sorted(os.listdir()) == ["run"]  # and no MUJOCO_LOG.TXT
    assert set(files("run")) == {
        "config.json",
        "metrics.jsonl",
        "checkpoint.pt",
        "policy.npz",
        "evaluation.csv",
        "rs_sac_continuous.py",
    }
    rows, last = pd.read_csv("run/evaluation.csv"), log_rows("run")[-1]
    grid = rows[rows.grid == "validation"]
    assert [json.loads(cell) for cell in grid.cell] == envs.grid_cells(env_id, {}, "validation")
    assert last["eval/nominal_return"] == pytest.approx(rows["return"][0], rel=1e-5)
    assert last["eval/average_return"] == pytest.approx(grid["return"].mean(), rel=1e-5)
    assert last["eval/worst_return"] == pytest.approx(grid["return"].min(), rel=1e-5)
    assert f"worst {grid['return'].min():.5g}" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["sac", "pr", "sc"])
def test_baselines_take_any_task_with_a_box_action(method):
    train(method, env_id="Pendulum-v1", eval_episodes=1)
    assert pd.read_csv("run/evaluation.csv").grid.tolist() == ["nominal"]


@pytest.mark.parametrize("method", METHODS)
def test_evaluating_and_saving_more_often_does_not_change_training(method):
    train(method, "plain")
    train(method, "busy", total_timesteps=130, eval_episodes=2, checkpoint_every=7)
    train(method, "busy", resume=True, eval_episodes=1, eval_every=10)
    steps = [row["global_step"] for row in log_rows("busy") if "eval/worst_return" in row]
    assert steps == [130, 140, 150, 160]
    assert_same_run("plain", "busy", evaluations=False)


@pytest.mark.parametrize(
    "script, method", [("rs_sac_continuous.py", "rs"), ("sac_baselines.py", "sac")]
)
def test_trainer_runs_alone_in_an_empty_folder_and_repeats_itself(script, method):
    for name in (script, "envs_context.py"):
        shutil.copy(ROOT / name, name)
    settings = SMALL | {"env_id": "Hopper-acc", "eval_episodes": 1}
    alone = {"PYTHONPATH": "", "DISPLAY": ""}
    python(script, *flags(**settings, run_dir="alone", track=True), env=alone)
    assert list(Path("alone").glob("wandb/offline-run-*"))
    train(method, "here", **settings)
    train(method, "other-seed", **settings, seed=2)
    assert_same_run("alone", "here")
    assert not torch.equal(checkpoint("here")["buffer"], checkpoint("other-seed")["buffer"])


def test_without_a_compiler_it_says_so_once_and_trains_eagerly(tmp_path):
    env = {"CXX": "/nowhere/g++", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    output = python(
        "-m", "rs_sac_continuous", *flags(**SMALL | {"compile": True}, run_dir="run"), env=env
    )
    assert output.count("eagerly") == 1 and "Traceback" not in output
    train(run_dir="eager")
    assert_same_run("run", "eager")


def test_progress_is_rare_off_a_terminal(capsys):
    train(total_timesteps=3000, learning_starts=2990)
    first, last = capsys.readouterr().err.strip().split("\r")
    assert " 0/3000 " in first and re.search("3000/3000 .*return -", last)


def test_progress_is_a_bar_on_a_terminal():
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    process = start(
        "-m", "rs_sac_continuous", *flags(**SMALL | {"total_timesteps": 500}), stderr=terminal
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal says that its writer has gone
        while select.select([reader], [], [], 120)[0] and (more := os.read(reader, 4096)):
            shown += more
    assert process.wait(120) == 0
    assert re.search(r"100%.*500/500 \[.*<.*return -", shown.decode())


@pytest.mark.parametrize(
    "method, settings, cause",
    [
        ("rs", {"beta": 1.5}, "--beta"),
        ("rs", {"beta": -0.1}, "--beta"),
        ("rs", {"context_samples": 0}, "--context-samples"),
        ("rs", {"context_radius": 2.0}, "--context-radius"),
        ("rs", {"target_entropy": 1.0}, "--target-entropy"),
        ("rs", {"updates_per_step": 0}, "--updates-per-step"),
        ("rs", {"seed": -1}, "--seed"),
        ("rs", {"eval_every": 10}, "--eval-episodes"),
        ("rs", {"batch_size": 0}, "--batch-size"),
        ("rs", {"env_id": "Hoper-acc"}, "Did you mean: `Hopper-acc`"),
        ("rs", {"env_id": "no_such_module:Task"}, "no_such_module"),
        ("rs", {"env_id": "Hopper-acc", "env_kwargs": {"sigmma": 1}}, "sigmma"),
        ("rs", {"env_id": "Hopper-acc", "env_kwargs": {"sigma": -1}}, "sigma"),
        ("rs", {"env_id": "Hopper-acc", "env_kwargs": {"mu": math.nan}}, "mu"),
        ("rs", {"env_id": "Hopper-acc", "env_kwargs": {"mu": "fast"}}, "fast"),
        ("rs", {"env_id": "Hopper-v5"}, "no context"),
        ("rs", {"env_id": "Inventory", "capture_video": True}, "draws no picture"),
        ("rs", {"env_id": "Inventory", "env_kwargs": {"days": 0}}, "days"),
        ("rs", {"env_id": "Inventory", "env_kwargs": {"days": 100_000}}, "days must be 1 to"),
        ("sac", {"env_id": "CartPole-v1"}, "continuous actions"),
        ("dr", {"env_id": "Pendulum-v1"}, "--dr-box"),
        ("dr", {"dr_box": {"muu": (0, 1)}}, "muu"),
        ("dr", {"dr_box": {"mu": (1, 0)}}, "--dr-box mu"),
        ("pr", {"pr_probability": 1.1}, "--pr-probability"),
    ],
)
def test_bad_input_is_named_before_any_file_is_made(method, settings, cause):
    with pytest.raises(envs.RunError, match=cause) as caught:
        train(method, **settings)
    assert "\n" not in str(caught.value) and not os.listdir()


@pytest.mark.parametrize("method, module", [("rs", rs), ("sac", baselines)])
def test_every_real_valued_setting_refuses_nan_infinity_and_negatives(method, module):
    names = [name for name, value in vars(module.Args()).items() if isinstance(value, float)]
    assert "tau" in names
    for name in (*names, "gamma", "alpha"):
        for value in (math.nan, math.inf, -11.0 if name == "target_entropy" else -1.0):
            with pytest.raises(envs.RunError, match=name.replace("_", "-")):
                train(method, **{name: value})


def test_infinite_action_bounds_are_refused():
    with pytest.raises(envs.RunError, match="finite bounds"):
        train("sac", env_id="toy_tasks:Unbounded")


def test_command_line_fault_is_one_line():
    assert python("-m", "rs_sac_continuous", "--beta", "nan", status=1) == (
        "error: --beta must be in [0, 1], not nan\n"
    )
