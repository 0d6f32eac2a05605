"""Is `--beta 0.1` alone good on every task? RS-SAC beside SAC, on the validation grids.

    python experiments/defaults.py

The tuning holds both on three tasks. On the ant, RS-SAC is trained here, beside the qualifying SAC.
"""

import pandas as pd
from qualify import QUALIFY
from stages import STEPS, Stage, Variant, seed_returns, show
from tune import DISCOUNTS, TUNE

import envs_context as envs
from rs_tools import cli

DEFAULTS = Stage("defaults", QUALIFY.seeds, QUALIFY.eval_grid, QUALIFY.eval_episodes)
ADVERSARY = {"beta": 0.1, "context_radius": 0.3, "softmin_temperature": 0.1}


def main() -> None:
    """Train what has no rows yet, and print the table."""
    lines = []
    for env_id in STEPS:
        with envs.make_env(env_id, {}) as env:
            shared = {"gamma": envs.default(env, "gamma")}
        rs, sac = Variant(env_id, "rs", shared | ADVERSARY), Variant(env_id, "sac", shared)
        own, plain = (TUNE, TUNE) if env_id in DISCOUNTS else (DEFAULTS, QUALIFY)
        own.run([rs], own.seeds)
        found = {"RS-SAC": rs.among(own.scores()), "SAC": sac.among(plain.scores())}
        gain = found["RS-SAC"].average.mean() / found["SAC"].average.mean() - 1
        line = {"Task": env_id} | {name: seed_returns(runs) for name, runs in found.items()}
        lines.append(line | {"Gain": f"{gain:+.0%}"})
    show(pd.DataFrame(lines))


if __name__ == "__main__":
    cli.run(main)
