"""Train a peer and log its episodes as our trainers do, for `stopwatch.py` to time.

Flags that are left out keep the peer's own defaults. SIGTERM ends the training, and the log's last
row then has the policy's score.
"""

import importlib
import json
import signal
import sys
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import tyro

sys.path.append(str(Path(__file__).resolve().parent.parent))
from score import score


class EpisodeLog(gym.Wrapper):
    """Append a line to `metrics.jsonl` at the end of each episode."""

    def __init__(self, env: gym.Env, run_dir: Path) -> None:
        super().__init__(env)
        run_dir.mkdir(parents=True, exist_ok=True)
        self.file = (run_dir / "metrics.jsonl").open("w", buffering=1)
        self.steps, self.episode_return = 0, 0.0

    def log(self, name: str, value: float) -> None:
        print(json.dumps({"global_step": self.steps, name: value}), file=self.file)

    def step(self, action: Any) -> Any:
        result = _, reward, terminated, truncated, _ = self.env.step(action)
        self.steps += 1
        self.episode_return += float(reward)
        if terminated or truncated:
            self.log("charts/episodic_return", self.episode_return)
            self.episode_return = 0.0
        return result


def main(
    library: Literal["sbx", "stable_baselines3"],
    algorithm: Literal["SAC", "CrossQ"],
    env_id: str,
    seed: int,
    total_timesteps: int,
    run_dir: Path,
    hidden_size: int | None = None,
    batch_size: int | None = None,
) -> None:
    """Run the peer on the CPU."""
    settings = {
        "policy_kwargs": hidden_size and {"net_arch": [hidden_size, hidden_size]},
        "batch_size": batch_size,
    }
    given = {name: value for name, value in settings.items() if value is not None}
    env = EpisodeLog(gym.make(env_id), run_dir)
    learner = getattr(importlib.import_module(library), algorithm)
    model = learner("MlpPolicy", env, seed=seed, device="cpu", **given)
    signals: dict[int, Any] = {}
    signal.signal(signal.SIGTERM, signals.__setitem__)
    model.learn(total_timesteps, callback=lambda *_: not signals)
    env.log("score", score(lambda seen: model.predict(seen, deterministic=True)[0], env_id))


if __name__ == "__main__":
    tyro.cli(main)
