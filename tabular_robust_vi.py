"""Exact robust value iteration on small situational MDPs, and a check of the paper's theorem.

    python tabular_robust_vi.py --seed 0 --beta 0.1

Transitions factorise as P(s' | s, z, a) P(z' | z). With W(s, z, a, z') = E_s' V(s', z'):

    nominal   Q <- r + gamma E_z' W
    min       Q <- r + gamma [ (1 - beta) E_z' W + beta min_z' W ]
    softmin   Q <- r + gamma [ (1 - beta) E_z' W + beta SoftMin_z' W ]

V is the policy's mean of Q (evaluation), or the maximum of Q (control). The min operator is a
contraction with fixed point Q_rob, and the softmin operator's iterates satisfy

    |Q_t - Q_rob| <= gamma^t |Q_0 - Q_rob| + gamma beta temperature ln|Z| / (1 - gamma).

The script exits with status 1 if that fails. Shapes: S states, Z contexts and A actions.
"""

import math
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tyro
from matplotlib.figure import Figure

TOLERANCE = 1e-9  # on the distance to a fixed point


@dataclass
class Args:
    """Solve a random MDP and an inventory problem exactly, and check the softmin error bound."""

    seed: int = 0
    """seeds the random MDP and the policy that is evaluated on it"""
    beta: float = 0.1
    """probability that the adversary chooses the next context"""
    softmin_temperature: float = 0.1
    """in units of return; towards 0, SoftMin becomes the minimum"""
    gamma: float = 0.9
    """discount, at most 0.999"""
    states: int = 20
    """states of the random MDP"""
    contexts: int = 8
    """contexts of the random MDP"""
    actions: int = 4
    """actions of the random MDP"""
    plot: Path = Path("tabular_errors.png")
    """where to save the figure"""


class MDP(NamedTuple):
    reward: np.ndarray  # [S, Z, A]
    next_state: np.ndarray  # [S, Z, A, S], P(s' | s, z, a)
    next_context: np.ndarray  # [Z, Z], P(z' | z)
    gamma: float


def softmin(values: np.ndarray, temperature: float) -> np.ndarray:
    """The Boltzmann-weighted mean along the last axis; at temperature 0, the minimum."""
    lowest = values.min(-1)
    if temperature == 0:
        return lowest
    excess = values - lowest[..., None]
    weights = np.exp(-excess / temperature)
    return lowest + (weights * excess).sum(-1) / weights.sum(-1)


def backup(
    mdp: MDP, q: np.ndarray, beta: float, temperature: float, policy: np.ndarray | None
) -> np.ndarray:
    """One Bellman backup. Beta 0 is the nominal operator, and temperature 0 the min operator."""
    value = q.max(-1) if policy is None else (policy * q).sum(-1)  # [S, Z]
    outlook = np.tensordot(mdp.next_state, value, 1)  # W, [S, Z, A, Z]
    nominal = np.einsum("szay,zy->sza", outlook, mdp.next_context)
    worst_case = softmin(outlook, temperature)
    return mdp.reward + mdp.gamma * ((1 - beta) * nominal + beta * worst_case)


def iterates(
    mdp: MDP, beta: float, temperature: float, policy: np.ndarray | None
) -> Iterator[np.ndarray]:
    """Q_0 = 0, Q_1, ..., for as many steps as a contraction needs to come within TOLERANCE.

    The count is fixed beforehand, because the softmin operator need not be a contraction. Adding
    c to Q adds gamma c to its backup, so once all entries change alike no more backups are needed.
    """
    largest = max(np.abs(mdp.reward).max(), TOLERANCE) / (1 - mdp.gamma)
    q, change, settled = np.zeros_like(mdp.reward), np.zeros(()), False
    yield q
    for _ in range(math.ceil(math.log(TOLERANCE / largest, mdp.gamma))):
        change = mdp.gamma * change if settled else backup(mdp, q, beta, temperature, policy) - q
        settled = settled or bool(np.ptp(change) < TOLERANCE * (1 - mdp.gamma) / 10)
        q = q + change
        yield q


def solve(
    mdp: MDP, beta: float, temperature: float = 0.0, policy: np.ndarray | None = None
) -> np.ndarray:
    """Q [S, Z, A] of `policy` [S, Z, A], or of the best policy if none is given."""
    return deque(iterates(mdp, beta, temperature, policy), maxlen=1)[0]


def errors_and_bounds(
    mdp: MDP, robust_q: np.ndarray, beta: float, temperature: float, policy: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """|Q_t - Q_rob| for each softmin iterate, and the theorem's bound on it."""
    errors = np.array(
        [np.abs(q - robust_q).max() for q in iterates(mdp, beta, temperature, policy)]
    )
    floor = mdp.gamma * beta * temperature * math.log(len(mdp.next_context)) / (1 - mdp.gamma)
    return errors, mdp.gamma ** np.arange(len(errors)) * errors[0] + floor


def random_mdp(
    rng: np.random.Generator, states: int, contexts: int, actions: int, gamma: float
) -> MDP:
    """Uniform rewards, and peaked transitions, so that actions and contexts both matter."""
    reward = rng.uniform(size=(states, contexts, actions))
    next_state = rng.dirichlet(np.full(states, 0.1), reward.shape)
    return MDP(reward, next_state, rng.dirichlet(np.full(contexts, 0.5), contexts), gamma)


def inventory_mdp(gamma: float) -> MDP:
    """A shop with 0 to 10 loaves, whose demand is Binomial(10, 0.6) on each day.

    A loaf costs 0.7 and sells for 1. An order arrives the next morning; leftovers are thrown away.
    """
    counts = np.arange(11)
    stock, demand, order = np.meshgrid(counts, counts, counts, indexing="ij")
    chances = np.array([math.comb(10, k) * 0.6**k * 0.4 ** (10 - k) for k in range(11)])
    profit = np.minimum(stock, demand) - 0.7 * order
    return MDP(profit, np.eye(11)[order], np.tile(chances, (11, 1)), gamma)


def print_inventory_policies(args: Args) -> None:
    mdp = inventory_mdp(args.gamma)
    print(
        "\nInventory: a loaf costs 0.7, sells for 1 and keeps a day; demand is Binomial(10, 0.6)."
    )
    print("The worst demand is none at all, so the robust shop orders less.")
    print("    beta   order (min)   order (softmin)   value if nominal   value if attacked at beta")
    for beta in sorted({0.0, args.beta, 0.1, 0.2, 0.3}):
        q, soft_q = solve(mdp, beta), solve(mdp, beta, args.softmin_temperature)
        nominal_q = solve(mdp, 0.0, policy=np.eye(11)[q.argmax(-1)])
        order = q[0, 0].argmax()  # the same in every state, as nothing carries over
        values = f"{nominal_q[0, 0, order]:19.3f}{q[0, 0, order]:28.3f}"
        print(f"{beta:8g}{order:14}{soft_q[0, 0].argmax():18}{values}")


def check_theorem(args: Args) -> bool:
    """Print and plot the error beside its bound on a random MDP, and say whether it held."""
    rng = np.random.default_rng(args.seed)
    mdp = random_mdp(rng, args.states, args.contexts, args.actions, args.gamma)
    random_policy = rng.dirichlet(np.ones(args.actions), (args.states, args.contexts))
    temperatures = args.softmin_temperature * np.array([0.01, 0.1, 1, 10])

    figure, held = Figure((10, 4), layout="constrained"), True
    by_iteration, by_temperature = figure.subplots(1, 2)
    print(f"Random MDP: {mdp.reward.shape} states, contexts and actions; beta {args.beta:g}.")
    for name, policy, colour in (
        ("evaluation", random_policy, "#0072B2"),
        ("control", None, "#D55E00"),
    ):
        robust_q, nominal_q = solve(mdp, args.beta, 0.0, policy), solve(mdp, 0.0, 0.0, policy)
        print(f"\n{name}: mean Q is {nominal_q.mean():.4f} (nominal), {robust_q.mean():.4f} (min)")
        print("    temperature   softmin error       bound   holds at every iteration")
        curves = [errors_and_bounds(mdp, robust_q, args.beta, t, policy) for t in temperatures]
        for temperature, (errors, bounds) in zip(temperatures, curves, strict=True):
            holds = bool(np.all(errors <= bounds + 2 * TOLERANCE))  # Q_rob has its own error
            held &= holds
            verdict = "yes" if holds else "NO"
            print(f"{temperature:15g}{errors[-1]:16.2e}{bounds[-1]:12.2e}   {verdict}")
        for index, (label, style) in enumerate((("error", "-"), ("bound", "--"))):
            look = {"color": colour, "linestyle": style, "label": f"{name}: {label}"}
            by_iteration.plot(curves[2][index] + TOLERANCE, **look)
            finals = [curve[index][-1] + TOLERANCE for curve in curves]
            by_temperature.plot(temperatures, finals, marker="o", **look)

    error_axis = {"ylabel": r"$\max\,|Q_t - Q_{rob}|$ (return)", "yscale": "log"}
    by_iteration.set(xlabel="iteration $t$", title=f"Temperature {temperatures[2]:g}", **error_axis)
    by_temperature.set(
        xlabel="temperature (return)", xscale="log", title="Last iteration", **error_axis
    )
    by_iteration.legend()
    figure.savefig(args.plot)
    return held


def first_fault(args: Args) -> str | None:
    sizes = args.states, args.contexts, args.actions
    entries = math.prod(sizes) * max(args.states, args.contexts)
    rules = {
        f"--beta must be in [0, 1], not {args.beta}": 0 <= args.beta <= 1,
        f"--gamma must be above 0 and at most 0.999, not {args.gamma}": 0 < args.gamma <= 0.999,
        "--softmin-temperature must be above 0 and finite": 0 < args.softmin_temperature < 1e300,
        "--seed must be at least 0": args.seed >= 0,
        "--states, --contexts and --actions must be at least 1": min(sizes) >= 1,
        f"the MDP needs a table of {entries:,} numbers; the limit is 500 million": entries <= 5e8,
        f"--plot needs a .png, .pdf or .svg file in a folder that exists, not {args.plot}": (
            args.plot.suffix in (".png", ".pdf", ".svg") and args.plot.parent.is_dir()
        ),
    }
    return next((message for message, kept in rules.items() if not kept), None)


def main(args: Args) -> None:
    if fault := first_fault(args):
        sys.exit(f"error: {fault}")
    held = check_theorem(args)
    print_inventory_policies(args)
    print(f"\nSaved {args.plot}")
    if not held:
        sys.exit("error: the theorem's bound failed")


if __name__ == "__main__":
    main(tyro.cli(Args))
