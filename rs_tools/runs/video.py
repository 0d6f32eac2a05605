"""Film an episode of a policy."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import imageio
import numpy as np
lazy import wandb

from envs_context import Policy, RobotTask, RunError, Settings, make_env, play, require
from rs_tools.runs.scenes import picture


def film(policy: Policy, env_id: str, settings: Settings, path: Path | None) -> None:
    """Save one episode as a video. Without a path, only check that filming works here."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")
    if "torch" in sys.modules:  # its Triton crashes if loaded after Mesa: each has its own LLVM
        importlib.import_module("torch._dynamo")
    with make_env(env_id, settings) as env:
        ours, modes = isinstance(env.unwrapped, RobotTask), env.metadata.get("render_modes", ())
    require(ours or "rgb_array" in modes, f"{env_id} draws no picture")
    with make_env(env_id, settings | ({} if ours else {"render_mode": "rgb_array"})) as env:
        render = functools.partial(picture, env.unwrapped) if ours else env.render
        fps = round(1 / env.unwrapped.dt) if ours else env.metadata.get("render_fps") or 30
        env.reset(seed=0)
        try:
            render()
        except Exception as error:  # each OpenGL back end fails in its own way
            sys.unraisablehook = lambda _: None  # and the half-built viewer fails again when freed
            advice = "without a display, install EGL: apt-get install libegl1 libgl1-mesa-dri"
            raise RunError(f"cannot render {env_id} ({error}); {advice}") from error
        if path is not None:
            partial = path.with_stem(f".{path.stem}.partial")
            with imageio.get_writer(partial, fps=fps, macro_block_size=2) as video:
                for _ in play(env, policy):
                    video.append_data(np.asarray(render()))
            partial.replace(path)


def capture(
    policy: Policy, env_id: str, settings: Settings, run_dir: Path, track: Callable[..., None]
) -> None:
    """A trainer's --capture-video: film into the run folder, and send the film to W&B."""
    film(policy, env_id, settings, path := run_dir / "video.mp4")
    track(lambda: wandb.log({"video": wandb.Video(str(path), format="mp4")}))
