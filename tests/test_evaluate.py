"""Saved policies: loading them, and evaluating them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import ROOT, files, python, train, without

from envs_context import RunError
from rs_tools import evaluate
from rs_tools.policy import load_policy


def test_fresh_process_with_numpy_alone_gives_the_actors_actions():
    actor = train(env_id="Hopper-acc").average_actor
    shutil.copy(ROOT / "rs_tools/policy.py", "policy.py")
    observations = np.random.default_rng(0).normal(size=(5, 13))
    np.save("observations.npy", observations)
    code = """
import sys; sys.modules.update(torch=None, gymnasium=None, mujoco=None)
import numpy, policy
print([policy.load_policy("run")(one).tolist() for one in numpy.load("observations.npy")])
"""
    expected, _ = actor(torch.tensor(observations).float(), torch.zeros(3))
    np.testing.assert_allclose(json.loads(python("-c", code)), expected.detach(), atol=1e-5)


def test_policy_refuses_a_wrong_observation_and_a_damaged_file():
    train()
    with pytest.raises(ValueError, match="takes 2 observations"):
        load_policy("run")([1.0])
    Path("run/policy.npz").write_bytes(files("run")["policy.npz"][:500])
    with pytest.raises(ValueError, match="damaged"):
        load_policy("run")


def test_tool_repeats_the_trainers_evaluation_without_torch():
    train(env_id="Hopper-acc", eval_episodes=2)
    before = files("run")
    words = ("run", "--episodes", "2", "--out", "again.csv")
    output = python("-m", "rs_tools.evaluate", *words, env=without("torch"))
    assert "collision rate" in output and "fall rate" in output and files("run") == before
    pd.testing.assert_frame_equal(
        pd.read_csv("again.csv"), pd.read_csv("run/evaluation.csv"), rtol=1e-3
    )


def test_test_grid_and_own_cells():
    train()
    evaluate.main(Path("run"), grid="test", episodes=1, out=Path("test.csv"))
    evaluate.main(
        Path("run"), cells=("mu=-1", "mu = 1e-1, size=1"), episodes=1, out=Path("own.csv")
    )
    assert pd.read_csv("test.csv").cell.tolist() == ["{}", '{"mu": -0.5}', '{"mu": 0.9}']
    assert pd.read_csv("own.csv").cell.tolist() == ["{}", '{"mu": -1}', '{"mu": 0.1, "size": 1}']


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"cells": ("muu=1",)}, "muu"),
        ({"cells": ("mu",)}, "KEY=VALUE"),
        ({"cells": ("mu=nan",)}, "nan"),
        ({"cells": ("size=2",)}, "number of observations"),
        ({"cells": ()}, "at least one"),
        ({"episodes": 0}, "--episodes"),
        ({"out": Path("run/config.json")}, "exists already"),
    ],
)
def test_bad_input_is_named(options, cause):
    train(total_timesteps=101)
    with pytest.raises(RunError, match=cause):
        evaluate.main(Path("run"), **options)
