"""A run survives whatever stops it."""

import json
import random
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import filelock
import numpy as np
import pytest
from gymnasium.spaces import Box
from own_tasks import Kettle
from support import (
    METHODS,
    SMALL,
    assert_same_run,
    checkpoint,
    files,
    flags,
    log_rows,
    python,
    start,
    train,
    wait_until,
)
from toy_tasks import Chase

from envs_context import RunError
from rs_tools import evaluate

TRAINER = ("-m", "rs_sac_continuous")
RESUME = (*TRAINER, "--resume", "--run-dir", "run")


@pytest.mark.parametrize(
    "method, env_id",
    [*((method, "Hopper-acc") for method in METHODS), ("rs", "Ant-cross"), ("rs", "Inventory")],
)
def test_two_halves_equal_the_whole_even_mid_episode_with_a_wrapped_buffer(method, env_id):
    settings = {"env_id": env_id, "buffer_size": 300, "learning_starts": 440, "policy_frequency": 3}
    settings |= {"updates_per_step": 0.5}
    train(method, "whole", total_timesteps=520, **settings)
    train(method, "halves", total_timesteps=499, **settings)
    train(method, "halves", total_timesteps=520, resume=True, **settings)
    assert_same_run("whole", "halves")


def test_sigkill_at_any_moment_changes_nothing():
    settings = SMALL | {"env_id": "Hopper-acc", "total_timesteps": 700, "checkpoint_every": 25}
    settings |= {"eval_episodes": 1}
    train(run_dir="whole", **settings)
    rng, partial = random.Random(0), Path("run/.checkpoint.pt.partial")
    moments = [
        lambda: wait_until(Path("run/config.json").exists),
        lambda: wait_until(partial.exists),  # in the first save
        lambda: (wait_until(Path("run/policy.npz").exists), time.sleep(rng.uniform(0.1, 0.3))),
        lambda: (partial.unlink(missing_ok=True), wait_until(partial.exists)),  # in a later save
    ]
    for index, wait in enumerate(moments):
        process = start(*RESUME) if index else start(*TRAINER, *flags(**settings, run_dir="run"))
        wait()
        process.kill()
        assert process.wait() == -signal.SIGKILL
    with open("run/metrics.jsonl", "a") as log:
        log.write('{"global_step": 9')  # as if a line had been cut short too
    python(*RESUME)
    assert_same_run("whole", "run")
    assert files("whole")["evaluation.csv"] == files("run")["evaluation.csv"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_the_current_step(number):
    endless = {"total_timesteps": 10**6, "early_updates": 0}
    process = start(*TRAINER, *flags(**SMALL | endless, run_dir="run"))
    log = Path("run/metrics.jsonl")
    wait_until(lambda: log.exists() and log.stat().st_size > 4000)
    process.send_signal(number)
    output, errors = process.communicate(timeout=60)
    step = checkpoint("run")["step"]
    assert process.returncode == 128 + number and "Traceback" not in errors
    assert f"step {step}" in output and "--resume --run-dir run" in output
    train(total_timesteps=step + 20, early_updates=0, resume=True)
    train(run_dir="whole", total_timesteps=step + 20, early_updates=0)
    assert_same_run("whole", "run")


def test_full_disk_leaves_the_last_checkpoint_usable():
    train()
    saved = files("run")["checkpoint.pt"]

    def limit():  # the log still fits, and a larger checkpoint does not
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(saved), len(saved)))

    output = python(*RESUME, "--total-timesteps", "300", status=1, preexec_fn=limit)
    assert "cannot write run/checkpoint.pt" in output and "File too large" in output
    assert files("run")["checkpoint.pt"] == saved and not list(Path("run").glob("*.partial"))
    train(resume=True, total_timesteps=300)
    train(run_dir="whole", total_timesteps=300)
    assert_same_run("whole", "run")


def test_resuming_a_finished_run_restores_a_policy_that_was_not_yet_written():
    train(run_dir="whole")
    train(total_timesteps=120)
    shutil.copy("run/policy.npz", "old.npz")
    train(resume=True)
    shutil.copy("old.npz", "run/policy.npz")
    train(resume=True)
    assert_same_run("whole", "run")


def test_extending_a_run_sets_its_results_aside_and_keeps_their_log_row():
    train(eval_episodes=1)
    before, rows = files("run"), log_rows("run")
    train(resume=True, total_timesteps=170)
    assert "evaluation.csv" not in files("run") and log_rows("run")[: len(rows)] == rows
    kept = files("run/earlier/160-steps-validation")
    assert kept == {name: before[name] for name in ("evaluation.csv", "policy.npz")}


def test_interrupted_evaluation_on_another_grid_does_not_pass_the_old_one_off(monkeypatch):
    train(eval_episodes=1)
    old = files("run")["evaluation.csv"]
    monkeypatch.setattr("envs_context.evaluate", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        train(resume=True, eval_episodes=1, eval_grid="test")
    assert "evaluation.csv" not in files("run")
    assert files("run/earlier/160-steps-validation")["evaluation.csv"] == old


def test_resuming_a_finished_run_repeats_no_log_row():
    train(eval_episodes=1)
    before = files("run")
    train(resume=True, eval_episodes=1)
    assert all(files("run")[name] == before[name] for name in ("metrics.jsonl", "evaluation.csv"))


def test_resume_that_fails_leaves_the_results_as_they_were(monkeypatch):
    train(eval_episodes=1)
    before, step = files("run"), Chase.step

    def breaks_later(task, action):
        return step(task, action * np.nan if task.steps > 10 else action)

    monkeypatch.setattr(Chase, "step", breaks_later)
    with pytest.raises(RunError, match="NaN"):
        train(resume=True, total_timesteps=200, eval_episodes=1)
    after = files("run")
    assert after.pop("metrics.jsonl").startswith(before.pop("metrics.jsonl")) and after == before


@pytest.mark.parametrize(
    "name, value, cause",
    [
        ("action_space", Box(-2.0, 2.0, (1,), np.float64), "action bounds changed"),
        ("context_space", Box(-1.0, 3.0, (1,), np.float64), "context set changed"),
        ("context_keys", [0], "context_keys changed"),
        ("gain", 2.0, "rewards or data have changed"),
        ("mean", np.array([0.1]), "dynamics, rewards or data have changed"),
    ],
)
def test_resuming_on_an_edited_task_is_refused_and_changes_nothing(name, value, cause, monkeypatch):
    train(eval_episodes=1)
    before = files("run")
    monkeypatch.setattr(Chase, name, property(lambda _: value, lambda *_: None), raising=False)
    with pytest.raises(RunError, match=cause) as caught:
        train(resume=True, total_timesteps=200, eval_episodes=1)
    assert files("run") == before and "\n" not in str(caught.value)


def test_task_with_more_observations_is_refused_by_resume_and_by_evaluate(monkeypatch):
    train(env_id="own_tasks:Kettle", eval_episodes=1)
    before = files("run")
    monkeypatch.setattr(Kettle, "observation_space", Box(-np.inf, np.inf, (3,), np.float64))
    monkeypatch.setattr(Kettle, "see", lambda task: np.array([0, task.heat, task.cooling]))
    with pytest.raises(RunError, match=r"observations changed .+ from 2 to 3"):
        train(env_id="own_tasks:Kettle", resume=True, total_timesteps=200)
    with pytest.raises(RunError, match="number of observations changed"):
        evaluate.main(Path("run"))
    assert files("run") == before


def flip_a_weight(data):
    at = data.index(checkpoint("run")["agent"]["actor.network.3.weight"].numpy().tobytes())
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "method, settings, damage, cause",
    [
        ("rs", {"resume": False}, {}, "run is in use"),
        ("rs", {"beta": 0.2}, {}, "--beta 0.2: the run has 0.1"),
        ("rs", {"env_kwargs": {"mu": 0.1}}, {}, "--env-kwargs"),
        ("rs", {"total_timesteps": 150}, {}, "below the 160 steps"),
        ("rs", {"run_dir": "elsewhere"}, {}, "no run to resume"),
        ("sac", {}, {}, "rs-sac run"),
        (
            "rs",
            {},
            {"checkpoint.pt": lambda data: data[:5000]},
            "checkpoint.pt is missing or damaged",
        ),
        ("rs", {}, {"checkpoint.pt": flip_a_weight}, "checkpoint.pt is missing or damaged"),
        ("rs", {}, {"config.json": lambda data: data[:50]}, "config.json is damaged"),
        ("rs", {}, {"config.json": lambda data: data.replace(b'at": 5', b'at": 9')}, "version"),
        (
            "rs",
            {},
            {"config.json": lambda data: data.replace(b'run_id": "', b'run_id": "x')},
            "another run",
        ),
        (
            "rs",
            {},
            {"metrics.jsonl": lambda data: data[:50]},
            "metrics.jsonl is damaged",
        ),
    ],
)
def test_refusal_names_its_cause_and_changes_nothing(method, settings, damage, cause):
    train()
    for name, spoil in damage.items():
        Path("run", name).write_bytes(spoil(files("run")[name]))
    before = files("run")
    with pytest.raises(RunError, match=cause):
        train(method, **{"resume": True} | settings)
    assert files("run") == before


def test_policy_is_never_trained_over_when_its_checkpoint_is_gone():
    train()
    Path("run/checkpoint.pt").unlink()
    with pytest.raises(RunError, match=r"checkpoint\.pt is missing"):
        train(resume=True)


def test_folder_held_by_another_process_is_refused():
    train()
    with filelock.FileLock("run/.lock"):
        assert "in use by another process" in python(*RESUME, status=1)


def test_command_line_resume_keeps_settings_that_are_left_out():
    words = ("--algo", "dr", "--dr-box", "mu", "-0.5", "0.5", "--env-kwargs", "size", "2")
    python("-m", "sac_baselines", *words, *flags(**SMALL, run_dir="old"))
    Path("old").rename("moved")
    again = flags(resume=True, run_dir="moved", total_timesteps=200, env_kwargs={"size": 2})
    python("-m", "sac_baselines", *again)
    train("dr", dr_box={"mu": (-0.5, 0.5)}, env_kwargs={"size": 2}, total_timesteps=200)
    assert_same_run("moved", "run")
    assert json.loads(files("moved")["config.json"])["args"]["total_timesteps"] == 200
