import gymnasium as gym
import numpy as np
import pytest
from toy_tasks import Chase

import envs_context as envs
from rs_tools.contract import check_contract


@pytest.mark.parametrize(
    "env_id", ["HalfCheetah-acc", "Hopper-acc", "Ant-cross", "Inventory", "Chase"]
)
def test_changing_the_next_context_changes_nothing_else_even_through_wrappers(env_id):
    def build():
        return gym.wrappers.RecordEpisodeStatistics(
            gym.wrappers.ClipReward(gym.make(env_id), -9, 9)
        )

    check_contract(build, trials=10)
    space = build().unwrapped.context_space
    np.testing.assert_equal(envs.context_of(build())[0], np.stack([space.low, space.high]))


class Leaky(gym.Wrapper):
    def __init__(self, env, leak):
        super().__init__(env)
        self.leak = leak

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        z = observation[-1]
        observation[0] -= z if self.leak == "entries" else 0
        observation[-1] += {"actions": 0.01 * action[0] * (0.5 - z), "leave": 9}.get(self.leak, 0)
        reward += z if self.leak == "reward" else 0
        return (
            observation,
            reward,
            terminated or (self.leak == "termination" and z > 0.8),
            truncated,
            info,
        )


@pytest.mark.parametrize("env_id", ["Chase", "Inventory"])  # without and with next_context()
@pytest.mark.parametrize("leak", ["entries", "reward", "termination", "actions", "leave"])
def test_each_breach_is_named(env_id, leak):
    with pytest.raises(envs.RunError, match=leak):
        check_contract(lambda: Leaky(gym.make(env_id), leak))


def test_a_task_that_ignores_its_seed_is_named():
    class Unseeded(Chase):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    with pytest.raises(envs.RunError, match="seed"):
        check_contract(Unseeded)


def test_a_context_that_cannot_be_varied_is_not_passed_untested():
    def constant(observation):
        return np.append(observation[:-1], 0.0)

    with pytest.raises(envs.RunError, match="next_context"):
        check_contract(lambda: gym.wrappers.TransformObservation(Chase(), constant, None))
