"""RS-SAC: soft actor-critic that is robust to disturbances of the context, and to nothing else.

    python rs_sac_continuous.py --env-id Hopper-acc --beta 0.1

Zhang et al., "Robust Situational Reinforcement Learning in Face of Context Disturbances", 2023.
The state is (s, z). The context z evolves on its own, and with probability beta an adversary
chooses its next value. Only the critics' target differs from SAC:

    y = r + gamma (1 - terminated) [ (1 - beta) V(s', z') + beta SoftMin_k V(s', z_k) ]
    V(s, z) = min_i Q_i(s, z, a) - alpha log pi(a | s, z),   a ~ pi(. | s, z)

    symbol     in the code                      symbol    in the code
    (s', z')   batch.next_observation           V         soft_value
    Z          context_set                      SoftMin   softmin
    z_k        candidate_contexts               y         robust_target

Shapes: B rows, K candidates, O observations, of which C are the context, and A actions.
"""

import json
import math
import os
import signal
import time
import zlib
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from shlex import quote
from typing import Any, Literal, NamedTuple

import filelock
import gymnasium as gym
import numpy as np
import torch
import tyro
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from tqdm import tqdm
lazy import wandb

import envs_context as envs
from envs_context import RunError, require
lazy from rs_tools.runs import resume, video  # only for --resume and --capture-video

SCRIPT, FORMAT = Path(__file__), 5  # the format of config.json, checkpoint.pt and policy.npz
type Pair = tuple[Tensor, Tensor]


@dataclass
class Args:
    """Train RS-SAC, save its policy, and evaluate it over a grid of context disturbances."""

    method = "rs-sac" if SCRIPT.stem == "rs_sac_continuous" else SCRIPT.stem  # a copy has its own
    beta: float = 0.1  # probability that the adversary chooses the next context; 0 is plain SAC
    context_radius: float = 0.3  # how far it may move z', as a share of Z's width; 1 is all of Z
    softmin_temperature: float | None = None  # in units of return (default: 0.1 reward scales)
    context_samples: int | None = None  # K (default: 4, 6 or 12 for 1, 2 or more dimensions)
    robust_fraction: float = 0.5  # share of each batch that gets candidates; at least beta

    env_id: str = "Hopper-acc"  # a registered Gymnasium task, or module:Id for your own
    env_kwargs: envs.Settings = field(default_factory=dict)  # its keywords, as in `mu 0 sigma 1`
    seed: int = 1  # seeds the networks, the episodes and the batches
    total_timesteps: int | None = None  # steps to take (default: the task's own, or 100,000)
    learning_starts: int = 10_000  # steps of random actions before the first update
    buffer_size: int = 1_000_000  # transitions that the replay buffer keeps
    batch_size: int = 128  # transitions in each update
    hidden_size: int = 128  # width of the two hidden layers of every network
    gamma: float | None = None  # discount (default: the task's own, or 0.99)
    early_updates: int = 20_000  # first updates: more entropy, more doubt, and a growing horizon
    first_horizon: int | None = None  # where it starts, in steps (default: the task's own, or 100)
    scale_rewards: bool = True  # learn in reward scales, so that the task's units do not matter
    average_rate: float = 2e-4  # Polyak rate of the actor that is saved and evaluated
    tau: float = 0.04  # Polyak rate of the target critics
    policy_lr: float = 3e-4  # first learning rate of the actor
    q_lr: float = 2e-3  # first learning rate of the critics and of alpha
    updates_per_step: float = 0.5  # critic updates for each step in the task
    policy_frequency: int = 4  # critic updates for each actor update
    alpha: float | None = None  # first weight of the entropy bonus (default: 0.1 reward scales)
    autotune: bool = True  # tune alpha towards the target entropy
    target_entropy: float = -0.5  # for each action dimension, after the early updates

    exp_name: str | None = None  # label in W&B and in the folder's name (default: the method's)
    run_dir: str | None = None  # folder for the run's files (default: a new one under runs/)
    checkpoint_every: int = 20_000  # steps between checkpoints
    resume: bool = False  # continue the run in --run-dir; flags left out keep their saved values
    eval_episodes: int = 10  # episodes in each cell of the final evaluation; 0 skips it
    eval_grid: Literal["validation", "test", "shocks"] = "validation"  # `test` is for final results
    eval_every: int = 0  # steps between evaluations during training; 0 is none
    capture_video: bool = False  # film an episode of the final policy
    track: bool = False  # log to Weights & Biases as well as to the run folder
    wandb_project_name: str = "rs-sac"  # the W&B project
    wandb_entity: str | None = None  # the W&B team or user (default: your own)
    cuda: bool = False  # train on the GPU
    compile: bool = True  # compile the gradients, which takes a while once and then runs faster
    threads: int = 1  # CPU threads; with one each, runs side by side keep their speed


def softmin(values: Tensor, temperature: float | Tensor) -> Tensor:
    """The Boltzmann-weighted mean along the last axis: at most temperature * ln K above the min."""
    return (torch.softmax(-values / temperature, -1) * values).sum(-1)


def robust_target(agent: Agent, batch: Batch, noise: Tensor, gamma: Tensor, args: Args) -> Pair:
    """The critics' target y [B], and the mean gap between nominal and worst-case values."""
    observation, discount = batch.next_observation, gamma * (1 - batch.terminated)
    nominal = soft_value(agent, observation, noise, args)  # [B]
    if args.beta == 0:
        return batch.reward + discount * nominal, nominal.new_zeros(())

    # Candidates are costly, so only the first n rows of the (random) batch get them. Those rows
    # weigh the worst case by beta * B / n, which leaves the target's expectation unchanged.
    # A beginner whom the adversary dooms in any case learns no caution, so at first it waits.
    n = math.ceil(len(nominal) * max(args.robust_fraction, args.beta))
    weight = args.beta * len(nominal) / n * ~is_early(agent.updates, args)

    context_set, z = agent.context
    contexts = candidate_contexts(observation[:n, z], context_set, args)  # [n, K, C]
    disturbed = observation[:n, None].repeat(1, contexts.shape[1], 1)  # [n, K, O]
    disturbed[..., z] = contexts
    # A row's candidates share its action noise, so that their values differ by the context alone.
    values = soft_value(agent, disturbed, noise[:n, None], args)  # [n, K]
    given = args.softmin_temperature  # in the task's units, and values are in reward scales
    worst_case = softmin(values, given / agent.reward_scale if given else 0.1)  # [n]

    mixture = torch.cat([(1 - weight) * nominal[:n] + weight * worst_case, nominal[n:]])  # [B]
    return batch.reward + discount * mixture, (nominal[:n] - worst_case).mean()


def candidate_contexts(context: Tensor, context_set: np.ndarray, args: Args) -> Tensor:
    """The adversary's choices [n, K, C]: points of Z within the radius of each z' [n, C]."""
    (rows, size), (z_low, z_high) = context.shape, torch.as_tensor(context_set).to(context)
    reach = args.context_radius * (z_high - z_low)
    low, high = (context - reach).clamp(z_low, z_high), (context + reach).clamp(z_low, z_high)
    # Worst cases usually lie on the boundary, so up to two thirds are corners of that box.
    samples = args.context_samples or {1: 4, 2: 6}.get(size, 12)
    corners = min(2**size, math.ceil(2 * samples / 3))
    place = torch.rand(rows, samples, size, device=context.device)  # 0 is low, 1 is high
    bits = place.new_tensor([[k >> axis & 1 for axis in range(size)] for k in range(corners)])
    place[:, :corners] = bits if corners == 2**size else place[:, :corners].round()  # all, or any
    return torch.lerp(low[:, None], high[:, None], place)


# ---- From here on, this is SAC ----
class Standardiser(nn.Module):
    """Scales its input by the mean and deviation of all the batches that it has observed."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean, self.variance = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.zeros(size))
        self.std, self.batches = nn.Buffer(torch.ones(size)), nn.Buffer(torch.tensor(0))

    def observe(self, rows: Tensor) -> None:
        self.mean.lerp_(rows.mean(0), 1 / self.batches.add_(1))
        std = self.variance.lerp_((rows - self.mean).square().mean(0), 1 / self.batches).sqrt()
        self.std.copy_(torch.where(std > 1e-5 * self.mean.abs(), std, 1))  # leave constants alone

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.std


def network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers: list[Any] = []
    for size in (inputs, hidden):  # the norm keeps features near 1, whatever the weights grow to
        layers += nn.Linear(size, hidden), nn.RMSNorm(hidden, 1e-5, False), nn.ReLU()
    layers[0].weight.data *= max(1, inputs**0.5 / 5)  # Adam's steps would swamp tiny weights
    (last := nn.Linear(hidden, outputs)).weight.data /= 10  # actions and values start near 0
    return nn.Sequential(*layers, last)


class Actor(nn.Module):
    """A Gaussian policy squashed into [-1, 1], so that its entropy does not depend on units."""

    def __init__(self, standardise: Standardiser, actions: int, hidden: int) -> None:
        super().__init__()
        self.standardise = standardise
        self.network = network(len(standardise.mean), hidden, 2 * actions)

    def forward(self, observation: Tensor, noise: Tensor) -> Pair:
        """The action [..., A] that standard normal `noise` gives, and its log-probability [...]."""
        mean, spread = self.network(self.standardise(observation)).chunk(2, -1)
        log_std = 3.5 * spread.tanh() - 1.5  # in [-5, 2]
        action = (mean + log_std.exp() * noise).tanh()
        log_gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
        return action, (log_gaussian - (1 - action.square() + 1e-6).log()).sum(-1)

    @torch.no_grad()
    def act(self, observation: np.ndarray, noise: np.ndarray | float = 0.0) -> np.ndarray:
        inputs = [torch.as_tensor(x).to(self.standardise.mean) for x in (observation, noise)]
        return self(*inputs)[0].cpu().numpy()


class Critics(nn.Module):
    """Two Q-networks. They learn how far a value is from `level`, the targets' running mean."""

    def __init__(self, standardise: Standardiser, actions: int, hidden: int) -> None:
        super().__init__()
        # Left to carry so large a constant, most units would end up always on, and learning stall.
        self.standardise, self.level = standardise, nn.Buffer(torch.zeros(()))
        self.q1, self.q2 = (network(len(standardise.mean) + actions, hidden, 1) for _ in range(2))

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """Both values [2, ...]. A gain of 10 lets them grow as fast as returns do."""
        inputs = torch.cat([self.standardise(observation), action], -1)
        return self.level + 10 * torch.stack([self.q1(inputs), self.q2(inputs)])[..., 0]


class Agent(nn.Module):  # everything that learns
    def __init__(self, observations: int, actions: int, args: Args) -> None:
        super().__init__()
        self.context: tuple[np.ndarray, list[int]]  # RS-SAC: Z's ends [2, C], and z's places
        self.standardise, self.reward_moments = Standardiser(observations), Standardiser(2)
        sizes = self.standardise, actions, args.hidden_size
        self.actor, self.average_actor = Actor(*sizes), Actor(*sizes).eval()
        self.critics, self.target_critics = Critics(*sizes), Critics(*sizes)
        self.target_critics.load_state_dict(self.critics.state_dict())
        self.log_alpha = nn.Parameter(torch.tensor(math.log(args.alpha or 0.1)))
        self.alpha, self.reward_scale = nn.Buffer(torch.ones(())), nn.Buffer(torch.ones(()))
        self.updates = nn.Buffer(torch.tensor(0))
        actor = {"params": self.actor.parameters(), "lr": args.policy_lr}
        critics = {"params": [*self.critics.parameters(), self.log_alpha], "lr": args.q_lr}
        self.optimiser = torch.optim.Adam([actor, critics], fused=True)

    def observe(self, batch: Batch, args: Args) -> None:
        """Keep the units up to date. Values are learned in reward scales: the rewards' spread."""
        self.standardise.observe(batch.observation)
        if args.scale_rewards:
            self.reward_moments.observe(torch.stack([batch.reward, batch.terminated], 1))
        (mean, endings), variance = self.reward_moments.mean, self.reward_moments.variance[0]
        # After an ending the reward is 0 for ever, so then its distance from 0 counts too.
        square = variance + torch.where(endings > 0, 1, 1e-6) * mean**2
        scale = self.reward_scale.copy_(torch.where(square > 0, square.sqrt(), 1))
        self.alpha.copy_(self.log_alpha.exp() / (scale if args.alpha else 1))  # given in task units


class Batch(NamedTuple):
    observation: Tensor  # [B, O]
    action: Tensor  # [B, A], in [-1, 1]
    reward: Tensor  # [B]
    terminated: Tensor  # [B], 1 for a true ending and 0 for a time limit
    next_observation: Tensor  # [B, O]


class ReplayBuffer:
    """A ring of transitions, each one row with Batch's fields in their order."""

    def __init__(self, capacity: int, observations: int, actions: int) -> None:
        self.widths, self.added = [observations, actions, 1, 1, observations], 0
        self.rows = np.empty((capacity, sum(self.widths)), np.float32)

    def add(self, *fields: Any) -> None:
        self.rows[self.added % len(self.rows)] = np.concatenate(fields, axis=None)
        self.added += 1

    def sample(self, size: int, rng: np.random.Generator, device: str = "cpu") -> Batch:
        """Any row may be drawn, but half are from the newest eighth, which speeds up learning."""
        ages = (min(self.added, len(self.rows)) * rng.random(size) ** 3).astype(int)
        rows = torch.from_numpy(self.rows[(self.added - 1 - ages) % len(self.rows)]).to(device)
        observation, action, reward, terminated, next_observation = rows.split(self.widths, 1)
        return Batch(observation, action, reward[:, 0], terminated[:, 0], next_observation)


def soft_value(agent: Agent, observation: Tensor, noise: Tensor, args: Args) -> Tensor:
    """V(s, z) by the target critics. A beginner with many joints would exploit their errors."""
    action, log_prob = agent.actor(observation, noise)
    q1, q2 = agent.target_critics(observation, action)
    doubt = is_early(agent.updates, args) * min(action.shape[-1] / 16, 0.5) ** 2  # at most 1/4
    return torch.minimum(q1, q2) - doubt * (q1 - q2).abs() - agent.alpha * log_prob


def is_early(updates: Tensor, args: Args) -> Tensor:
    """Whether a run is in its early updates. It has none if they would take over 2/3 of it."""
    planned = ((args.total_timesteps or 0) - args.learning_starts) * args.updates_per_step
    return updates < (args.early_updates if args.early_updates <= planned * 2 / 3 else 0)


def schedule(updates: Tensor, args: Any) -> Pair:
    """The discount and the entropy target. A near-sighted, noisy beginner does not stand still."""
    first, last, early = args.first_horizon, 1 / max(1 - args.gamma, 1e-3), is_early(updates, args)
    growing = 1 - (first / last) ** (updates / args.early_updates) / first
    return growing.where(early, 1).clamp(max=args.gamma), args.target_entropy * ~early


def follow(average: nn.Module, network: nn.Module, rate: float | Tensor) -> None:
    """Move each of `average`'s own weights a share `rate` of the way to `network`'s."""
    weights = ([*module.parameters(), *module.buffers()] for module in (average, network))
    for old, new in zip(*weights, strict=True):
        if old is not new and old.is_floating_point():
            old.lerp_(new, rate)


def gradients(agent: Agent, batch: Batch, noises: Tensor, actor_too: bool, args: Args) -> dict:
    """An update, but for the optimiser's step. `noises` are for s' and s. Returns the logs."""
    with torch.no_grad():
        # The saved actor is an average, which is steadier: at most of the last tenth of the run.
        follow(agent.average_actor, agent.actor, (10 / agent.updates).clamp(args.average_rate, 1))
        follow(agent.target_critics, agent.critics, args.tau)
        agent.observe(batch, args)
        scale, (gamma, entropy) = agent.reward_scale, schedule(agent.updates, args)
        batch = batch._replace(reward=batch.reward / scale)
        target, gap = robust_target(agent, batch, noises[0], gamma, args)  # RS-SAC
        agent.critics.level.lerp_(target.mean(), 0.05)
        agent.updates.add_(1)

    # The critics' loss is their mean squared errors.
    values = agent.critics(batch.observation, batch.action)  # [2, B]
    critic_loss = (values - target).square().mean(1).sum()
    critic_loss.backward()
    logs = {"losses/qf_loss": scale * critic_loss / 2, "losses/qf1_values": values[0].mean()}
    logs["robust/target_gap"] = gap  # RS-SAC

    # The actor's is minus its soft value. Alpha's steers the entropy towards its target.
    if actor_too:
        action, log_prob = agent.actor(batch.observation, noises[1])
        value = torch.minimum(*agent.critics(batch.observation, action))
        actor_loss = logs["losses/actor_loss"] = (agent.alpha * log_prob - value).mean()
        surplus = -log_prob.detach().mean() - entropy * action.shape[1]
        alpha_loss = agent.log_alpha.exp() * surplus if args.autotune else 0
        (actor_loss + alpha_loss).backward(inputs=[*agent.actor.parameters(), agent.log_alpha])
    logs = {name: scale * figure.detach() for name, figure in logs.items()}  # in the task's units
    return logs | {"losses/alpha": scale * agent.alpha, "charts/gamma": gamma}


def descend(optimiser: torch.optim.Optimizer) -> None:
    """Take a step. Its rate falls as 1 / sqrt(1 + steps / 50,000), whatever the run's length."""
    for group in optimiser.param_groups:
        group["steps"] = group.get("steps", 0) + 1
        group["lr"] *= math.sqrt(1 - 1 / (50_000 + group["steps"]))
    optimiser.step()
    optimiser.zero_grad()


# ---- The run: compiling, checks, files, and the loop ----
def compiled(function: Any, args: Args, signals: dict) -> Any:
    """`function` as one C++ call, `backward` included; or as it is, if that cannot be built."""
    torch._dynamo.config.trace_autograd_ops = True
    # With the processor's features in its key, a shared cache gives each machine its own code.
    cpu = f"{torch.backends.cpu.get_cpu_capability()} {torch.cpu.get_capabilities()}".encode()
    options: Any = {"cpp.extra_cflags": [f"-DFOR_{zlib.crc32(cpu)}"], "cpp.vec_isa_ok": True}
    options |= {"cpp_wrapper": not args.cuda, "cpp_cache_precompile_headers": False}
    options |= {"fallback_random": True, "realize_reads_threshold": 0}  # see docs/performance.md
    options |= {"triton.cudagraphs": args.cuda, "deterministic": args.cuda}
    fast = torch.compile(function, dynamic=False, options=options) if args.compile else function

    def call(*inputs: Any) -> Any:
        try:
            return fast(*inputs) if args.compile else function(*inputs)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            if signals:  # Ctrl-C has stopped the compiler
                raise KeyboardInterrupt from error
            tqdm.write(f"Cannot compile ({type(error.inner_exception).__name__}): running eagerly.")
            args.compile = False
            return function(*inputs)

    return call


def check(args: Args) -> None:  # finds now whatever would fail later
    most = dict.fromkeys(("gamma", "tau", "average_rate", "policy_lr", "q_lr"), 1.0)
    most |= dict.fromkeys(("updates_per_step", "policy_frequency", "threads", "first_horizon"), 1e3)
    most |= dict.fromkeys(("total_timesteps", "buffer_size", "checkpoint_every", "alpha"), 1e12)
    most |= {"batch_size": 65536, "hidden_size": 8192, "eval_episodes": 10**6}
    most |= {"context_radius": 1, "robust_fraction": 1, "context_samples": 10_000}  # RS-SAC
    most |= {"beta": 1, "softmin_temperature": 1e12}  # RS-SAC
    counts = "seed", "learning_starts", "early_updates", "eval_every", "eval_episodes"
    for name, limit in (dict.fromkeys(counts, 2**32 - 1) | most).items():
        value, flag = getattr(args, name), "--" + name.replace("_", "-")
        require(0 <= (value or 0) <= limit, f"{flag} must be in [0, {limit:,.0f}], not {value}")
        require(value != 0 or name in (*counts, "beta"), f"{flag} must be above 0")
    require(-10 <= args.target_entropy <= 0.5, "--target-entropy must be in [-10, 0.5]")
    require(not args.cuda or torch.cuda.is_available(), "--cuda was given, but torch finds no GPU")
    require(args.eval_episodes or not args.eval_every, "--eval-every needs --eval-episodes")
    grids = [args.eval_grid] if args.eval_episodes else []
    envs.check_task(args.env_id, args.env_kwargs, grids, context=hasattr(args, "beta"))
    if args.capture_video:
        video.film(np.zeros_like, args.env_id, args.env_kwargs, None)
    if args.track and wandb.setup().settings.mode == "online":
        require(wandb.login(prompt=False, verify=False), "run `wandb login` first, to use --track")


class Run:
    """A run's folder, held for this process alone until `stack` closes, and its mirror in W&B."""

    def __init__(self, args: Args, env: gym.Env, stack: ExitStack) -> None:
        self.args, self.id = args, resume.check(args, env) if args.resume else os.urandom(6).hex()
        self.name = f"{args.env_id}__{args.exp_name}__{args.seed}".replace("/", "-")
        self.dir = Path(args.run_dir or f"runs/{self.name}__{time.strftime('%Y%m%d')}-{self.id}")
        used = not args.resume and any(self.dir.glob("[!.]*"))
        require(not used, f"{self.dir} is in use: give --resume, or another --run-dir")
        stack.enter_context(filelock.FileLock(self.dir / ".lock", timeout=0))
        versions = {module.__name__: module.__version__ for module in (torch, gym, envs.mujoco, np)}
        self.config = {"format": FORMAT, "method": args.method, "run_id": self.id}
        self.config |= {"args": asdict(args), "task": envs.describe(env), "versions": versions}
        if not args.resume:  # a resumed run's files stay as they are until it saves
            with envs.replacing(self.dir / "config.json") as file:
                json.dump(self.config, file, indent=2)
            SCRIPT.copy_into(self.dir)
        self.metrics = stack.enter_context((self.dir / "metrics.jsonl").open("a", buffering=1))

    def log(self, step: int, metrics: dict[str, float]) -> None:
        row = {"global_step": step} | {k: float(f"{v:.6g}") for k, v in metrics.items()}
        self.metrics.write(json.dumps(row) + "\n")
        self.track(lambda: wandb.log(row))

    def track(self, send: Any) -> None:
        """Call `send`, if the run is tracked. A failure ends the tracking, never the run."""
        try:
            if self.args.track:
                send()
        except Exception as error:
            tqdm.write(f"W&B failed ({error}). The run goes on in {self.dir}.")
            self.args.track = False

    def start_wandb(self) -> None:
        """Runs share a group only if they differ in nothing but their seed and bookkeeping."""
        args, flags, names = self.args, vars(self.args), [*vars(self.args)]
        idle = "env_id", "seed", *names[names.index("exp_name") : names.index("threads") + 1]
        own = [f"{k}={v}" for k, v in flags.items() if k not in idle and v != getattr(Args, k, {})]
        group = " ".join([args.env_id, str(args.exp_name), *own])
        given: Any = {"group": f"{group:.99} {zlib.crc32(group.encode() + SCRIPT.read_bytes()):x}"}
        given |= {"project": args.wandb_project_name, "entity": args.wandb_entity, "dir": self.dir}
        given |= {"config": flags | {"method": args.method}, "id": self.id, "name": self.name}
        wandb.init(**given, resume="allow", settings={"init_timeout": 30, "finish_timeout": 120})
        wandb.define_metric("*", step_metric="global_step")

    def save(self, agent: Agent, buffer: ReplayBuffer, episode: envs.Episode, **state: Any) -> None:
        """Write a checkpoint of all that the next step depends on, and then the policy."""
        require(all(p.isfinite().all() for p in agent.parameters()), "a weight is NaN or infinite")
        os.fsync(log := self.metrics.fileno())
        step, rows, actor = buffer.added, buffer.rows[: buffer.added], agent.average_actor
        state |= {"format": FORMAT, "run_id": self.id, "log_bytes": os.fstat(log).st_size}
        state |= {k: v.state_dict() for k, v in vars(agent).items() if hasattr(v, "param_groups")}
        state |= {"agent": agent.state_dict(), "buffer": torch.as_tensor(rows), "step": step}
        state["torch_rng"] = (torch.cuda if self.args.cuda else torch).get_rng_state()
        state["episode"] = episode.seed, torch.tensor(np.array(episode.actions))  # to replay it
        with envs.replacing(self.dir / "checkpoint.pt", "wb") as file:
            torch.save(state, file)
        if self.args.resume:
            resume.set_aside_results(self.dir, self.config)
        # By its answers to a few observations, a reader can tell that it has the right network.
        probes = rows[:: len(rows) // 32 + 1, : buffer.widths[0]]
        policy: Any = {name: weights.cpu() for name, weights in actor.state_dict().items()}
        policy |= {"probe_observations": probes, "probe_actions": actor.act(probes)}
        with envs.replacing(self.dir / "policy.npz", "wb") as file:
            np.savez(file, format=FORMAT, task=json.dumps(self.config["task"]), **policy)
        with envs.replacing(self.dir / "config.json") as file:
            json.dump(self.config, file, indent=2)


def train(args: Args) -> Agent:
    """Train as `args` says, fill the run folder, and return the agent."""
    check(args)
    torch.manual_seed(args.seed)
    torch.set_num_threads(args.threads)
    threadpool_limits(args.threads, "blas")  # NumPy's
    torch.set_flush_denormal(True)  # Adam's moments for dead units would slow every step
    rng, device = np.random.default_rng(args.seed), "cuda" if args.cuda else "cpu"
    env = envs.make_env(*(task := (args.env_id, args.env_kwargs)))
    total = args.total_timesteps or envs.default(env, "timesteps")
    args = replace(args, total_timesteps=total, exp_name=args.exp_name or args.method)
    args.gamma = args.gamma or envs.default(env, "gamma")
    args.first_horizon = args.first_horizon or envs.default(env, "first_horizon")
    observations, actions = map(gym.spaces.flatdim, (env.observation_space, env.action_space))
    agent = Agent(observations, actions, args).to(device)
    agent.context = envs.context_of(env)  # RS-SAC
    buffer = ReplayBuffer(args.buffer_size, observations, actions)
    episode = envs.Episode(env, int(rng.integers(2**31)))

    def policy(observation: np.ndarray) -> np.ndarray:
        return envs.rescale(agent.average_actor.act(observation), env)

    def evaluate(step: int) -> list[dict[str, Any]]:
        rows = envs.evaluate(policy, *task, args.eval_grid, args.eval_episodes)
        returns = envs.summarise(rows).items()
        run.log(step, {f"eval/{name}_return": value for name, value in returns})
        tqdm.write(f"Return at step {step}: " + ", ".join(f"{k} {v:.5g}" for k, v in returns))
        return rows

    with env, ExitStack() as stack, ExitStack() as training:
        run, losses = Run(args, env, stack), dict[str, float]()
        if args.resume:
            episode, losses = resume.restore(run, agent, buffer, episode, rng)
        run.track(run.start_wandb)
        stack.push(lambda failure, *_: run.track(lambda: wandb.finish(int(bool(failure)))))
        print(f"Training {args.method} on {args.env_id} in {run.dir}", flush=True)
        signals: dict[int, Any] = {}  # Ctrl-C and SIGTERM wait here for the step to end
        for number in (signal.SIGINT, signal.SIGTERM):
            training.callback(signal.signal, number, signal.signal(number, signals.__setitem__))
        act, differentiate = (compiled(f, args, signals) for f in (agent.actor.act, gradients))
        clock, pause = time.perf_counter(), 0.1 if os.isatty(2) else 30
        bar = training.enter_context(tqdm(initial=buffer.added, total=total, mininterval=pause))

        while (step := buffer.added + 1) <= total and not signals:
            # Act, and store the transition.
            if episode.over:
                episode = envs.Episode(env, int(rng.integers(2**31)), first=step)
            observation = episode.observation
            if step <= args.learning_starts:
                action = rng.uniform(-1, 1, actions) / actions**0.5  # as long in any dimension
            else:
                action = act(observation, rng.standard_normal(actions))
            reward = episode.step(envs.rescale(action, env))
            buffer.add(observation, action, reward, episode.terminated, episode.observation)

            # Learn.
            updates = args.updates_per_step if step >= args.learning_starts else 0
            for count in range(int(step * updates), int((step + 1) * updates)):
                batch = buffer.sample(args.batch_size, rng, device)
                noises = torch.randn(2, *batch.action.shape, device=device)
                logs = differentiate(agent, batch, noises, count % args.policy_frequency == 0, args)
                descend(agent.optimiser)
                for name, value in logs.items():
                    losses[name] = value = value.item()
                    require(math.isfinite(value), f"at step {step}, {name} is NaN or infinite")

            # Log and save.
            bar.update()
            if episode.over:
                totals = {"charts/episodic_return": episode.total_reward}
                run.log(step, totals | {"charts/episodic_length": len(episode.actions)})
                bar.set_postfix_str(f"return {episode.total_reward:.5g}", refresh=False)
            if step % 500 == 0:
                speed, clock = 500 / (time.perf_counter() - clock), time.perf_counter()
                run.log(step, losses | {"charts/SPS": speed})
            if args.eval_every and step % args.eval_every == 0 and step < total:
                evaluate(step)
            if step % args.checkpoint_every == 0 and step < total:
                run.save(agent, buffer, episode, losses=losses, numpy_rng=rng.bit_generator.state)

        run.save(agent, buffer, episode, losses=losses, numpy_rng=rng.bit_generator.state)
        training.close()
        if signals:
            print(f"Saved step {step - 1}. To go on, give --resume --run-dir {quote(str(run.dir))}")
            raise SystemExit(128 + min(signals))
        if args.eval_episodes:
            envs.write_rows(run.dir / "evaluation.csv", rows := evaluate(total))
            table: Any = [*rows[0]], [[*row.values()] for row in rows]
            run.track(lambda: wandb.log({"eval/grid": wandb.Table(*table)}))
        if args.capture_video:
            video.capture(policy, *task, run.dir, run.track)
    return agent


if __name__ == "__main__":
    try:
        train(resume.with_saved_flags(flags) if (flags := tyro.cli(Args)).resume else flags)
    except (RunError, OSError, MemoryError, ImportError) as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
