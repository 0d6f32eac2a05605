"""One small task, written in many of the ways that users write theirs."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box


class Kettle(gym.Env):
    """Keep the water near 80 degrees. The context is how much it cools in a step."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    context_space = Box(0.0, 2.0, (1,))
    action_space = Box(0.0, 4.0, (1,))

    def __init__(self, **keywords):
        self.keywords = keywords

    def see(self):
        return np.array([self.heat, self.cooling])

    def next_context(self):
        return self.np_random.uniform(0, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.cooling = self.np_random.uniform(70, 90), self.next_context()
        return self.see(), {}

    def step(self, action):
        self.heat += np.sum(action) - self.cooling
        info = {"cooling": self.cooling}
        self.cooling = self.next_context()
        return self.see(), -abs(self.heat - 80), False, False, info


class InDict(Kettle):  # Gymnasium sorts the keys, which puts the context first
    observation_space = spaces.Dict({"heat": Box(0, 200, (1,)), "cooling": Box(0, 2, (1,))})

    def see(self):
        return {"heat": np.float32([self.heat]), "cooling": np.float32([self.cooling])}


class InTuple(Kettle):
    observation_space = spaces.Tuple([Box(0, 2, (1,)), spaces.Discrete(3, start=1), Box(0, 200)])

    def see(self):
        return np.float32([self.cooling]), 2, np.float32([self.heat])


class Nested(Kettle):
    context_keys = "cooling"
    inner = spaces.Dict({"dials": spaces.MultiDiscrete([2, 3]), "heat": Box(0, 200, (2, 2))})
    observation_space = spaces.Dict({"cooling": Box(0, 9, ()), "a": inner}, sort_keys=False)

    def see(self):
        inner = {"heat": self.heat * np.tri(2, dtype=np.float32), "dials": np.array([1, 2])}
        return {"a": inner, "cooling": np.array(self.cooling, np.float32)}


class TwoAlike(InDict):
    observation_space = spaces.Dict({"heat": Box(0, 2, (1,)), "cooling": Box(0, 2, (1,))})


class ContextFirst(Kettle):
    def see(self):
        return super().see()[::-1]


class ContextFirstDeclared(ContextFirst):
    context_keys = [0]


class ContextFirstInRange(Kettle):
    def see(self):
        return np.array([self.cooling, self.heat / 80])


class WrongKeys(Kettle):
    context_keys = [0, 1]


class Int32Seed(Kettle):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(np.int32(seed)))


class HugeBounds(Kettle):
    action_space = Box(0, np.finfo(np.float32).max, (1,))


class ArrayResults(Kettle):
    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return list(observation), np.float32([reward]), np.array([False]), np.False_, info


class VectorReward(Kettle):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.array([reward, 1.0]), *rest


class OldStep(Kettle):
    def step(self, action):
        return super().step(action)[:4]


class OldReset(Kettle):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class Sequences(Kettle):
    observation_space = spaces.Sequence(Box(0, 1, (2,)))


class GlobalRandom(Kettle):
    def next_context(self):
        return np.random.uniform(0, 1)


class NumpyGrid(Kettle):
    cells = [{"size": size, "weights": np.ones(2), "on": np.True_} for size in np.arange(2)]
    disturbance_grids = {"validation": cells, "test": cells}


class BadCell(Kettle):
    disturbance_grids = {name: [{"fails": True}] for name in ("validation", "test")}

    def see(self):
        return 1 / 0 if self.keywords else super().see()


class Outcomes(Kettle):
    outcomes = ("Boiled", "energy")

    def step(self, action):
        *result, info = super().step(action)
        info |= {"Boiled": np.True_, "energy": np.array([2.5]), "distance": np.ones(3)}
        return *result, info | {"fall": "never", "collision": [[1], [2, 3]], "other": 7}


class Breakable(Kettle):
    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, self.heat > 150, False, info


class PaysTheContext(Kettle):
    """Its mean return under shocks is known: the first context's mean is 0.5, as is any other's."""

    def step(self, action):
        observation, _, _, _, info = super().step(action)
        return observation, info["cooling"], False, False, info


class IgnoresNextContext(Kettle):
    def see(self):
        return np.array([self.heat, 0.5])


def wrapped(name, wrapper, task=Kettle, **keywords):
    gym.register(name, lambda: wrapper(gym.wrappers.TimeLimit(task(), 11), **keywords))


for task in [value for value in vars().values() if isinstance(value, type) and value is not Box]:
    gym.register(task.__name__, task, max_episode_steps=None if task is Breakable else 11)
gym.register("Endless", Kettle)
wrapped("NormalisedObservation", gym.wrappers.NormalizeObservation)
wrapped("NormalisedReward", gym.wrappers.NormalizeReward)
wrapped("Timed", gym.wrappers.TimeAwareObservation)
wrapped("Flattened", gym.wrappers.FlattenObservation, InDict)
wrapped("Recorded", gym.wrappers.RecordEpisodeStatistics, InDict)
