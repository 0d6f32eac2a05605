"""The run folder's formats, and the one place where an earlier one becomes today's.

2   version 0.2 (commit 2fb1043)
3   adds the early phase, the reward scale and the average actor
"""

from pathlib import Path
from typing import Any

lazy import torch

from envs_context import require

FORMAT = 3
# With these settings today's learner is format 2's, so a run goes on as it began.
FORMAT_2_SETTINGS = {"early_updates": 0, "scale_rewards": False, "average_rate": 1.0}


def check_format(saved: dict[str, Any], path: Path) -> None:
    require(saved["format"] in (2, FORMAT), f"{path} is from another version of this project")


def upgrade_config(config: dict[str, Any], path: Path) -> dict[str, Any]:
    check_format(config, path)
    if config["format"] == 2:
        return config | {"format": FORMAT, "args": config["args"] | FORMAT_2_SETTINGS}
    return config


def upgrade_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    check_format(checkpoint, path)
    agent = checkpoint["agent"]
    agent |= {f"average_{key}": agent[key] for key in agent if key.startswith("actor.")}
    agent |= {f"reward_scale.moments.{key}": torch.zeros(2) for key in ("mean", "variance", "std")}
    agent |= {"reward_scale.moments.batches": torch.tensor(0), "reward_scale.value": torch.ones(())}
