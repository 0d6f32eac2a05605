"""Train a peer library's SAC and log its episodes as our trainers do, for `speed.py` to time.

Flags that are left out keep the peer's own defaults.
"""

import importlib
import json
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import tyro


class EpisodeLog(gym.Wrapper):
    """Append a line to `metrics.jsonl` at the end of each episode."""

    def __init__(self, env: gym.Env, run_dir: Path) -> None:
        super().__init__(env)
        run_dir.mkdir(parents=True, exist_ok=True)
        self.file = (run_dir / "metrics.jsonl").open("w", buffering=1)
        self.steps, self.episode_return = 0, 0.0

    def step(self, action: Any) -> Any:
        result = _, reward, terminated, truncated, _ = self.env.step(action)
        self.steps += 1
        self.episode_return += float(reward)
        if terminated or truncated:
            row = {"global_step": self.steps, "charts/episodic_return": self.episode_return}
            print(json.dumps(row), file=self.file)
            self.episode_return = 0.0
        return result


def main(
    library: Literal["sbx", "stable_baselines3"],
    env_id: str,
    seed: int,
    total_timesteps: int,
    run_dir: Path,
    hidden_size: int | None = None,
    batch_size: int | None = None,
    policy_lr: float | None = None,
    q_lr: float | None = None,
) -> None:
    """Run the peer's SAC on the CPU. Only SBX has a separate learning rate for the critics."""
    settings = {
        "policy_kwargs": hidden_size and {"net_arch": [hidden_size, hidden_size]},
        "batch_size": batch_size,
        "learning_rate": policy_lr,
        "qf_learning_rate": q_lr,
    }
    given = {name: value for name, value in settings.items() if value is not None}
    env = EpisodeLog(gym.make(env_id), run_dir)
    model = importlib.import_module(library).SAC("MlpPolicy", env, seed=seed, device="cpu", **given)
    model.learn(total_timesteps)


if __name__ == "__main__":
    tyro.cli(main)
