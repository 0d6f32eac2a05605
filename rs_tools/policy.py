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

FORMATS = (2, 3)  # which hold the same arrays


def load_policy(run_dir: str | os.PathLike[str]) -> Callable[[ArrayLike], np.ndarray]:
    """The run's deterministic policy: a raw observation, or a batch of them, to the action."""
    path = Path(run_dir) / "policy.npz"
    try:
        with np.load(path) as file:
            saved = dict(file)
        version = int(saved["format"])
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a saved policy") from error
    if version not in FORMATS:
        raise ValueError(f"{path} has format {version}, from another version of this project")
    mean, std = saved["standardise.mean"], saved["standardise.std"]
    low, high = saved["action_low"], saved["action_high"]

    def policy(observation: ArrayLike) -> np.ndarray:
        x = np.asarray(observation, np.float32)
        if x.shape[-1:] != mean.shape:
            raise ValueError(f"the policy takes {len(mean)} observations, not shape {x.shape}")
        x = (x - mean) / std
        for layer in ("first", "second"):
            x = x @ saved[f"{layer}.weight"].T + saved[f"{layer}.bias"]
            x = np.maximum(x, 0) / np.sqrt(np.vecdot(x, x)[..., None] / x.shape[-1] + 1e-5)
        x = x @ saved["head.weight"].T + saved["head.bias"]
        squashed = np.tanh(x[..., : low.size]).reshape(x.shape[:-1] + low.shape)
        return np.minimum(low + (squashed + 1) / 2 * (high - low), high).astype(low.dtype)

    return policy
