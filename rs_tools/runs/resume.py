"""A trainer's --resume. Every refusal comes before any file is changed.

This serves any copy of a trainer, so it takes their `Args`, `Run`, `Agent` and buffer as they come.
"""

import dataclasses
import json
import shutil
import zipfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tyro

import envs_context as envs
from envs_context import RunError, require
from rs_tools.runs import folder, formats

MAY_CHANGE = folder.BOOKKEEPING | {"total_timesteps"}


def own_config(args: Any) -> dict[str, Any]:
    """The config.json in --run-dir, if it has this script's flags."""
    require(args.run_dir, "--resume needs --run-dir")
    run_dir = Path(args.run_dir)
    require((run_dir / "config.json").exists(), f"there is no run to resume in {run_dir}")
    config = folder.read_config(run_dir)
    ours = config["args"].keys() == vars(args).keys()
    require(ours, f"{run_dir} holds a {config['method']} run, whose flags are not this script's")
    return config


def with_saved_flags[Args: Any](flags: Args) -> Args:
    """The command line, read again with the run's own settings as its defaults."""
    saved = own_config(flags)["args"]
    # tyro would take the keys of a dict's default for flags, so those keep their empty default.
    dicts = {name: value for name, value in saved.items() if isinstance(value, dict)}
    args = tyro.cli(type(flags), default=type(flags)(**saved | {name: {} for name in dicts}))
    return dataclasses.replace(args, **{k: getattr(args, k) or v for k, v in dicts.items()})


def check(args: Any, env: gym.Env) -> str:
    """Refuse other settings or another task than the run's. Returns the run's id."""
    config, run_dir = own_config(args), Path(args.run_dir)
    require(not folder.busy(run_dir), f"{run_dir} is in use by another process")
    for name, saved in config["args"].items():
        value, flag = getattr(args, name), "--" + name.replace("_", "-")
        same = name in MAY_CHANGE or json.loads(json.dumps(value)) == saved
        require(same, f"cannot resume with {flag} {value}: the run has {saved}")
    ours = config["method"] == args.method or not folder.script_of(run_dir, config["method"])
    require(ours, f"{run_dir} holds a {config['method']} run: resume it with the same script")
    by_policy = folder.saved_policy(run_dir)[1] if (run_dir / "policy.npz").exists() else {}
    folder.check_task(run_dir, env, config["task"] or by_policy)  # format 2 has only the policy's
    if (run_dir / "checkpoint.pt").exists():
        require((run_dir / "metrics.jsonl").exists(), f"{run_dir / 'metrics.jsonl'} is missing")
    return str(config["run_id"])


def read_checkpoint(run_dir: Path, config: dict[str, Any], total_timesteps: int) -> dict[str, Any]:
    path, log = run_dir / "checkpoint.pt", run_dir / "metrics.jsonl"
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not read the checksums
            require(archive.testzip() is None, "wrong checksum")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        run_id, step = checkpoint["run_id"], checkpoint["step"]
    except Exception as error:
        raise RunError(f"{path} is missing or damaged ({type(error).__name__})") from error
    require(run_id == config["run_id"], f"{path} belongs to another run")
    whole = log.stat().st_size >= checkpoint["log_bytes"]
    require(whole, f"{log} is damaged: it ends before the checkpoint")
    too_few = f"--total-timesteps is below the {step} steps that the run has taken"
    require(step <= total_timesteps, too_few)
    formats.upgrade_checkpoint(checkpoint, path, config["args"])
    return dict(checkpoint)


def restore(
    run: Any, agent: Any, buffer: Any, episode: envs.Episode, rng: np.random.Generator
) -> tuple[envs.Episode, dict[str, float]]:
    """Undo `Run.save`. Returns the episode under way, and the latest losses."""
    if not any((run.dir / name).exists() for name in ("checkpoint.pt", "policy.npz")):
        run.metrics.truncate(0)  # it stopped before it first saved
        return episode, {}
    config = folder.read_config(run.dir)
    state = read_checkpoint(run.dir, config, run.args.total_timesteps)
    load_agent(agent, state, run.dir)
    step, rows = state["step"], state.pop("buffer").numpy()
    buffer.added, buffer.rows[: len(rows)] = step, rows
    rng.bit_generator.state = state["numpy_rng"]
    generator = torch.cuda if run.args.cuda else torch
    if len(state["torch_rng"]) == len(generator.get_rng_state()):  # a CPU's is not a GPU's
        generator.set_rng_state(state["torch_rng"])

    seed, actions = state["episode"]
    first = step - len(actions) + 1
    # Another release of a simulator may move a little differently, and that is no edit.
    if config["versions"] == run.config["versions"] and 0 < len(actions) <= len(rows):
        check_first_step(episode.env, seed, actions[0].numpy(), rows[(first - 1) % len(rows)])
    episode = envs.Episode(episode.env, seed, actions.numpy(), first)
    cut_log(run, config["args"], state["log_bytes"], step)
    print(f"Resuming at step {step}.")
    return episode, state["losses"]


def load_agent(agent: Any, state: dict[str, Any], run_dir: Path) -> None:
    """Load the networks and optimisers, unless the script's networks are not the run's."""
    edited = f"this script's networks are not those that {run_dir} was trained with"
    try:
        if (run_dir / "policy.npz").exists():
            require(answers_as_trained(agent.average_actor, run_dir), edited)
        agent.load_state_dict(state["agent"])
        for name, optimiser in vars(agent).items():
            if isinstance(optimiser, torch.optim.Optimizer):
                optimiser.load_state_dict(state[name])
    except (KeyError, RuntimeError, ValueError) as error:
        raise RunError(edited) from error


def answers_as_trained(actor: Any, run_dir: Path) -> bool:
    """Whether `actor`, given the saved policy's weights, repeats its answers."""
    saved = folder.saved_policy(run_dir)[0]
    if "probe_actions" not in saved:  # format 2
        return True
    actor.load_state_dict({name: torch.tensor(saved[name]) for name in actor.state_dict()})
    answers = actor.act(saved["probe_observations"])
    return np.allclose(answers, saved["probe_actions"], rtol=0, atol=1e-3)


def check_first_step(env: gym.Env, seed: int, action: np.ndarray, row: np.ndarray) -> None:
    """Refuse a task that repeats itself, but not the saved episode's first transition."""

    def outcome() -> np.ndarray:
        episode = envs.Episode(env, seed)
        return np.array([episode.step(action), episode.terminated, *episode.observation], float)

    now = outcome()
    saved = row[-len(now) :]
    same = np.allclose(now, saved, rtol=1e-4, atol=0) or not np.array_equal(now, outcome())
    require(same, "the task's dynamics, rewards or data have changed since the run was saved")


def same_evaluation(old: dict[str, Any], new: dict[str, Any]) -> bool:
    return all(old[name] == new[name] for name in ("total_timesteps", "eval_grid", "eval_episodes"))


def cut_log(run: Any, saved_args: dict[str, Any], size: int, step: int) -> None:
    """Drop the rows since the checkpoint, which will be logged again. An evaluation may not be."""
    with (run.dir / "metrics.jsonl").open("rb") as log:
        log.seek(size)
        line = log.readline()
    if b'"eval/' in line and line.endswith(b"\n") and json.loads(line)["global_step"] == step:
        size += 0 if same_evaluation(saved_args, run.config["args"]) else len(line)
    run.metrics.truncate(size)


def set_aside_results(run_dir: Path, config: dict[str, Any]) -> None:
    """Before `config` is saved, move results that it would not describe to a folder in earlier/."""
    old, new = folder.read_config(run_dir)["args"], config["args"]
    stale = [] if same_evaluation(old, new) or not new["eval_episodes"] else ["evaluation.csv"]
    if old["total_timesteps"] != new["total_timesteps"]:
        stale = ["evaluation.csv", "video.mp4"]
    earlier = run_dir / "earlier" / f"{old['total_timesteps']}-steps-{old['eval_grid']}"
    for path in (run_dir / name for name in stale if (run_dir / name).exists()):
        earlier.mkdir(parents=True, exist_ok=True)
        shutil.copy(run_dir / "policy.npz", earlier)
        path.replace(earlier / path.name)
