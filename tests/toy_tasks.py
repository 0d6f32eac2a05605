"""Small tasks with known answers."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box


class Chase(gym.Env):
    """s' is the action, and the reward is -|s - z|^2: stand where the next context will be.

    z' is `mu` plus a little noise. For Z = [-1, 1] the robust optimum along each axis is
    (1 - beta) mu - beta sign(mu), if that has mu's sign. Any discount gives mu itself.
    """

    disturbance_grids = {
        "validation": [{"mu": 0.2}, {"mu": 0.6}],
        "test": [{"mu": -0.5}, {"mu": 0.9}],
    }
    trace = {"position": "position (m)"}

    def __init__(self, mu=0.8, size=1, scale=1.0, gain=1.0, offset=0.0, nan_in="", nan_at=0):
        self.gain, self.offset = gain, offset  # of the reward
        self.mean = np.array([mu, -0.9 * mu])[:size]
        self.scale, self.nan_in, self.nan_at, self.steps = scale, nan_in, nan_at, 0
        self.context_space = self.action_space = Box(-scale, scale, (size,), np.float64)
        self.observation_space = Box(-scale, scale, (2 * size,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s, self.z = self.np_random.uniform(-1.3, 1.3, (2, len(self.mean))).clip(-1, 1)
        return self.scale * np.append(self.s, self.z), {}

    def step(self, action):
        reward, self.s = -np.square(self.s - self.z).sum(), action / self.scale
        self.z = (self.mean + self.np_random.uniform(-0.1, 0.1, len(self.mean))).clip(-1, 1)
        observation = self.scale * np.append(self.s, self.z)
        self.steps += 1
        if self.steps == self.nan_at:
            observation *= np.nan if self.nan_in == "observation" else 1
            reward = {"reward": np.nan, "loss": 1e30}.get(self.nan_in, reward)
        return observation, self.gain * reward + self.offset, False, False, {"position": self.s[0]}


class TwoContexts(gym.Env):
    """Like Chase, with a cost for moving and a context of -1 or 1: a task for value iteration."""

    context_space = action_space = Box(-1.0, 1.0, (1,), np.float64)
    observation_space = Box(-1.0, 1.0, (2,), np.float64)
    NEXT_CONTEXT = np.array([[0.3, 0.7], [0.05, 0.95]])

    @staticmethod
    def reward(s, z, action):
        return -0.5 * (s - z) ** 2 - 0.25 * (action - s) ** 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s, self.z = self.np_random.uniform(-1, 1), self.np_random.choice([-1, 1])
        return np.array([self.s, self.z]), {}

    def step(self, action):
        reward, self.s = self.reward(self.s, self.z, action[0]), action[0]
        self.z = self.np_random.choice([-1, 1], p=self.NEXT_CONTEXT[int(self.z > 0)])
        return np.array([self.s, self.z]), reward, False, False, {}


class Counter(gym.Env):
    """Observes its step count and pays 1 a step, for 3 steps. It has no context."""

    observation_space = Box(0.0, 3.0, (1,))

    def __init__(self, terminates=False, high=1.0):
        self.terminates, self.action_space = terminates, Box(-1.0, high, (1,))
        self.count = np.zeros(1, np.float32)  # reused, as careless tasks do

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        last = self.count[0] == 3
        return self.count, 1.0, last and self.terminates, last and not self.terminates, {}


class Bounds(gym.Env):
    """One step, whose best action is the corner (500, -3). Its observation is a constant."""

    observation_space = Box(0.0, 1.0, (1,))
    action_space = Box(np.float32([0, -3]), np.float32([500, -1]))

    def reset(self, *, seed=None, options=None):
        return np.float32([0.7]), {}

    def step(self, action):
        assert action in self.action_space
        return np.float32([0.7]), 10 * (action[0] / 250 - action[1]), True, False, {}


gym.register("Chase", Chase, max_episode_steps=3)
gym.register("TwoContexts", TwoContexts, max_episode_steps=2)
gym.register("Counter", Counter)
gym.register("Bounds", Bounds)
gym.register("Unbounded", Counter, kwargs={"high": np.inf})
