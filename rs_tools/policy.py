"""Load a trained policy. This file needs NumPy alone, and may be copied into a deployment.

policy = load_policy("runs/my-run")
action = policy(observation)
"""

import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def actor(saved: dict[str, np.ndarray], observation: np.ndarray) -> np.ndarray:
    """The trainers' `Actor` without noise. If you edit their network, make the same edit here."""
    *hidden, head = (name.removesuffix("weight") for name in saved if name.endswith(".weight"))
    x = (observation - saved["standardise.mean"]) / saved["standardise.std"]
    for layer in hidden:
        x = x @ saved[layer + "weight"].T + saved[layer + "bias"]
        x = np.maximum(x, 0) / np.sqrt(np.vecdot(x, x)[..., None] / x.shape[-1] + 1e-5)
    x = x @ saved[head + "weight"].T + saved[head + "bias"]
    return np.tanh(x[..., : x.shape[-1] // 2])


def answers_as_trained(saved: dict[str, np.ndarray]) -> bool:
    """Whether `actor` repeats the answers that the trained network gave when it was saved."""
    try:
        answers = actor(saved, saved["probe_observations"])
        return np.allclose(answers, saved["probe_actions"], rtol=0, atol=1e-3)
    except KeyError, ValueError:  # its layers do not even fit
        return False


def flatten(observation: Any, layout: dict[str, Any]) -> np.ndarray:
    """One observation as Gymnasium flattens it."""
    if "parts" in layout:
        return np.concatenate([flatten(observation[key], part) for key, _, part in layout["parts"]])
    if "codes" in layout:
        places = np.ravel(np.subtract(observation, layout["start"]))
        counts = np.ravel(layout["codes"])
        return np.concatenate([np.arange(n) == k for k, n in zip(places, counts, strict=True)])
    return np.ravel(observation)


def as_given(observation: Any, layout: dict[str, Any]) -> bool:
    """Whether this is one observation in the task's own form, and not flattened ones."""
    if "parts" in layout:
        return isinstance(observation, dict | tuple)
    shape = np.shape(layout["codes"]) if "codes" in layout else layout["shape"] or ()
    return np.shape(observation) == tuple(shape)


def read(run_dir: str | os.PathLike[str]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays in a run's policy.npz, and what it says of the task."""
    path = Path(run_dir) / "policy.npz"
    try:
        with np.load(path) as file:
            saved = dict(file)
        if saved["format"] in (3, 4, 5):
            return saved, json.loads(str(saved["task"]))
        if saved["format"] == 2:
            low, high = saved["action_low"], saved["action_high"]
            task = {"action bounds": [low.tolist(), high.tolist()], "action type": str(low.dtype)}
            return saved, task | {"number of observations": len(saved["standardise.mean"])}
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a saved policy") from error
    raise ValueError(f"{path} has format {saved['format']}, from another version of this project")


def load_policy(run_dir: str | os.PathLike[str]) -> Callable[[Any], np.ndarray]:
    """The run's deterministic policy: an observation, or a batch of flat ones, to the action."""
    saved, task = read(run_dir)
    if saved["format"] > 2 and not answers_as_trained(saved):  # format 2 holds no answers
        advice = "make the same edit to `actor` in policy.py, or evaluate by the script's --resume"
        raise ValueError(f"the policy in {run_dir} is from an edited network: {advice}")
    low, high = np.array(task["action bounds"], task["action type"])
    size, layout = task["number of observations"], task.get("layout")

    def policy(observation: Any) -> np.ndarray:
        if layout and as_given(observation, layout):
            observation = flatten(observation, layout)
        x = np.asarray(observation, np.float32)
        if x.shape[-1:] != (size,):
            raise ValueError(f"the policy takes {size} observations, not shape {x.shape}")
        squashed = actor(saved, x).reshape(x.shape[:-1] + low.shape)
        return np.minimum(low + (squashed + 1) / 2 * (high - low), high).astype(low.dtype)

    return policy
