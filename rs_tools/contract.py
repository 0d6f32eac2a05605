"""Check that a task keeps the context contract, on which RS-SAC's target relies.

python -m rs_tools.contract my_module:MyTask
"""

from collections.abc import Callable, Iterator

import gymnasium as gym
import numpy as np

import envs_context as envs
from envs_context import Episode, Settings, context_of, make_env, require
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
    """The observation holds a point of Z, which the seed alone decides."""
    (low, high), index = context_of(env)

    def contexts(actions: list[np.ndarray]) -> np.ndarray:
        episode = Episode(env, seed)
        seen = [episode.observation]
        while actions and not episode.over:
            episode.step(actions.pop())
            seen.append(episode.observation)
        return np.array(seen)[:, index]

    one, again, other = contexts(actions[:]), contexts(actions[:]), contexts(actions[::-1])
    require(np.array_equal(one, again), "the seed given to reset does not decide the contexts")
    inside = np.allclose(one, one.clip(low, high))
    require(inside, "the context's entries leave context_space")
    steps = min(len(one), len(other))
    require(np.array_equal(one[:steps], other[:steps]), "the context depends on the actions")


def check_swap(env: gym.Env, seed: int, actions: list[np.ndarray]) -> int:
    """Repeat an episode's last step with other values of z'. Returns how many were tried."""
    index, swaps = context_of(env)[1], 0
    *lead_up, last = Episode(env, seed, actions).actions
    expected = Episode(env, seed, lead_up)
    expected_reward = expected.step(last)
    for episode in diverted_episodes(env, seed, lead_up):
        reward = episode.step(last)
        if np.array_equal(episode.observation[index], expected.observation[index]):
            continue
        swaps += 1
        moved = np.setdiff1d(np.flatnonzero(episode.observation != expected.observation), index)
        require(not moved.size, f"entries {moved.tolist()} of the next observation depend on z'")
        require(reward == expected_reward, "the reward depends on z'")
        require(episode.terminated == expected.terminated, "termination depends on z'")
    return swaps


def diverted_episodes(env: gym.Env, seed: int, actions: list[np.ndarray]) -> Iterator[Episode]:
    """Replays of an episode, each set up so that its next step may draw a different z'."""
    task, (low, high) = env.unwrapped, context_of(env)[0]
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
    envs.check_task(env_id, settings, ["validation", "test"], context=True)  # as the trainers do
    with make_env(env_id, settings) as env:
        for setting in ("gamma", "timesteps", "first_horizon"):
            envs.default(env, setting)
        has_shocks = hasattr(env.unwrapped, "next_context")
    with envs.blaming(env_id):
        check_contract(lambda: make_env(env_id, settings))
    if has_shocks:
        envs.check_task(env_id, settings, ["shocks"], context=True)
    print(f"{env_id} keeps the context contract.")


if __name__ == "__main__":
    cli.run(main)
