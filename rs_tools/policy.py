"""Load a trained policy. This file needs NumPy alone, and may be copied into a deployment.

policy = load_policy("runs/my-run")
action = policy(observation)
"""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

FORMATS = (2, 3)


def actor(saved: dict[str, np.ndarray], observation: np.ndarray) -> np.ndarray:
    """The trainers' `Actor` without noise. If you edit their network, make the same edit here."""
    *hidden, head = (name.removesuffix("weight") for name in saved if name.endswith(".weight"))
    x = (observation - saved["standardise.mean"]) / saved["standardise.std"]
    for layer in hidden:
        x = x @ saved[layer + "weight"].T + saved[layer + "bias"]
        x = np.maximum(x, 0) / np.sqrt(np.vecdot(x, x)[..., None] / x.shape[-1] + 1e-5)
    x = x @ saved[head + "weight"].T + saved[head + "bias"]
    return np.tanh(x[..., : saved["action_low"].size])


def answers_as_trained(saved: dict[str, np.ndarray]) -> bool:
    """Whether `actor` repeats the answers that the trained network gave when it was saved."""
    try:
        answers = actor(saved, saved["probe_observations"])
        return np.allclose(answers, saved["probe_actions"], rtol=0, atol=1e-3)
    except KeyError, ValueError:  # its layers do not even fit
        return False


def load_policy(run_dir: str | os.PathLike[str]) -> Callable[[ArrayLike], np.ndarray]:
    """The run's deterministic policy: a raw observation, or a batch of them, to the action."""
    path = Path(run_dir) / "policy.npz"
    try:
        with np.load(path) as file:
            saved = dict(file)
        version, low, high = int(saved["format"]), saved["action_low"], saved["action_high"]
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a saved policy") from error
    if version not in FORMATS:
        raise ValueError(f"{path} has format {version}, from another version of this project")
    if version > 2 and not answers_as_trained(saved):  # format 2 holds no answers
        advice = (
            "make the same edit to `actor` in policy.py, or evaluate with the script's --resume"
        )
        raise ValueError(f"{path} is from an edited network: {advice}")
    size = len(saved["standardise.mean"])

    def policy(observation: ArrayLike) -> np.ndarray:
        x = np.asarray(observation, np.float32)
        if x.shape[-1:] != (size,):
            raise ValueError(f"the policy takes {size} observations, not shape {x.shape}")
        squashed = actor(saved, x).reshape(x.shape[:-1] + low.shape)
        return np.minimum(low + (squashed + 1) / 2 * (high - low), high).astype(low.dtype)

    return policy
