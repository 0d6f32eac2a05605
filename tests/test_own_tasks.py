"""Users' own tasks work, or are refused before training with the cause and the remedy."""

import json
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import own_tasks
import pandas as pd
import pytest
import tyro
from support import train

import envs_context as envs
import rs_sac_continuous as rs
import sac_baselines as baselines
from rs_tools import contract, evaluate
from rs_tools.policy import load_policy
from rs_tools.sweep import jobs

QUICK = {"total_timesteps": 104, "eval_episodes": 1}


@pytest.mark.parametrize(
    "name, place",
    [
        *((name, 0) for name in ("InDict", "InTuple", "Nested", "Flattened", "Recorded")),
        *((name, 1) for name in ("Kettle", "Int32Seed", "ArrayResults", "NumpyGrid", "Outcomes")),
        ("ContextFirstDeclared", 0),
    ],
)
def test_task_keeps_the_contract_and_only_its_context_is_disturbed(name, place, monkeypatch):
    seen, soft_value = [], rs.soft_value
    monkeypatch.setattr(rs, "soft_value", lambda *x: seen.append(x[1]) or soft_value(*x))
    contract.main(f"own_tasks:{name}")
    train(env_id=f"own_tasks:{name}", **QUICK)
    nominal, disturbed = seen[-2:]
    moved = (disturbed != nominal[: len(disturbed), None]).any(0).any(0)
    assert moved.nonzero().tolist() == [[place]]
    assert np.isfinite(pd.read_csv("run/evaluation.csv")["return"]).all()


@pytest.mark.parametrize("name", ["InDict", "InTuple", "Nested"])
def test_saved_policy_takes_an_observation_as_the_task_gives_it_or_flattened(name):
    actor = train(env_id=f"own_tasks:{name}", **QUICK).average_actor
    env, policy = gym.make(name), load_policy("run")
    env.observation_space.seed(0)
    for observation in (env.observation_space.sample() for _ in range(10)):
        flat = gym.spaces.flatten(env.observation_space, observation)
        expected = pytest.approx(envs.rescale(actor.act(flat), env), abs=1e-4)
        assert policy(observation) == expected and policy(flat) == expected


@pytest.mark.parametrize(
    "name, cause",
    [
        ("ContextFirst", "far outside context_space.*context_keys"),
        ("ContextFirstInRange", "depend on the action.*context_keys"),
        ("Timed", "far outside context_space.*context_keys"),
        ("TwoAlike", "which of .'cooling', 'heat'.*context_keys"),
        ("WrongKeys", r"context_keys \[0, 1\] must pick 1"),
        ("NormalisedObservation", "remembers past episodes.*remove any normalisation"),
        ("NormalisedReward", "remembers past episodes.*remove any normalisation"),
        ("HugeBounds", "finite bounds"),
        ("Sequences", "fixed size"),
        ("Endless", "max_episode_steps"),
        ("Breakable", "max_episode_steps"),
        ("VectorReward", "size 1"),
        ("OldStep", "step must return 5 values"),
        ("OldReset", "reset must return an observation"),
        ("BadCell", "{'fails': True}: ZeroDivisionError"),
    ],
)
def test_trainer_and_contract_refuse_alike_in_one_line_and_leave_nothing(name, cause):
    env_id = f"own_tasks:{name}"
    for command in (lambda: train(env_id=env_id, **QUICK), lambda: contract.main(env_id)):
        with pytest.raises(envs.RunError, match=cause) as caught:
            command()
        assert "\n" not in str(caught.value) and not os.listdir()


def test_endless_task_trains_without_evaluation_or_with_a_limit_as_a_keyword():
    assert train(env_id="own_tasks:Endless").updates == 61
    train("sac", "limited", env_id="Endless", env_kwargs={"max_episode_steps": 7}, **QUICK)
    assert pd.read_csv("limited/evaluation.csv").length.tolist() == [7]


@pytest.mark.parametrize("name, told", [("GlobalRandom", True), ("Kettle", False)])
def test_task_that_ignores_its_seed_is_named_at_the_start_and_still_resumes(name, told, capsys):
    train(env_id=f"own_tasks:{name}", total_timesteps=104)
    assert ("ignores its seed" in capsys.readouterr().out.splitlines()[0]) == told
    assert train(env_id=f"own_tasks:{name}", resume=True).updates == 61


def test_outcomes_become_columns_and_the_rest_of_info_does_no_harm():
    train(env_id="own_tasks:Outcomes", **QUICK)
    row = pd.read_csv("run/evaluation.csv").iloc[0]
    assert row.dropna()[5:].to_dict() == {"Boiled": 1.0, "energy": 2.5} and len(row) == 11


SPELLINGS = {
    "False": False,
    "true": True,
    "TRUE": True,
    "-3": -3,
    "1e-3": 0.001,
    "None": None,
    "test": "test",
    "sales 2024.csv": "sales 2024.csv",
    '"12"': "12",
    "[1, 2.5]": [1, 2.5],
    "(1, (2, 'a'))": (1, (2, "a")),
    "{1: 2}": {1: 2},
    '{"action": {"type": "x, y", "on": true}}': {"action": {"type": "x, y", "on": True}},
}


@pytest.mark.parametrize("text, value", SPELLINGS.items())
def test_keyword_arrives_as_what_it_spells_by_every_command_and_through_the_config(text, value):
    quoted = f"'{text}'" if text[0] == "s" else text
    (job,) = jobs.plan(Path(), ["Kettle"], ["rs"], [1], [f"env-kwargs=x {quoted}"], {}, False)
    for settings in (
        tyro.cli(rs.Args, args=["--env-kwargs", "x", text]).env_kwargs,
        tyro.cli(baselines.Args, args=["--env-kwargs", "x", text]).env_kwargs,
        tyro.cli(rs.Args, args=job.command[2:]).env_kwargs,
        evaluate.parse_cell(f"y=1,x={text}"),
    ):
        env = envs.make_env("own_tasks:Kettle", json.loads(json.dumps(settings)))
        assert repr(env.unwrapped.keywords["x"]) == repr(value)


def test_misspelt_list_is_refused_and_not_passed_as_text():
    with pytest.raises(envs.RunError, match="neither JSON nor"):
        envs.keyword("[1, 2")


def returns(cell, episodes, action=0.0):
    rows = envs.evaluate(lambda _: np.float32([action]), "PaysTheContext", {}, [cell], episodes)
    return np.array([row["return"] for row in rows]).reshape(2, -1)


@pytest.mark.parametrize("kind, mean", [("low", 0), ("high", 2), ("uniform", 1)])
@pytest.mark.parametrize("rate", [0.1, 1])
def test_mean_return_under_shocks_is_the_contaminated_mean(kind, mean, rate):
    shocked = returns({"shock_rate": rate, "shock": kind}, 600)[1]
    expected = 0.5 + 10 * ((1 - rate) * 0.5 + rate * mean)  # the first context is not a step's
    assert shocked.mean() == pytest.approx(expected, abs=3 * shocked.std() / 600**0.5)


def test_shocks_have_their_own_stream_whatever_the_policy_does():
    cell = {"shock_rate": 0.3, "shock": "high"}
    np.testing.assert_array_equal(returns(cell, 5), returns(cell, 5, action=3.0))
    plain, shocked = (
        [x.info["cooling"] for x in envs.play(envs.make_env("Kettle", one), np.zeros_like)]
        for one in ({}, cell)
    )
    assert 2.0 in shocked and all(x in (y, 2.0) for x, y in zip(shocked, plain, strict=True))


@pytest.mark.parametrize("env_id", ["HalfCheetah-acc", "Hopper-acc", "Ant-cross", "Inventory"])
def test_shocks_reach_each_shipped_task(env_id):
    env = envs.make_env(env_id, {"shock_rate": 1, "shock": "high"})
    assert envs.wander(env, 0, 0, 1)[0].observation[-1] == envs.context_of(env)[0].max()


@pytest.mark.parametrize(
    "env_id, cell, cause",
    [
        ("toy_tasks:Chase", {}, "need a next_context"),
        ("IgnoresNextContext", {}, "observe the z'"),
        ("Kettle", {"shock": "big"}, "low, high or uniform"),
        ("Kettle", {"shock_rate": 2}, r"in \[0, 1\]"),
    ],
)
def test_shocks_that_cannot_work_are_refused(env_id, cell, cause):
    assert own_tasks.Kettle  # registered by the import
    with pytest.raises(envs.RunError, match=cause):
        envs.wander(envs.make_env(env_id, {"shock_rate": 1, "shock": "low"} | cell), 0, 0)
