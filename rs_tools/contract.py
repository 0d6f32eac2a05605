"""Check that a task keeps the context contract, on which RS-SAC's target relies.

python -m rs_tools.contract my_module:MyTask
"""

from collections.abc import Callable, Iterator

import gymnasium as gym
import numpy as np

from envs_context import Episode, Settings, context_set, grid_cells, make_env, require
from rs_tools import cli


def check_contract(build: Callable[[], gym.Env], trials: int = 20) -> None:
    """Raise a RunError that names the clause which the task made by `build` breaks."""
    swaps = 0
    for seed in range(trials):
        with build() as env:
            env.action_space.seed(seed)
            actions = [env.action_space.sample() for _ in range(2 + seed**2 // 4)]
            check_context_stream(env, seed, actions)
            swaps += check_swap(env, seed, actions)
    require(swaps, "cannot make the task draw another z'; draw it in a `next_context()` method")


def check_context_stream(env: gym.Env, seed: int, actions: list[np.ndarray]) -> None:
    """The observation ends in a point of Z, which the seed alone decides."""
    low, high = context_set(env)

    def contexts(actions: list[np.ndarray]) -> np.ndarray:
        episode = Episode(env, seed)
        seen = [episode.observation]
        while actions and not episode.over:
            episode.step(actions.pop())
            seen.append(episode.observation)
        return np.array(seen)[:, -len(low) :]

    one, again, other = contexts(actions[:]), contexts(actions[:]), contexts(actions[::-1])
    require(np.array_equal(one, again), "the seed given to reset does not decide the contexts")
    inside = np.allclose(one, one.clip(low, high))
    require(inside, "the observation's last entries leave context_space")
    steps = min(len(one), len(other))
    require(np.array_equal(one[:steps], other[:steps]), "the context depends on the actions")


def check_swap(env: gym.Env, seed: int, actions: list[np.ndarray]) -> int:
    """Repeat an episode's last step with other values of z'. Returns how many were tried."""
    size, swaps = context_set(env).shape[1], 0
    *lead_up, last = Episode(env, seed, actions).actions
    expected = Episode(env, seed, lead_up)
    expected_reward = expected.step(last)
    for episode in diverted_episodes(env, seed, lead_up):
        reward = episode.step(last)
        if np.array_equal(episode.observation[-size:], expected.observation[-size:]):
            continue
        swaps += 1
        moved = np.flatnonzero(episode.observation[:-size] != expected.observation[:-size])
        require(not moved.size, f"entries {moved.tolist()} of the next observation depend on z'")
        require(reward == expected_reward, "the reward depends on z'")
        require(episode.terminated == expected.terminated, "termination depends on z'")
    return swaps


def diverted_episodes(env: gym.Env, seed: int, actions: list[np.ndarray]) -> Iterator[Episode]:
    """Replays of an episode, each set up so that its next step may draw a different z'."""
    task, (low, high) = env.unwrapped, context_set(env)
    if hasattr(task, "next_context"):
        Episode(env, seed)
        scalar = np.isscalar(task.next_context())
        for context in (low, high, (low + high) / 2):
            value = context.item() if scalar else context.copy()
            episode = Episode(env, seed, actions)
            vars(task)["next_context"] = lambda value=value: value
            yield episode
            del vars(task)["next_context"]
    else:
        for name in [k for k, v in vars(task).items() if isinstance(v, np.random.Generator)]:
            episode = Episode(env, seed, actions)
            getattr(task, name).random(101)  # move this stream on, and no other
            yield episode


def main(env_id: str, /, env_kwargs: Settings | None = None) -> None:
    """Check a task against the context contract.

    Args:
        env_id: A registered task, or module:Id.
        env_kwargs: Keywords for the task's constructor.
    """
    settings = env_kwargs or {}
    check_contract(lambda: make_env(env_id, settings))
    for name in ("validation", "test"):
        grid_cells(env_id, settings, name)
    print(f"{env_id} keeps the context contract.")


if __name__ == "__main__":
    cli.run(main)
