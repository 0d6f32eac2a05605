"""The one evaluation that scores every contender. It runs in either virtualenv."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

SEEDS = range(10**6, 10**6 + 10)


def score(policy: Callable[[Any], Any], env_id: str) -> float:
    """A deterministic policy's mean return over ten fixed episodes."""
    total = 0.0
    with gym.make(env_id) as env:
        for seed in SEEDS:
            (observation, _), terminated, truncated = env.reset(seed=seed), False, False
            while not (terminated or truncated):
                observation, reward, terminated, truncated, _ = env.step(policy(observation))
                total += float(reward)
    return total / len(SEEDS)
