"""Tasks with a context (docs/tasks.md), and running policies on any task (docs/own-task.md).

The context contract, which `python -m rs_tools.contract ENV_ID` checks:

1. `env.context_keys` says where the observation holds z; `env.context_space` is its finite Box, Z.
2. A step uses the current z, then draws z'. Nothing else in the transition depends on z'.
3. The context has its own random stream, so all policies meet the same contexts.
"""

import ast
import contextlib
import csv
import functools
import itertools
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Annotated, Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple, flatdim
from tyro.constructors import PrimitiveConstructorSpec

SPELT = PrimitiveConstructorSpec(1, "VALUE", lambda x: keyword(*x), lambda _: True, lambda x: [x])
Settings = dict[str, Annotated[Any, SPELT]]  # keywords for a task's constructor
Policy = Callable[[np.ndarray], np.ndarray]  # raw observation -> action in the task's own units
Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]

EVALUATION_SEED = 2**31 - 10**6  # of the first episode. Every seed fits a signed 32-bit integer
OUTCOMES = ("collision", "fall", "distance", "lead_distance")  # read from an episode's last `info`
NUMBERS = (int, float, np.integer, np.floating, np.bool)

# MuJoCo's own handler also writes MUJOCO_LOG.TXT into the working folder.
mujoco.set_mju_user_warning(lambda text: "deprecated" in text or warnings.warn(text, stacklevel=1))


class RunError(Exception):
    """A fault that the user can put right. Commands print it as one line, with no traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise RunError(message)


def grid(**axes: Sequence[float | str]) -> list[Settings]:
    """Every combination of the given keyword values."""
    return [dict(zip(axes, cell, strict=True)) for cell in itertools.product(*axes.values())]


@functools.cache
def shipped_demand() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The dates and values of each series in `context_data/`, by name."""
    series: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for name in ("bakery.csv", "restaurant.csv"):
        table = np.loadtxt(Path(__file__).parent / "context_data" / name, str, delimiter=",")
        dates = table[1:, 0].astype("datetime64[D]")
        series |= {str(column[0]): (dates, column[1:].astype(float)) for column in table.T[1:]}
    return series


def read_series(series: str) -> tuple[np.ndarray, np.ndarray]:
    """The times (dates or numbers) and values of a shipped series, or of a cleaned file."""
    path = Path(str(series))
    if not path.is_file():
        known = shipped_demand()
        require(series in known, f"series {series!r} is no file, nor one of {', '.join(known)}")
        return known[series]
    advice = f"{path} is not a clean series: make one with python -m rs_tools.traces"
    try:
        header, *rows = path.read_text().split()
        times, texts = np.array([row.split(",") for row in rows]).T
        require(header == "time,value" and len(rows) > 1, advice)
        require(all(texts), f"{advice} --gaps zero|repeat, since it has blanks")
        times = times.astype("datetime64" if "-" in times[0][1:] else float)
        values = texts.astype(float)
    except ValueError as error:
        raise RunError(advice) from error
    require(np.isfinite(values).all() and min(values) >= 0 and all(times[1:] > times[:-1]), advice)
    return times, values


def seasons(times: np.ndarray, series: str) -> tuple[int, int]:
    """The length of a demand series' cycle (12 months, or else 7), and its first place in it."""
    if times.dtype.kind == "M" and np.diff(times).min() >= np.timedelta64(28, "D"):
        times = times.astype("datetime64[M]")
    steps = np.unique(np.diff(times))
    require(len(steps) == 1, f"{series} has uneven steps: clean it as demand with rs_tools.traces")
    first = int(times[0].astype(int))  # from 1970-01-01, a Thursday; Monday is to be 0
    return (12, first % 12) if times.dtype == "datetime64[M]" else (7, (first + 3) % 7)


class RobotTask(gym.Env):
    """A stock Gymnasium robot beside a moving object, whose speed or position is the context."""

    context_space: Box
    context_keys = (-1,)

    def __init__(self, robot_id: str, mu: float, sigma: float, **robot_settings: Any) -> None:
        require(sigma >= 0, f"sigma must be at least 0, not {sigma}")
        self.robot = gym.make(robot_id, width=640, height=320, **robot_settings).unwrapped
        self.mu, self.sigma, self.dt = float(mu), float(sigma), float(self.robot.dt)  # dt in s
        self.action_space = self.robot.action_space
        self.context_range = self.context_space.low.item(), self.context_space.high.item()
        size = self.robot.observation_space.shape[0] + 2  # one more entry of s, and z
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)

    def start(self, seed: int | None) -> np.ndarray:
        """Reset the robot, and put the context anywhere in Z so that training visits all of it."""
        super().reset(seed=seed)
        self.context = self.np_random.uniform(*self.context_range)
        return self.robot.reset(seed=int(self.np_random.integers(2**31)))[0]

    def draw_context(self, mean: float, deviation: float) -> float:
        low, high = self.context_range
        return min(max(mean + deviation * self.np_random.standard_normal(), low), high)

    def upside_down(self) -> bool:
        return bool(self.robot.data.xmat[1, 8] < 0)  # the height of the torso's "up" axis

    def close(self) -> None:
        self.robot.close()


class CruiseControl(RobotTask):
    """Follow a lead car closely without hitting it.

    State:    the robot's observation, then the gap to the car (m).
    Context:  the car's speed (m/s), a random walk with drift `mu` (m/s^2) and noise `sigma`
              (m/s per root second). With `series`, a recorded speed log drives the car, scaled
              so that its top speed is Z's; the walk, if any, is added to it.
    Reward:   own speed + 0.5 + max(0, 1 - gap / 2) - 8 max(0, 0.5 - gap) - 0.001 |action|^2.
    Ends:     on a collision or a fall.
    """

    GRIDS = {  # mu and sigma, as shares of the top speed
        "validation": ([-0.5, 0.0, 0.5], [0.1, 0.5, 1.5]),
        "test": ([-0.75, -0.25, 0.25, 0.75], [0.05, 0.3, 1.0, 2.0]),
    }
    trace = {"lead_speed": "lead speed (m/s)", "speed": "own speed (m/s)", "gap": "gap (m)"}
    default_gamma, default_first_horizon = 0.99, 20  # standing still tempts a beginner here
    STEPS, BREAK = 500, 60  # a log's break of more seconds than this ends a trip, and any episode
    MAX_GAP = 6.0  # the gap saturates: were a lost car an ending, the adversary would drive off

    def __init__(
        self,
        robot_id: str,
        frame_skip: int,
        top_speed: float,
        mu: float = 0.0,
        sigma: float | None = None,
        series: str | None = None,
    ) -> None:
        require(top_speed > 0, f"top_speed must be above 0, not {top_speed}")
        self.context_space = Box(0.0, top_speed, (1,))
        self.disturbance_grids = {
            name: grid(mu=[top_speed * x for x in mus], sigma=[top_speed * x for x in sigmas])
            for name, (mus, sigmas) in self.GRIDS.items()
        }
        calm = 0.1 * top_speed if series is None else 0.0
        super().__init__(robot_id, mu, calm if sigma is None else sigma, frame_skip=frame_skip)
        self.log, self.trip_ends = None, [math.inf]
        if series is not None:
            times, speeds = read_series(series)
            require(speeds.any(), f"the speed in {series} is 0 throughout")
            steps = np.diff(times) / (np.timedelta64(1, "s") if times.dtype.kind == "M" else 1)
            seconds = np.cumsum([0, *np.where(steps > self.BREAK, 1e-6, steps)])  # trips end to end
            self.log = seconds, speeds * self.context_range[1] / speeds.max()
            self.trip_ends = [*seconds[:-1][steps > self.BREAK], seconds[-1]]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        body = self.start(seed)
        self.gap = self.np_random.uniform(2.0, 4.0)
        self.distance = self.lead_distance = self.clock = 0.0
        if self.log:  # start anywhere that leaves a whole episode
            self.clock = self.np_random.uniform(0, max(self.log[0][-1] - self.STEPS * self.dt, 0))
            self.context = float(np.interp(self.clock, *self.log))
        self.end = min(end for end in self.trip_ends if end >= self.clock)
        return np.concatenate((body, (self.gap, self.context))), {}

    def next_context(self) -> float:
        dt, moments = self.dt, (self.clock - self.dt, min(self.clock, self.end))
        before, after = np.interp(moments, *self.log) if self.log else (0, 0)
        change = float(after - before) + self.mu * dt
        return self.draw_context(self.context + change, self.sigma * math.sqrt(dt))

    def step(self, action: np.ndarray) -> Step:
        body, _, unhealthy, _, robot_info = self.robot.step(action)
        speed, lead_speed, dt = float(robot_info["x_velocity"]), self.context, self.dt
        self.gap = min(self.gap + (lead_speed - speed) * dt, self.MAX_GAP)
        self.clock += dt
        self.distance += speed * dt
        self.lead_distance += lead_speed * dt
        collision, fall = self.gap <= 0, bool(unhealthy) or self.upside_down()
        rewards = {
            "reward_progress": speed,
            "reward_alive": 0.5,
            "reward_following": max(0.0, 1 - self.gap / 2),
            "reward_too_close": -8.0 * max(0.0, 0.5 - self.gap),
            "reward_control": -0.001 * float(action @ action),
        }
        info = {"collision": collision, "fall": fall, "speed": speed, "lead_speed": lead_speed}
        info |= {"gap": self.gap, "distance": self.distance, "lead_distance": self.lead_distance}
        self.context = self.next_context()
        observation = np.concatenate((body, (self.gap, self.context)))
        log_ends = bool(self.clock >= self.end)
        return observation, sum(rewards.values()), collision or fall, log_ends, info | rewards


class AntCross(RobotTask):
    """Run across a line without touching the obstacle that jumps about on it.

    State:    the ant's observation without contact forces, with its y (m), then the distance left
              to the line (m).
    Context:  the obstacle's y (m), drawn afresh at each step from N(`mu`, `sigma`).
    Reward:   forward speed + 0.1 - 0.01 |action|^2.
    Ends:     on a collision or a fall.
    """

    context_space = Box(-2.0, 2.0, (1,))
    disturbance_grids = {
        "validation": grid(mu=[-1.0, 0.0, 1.0], sigma=[0.3, 0.6, 1.0]),
        "test": grid(mu=[-1.5, -0.5, 0.5, 1.5], sigma=[0.15, 0.45, 0.8]),
    }
    trace = {"obstacle_y": "obstacle's y (m)", "y": "own y (m)", "distance": "own x (m)"}
    default_gamma = 0.98
    default_timesteps = 400_000  # its gait takes that long to settle
    LINE, REACH = 4.0, 0.6  # the line's x, and how near the torso's centre may come (m)

    def __init__(self, mu: float = 0.0, sigma: float = 0.3) -> None:
        seen = {"include_cfrc_ext_in_observation": False}
        seen |= {"exclude_current_positions_from_observation": False}
        super().__init__("Ant-v5", mu, sigma, **seen)
        self.observation_space = Box(-np.inf, np.inf, (30,), np.float64)  # x gives way to the line

    def observe(self, body: np.ndarray) -> np.ndarray:
        # Well past the line, the position no longer matters, and must not grow without bound.
        y, to_line = min(max(body[1], -4.0), 4.0), max(self.LINE - body[0], -2.0)
        return np.concatenate((body[2:], (y, to_line, self.context)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        return self.observe(self.start(seed)), {}

    def next_context(self) -> float:
        return self.draw_context(self.mu, self.sigma)

    def step(self, action: np.ndarray) -> Step:
        body, _, _, _, robot_info = self.robot.step(action)
        x, y = body[:2].tolist()
        hit, fall = math.hypot(x - self.LINE, y - self.context) < self.REACH, self.upside_down()
        rewards = {
            "reward_progress": float(robot_info["x_velocity"]),
            "reward_alive": 0.1,
            "reward_control": -0.01 * float(action @ action),
        }
        info = {"collision": hit, "fall": fall, "distance": x, "y": y, "obstacle_y": self.context}
        self.context = self.next_context()
        return self.observe(body), sum(rewards.values()), hit or fall, False, info | rewards


class Inventory(gym.Env):
    """Order perishable stock each day, before the demand it will serve is known.

    State:    stock, orders under way, the weekday (one-hot), and the mean demand of the last 7
              days, the last 28, and the last 8 with the weekday on which today's order arrives.
              Quantities are in units of the training period's mean demand.
    Context:  today's demand, replayed from a real series and multiplied by `demand_scale`, and in
              each episode by a random factor between 1 / `scale_spread` and `scale_spread`.
    Reward:   the day's profit. Goods are charged for when they are sold or spoil.
    Ends:     never; an episode is cut after `days` days, which start anywhere in `period`. The
              period "all" is one episode of the whole series, from a day's mean demand in stock.
    """

    disturbance_grids = {
        "validation": grid(period=["validation"], demand_scale=[0.4, 1.0, 1.6]),
        "test": grid(period=["test"], demand_scale=[0.3, 0.6, 1.0, 1.4, 1.8]),
    }
    trace = {name: f"{name} (1 = mean demand)" for name in ("demand", "stock", "order")}
    context_keys = (-1,)
    PERIODS = {"train": (0.0, 0.6), "validation": (0.6, 0.8), "test": (0.8, 1.0)}
    PERIODS |= {"before-test": (0.0, 0.8), "all": (0.0, 1.0)}

    def __init__(
        self,
        series: str = "store2_product101",
        period: str = "train",
        demand_scale: float = 1.0,
        scale_spread: float = 1.0,
        days: int | None = None,
        price: float = 1.0,
        unit_cost: float = 0.5,
        holding_cost: float = 0.02,
        lost_sale_cost: float = 0.1,
        spoilage: float = 0.3,
        lead_time: int = 0,
    ) -> None:
        require(period in self.PERIODS, f"period must be one of {[*self.PERIODS]}, not {period!r}")
        amounts = (demand_scale, price, unit_cost, holding_cost, lost_sale_cost)
        require(min(amounts) >= 0, "demand_scale, price and costs must be at least 0")
        require(scale_spread >= 1, f"scale_spread must be at least 1, not {scale_spread}")
        require(0 <= spoilage <= 1, f"spoilage must be in [0, 1], not {spoilage}")
        require(lead_time in range(366), f"lead_time must be 0 to 365 whole days, not {lead_time}")
        self.price, self.unit_cost, self.holding_cost = price, unit_cost, holding_cost
        self.lost_sale_cost, self.spoilage = lost_sale_cost, spoilage
        self.lead_time = int(lead_time)
        self.default_gamma = 0.3 ** (1 / (1 + self.lead_time))  # 0.3 by the time an order arrives
        self.period, self.demand_scale, self.scale_spread = period, demand_scale, scale_spread

        times, values = read_series(series)
        require(len(values) >= 10, f"{series} is too short: it has under 10 days")
        self.length, (self.cycle, first_season) = len(values), seasons(times, series)
        self.first_day, self.end = self.span(period, self.length)
        most = self.end - self.first_day - 1  # one more day is the final z'
        days = min(56, most) if days is None else days
        require(days in range(1, most + 1), f"days must be 1 to {most} in this period, not {days}")
        self.days = int(days)
        training = values[slice(*self.span("train", self.length))]
        self.unit = training.mean()
        require(self.unit > 0, f"{series} has no demand in its training period")
        self.demand = np.append(values[: self.end] / self.unit, 0.0)  # the 0 is z' after "all"
        self.season = (first_season + np.arange(self.end + 1)) % self.cycle

        largest = scale_spread * training.max() / self.unit
        self.context_space = Box(0.0, largest, (1,), np.float64)
        self.action_space = Box(0.0, largest, (1,), np.float64)
        # Later demand may exceed Z. It is observed and served as it is.
        self.observation_space = Box(0.0, np.inf, (self.lead_time + self.cycle + 5,), np.float64)

    @classmethod
    def span(cls, period: str, length: int) -> tuple[int, int]:
        return round(cls.PERIODS[period][0] * length), round(cls.PERIODS[period][1] * length)

    def observe(self) -> np.ndarray:
        past = self.history  # newest first, from yesterday
        alike = past[(-self.lead_time - 2) % self.cycle :: self.cycle][:8]
        means = [sum(part) / len(part) for part in (past[:7], past[:28], alike)]
        season = [float(k == self.season[self.day]) for k in range(self.cycle)]
        return np.array([self.stock, *self.under_way, *season, *means, self.context])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.scale = self.demand_scale * self.scale_spread ** self.np_random.uniform(-1, 1)
        if self.period == "all":
            self.day, self.last_day, opening = 0, self.end, np.ones(1 + self.lead_time)
        else:
            self.day = int(self.np_random.integers(self.first_day, self.end - self.days))
            self.last_day = self.day + self.days
            opening = self.np_random.uniform(0, 2, 1 + self.lead_time)
        self.under_way: list[float] = (self.scale * opening).tolist()
        self.stock = self.under_way.pop(0)
        memory = 8 * self.cycle  # days before the series count as mean demand
        past = np.append(self.demand[: self.day][::-1][:memory], np.ones(memory))[:memory]
        self.history = (self.scale * past).tolist()
        self.context = self.next_context()
        return self.observe(), {}

    def next_context(self) -> float:
        return self.scale * self.demand[self.day].item()

    def step(self, action: np.ndarray) -> Step:
        order, demand = max(float(action[0]), 0.0), self.context
        sales = min(self.stock, demand)
        waste = self.spoilage * (self.stock - sales)
        carried = self.stock - sales - waste
        rewards = {
            "reward_sales": (self.price - self.unit_cost) * sales,
            "reward_waste": -self.unit_cost * waste,
            "reward_holding": -self.holding_cost * carried,
            "reward_lost_sales": -self.lost_sale_cost * (demand - sales),
        }
        self.under_way.append(order)
        delivery = self.under_way.pop(0)  # tomorrow morning's
        info = {"stock": self.stock, "demand": demand, "sales": sales, "waste": waste}
        info |= {"carried": carried, "order": order, "delivery": delivery}
        self.stock, self.history = carried + delivery, [demand, *self.history[:-1]]
        self.day += 1
        self.context, over = self.next_context(), self.day == self.last_day
        return self.observe(), sum(rewards.values()), False, over, info | rewards


for name, robot in (
    ("HalfCheetah-acc", {"robot_id": "HalfCheetah-v5", "frame_skip": 5, "top_speed": 4.0}),
    ("Hopper-acc", {"robot_id": "Hopper-v5", "frame_skip": 16, "top_speed": 2.0}),
):
    gym.register(name, CruiseControl, max_episode_steps=CruiseControl.STEPS, kwargs=robot)
gym.register("Ant-cross", AntCross, max_episode_steps=200)
gym.register("Inventory", Inventory)


def keyword(text: str) -> Any:
    """The boolean, number, list, tuple or dict that a word spells; or else the word."""
    for read in (json.loads, ast.literal_eval, int, float):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            value = read(text.lower() if text.lower() in ("true", "false") else text)
            # What config.json would change, such as a tuple, stays text until `make_env`.
            return value if repr(json.loads(as_json(value))) == repr(value) else {"literal": text}
    require(not text.startswith(("[", "{")), f"{text} is neither JSON nor a Python list or dict")
    return text


def as_json(value: Any) -> str:
    return json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))


@contextlib.contextmanager
def blaming(doing: str) -> Iterator[None]:
    """Turn any failure of a task's own code into one line."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split(" was raised from")[0].split())
        kind = "" if isinstance(error, RunError) else f"{type(error).__name__}: "
        api = "; step must return 5 values, and reset 2, as in Gymnasium" * ("unpack" in cause)
        raise RunError(f"{doing}: {kind}{cause}{api}") from error


def make_env(env_id: str, settings: Mapping[str, Any]) -> gym.Env:
    """Build a task that SAC can learn, or say why not. `module:Id` may name a local file."""
    if ":" in env_id and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    keywords = dict(settings)
    for key, value in settings.items():
        require(not isinstance(value, float) or math.isfinite(value), f"{key} must not be {value}")
        if isinstance(value, dict) and [*value] == ["literal"]:
            keywords[key] = ast.literal_eval(value["literal"])
    shocked = {"shock_rate", "shock"} <= {*settings}
    shocks = [keywords.pop("shock_rate"), keywords.pop("shock")] if shocked else []
    with blaming(f"cannot build {env_id} with keywords {dict(settings)}"):
        env = gym.make(env_id, disable_env_checker=True, **keywords)
        actions, seen = env.action_space, env.observation_space
        fits = isinstance(actions, Box) and actions.dtype.kind == "f"
        fits = fits and np.abs([actions.low, actions.high]).max() < 1e15
        require(fits, f"SAC needs a Box of continuous actions with finite bounds, not {actions}")
        require(seen.is_np_flattenable, f"observations need a fixed size: give a Box, not {seen}")
        if not (isinstance(seen, Box) and len(seen.shape) == 1):
            env = gym.wrappers.FlattenObservation(env)
        return Shocks(env, *shocks) if shocks else env


def declared(env: gym.Env, name: str, default: Any = None) -> Any:  # through any wrappers
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else default


def unflattened(env: gym.Env) -> gym.Space:
    """The observation's space, as it was before any wrapper flattened it."""
    same = isinstance(env, gym.Wrapper) and env.observation_space is env.env.observation_space
    deeper = same or isinstance(env, gym.wrappers.FlattenObservation)
    return unflattened(env.env) if deeper else env.observation_space


def layout(space: gym.Space) -> dict[str, Any]:
    """How Gymnasium flattens a space: part by part, to one-hot codes, or in an array's order."""
    if isinstance(space, Dict | Tuple):
        named = space.items() if isinstance(space, Dict) else enumerate(space)
        return {"parts": [[key, flatdim(part), layout(part)] for key, part in named]}
    codes = getattr(space, "nvec", space.n if isinstance(space, Discrete) else None)
    return {"shape": space.shape} if codes is None else {"codes": codes, "start": space.start}


def context_of(env: gym.Env) -> tuple[np.ndarray, list[int]]:
    """Z, as its lowest and its highest corner, and z's places in the flat observation."""
    space, keys = declared(env, "context_space"), declared(env, "context_keys")
    fits = isinstance(space, Box) and space.is_bounded() and len(space.shape) == 1
    require(fits, "the task has no context: give it a context_space, which is a finite 1-D Box")
    size, whole, entries = space.shape[0], unflattened(env), itertools.count()
    parts = layout(whole).get("parts") or [[key, 1, {}] for key in range(flatdim(whole))]
    places = {key: [*itertools.islice(entries, width)] for key, width, _ in parts}
    if keys is None and isinstance(whole, Dict | Tuple):
        keys = [key for key in places if whole[key] == space]
        require(len(keys) == 1, f"say which of {[*places]} hold the context: set context_keys")
    keys = range(-size, 0) if keys is None else [keys] if np.isscalar(keys) else keys
    places |= {key - len(places): at for key, at in places.items() if isinstance(key, int)}
    index = [place for key in keys for place in places.get(key, [])]
    fits = all(key in places for key in keys) and len({*index}) == len(index) == size
    require(fits, f"context_keys {[*keys]} must pick {size} observed entries, as context_space has")
    return np.stack([space.low, space.high]), index


class Shocks(gym.Wrapper):
    """Huber contamination: at each step, with probability `rate`, z' is replaced."""

    GRID = grid(shock=["low", "high", "uniform"], shock_rate=[0.01, 0.03, 0.1, 0.3])

    def __init__(self, env: gym.Env, rate: float, kind: str) -> None:
        super().__init__(env)
        require(0 <= rate <= 1, "shock_rate must be in [0, 1]")
        require(kind in ("low", "high", "uniform"), "shock must be low, high or uniform")
        require(hasattr(env.unwrapped, "next_context"), "shocks need a next_context() method")
        self.rate, self.kind, (self.ends, self.index) = rate, kind, context_of(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.stream = np.random.default_rng(seed).spawn(2)[1]  # apart from the task's and DR's
        return self.env.reset(seed=seed, options=options)

    def step(self, action: np.ndarray) -> Step:
        chance, z = self.stream.random(), self.stream.uniform(*self.ends)
        if chance >= self.rate:
            return self.env.step(action)
        z = {"low": self.ends[0], "high": self.ends[1]}.get(self.kind, z).astype(float)
        task, usual = self.unwrapped, self.unwrapped.next_context  # still called, for its stream
        task.next_context = lambda: z.item() if np.ndim(usual()) == 0 else z.copy()
        result, task.next_context = self.env.step(action), usual
        arrives = np.allclose(np.take(result[0], self.index), z, atol=1e-6 * np.ptp(self.ends))
        require(arrives, "shocks need step to observe the z' that next_context() returns")
        return result


def default(env: gym.Env, name: str) -> Any:
    """The task's own value for a setting of the trainers, or else the usual one."""
    known = {"gamma": (0.99, 1), "timesteps": (100_000, 10**12), "first_horizon": (100, 1000)}
    usual, most = known[name]
    value, kind = declared(env, f"default_{name}", usual), type(usual)
    fits = isinstance(value, float | int | np.number) and 0 < value <= most and kind(value) > 0
    require(fits, f"the task's default_{name} must be a number in (0, {most:,}], not {value!r}")
    return kind(value)


def describe(env: gym.Env) -> dict[str, Any]:
    """What a trained agent takes for granted about its task."""
    boxes = {"action bounds": env.action_space, "context set": declared(env, "context_space")}
    ends = {k: [v.low, v.high] for k, v in boxes.items() if isinstance(v, Box)}
    seen = {"number of observations": flatdim(env.observation_space)}
    seen |= {"layout": layout(unflattened(env)), "context_keys": declared(env, "context_keys")}
    return json.loads(as_json(seen | ends | {"action type": env.action_space.dtype}))


def rescale(action: np.ndarray, env: gym.Env) -> np.ndarray:
    """From [-1, 1] to the task's own bounds."""
    space = env.action_space
    scaled = space.low + (action.reshape(space.shape) + 1) / 2 * (space.high - space.low)
    return np.minimum(scaled, space.high).astype(space.dtype)


def grid_cells(env_id: str, settings: Settings, name: str) -> list[Settings]:
    """The cells of a grid. A task that declares no grids has only the shocks."""
    with make_env(env_id, settings) as env:
        grids = {**declared(env, "disturbance_grids", {name: []}), "shocks": Shocks.GRID}
    require(name in grids, f"the task's disturbance_grids has no {name!r} grid")
    return list(grids[name])


class Episode:
    """An episode in progress, from step number `first`. Its seed and actions determine it."""

    def __init__(self, env: gym.Env, seed: int, actions: Iterable = (), first: int = 1) -> None:
        self.env, self.seed, self.first, self.actions = env, seed, first, list[np.ndarray]()
        self.total_reward, self.terminated, self.over = 0.0, False, False
        self.see(*env.reset(seed=seed))
        for action in itertools.takewhile(lambda _: not self.over, actions):
            self.step(action)

    def see(self, observation: np.ndarray, info: dict[str, Any], reward: float = 0.0) -> None:
        self.observation, self.info = np.array(observation), info  # a task may reuse its array
        where = f"at step {self.first + max(len(self.actions) - 1, 0)}, the task's"
        require(np.isfinite(self.observation).all(), f"{where} observation is NaN or infinite")
        require(math.isfinite(reward), f"{where} reward is NaN or infinite")

    def step(self, action: np.ndarray) -> float:
        """Take an action and return its reward."""
        self.actions.append(action.copy())
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.see(observation, info, reward := float(np.asarray(reward).item()))
        self.total_reward += reward
        self.terminated, self.over = bool(terminated), bool(terminated or truncated)
        return reward


def wander(env: gym.Env, seed: int, stream: int, steps: int = 10) -> tuple[Episode, np.ndarray]:
    """An episode of random actions from a numbered stream, and its observations and rewards."""
    episode, rng = Episode(env, seed), np.random.default_rng(stream)
    fits = episode.observation.shape == env.observation_space.shape
    require(fits, "reset must return an observation of observation_space's shape, and info")
    seen = [[*episode.observation, 0]]
    while len(seen) <= steps and not episode.over:
        reward = episode.step(rescale(rng.uniform(-1, 1, env.action_space.shape), env))
        seen.append([*episode.observation, reward])
    return episode, np.array(seen)


def check_task(env_id: str, settings: Settings, grids: Sequence[str], context: bool) -> None:
    """Find now what would fail or mislead later, in training or on the named grids."""

    def trial(*episodes: tuple[int, int], **cell: Any) -> np.ndarray:
        with (
            make_env(env_id, settings | cell) as env,
            blaming(f"{env_id} fails {cell or 'to run'}"),
        ):
            return [wander(env, *seeds)[1] for seeds in episodes][-1]

    first = trial((0, 0))
    forgets = np.array_equal(trial((1, 1), (0, 0)), trial((1, 2), (0, 0)))
    cause = f"{env_id} remembers past episodes, as evaluation will not: remove any normalisation"
    require(forgets or not np.array_equal(first, trial((0, 0))), cause)
    if not (repeats := np.array_equal(first, trial((1, 1), (0, 0)))):
        print(f"{env_id} ignores its seed, so runs will not repeat: draw from self.np_random.")
    with make_env(env_id, settings) as env, blaming(env_id):
        if context and declared(env, "context_keys") is None:  # then z's place is only a guess
            (low, high), index = context_of(env)
            near = (abs(np.median(first[:, index], 0) - (low + high) / 2) <= high - low).all()
            own = not repeats or np.array_equal(first[1, index], trial((0, 1))[1, index])
            cause = "depend on the action" if near else "lie far outside context_space"
            require(near and own, f"entries {index} {cause}: say where z is, in context_keys")
        if grids and (env.spec.max_episode_steps or math.inf) > 10**6:
            ends = [wander(env, k, k, 20_000)[0] for k in range(3)]
            fixed = all(x.over and len(x.actions) == len(ends[0].actions) for x in ends)
            timed = fixed or any(x.over and not x.terminated for x in ends)
            require(timed, "an episode may never end: set max_episode_steps, up to 1,000,000")
        ours = {"run", "grid", "cell", "episode", "return", "length"}
        require(ours.isdisjoint(declared(env, "outcomes", ())), f"no outcome may be in {ours}")
    for cell in (cell for name in grids for cell in grid_cells(env_id, settings, name)):
        same = trial((EVALUATION_SEED, 0), **cell).shape[1] == first.shape[1]
        require(same, f"the cell {cell} changes the number of observations")


def play(env: gym.Env, policy: Policy, seed: int = EVALUATION_SEED) -> Iterator[Episode]:
    """Run an episode, yielding it after each step."""
    episode = Episode(env, seed)
    while not episode.over:
        require(len(episode.actions) < 1_000_000, "an episode passed 1,000,000 steps without end")
        episode.step(policy(episode.observation))
        yield episode


def evaluate(
    policy: Policy, env_id: str, settings: Settings, grid: str | list[Settings], seeds: int | range
) -> list[dict[str, Any]]:
    """A row for each episode in the nominal setting and in each cell, of a named grid or a list."""
    cells = grid_cells(env_id, settings, grid) if isinstance(grid, str) else grid
    name, rows = grid if isinstance(grid, str) else "custom", []
    seeds = range(EVALUATION_SEED, EVALUATION_SEED + seeds) if isinstance(seeds, int) else seeds
    for label, cell in [("nominal", {}), *((name, cell) for cell in cells)]:
        with make_env(env_id, settings | cell) as env:
            for index, seed in enumerate(seeds):
                *_, episode = play(env, policy, seed)
                row = {"grid": label, "cell": as_json(cell), "episode": index}
                row |= {"return": episode.total_reward, "length": len(episode.actions)}
                for key in (*OUTCOMES, *np.ravel(declared(env, "outcomes", [])).tolist()):
                    value, *more = np.array(episode.info.get(key), object).ravel().tolist() or [""]
                    row[key] = float(value) if isinstance(value, NUMBERS) and not more else None
                rows.append(row)
    return rows


def summarise(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Nominal return, and the mean and the lowest of the grid cells' mean returns."""
    returns: dict[tuple[str, str], list[float]] = {}
    for row in rows:
        returns.setdefault((row["grid"], row["cell"]), []).append(float(row["return"]))
    nominal = np.mean(returns.pop(("nominal", "{}")))
    cells = [np.mean(values) for values in returns.values()] or [nominal]
    return {"nominal": nominal, "average": np.mean(cells), "worst": min(cells)}


@contextlib.contextmanager
def replacing(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Write a file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open(mode) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError
        raise RunError(f"cannot write {path}: {error.__context__ or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    with replacing(path) as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
