"""The run folder's formats, and the one place where an earlier one becomes today's.

2   version 0.2 (commit 2fb1043)
3   has torch's own layers and Adam, the early updates, the reward scale and the average actor;
    config.json describes the task, and policy.npz holds answers to check itself by
4   has one optimiser for the actor, the critics and alpha
5   has the settings `target_entropy` and `first_horizon`
"""

from pathlib import Path
from typing import Any

lazy import torch

from envs_context import require

FORMAT = 5
# With these settings today's learner is an earlier format's, once past the early updates.
FORMAT_4_SETTINGS = {"target_entropy": -1.0, "first_horizon": 50}
FORMAT_2_SETTINGS = {"early_updates": 0, "scale_rewards": False, "average_rate": 1.0}
MOVED = {"rs_tools.adjusted_rule:AdjustedRule": "rs_tools.backtest.adjusted_rule:AdjustedRule"}
LAYERS = {"first": "0", "second": "3", "head": "6"}  # format 2's names, and places in `network`
type Weights = dict[str, torch.Tensor]


def format_of(saved: dict[str, Any], path: Path) -> int:
    known = saved["format"] in range(2, FORMAT + 1)
    require(known, f"{path} is from another version of this project")
    return int(saved["format"])


def upgrade_config(config: dict[str, Any], path: Path) -> dict[str, Any]:
    if format_of(config, path) < 5:
        config = config | {"args": config["args"] | FORMAT_4_SETTINGS}
    if format_of(config, path) > 2:
        return config | {"format": FORMAT}
    args = config["args"] | FORMAT_2_SETTINGS | {"eval_every": 0}
    spelt = {"true": True, "false": False}
    args["env_kwargs"] = {k: spelt.get(str(v), v) for k, v in args["env_kwargs"].items()}
    args["env_id"] = MOVED.get(args["env_id"], args["env_id"])
    return config | {"format": FORMAT, "args": args, "task": {}, "evaluation_seed": 2**31}


def upgrade_checkpoint(checkpoint: dict[str, Any], path: Path, args: dict[str, Any]) -> None:
    if format_of(checkpoint, path) < 3:
        from_format_2(checkpoint, args)
    if format_of(checkpoint, path) < 4:
        from_format_3(checkpoint)


def from_format_3(checkpoint: dict[str, Any]) -> None:
    """Join the optimiser of the actor and alpha with that of the critics."""
    actors, critics = checkpoint["actor_optimiser"], checkpoint["critic_optimiser"]
    (actor, alpha), (critic,) = actors["param_groups"], critics["param_groups"]
    parts = (actors, actor), (critics, critic), (actors, alpha)
    # A weight that has not yet had a gradient has no state.
    states = [old["state"].get(index, {}) for old, group in parts for index in group["params"]]
    groups = [actor, critic | {"params": [*range(len(actor["params"]), len(states))]}]
    checkpoint["optimiser"] = {"state": dict(enumerate(states)), "param_groups": groups}


def from_format_2(checkpoint: dict[str, Any], args: dict[str, Any]) -> None:
    old = checkpoint["agent"]
    agent = {key: old[key] for key in old if "standardise." in key or key.endswith(".level")}
    agent |= {"log_alpha": old["log_alpha"], "updates": old["critic_optimiser.steps"]}
    agent |= {f"reward_moments.{key}": torch.zeros(2) for key in ("mean", "variance", "std")}
    agent |= {"reward_moments.batches": torch.tensor(0), "reward_scale": torch.ones(())}
    agent["alpha"] = old["log_alpha"].exp()
    for key in old:
        owner, layer, kind = ("", "", *key.rsplit(".", 2))[-3:]
        if layer in LAYERS:
            agent[f"{owner}.network.{LAYERS[layer]}.{kind}"] = old[key]
    agent |= {f"average_{key}": agent[key] for key in agent if key.startswith("actor.")}
    names = [
        f"q{twin}.{n}.{kind}"
        for twin in "12"
        for n in LAYERS.values()
        for kind in ("weight", "bias")
    ]
    for owner in ("critics", "target_critics"):
        stacked = [old[f"{owner}.{kind}{n}"] for n in "123" for kind in ("weight", "bias")]
        agent |= {f"{owner}.{k}": v for k, v in zip(names, unstack(stacked), strict=True)}
    # Format 2 moved the target critics at the end of an update. Today the next one begins so.
    for key in [*names, "level"] if args["tau"] < 1 else []:
        target, critic = agent[f"target_critics.{key}"], agent[f"critics.{key}"]
        agent[f"target_critics.{key}"] = target.lerp(critic, -args["tau"] / (1 - args["tau"]))

    rates = {"actor_optimiser": args["policy_lr"], "alpha_optimiser": args["q_lr"]}
    checkpoint["actor_optimiser"] = adam(old, rates)
    checkpoint["critic_optimiser"] = adam(old, {"critic_optimiser": args["q_lr"]})
    if "adversary.optimiser.steps" in old:
        checkpoint["adversary_optimiser"] = adam(old, {"adversary.optimiser": args["policy_lr"]})
    checkpoint["episode"] = checkpoint["episode_seed"], checkpoint["episode_actions"]
    checkpoint["torch_rng"] = checkpoint["cuda_rng" if args["cuda"] else "torch_rng"]
    checkpoint["agent"] = agent


def unstack(stacked: list[torch.Tensor]) -> list[torch.Tensor]:
    """Format 2's six tensors of both critics, as each critic's `nn.Linear` weights and biases."""
    weight1, bias1, weight2, bias2, weight3, bias3 = stacked
    layers = weight1.mT, bias1[:, 0], weight2.mT, bias2[:, 0], weight3, bias3
    return [tensor[twin] for twin in (0, 1) for tensor in layers]


def adam(old: Weights, rates: dict[str, float]) -> dict[str, Any]:
    """The state of torch's Adam, with a group for each of some of format 2's optimisers."""
    state: list[Weights] = []
    groups = []
    for name, rate in rates.items():
        steps, first = old[f"{name}.steps"], len(state)
        count = 1 if name == "alpha_optimiser" else 6
        moments = [[old[f"{name}.{kind}{k}"] for k in range(count)] for kind in ("mean", "square")]
        for pair in zip(
            *map(unstack if name == "critic_optimiser" else list, moments), strict=True
        ):
            mean, square = (moment.contiguous() for moment in pair)
            state.append({"step": steps.float(), "exp_avg": mean, "exp_avg_sq": square})
        group = {"params": list(range(first, len(state))), "steps": int(steps)}
        group |= {"lr": rate * (1 + int(steps) / 50_000) ** -0.5, "fused": True}
        groups.append(group | {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0})
    return {"state": dict(enumerate(state)), "param_groups": groups}
