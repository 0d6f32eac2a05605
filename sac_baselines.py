"""SAC and three robust baselines, on the same SAC core and defaults as rs_sac_continuous.py.

    python sac_baselines.py --algo sac --env-id Hopper-acc

    --algo   method                  what changes                  in the code
    sac      soft actor-critic       nothing                       baseline_target
    dr       domain randomisation    the task, at each reset       DomainRandomisation
    pr       action-robust           who acts, and the target      Adversary, baseline_target
    sc       state-conservative      the target and actor's loss   conservative_value

SAC: Haarnoja et al., "Soft Actor-Critic Algorithms and Applications", 2018. Its target is

    y = r + gamma (1 - terminated) V(s')
    V(s) = min_i Q_i(s, a) - alpha log pi(a | s),   a ~ pi(. | s)

In `update` and `train`, a statement that belongs to one method ends in a comment with its name.
Shapes: B rows, O observations and A actions.
"""

import contextlib
import copy
import ctypes
import dataclasses
import importlib.metadata
import json
import math
import os
import shlex
import signal
import sys
import time
import uuid
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import gymnasium as gym
import numpy as np
import torch
import tyro
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm
lazy import wandb

import envs_context as envs
from envs_context import RunError, require
lazy from rs_tools import formats  # only to resume a run that an earlier version saved


@dataclass
class Args:
    """Train SAC or a robust baseline, save its policy, and evaluate it over disturbances."""

    algo: Literal["sac", "dr", "pr", "sc"] = "sac"
    """plain, domain-randomised, action-robust or state-conservative SAC"""
    dr_box: dict[str, tuple[float, float]] = field(default_factory=dict)
    """DR-SAC: KEY LOW HIGH for each keyword to draw (default: the validation grid's range)"""
    pr_probability: float = 0.05
    """PR-SAC: probability that the adversary acts in the policy's place"""
    sc_epsilon: float = 0.005
    """SC-SAC: size of the disturbance of each standardised observation"""

    env_id: str = "Hopper-acc"
    """a registered Gymnasium task, or module:Id for your own"""
    env_kwargs: envs.Settings = field(default_factory=dict)
    """keywords for the task's constructor, as in `--env-kwargs mu 0.5 sigma 1`"""
    seed: int = 1
    """seeds the networks, the episodes and the batches"""
    total_timesteps: int | None = None
    """steps to take (default: the task's own, or 100,000)"""
    learning_starts: int = 10_000
    """steps of uniformly random actions before the first update"""
    buffer_size: int = 1_000_000
    """transitions that the replay buffer keeps"""
    batch_size: int = 128
    """transitions in each update"""
    hidden_size: int = 128
    """width of the two hidden layers of every network"""
    gamma: float | None = None
    """discount (default: the task's own; or 0.98 to 0.995 by the length of its step; or 0.99)"""
    early_updates: int = 20_000
    """first updates, with a shorter horizon and more entropy; none if over 2/3 of the run"""
    scale_rewards: bool = True
    """learn in units of the rewards' spread, so that the task's own units do not matter"""
    average_rate: float = 2e-4
    """Polyak rate of the actor that is saved and evaluated; 1 saves the last actor"""
    tau: float = 0.04
    """Polyak rate of the target critics"""
    policy_lr: float = 3e-4
    """first learning rate of the actor"""
    q_lr: float = 1e-3
    """first learning rate of the critics and of alpha"""
    updates_per_step: int = 1
    """critic updates after each step in the task"""
    policy_frequency: int = 2
    """critic updates for each actor update"""
    alpha: float | None = None
    """weight of the entropy bonus; with autotune, its first value (default: 0.1 reward scales)"""
    autotune: bool = True
    """tune alpha towards an entropy of -1 for each action dimension"""

    exp_name: str | None = None
    """label in W&B and in the run folder's name (default: the method's name)"""
    run_dir: str | None = None
    """folder for the run's files (default: a new one under runs/)"""
    checkpoint_every: int = 20_000
    """steps between checkpoints"""
    resume: bool = False
    """continue the run in --run-dir; flags that are left out keep their saved values"""
    eval_episodes: int = 10
    """episodes in each cell of the final evaluation; 0 skips it"""
    eval_grid: Literal["validation", "test"] = "validation"
    """the disturbances to evaluate on; keep the test grid for final results"""
    capture_video: bool = False
    """film an episode of the final policy"""
    track: bool = False
    """log to Weights & Biases as well as to the run folder"""
    wandb_project_name: str = "rs-sac"
    """the W&B project"""
    wandb_entity: str | None = None
    """the W&B team or user (default: your own)"""
    cuda: bool = False
    """train on the GPU"""
    compile: bool = True
    """compile the update, which takes some seconds once and then runs faster"""
    threads: int = 1
    """CPU threads; with one each, runs side by side keep their speed"""

    @property
    def method(self) -> str:
        return "sac" if self.algo == "sac" else f"{self.algo}-sac"


# ---- The baselines ----


def baseline_target(
    agent: Agent,
    batch: Batch,
    noise: Tensor,
    gamma: Tensor,
    adversary: Adversary | None,
    args: Args,
) -> Tensor:
    """The critics' target y [B]."""
    value = soft_value(agent, batch.next_observation, noise)  # [B]
    if adversary is not None:  # PR-SAC
        smoothing = (0.2 * torch.randn_like(noise)).clamp(-0.5, 0.5)
        action = (adversary(batch.next_observation) + smoothing).clamp(-1, 1)
        attacked = torch.minimum(*agent.target_critics(batch.next_observation, action))
        value = (1 - args.pr_probability) * value + args.pr_probability * attacked
    if args.algo == "sc":  # SC-SAC
        critics, observation = agent.target_critics, batch.next_observation
        value, _ = conservative_value(agent, critics, observation, noise, args.sc_epsilon)
    return bootstrap(batch, value, gamma)


class DomainRandomisation(gym.Wrapper):
    """DR-SAC: each episode runs in a task built with keywords drawn uniformly from a box.

    Tobin et al., "Domain Randomization for Transferring Deep Neural Networks from Simulation to
    the Real World", 2017.
    """

    env: gym.Env

    def __init__(self, env: gym.Env, args: Args) -> None:
        super().__init__(env)
        self.args, self.box = (
            args,
            dict(args.dr_box) or self.range_of(envs.grid_cells(env, "validation")),
        )
        require(self.box, f"{args.env_id} has no numeric validation grid: give --dr-box")
        for end in (0, 1):  # a misspelt keyword or an impossible value fails now
            self.build({key: ends[end] for key, ends in self.box.items()}).close()

    @staticmethod
    def range_of(cells: list[envs.Settings]) -> dict[str, tuple[float, float]]:
        values: dict[str, list[float]] = {}
        for cell in cells:
            for key, value in cell.items():
                if not isinstance(value, str | bool):
                    values.setdefault(key, []).append(value)
        return {key: (min(numbers), max(numbers)) for key, numbers in values.items()}

    def build(self, drawn: dict[str, float]) -> gym.Env:
        return envs.make_env(self.args.env_id, self.args.env_kwargs | drawn)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        rng = np.random.default_rng(seed).spawn(1)[0]  # apart from the task's own stream
        self.env.close()
        self.env = self.build({key: rng.uniform(*ends) for key, ends in self.box.items()})
        return self.env.reset(seed=seed, options=options)


class Adversary(nn.Module):
    """PR-SAC: a deterministic policy that minimises Q, and sometimes acts in the agent's place.

    Tessler et al., "Action Robust Reinforcement Learning and Applications in Continuous Control",
    ICML 2019, as adapted to SAC by Kuang et al., 2022.
    """

    PERIOD = 11  # it learns on every 11th update

    def __init__(self, agent: Agent, actions: int, args: Args) -> None:
        super().__init__()
        self.actions = actions
        self.actor = Actor(agent.standardise, actions, args.hidden_size)  # used without noise
        self.optimiser = Adam(self.actor.parameters(), args.policy_lr)

    def forward(self, observation: Tensor) -> Tensor:
        return self.actor(observation, observation.new_zeros(self.actions))[0]

    def loss(self, agent: Agent, observation: Tensor) -> Tensor:
        return torch.minimum(*agent.critics(observation, self(observation))).mean()

    def explore(self, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        action = act(self.actor.arrays(), observation)
        return np.clip(action + rng.normal(0, 0.1, self.actions), -1, 1)


def conservative_value(
    agent: Agent, critics: Critics, observation: Tensor, noise: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """SC-SAC: the soft value [B] less epsilon |d min Q / ds|, and the actions' log-probabilities.

    The derivative is by standardised s, through the policy too. Epsilon times its L1 norm is, to
    first order, the most value lost by moving each entry by epsilon. Kuang et al., "Learning Robust
    Policy against Disturbance in Transition Dynamics via State-Conservative Policy Optimization",
    AAAI 2022.
    """

    def total_q(observation: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        action, log_prob = agent.actor(observation, noise)
        q = torch.minimum(*critics(observation, action))
        return q.sum(), (q, log_prob)  # rows are independent, so one sum serves all

    slope, (q, log_prob) = torch.func.grad(total_q, has_aux=True)(observation)
    sensitivity = (slope * agent.standardise.std).abs().sum(-1)
    return q - agent.alpha * log_prob - epsilon * sensitivity, log_prob


def check_method(args: Args) -> None:
    check_ranges(args, pr_probability=1, sc_epsilon=1e3)
    for key, (low, high) in args.dr_box.items():
        require(low <= high, f"--dr-box {key} needs LOW at most HIGH, not {low} and {high}")


# ---- Networks ----


class Standardiser(nn.Module):
    """Scales observations by the mean and deviation of all batches so far."""

    mean: Tensor
    variance: Tensor
    std: Tensor
    batches: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean, self.variance = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.zeros(size))
        self.std, self.batches = nn.Buffer(torch.ones(size)), nn.Buffer(torch.tensor(0))

    def observe(self, observations: Tensor) -> None:
        rate = 1 / self.batches.add_(1)
        self.mean.lerp_(observations.mean(0), rate)
        self.variance.lerp_((observations - self.mean).square().mean(0), rate)
        std = self.variance.sqrt()
        self.std.copy_(torch.where(std > 1e-5 * self.mean.abs(), std, 1))  # leave constants alone

    def forward(self, observation: Tensor) -> Tensor:
        return (observation - self.mean) / self.std


class RewardScale(nn.Module):
    """The spread of all batches' rewards so far. Rewards and values are learned in this unit."""

    value: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.moments, self.value = Standardiser(2), nn.Buffer(torch.ones(()))

    def observe(self, batch: Batch) -> None:
        self.moments.observe(torch.stack([batch.reward, batch.terminated], 1))
        mean, endings = self.moments.mean
        # After an ending the reward is 0 for ever, so then its distance from 0 counts too.
        square = self.moments.variance[0] + torch.where(endings > 0, 1, 1e-6) * mean**2
        self.value.copy_(torch.where(square > 0, square.sqrt(), 1))


def activate(x: Tensor) -> Tensor:
    """RMS normalisation, then ReLU. It keeps the features near 1, whatever the weights grow to."""
    return F.rms_norm(x, x.shape[-1:], eps=1e-5).relu()


LOG_STD_MIDDLE, LOG_STD_REACH = -1.5, 3.5  # the policy's log deviation stays in [-5, 2]


class Actor(nn.Module):
    """A Gaussian policy squashed into [-1, 1], so that its entropy does not depend on units."""

    def __init__(self, standardise: Standardiser, actions: int, hidden: int) -> None:
        super().__init__()
        self.standardise = standardise
        self.first = nn.Linear(len(standardise.mean), hidden)
        self.second = nn.Linear(hidden, hidden)
        self.head = nn.Linear(hidden, 2 * actions)
        # The same numbers, stored by columns: the product that gives their gradient is then faster.
        self.first.weight.data = self.first.weight.data.T.contiguous().T

    def forward(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The action [..., A] that standard normal `noise` gives, and its log-probability [...]."""
        x = activate(self.second(activate(self.first(self.standardise(observation)))))
        # self.head(x), as a sum that the compiler fuses: so thin a product is all call overhead.
        mean, spread = ((x[..., None, :] * self.head.weight).sum(-1) + self.head.bias).chunk(2, -1)
        log_std = LOG_STD_MIDDLE + LOG_STD_REACH * spread.tanh()
        action = (mean + log_std.exp() * noise).tanh()
        log_gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
        return action, (log_gaussian - (1 - action.square() + 1e-6).log()).sum(-1)

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights for `act`. On the CPU they are views, which follow every update."""
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}


def act(arrays: dict[str, np.ndarray], observation: np.ndarray, noise: Any = 0.0) -> np.ndarray:
    """The actor's action for one observation. NumPy spares torch's overhead on so small a job."""
    x = (observation.astype(np.float32) - arrays["standardise.mean"]) / arrays["standardise.std"]
    for layer in ("first", "second"):
        x = arrays[layer + ".weight"] @ x + arrays[layer + ".bias"]
        x = np.maximum(x, 0) / math.sqrt(x @ x / len(x) + 1e-5)
    mean, spread = (arrays["head.weight"] @ x + arrays["head.bias"]).reshape(2, -1)
    return np.tanh(mean + np.exp(LOG_STD_MIDDLE + LOG_STD_REACH * np.tanh(spread)) * noise)


def rescale(action: np.ndarray, space: Any) -> np.ndarray:
    """From [-1, 1] to the task's own bounds."""
    scaled = space.low + (action.reshape(space.shape) + 1) / 2 * (space.high - space.low)
    return np.minimum(scaled, space.high).astype(space.dtype)


class Critics(nn.Module):
    """Two Q-networks, stacked so that one product serves both.

    They learn how far a value is from `level`, the targets' running mean. Left to carry that large
    constant themselves, most of their units end up always on, and learning stalls.
    """

    level: Tensor
    GAIN = 10  # `activate` keeps the features near 1, and values must grow as fast as returns do

    def __init__(self, standardise: Standardiser, actions: int, hidden: int) -> None:
        super().__init__()
        self.standardise, self.level = standardise, nn.Buffer(torch.zeros(()))

        def layer(inputs: int, *shape: int) -> nn.Parameter:  # initialised as nn.Linear is
            return nn.Parameter(torch.empty(2, *shape).uniform_(-1, 1) / math.sqrt(inputs))

        inputs = len(standardise.mean) + actions
        self.weight1, self.bias1 = layer(inputs, inputs, hidden), layer(inputs, 1, hidden)
        self.weight2, self.bias2 = layer(hidden, hidden, hidden), layer(hidden, 1, hidden)
        head = hidden * self.GAIN**2  # so that the first values are as small as without the gain
        self.weight3, self.bias3 = layer(head, 1, hidden), layer(head, 1)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """Both values [2, ...]."""
        x = torch.cat([self.standardise(observation), action], -1).flatten(0, -2).expand(2, -1, -1)
        x = activate(torch.baddbmm(self.bias1, x, self.weight1))  # bias + x @ weight
        x = activate(torch.baddbmm(self.bias2, x, self.weight2))
        values = self.level + self.GAIN * ((x * self.weight3).sum(-1) + self.bias3)
        return values.view(2, *observation.shape[:-1])


class Adam(nn.Module):
    """Adam (Kingma and Ba, 2015). Unlike torch.optim's, it compiles into the update's one graph.

    Its rate falls as 1 / sqrt(1 + steps / DECAY). That steadies the policy, and since the run's
    length does not enter, a run can be extended.
    """

    DECAY = 50_000
    steps: Tensor
    mean_bias: Tensor  # 0.9 ** steps
    square_bias: Tensor  # 0.999 ** steps

    def __init__(self, parameters: Iterable[nn.Parameter], learning_rate: float) -> None:
        super().__init__()
        self.trained, self.learning_rate = list(parameters), learning_rate
        self.steps = nn.Buffer(torch.tensor(0))
        self.mean_bias, self.square_bias = nn.Buffer(torch.ones(())), nn.Buffer(torch.ones(()))
        for index, parameter in enumerate(self.trained):
            self.register_buffer(f"mean{index}", torch.zeros_like(parameter))
            self.register_buffer(f"square{index}", torch.zeros_like(parameter))

    def minimise(self, loss: Tensor) -> None:
        """Take one step down the loss, in this optimiser's parameters alone."""
        gradients = torch.autograd.grad(loss, self.trained)
        with torch.no_grad():
            rate = self.learning_rate * (1 + self.steps.add_(1) / self.DECAY).rsqrt()
            rate = rate / (1 - self.mean_bias.mul_(0.9))
            unbias = 1 / (1 - self.square_bias.mul_(0.999))
            for index, (parameter, gradient) in enumerate(
                zip(self.trained, gradients, strict=True)
            ):
                mean = getattr(self, f"mean{index}").lerp_(gradient, 0.1)
                square = getattr(self, f"square{index}").lerp_(gradient.square(), 0.001)
                parameter.sub_(rate * mean / ((square * unbias).sqrt() + 1e-8))


class Agent(nn.Module):
    """Everything that learns, so that one state_dict saves it all."""

    def __init__(self, observations: int, actions: int, args: Args) -> None:
        super().__init__()
        self.standardise = Standardiser(observations)
        self.actor = Actor(self.standardise, actions, args.hidden_size)
        self.critics = Critics(self.standardise, actions, args.hidden_size)
        self.target_critics = Critics(self.standardise, actions, args.hidden_size)
        self.target_critics.requires_grad_(False).load_state_dict(self.critics.state_dict())
        self.average_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.average_actor.standardise = self.standardise
        self.reward_scale, self.alpha_given = RewardScale(), args.alpha is not None
        self.log_alpha = nn.Parameter(torch.tensor(math.log(args.alpha or 0.1)))
        self.actor_optimiser = Adam(self.actor.parameters(), args.policy_lr)
        self.critic_optimiser = Adam(self.critics.parameters(), args.q_lr)
        self.alpha_optimiser = Adam([self.log_alpha], args.q_lr)

    @property
    def alpha(self) -> Tensor:
        """In reward scales. One that the user gives is in the task's units."""
        return self.log_alpha.detach().exp() / (self.reward_scale.value if self.alpha_given else 1)


# ---- Replay buffer ----


class Batch(NamedTuple):
    observation: Tensor  # [B, O]
    action: Tensor  # [B, A], in [-1, 1]
    reward: Tensor  # [B]
    terminated: Tensor  # [B], 1 for a true ending and 0 for a time limit
    next_observation: Tensor  # [B, O]


class ReplayBuffer:
    """A ring of transitions, each one row, so that sampling is a single gather."""

    def __init__(self, capacity: int, observations: int, actions: int, device: str) -> None:
        self.widths = [observations, actions, 1, 1, observations]
        try:
            self.rows = torch.empty(capacity, sum(self.widths), device=device)
        except RuntimeError as error:
            raise RunError(f"--buffer-size {capacity} does not fit in memory") from error
        self.capacity, self.added = capacity, 0

    def add(self, *fields: Any) -> None:
        """Store a transition, given in the order of Batch's fields."""
        row = np.concatenate(fields, axis=None, dtype=np.float32)
        self.rows[self.added % self.capacity] = torch.from_numpy(row)
        self.added += 1

    def sample(self, size: int, rng: np.random.Generator) -> Tensor:
        """Any row may be drawn, but half are from the newest eighth, which speeds up learning."""
        ages = (min(self.added, self.capacity) * rng.random(size) ** 3).astype(int)
        chosen = torch.from_numpy((self.added - 1 - ages) % self.capacity)
        return self.rows.index_select(0, chosen.to(self.rows.device))

    def unpack(self, rows: Tensor) -> Batch:
        observation, action, reward, terminated, next_observation = rows.split(self.widths, 1)
        return Batch(observation, action, reward[:, 0], terminated[:, 0], next_observation)


# ---- Losses and the update ----


def soft_value(agent: Agent, observation: Tensor, noise: Tensor) -> Tensor:
    """V(s, z) by the target critics, from one action of the policy."""
    action, log_prob = agent.actor(observation, noise)
    return torch.minimum(*agent.target_critics(observation, action)) - agent.alpha * log_prob


def default_discount(env: gym.Env) -> float:
    """The task's own; or 1.6 seconds ahead, to see a fall coming, but always 50 to 200 steps."""
    if env.has_wrapper_attr("default_gamma"):
        gamma = env.get_wrapper_attr("default_gamma")
        fits = isinstance(gamma, float | int) and 0 < gamma <= 1
        require(fits, f"the task's default_gamma must be a float in (0, 1], not {gamma!r}")
        return float(gamma)
    dt = getattr(env.unwrapped, "dt", None)
    return round(1 - min(max(dt / 1.6, 1 / 200), 1 / 50), 4) if isinstance(dt, float) else 0.99


def schedule(updates: Tensor, args: Args) -> tuple[Tensor, Tensor]:
    """The discount, and the entropy to aim for in each action dimension: gamma and -1 in the end.

    A far-sighted beginner finds standing still better than moving and falling, so the horizon
    1 / (1 - gamma) grows from 20 steps. Meanwhile more entropy leads on from its first clumsy move.
    """
    assert args.gamma and args.total_timesteps  # `train` has filled them in
    planned = (args.total_timesteps - args.learning_starts) * args.updates_per_step
    early = updates < (args.early_updates if args.early_updates <= planned * 2 / 3 else 0)
    growing = 1 - 0.05 * (max(1 - args.gamma, 1e-3) / 0.05) ** (updates / args.early_updates)
    return torch.where(early, growing.clamp(max=args.gamma), args.gamma), torch.where(early, 0, -1)


def bootstrap(batch: Batch, next_value: Tensor, gamma: Tensor) -> Tensor:
    return batch.reward + gamma * (1 - batch.terminated) * next_value


def critic_loss(values: Tensor, target: Tensor) -> Tensor:
    """The two critics' mean squared errors, added."""
    return (values - target).square().mean(1).sum()


def actor_loss(agent: Agent, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Minus the policy's soft value, and its actions' log-probabilities."""
    action, log_prob = agent.actor(observation, noise)
    value = torch.minimum(*agent.critics(observation, action))
    return (agent.alpha * log_prob - value).mean(), log_prob


def alpha_loss(agent: Agent, log_prob: Tensor, target_entropy: Tensor) -> Tensor:
    """Its gradient lowers alpha while the policy's entropy is above the target."""
    return agent.log_alpha.exp() * (-log_prob.detach().mean() - target_entropy)


@torch.no_grad()
def follow(average: nn.Module, network: nn.Module, rate: float | Tensor) -> None:
    """Move each of `average`'s weights a share `rate` of the way to `network`'s."""
    for old, new in zip(average.parameters(), network.parameters(), strict=True):
        old.lerp_(new, rate)


def update(
    agent: Agent, batch: Batch, train_actor: bool, adversary: Adversary | None, args: Args
) -> dict[str, Tensor]:
    """One step of learning: critics, then actor and alpha, then the slow copies."""
    next_noise, noise = torch.randn(2, *batch.action.shape, device=batch.action.device)
    with torch.no_grad():
        agent.standardise.observe(batch.observation)
        if args.scale_rewards:
            agent.reward_scale.observe(batch)
        scale = agent.reward_scale.value
        gamma, entropy = schedule(agent.critic_optimiser.steps, args)
        batch = batch._replace(reward=batch.reward / scale)
        metrics = {"losses/alpha": agent.alpha}
        target = baseline_target(agent, batch, next_noise, gamma, adversary, args)  # baselines
        agent.critics.level.lerp_(target.mean(), 0.05)  # the constant that `Critics` adds

    values = agent.critics(batch.observation, batch.action)
    loss = critic_loss(values, target)
    agent.critic_optimiser.minimise(loss)
    metrics |= {"losses/qf_loss": scale * loss / 2, "losses/qf1_values": values[0].mean()}

    if train_actor:
        loss, log_prob = actor_loss(agent, batch.observation, noise)
        if args.algo == "sc":  # SC-SAC
            critics, epsilon = agent.critics, args.sc_epsilon
            value, log_prob = conservative_value(agent, critics, batch.observation, noise, epsilon)
            loss = -value.mean()
        agent.actor_optimiser.minimise(loss)
        metrics["losses/actor_loss"] = loss
        if args.autotune:
            agent.alpha_optimiser.minimise(alpha_loss(agent, log_prob, entropy * noise.shape[1]))

    # The saved actor is an average, which is steadier: at most of the last tenth of the run.
    rate = (10 / agent.critic_optimiser.steps).clamp(args.average_rate, 1)
    follow(agent.average_actor, agent.actor, rate)
    agent.target_critics.level.lerp_(agent.critics.level, args.tau)
    follow(agent.target_critics, agent.critics, args.tau)
    metrics = {name: scale * value.detach() for name, value in metrics.items()}  # the task's units
    return metrics | {"charts/gamma": gamma, "charts/reward_scale": scale}


# ---- The machine ----


def set_up_torch(args: Args) -> None:
    torch.manual_seed(args.seed)
    torch.set_num_threads(args.threads)
    threadpool_limits(args.threads, "blas")
    torch.set_flush_denormal(True)  # Adam's moments for dead units would slow every step
    torch.empty(30 << 20, dtype=torch.uint8)  # once freed, glibc keeps blocks this large for reuse
    # MKL leaves AVX-512 unused on AMD. This setting sends matrix products to oneDNN, which uses it,
    # and which stays in float32 on every processor that lacks AMX.
    cpu = torch.cpu.get_capabilities()
    if cpu.get("avx512_f") and not cpu.get("amx_tile") and "AMD" in cpu["cpu_name"]:
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # type: ignore[attr-defined]
        os.environ["TORCH_MKLDNN_MATMUL_MIN_DIM"] = "32"  # its set-up outweighs a thin product
        if sys.platform == "linux":
            ctypes.CDLL(None).mallopt(1, 0)  # M_MXFAST: that set-up is faster without fast bins


def compiled(function: Callable[..., Any], args: Args, signals: dict) -> Callable[..., Any]:
    """`function` as one graph, gradients included; or as it is, where that cannot be built."""
    if not args.compile or torch._dynamo.config.disable:  # set by TORCH_COMPILE_DISABLE=1
        return function
    torch.compiler.reset()  # forget the graphs of earlier runs in this process
    torch._dynamo.config.trace_autograd_ops = True
    options: dict[str, Any] = {"fallback_random": True}  # the same random numbers as eager
    if args.cuda:
        options |= {"triton.cudagraphs": True}
    else:  # one C++ file, built with no trial builds first
        options |= {"cpp_wrapper": True, "cpp.vec_isa_ok": True, "size_asserts": False}
        options |= {"cpp_cache_precompile_headers": False}
        # Store what is broadcast, such as a row's norm, or the innermost loop would recompute it.
        options |= {"deterministic": True, "realize_reads_threshold": 0}
        # The networks never change shape, so they need no check at each call.
        options["guard_filter_fn"] = torch.compiler.skip_guard_on_all_nn_modules_unsafe
    current = torch.compile(function, fullgraph=True, dynamic=False, options=options)

    def call(*inputs: Any) -> Any:
        nonlocal current
        try:
            return current(*inputs)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            if signals:  # Ctrl-C stopped the compiler
                raise KeyboardInterrupt from error
            cause = type(error.inner_exception).__name__
            tqdm.write(f"Cannot compile ({cause}): running eagerly, which is slower.")
            current = function
            return function(*inputs)

    return call


@contextlib.contextmanager
def deferred_signals() -> Iterator[dict]:
    """Note Ctrl-C and SIGTERM in a dict, so that the loop can finish its step and save."""
    signals: dict[int, Any] = {}
    before = {n: signal.signal(n, signals.__setitem__) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


# ---- Checking the arguments ----


def check_ranges(args: Args, **limits: float) -> None:
    """Each named setting that is given must be above 0 and at most its limit. NaN is neither."""
    for name, limit in limits.items():
        value, flag = getattr(args, name), "--" + name.replace("_", "-")
        fits = value is None or 0 < value <= limit
        require(fits, f"{flag} must be above 0 and at most {limit:g}, not {value}")


def check_args(args: Args) -> None:
    check_method(args)
    check_ranges(args, gamma=1, tau=1, average_rate=1, policy_lr=1, q_lr=1, alpha=1e12)
    check_ranges(args, total_timesteps=1e12, buffer_size=1e10, checkpoint_every=1e12)
    check_ranges(args, batch_size=65536, hidden_size=8192, threads=1024)
    check_ranges(args, updates_per_step=1000, policy_frequency=1000)
    for name in ("seed", "learning_starts", "early_updates", "eval_episodes"):
        value, flag = getattr(args, name), "--" + name.replace("_", "-")
        require(0 <= value < 2**32, f"{flag} must be from 0 to {2**32 - 1}, not {value}")
    require(not args.cuda or torch.cuda.is_available(), "--cuda was given, but torch finds no GPU")


def check_outputs(args: Args, env: gym.Env) -> None:
    """Find now whatever would fail after training: a grid's cell, the video, or W&B's login."""
    for cell in envs.grid_cells(env, args.eval_grid) if args.eval_episodes else []:
        envs.make_env(args.env_id, args.env_kwargs | cell).close()
    if args.capture_video:
        envs.film(np.zeros_like, args.env_id, args.env_kwargs, None)
    if args.track:
        local = wandb.setup().settings.mode in ("offline", "disabled", "dryrun")
        advice = "--track needs a W&B login: run `wandb login`, or set WANDB_MODE=offline"
        require(local or wandb.login(prompt=False, verify=False), advice)


# ---- The run folder ----

FORMAT = 3  # of config.json, checkpoint.pt and policy.npz
MAY_CHANGE_ON_RESUME = {
    *("total_timesteps", "run_dir", "checkpoint_every", "resume", "eval_episodes", "eval_grid"),
    *("capture_video", "track", "wandb_project_name", "wandb_entity", "cuda", "compile", "threads"),
}


def read_config(run_dir: str | None) -> dict[str, Any]:
    """The config.json of a run that this script can resume."""
    require(run_dir, "--resume needs --run-dir")
    path = Path(str(run_dir), "config.json")
    require(path.exists(), f"there is no run to resume in {run_dir}")
    try:
        config = json.loads(path.read_text())
        if config["format"] != FORMAT:
            config = formats.upgrade_config(config, path)
        ours = set(config["args"]) == set(Args.__dataclass_fields__) and config["run_id"]
        require(ours, f"{run_dir} holds a {config['method']} run, which is not this script's")
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} is damaged") from error
    return config


class Run(contextlib.ExitStack):
    """The run's folder, held for this process alone, and its mirror in W&B."""

    def __init__(self, args: Args) -> None:
        super().__init__()
        self.args = dataclasses.replace(args, exp_name=args.exp_name or args.method)
        self.id = uuid.uuid4().hex[:12]
        label = f"{args.env_id}__{self.args.exp_name}__{args.seed}"
        self.name = "".join(c if c.isalnum() or c in "-_.=" else "-" for c in label)
        self.dir = Path(
            args.run_dir or f"runs/{self.name}__{time.strftime('%Y%m%d')}-{self.id[:6]}"
        )
        self.wandb: Any = None

    def open(self) -> dict[str, Any] | None:
        """Claim the folder, and return the checkpoint to continue from, if there is one."""
        args, checkpoint = self.args, None
        if args.resume:
            self.check_settings(read_config(args.run_dir))
        else:
            used = any(not path.name.startswith(".") for path in self.dir.glob("*"))
            require(not used, f"{self.dir} is in use: give --resume, or another --run-dir")
        self.dir.mkdir(parents=True, exist_ok=True)
        try:
            self.enter_context(filelock.FileLock(self.dir / ".lock", timeout=0))
        except filelock.Timeout as error:
            raise RunError(f"{self.dir} is in use by another process") from error
        if (self.dir / "checkpoint.pt").exists() or (self.dir / "policy.npz").exists():
            checkpoint = self.read_checkpoint()

        # Results go if they would describe an earlier policy, or earlier settings.
        trains = checkpoint is None or checkpoint["step"] < args.total_timesteps
        if trains or args.eval_episodes:
            (self.dir / "evaluation.csv").unlink(missing_ok=True)
        if trains:
            (self.dir / "video.mp4").unlink(missing_ok=True)
        packages = ("torch", "gymnasium", "mujoco", "numpy")
        config = {"format": FORMAT, "method": args.method, "run_id": self.id, "args": vars(args)}
        config["versions"] = {name: importlib.metadata.version(name) for name in packages}
        with envs.replacing(self.dir / "config.json") as file:
            json.dump(config, file, indent=2)
        self.metrics = self.enter_context((self.dir / "metrics.jsonl").open("a", buffering=1))
        self.metrics.truncate(checkpoint["log_bytes"] if checkpoint else 0)
        if args.track:
            self.start_tracking()
        return checkpoint

    def check_settings(self, config: dict[str, Any]) -> None:
        self.id = config["run_id"]
        for name, saved in config["args"].items():
            value, flag = getattr(self.args, name), "--" + name.replace("_", "-")
            same = name in MAY_CHANGE_ON_RESUME or json.loads(json.dumps(value)) == saved
            require(same, f"cannot resume with {flag} {value}: the run has {saved}")

    def read_checkpoint(self) -> dict[str, Any]:
        path, log = self.dir / "checkpoint.pt", self.dir / "metrics.jsonl"
        try:
            with zipfile.ZipFile(path) as archive:  # torch.load does not read the checksums
                require(archive.testzip() is None, "wrong checksum")
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            run_id, step = checkpoint["run_id"], checkpoint["step"]
        except Exception as error:
            raise RunError(f"{path} is missing or damaged ({type(error).__name__})") from error
        require(run_id == self.id, f"{path} belongs to another run")
        whole = log.exists() and log.stat().st_size >= checkpoint["log_bytes"]
        require(whole, f"{log} is missing or damaged: it ends before the checkpoint")
        too_few = f"--total-timesteps is below the {step} steps that the run has taken"
        require(step <= self.args.total_timesteps, too_few)
        if checkpoint["format"] != FORMAT:
            formats.upgrade_checkpoint(checkpoint, path)
        return checkpoint

    def save(self, state: dict[str, Any], policy: dict[str, Any]) -> None:
        os.fsync(self.metrics.fileno())
        header = {"format": FORMAT, "run_id": self.id}
        header["log_bytes"] = os.fstat(self.metrics.fileno()).st_size
        with envs.replacing(self.dir / "checkpoint.pt", "wb") as file:
            torch.save(header | state, file)
        with envs.replacing(self.dir / "policy.npz", "wb") as file:
            np.savez(file, format=FORMAT, **policy)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        row = {"global_step": step} | {k: float(f"{v:.6g}") for k, v in metrics.items()}
        self.metrics.write(json.dumps(row) + "\n")
        self.track(lambda: self.wandb.log(row))

    def start_tracking(self) -> None:
        args = self.args
        try:
            self.wandb = wandb.init(
                project=args.wandb_project_name,
                entity=args.wandb_entity,
                id=self.id,
                resume="allow",
                name=self.name,
                group=f"{args.env_id} {args.exp_name}",
                config=vars(args) | {"method": args.method},
                dir=self.dir,
                settings=wandb.Settings(init_timeout=30, finish_timeout=120),
            )
            self.wandb.define_metric("*", step_metric="global_step")
        except Exception as error:
            tqdm.write(f"W&B did not start ({error}). The run goes on in {self.dir}.")
        self.push(lambda kind, *_: self.track(lambda: self.wandb.finish(int(bool(kind)))))

    def track(self, send: Callable[[], object]) -> None:
        """Call `send`, if the run is tracked. A failure ends the tracking, never the run."""
        if self.wandb is not None:
            try:
                send()
            except Exception as error:
                tqdm.write(f"W&B failed ({error}). The run goes on in {self.dir}.")
                self.wandb = None


def snapshot(
    agent: Agent, buffer: ReplayBuffer, episode: envs.Episode, rng: np.random.Generator
) -> dict[str, Any]:
    """All that the next step depends on, in types that `weights_only=True` loads."""
    require(all(p.isfinite().all() for p in agent.parameters()), "a weight is NaN or infinite")
    return {
        "step": buffer.added,
        "agent": agent.state_dict(),
        # By way of NumPy, so that torch saves the filled rows and not their whole storage.
        "buffer": torch.from_numpy(buffer.rows[: buffer.added].cpu().numpy()),
        "episode_seed": episode.seed,
        "episode_actions": torch.from_numpy(np.array(episode.actions)),
        "numpy_rng": rng.bit_generator.state,
        "torch_rng": torch.get_rng_state(),
        "cuda_rng": torch.cuda.get_rng_state() if buffer.rows.is_cuda else None,
    }


def restore(
    state: dict[str, Any],
    agent: Agent,
    buffer: ReplayBuffer,
    env: gym.Env,
    rng: np.random.Generator,
) -> envs.Episode:
    """Undo `snapshot`. The episode is replayed, because a simulator cannot be saved exactly."""
    agent.load_state_dict(state["agent"])
    buffer.added = state["step"]
    buffer.rows[: buffer.added] = state.pop("buffer")
    rng.bit_generator.state = state["numpy_rng"]
    torch.set_rng_state(state["torch_rng"])
    if buffer.rows.is_cuda and state["cuda_rng"] is not None:
        torch.cuda.set_rng_state(state["cuda_rng"])
    return envs.Episode(env, state["episode_seed"], state["episode_actions"].numpy())


class Progress(contextlib.AbstractContextManager):
    """A bar on a terminal, and a plain line every 10,000 steps anywhere else."""

    def __init__(self, step: int, args: Args) -> None:
        total, self.learning_starts = args.total_timesteps, max(args.learning_starts, step)
        self.bar = tqdm(initial=step, total=total, unit="step", disable=None, dynamic_ncols=True)
        self.step, self.total, self.shown = step, total, (step, time.perf_counter())
        self.recent_returns: deque[float] = deque(maxlen=10)

    def show(self) -> float:
        """Show the current step, and return the steps a second since the last call."""
        (last_step, last_time), self.shown = self.shown, (self.step, time.perf_counter())
        speed = (self.step - last_step) / (self.shown[1] - last_time)
        status = f"return {np.mean(self.recent_returns):.5g}" if self.recent_returns else "starting"
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update(self.step - last_step)
        if self.bar.disable and self.step % 10_000 == 0:
            if last_step > self.learning_starts:  # random steps and compiling foretell nothing
                left = tqdm.format_interval((self.total - self.step) / speed)
                status += f", {speed:.0f} steps/s, {left} left"
            print(f"step {self.step}/{self.total}, {status}", flush=True)
        return speed

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.bar.update(self.step - self.shown[0])
        self.bar.close()
        if isinstance(error, RunError):
            raise RunError(
                f"at step {self.step}, {error}; any earlier checkpoint is kept"
            ) from error


def report(run: Run, policy: envs.Policy, env: gym.Env) -> None:
    """Evaluate and film the final policy."""
    args = run.args
    if args.eval_episodes:
        cells = envs.grid_cells(env, args.eval_grid)
        task = args.env_id, args.env_kwargs
        rows = envs.evaluate(policy, *task, args.eval_grid, cells, args.eval_episodes)
        returns = envs.summarise(rows)
        run.log(args.total_timesteps, {f"eval/{k}_return": v for k, v in returns.items()})
        envs.write_rows(run.dir / "evaluation.csv", rows)
        table = [[None if value == "" else value for value in row.values()] for row in rows]
        run.track(lambda: run.wandb.log({"eval/grid": wandb.Table(list(rows[0]), table)}))
        where = f"{len(cells)} {args.eval_grid} cells" if cells else "the nominal setting alone"
        print(f"Return over {where}: " + ", ".join(f"{k} {v:.5g}" for k, v in returns.items()))
    if args.capture_video:
        video = run.dir / "video.mp4"
        envs.film(policy, args.env_id, args.env_kwargs, video)
        run.track(lambda: run.wandb.log({"video": wandb.Video(str(video), format="mp4")}))


# ---- Training ----


def train(args: Args) -> Agent:
    """Train as `args` says, fill the run folder, and return the agent."""
    check_args(args)
    set_up_torch(args)
    device = "cuda" if args.cuda else "cpu"
    env = envs.make_env(args.env_id, args.env_kwargs)
    total = args.total_timesteps or getattr(env.unwrapped, "default_timesteps", 100_000)
    args = dataclasses.replace(
        args, gamma=args.gamma or default_discount(env), total_timesteps=total
    )
    if args.algo == "dr":  # DR-SAC
        env = DomainRandomisation(env, args)
    check_outputs(args, env)

    space: Any = env.action_space
    observations, actions = gym.spaces.flatdim(env.observation_space), space.low.size
    agent = Agent(observations, actions, args).to(device)
    adversary = Adversary(agent, actions, args).to(device) if args.algo == "pr" else None  # PR-SAC
    agent.add_module("adversary", adversary)  # PR-SAC: saved with the agent
    buffer = ReplayBuffer(args.buffer_size, observations, actions, device)
    rng = np.random.default_rng(args.seed)

    def learn(rows: Tensor, train_actor: bool) -> dict[str, Tensor]:  # baselines
        return update(agent, buffer.unpack(rows), train_actor, adversary, args)

    def new_episode() -> envs.Episode:
        return envs.Episode(env, int(rng.integers(envs.EVALUATION_SEED)))

    def save() -> None:
        policy = agent.average_actor.arrays() | {"action_low": space.low, "action_high": space.high}
        run.save(snapshot(agent, buffer, episode, rng) | {"losses": losses}, policy)

    with env, Run(args) as run:
        checkpoint = run.open()
        episode = restore(checkpoint, agent, buffer, env, rng) if checkpoint else new_episode()
        losses: dict[str, float] = checkpoint["losses"] if checkpoint else {}
        arrays, step = agent.actor.arrays(), buffer.added
        print(f"Training {args.method} on {args.env_id} in {run.dir}")
        warm_up = f"Actions are random until --learning-starts {args.learning_starts}."
        print(f"Resuming at step {step}." if checkpoint else warm_up, flush=True)

        with deferred_signals() as signals, Progress(step, args) as progress:
            fast_learn = compiled(learn, args, signals)
            while step < total and not signals:
                step = progress.step = step + 1

                # Act, and store the transition.
                if episode.over:
                    episode = new_episode()
                observation = episode.observation
                if step <= args.learning_starts:
                    action = rng.uniform(-1, 1, actions)
                else:
                    action = act(arrays, observation, rng.standard_normal(actions))
                    if adversary and rng.random() < args.pr_probability:  # PR-SAC
                        action = adversary.explore(observation, rng)
                reward = episode.step(rescale(action, space))
                buffer.add(observation, action, reward, episode.terminated, episode.observation)

                # Learn.
                if step >= args.learning_starts:
                    first = step * args.updates_per_step
                    for count in range(first, first + args.updates_per_step):
                        rows = buffer.sample(args.batch_size, rng)
                        train_actor = count % args.policy_frequency == 0
                        for name, value in fast_learn(rows, train_actor).items():
                            losses[name] = value.item()
                            require(math.isfinite(losses[name]), f"{name} is NaN or infinite")
                        if adversary and count % Adversary.PERIOD == 0:  # PR-SAC
                            loss = adversary.loss(agent, buffer.unpack(rows).observation)
                            adversary.optimiser.minimise(loss)
                    if args.cuda:
                        arrays = agent.actor.arrays()

                # Log and save.
                if episode.over:
                    progress.recent_returns.append(episode.total_reward)
                    totals = {"charts/episodic_return": episode.total_reward}
                    run.log(step, totals | {"charts/episodic_length": len(episode.actions)})
                if step % 500 == 0:
                    run.log(step, losses | {"charts/SPS": progress.show()})
                if step % args.checkpoint_every == 0 and step < total:
                    save()
            save()

        if signals:
            command = f"--resume --run-dir {shlex.quote(str(run.dir))}"
            print(f"Stopped and saved at step {step}. To continue, give: {command}")
            raise SystemExit(128 + min(signals))
        arrays = agent.average_actor.arrays()
        report(run, lambda observation: rescale(act(arrays, observation), space), env)
    return agent


def main() -> None:
    try:
        args = tyro.cli(Args)
        if args.resume:  # read the flags again, with the run's own settings as their defaults
            args = tyro.cli(Args, default=Args(**read_config(args.run_dir)["args"]))
        train(args)
    except (RunError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
