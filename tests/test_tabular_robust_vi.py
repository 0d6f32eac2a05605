import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog
from support import python, without

import tabular_robust_vi as tabular


def problem(seed):
    rng = np.random.default_rng(seed)
    states, contexts, actions = rng.integers(1, 6, 3)
    mdp = tabular.random_mdp(rng, states, contexts, actions, rng.uniform(0.3, 0.95))
    return rng, mdp, rng.dirichlet(np.ones(actions), (states, contexts)) if seed % 2 else None


@pytest.mark.parametrize("seed, beta", list(enumerate([0.0, 0.1, 0.3, 0.5, 0.9, 1.0])))
def test_min_operator_equals_a_linear_program_over_the_contamination_set(seed, beta):
    rng, mdp, policy = problem(seed)
    q = rng.normal(size=mdp.reward.shape)
    value = q.max(-1) if policy is None else (policy * q).sum(-1)
    result = tabular.backup(mdp, q, beta, 0.0, policy)
    for s, z, a in np.ndindex(q.shape):
        # The set holds every distribution that keeps at least 1 - beta of each nominal chance.
        bounds = [((1 - beta) * chance, 1) for chance in mdp.next_context[z]]
        worst = linprog(
            mdp.next_state[s, z, a] @ value, A_eq=[[1] * len(bounds)], b_eq=[1], bounds=bounds
        )
        assert result[s, z, a] == pytest.approx(
            mdp.reward[s, z, a] + mdp.gamma * worst.fun, abs=1e-6
        )


@pytest.mark.parametrize("seed", range(12))
def test_bound_holds_at_every_iteration(seed):
    _, mdp, policy = problem(seed)
    for beta, temperature in itertools.product([0.0, 0.1, 0.6, 1.0], [1e-3, 0.1, 10.0]):
        robust = tabular.solve(mdp, beta, 0.0, policy)
        errors, bounds = tabular.errors_and_bounds(mdp, robust, beta, temperature, policy)
        assert (errors <= bounds + 2e-9).all()
        floor = mdp.gamma * beta * temperature * math.log(robust.shape[1]) / (1 - mdp.gamma)
        assert bounds[-1] == pytest.approx(floor, abs=2e-9)


def test_nominal_evaluation_solves_the_linear_system():
    _, mdp, policy = problem(5)
    moves = np.einsum("szat,zy,tyb->szatyb", mdp.next_state, mdp.next_context, policy)
    size = mdp.reward.size
    exact = np.linalg.solve(
        np.eye(size) - mdp.gamma * moves.reshape(size, size), mdp.reward.ravel()
    )
    assert tabular.solve(mdp, 0.0, policy=policy).ravel() == pytest.approx(exact, abs=1e-8)


def test_softmin_is_the_boltzmann_mean_and_stays_finite():
    assert tabular.softmin(np.array([0, math.log(3)]), 1.0) == pytest.approx(math.log(3) / 4)
    assert tabular.softmin(np.array([1e4, -1e4]), 1e-3) == -1e4


@pytest.mark.parametrize("beta", [0.0, 0.1, 0.2, 0.3])
def test_inventory_order_is_the_robust_newsvendors(beta):
    mdp = tabular.inventory_mdp(0.9)
    sells = 1 - np.cumsum(mdp.next_context[0])  # the chance that one more loaf is sold
    order = np.sum(0.9 * (1 - beta) * sells > 0.7)
    assert (tabular.solve(mdp, beta).argmax(-1) == order).all()


def test_script_prints_and_plots_without_torch_or_mujoco():
    output = python("-m", "tabular_robust_vi", env=without("torch", "mujoco"))
    assert output.count(" yes\n") == 8 and Path("tabular_errors.png").stat().st_size > 10_000


def test_script_fails_if_the_bound_does(monkeypatch):
    monkeypatch.setattr(
        tabular, "softmin", lambda values, temperature: values.min(-1) + 9 * temperature
    )
    with pytest.raises(SystemExit, match="bound failed"):
        tabular.main(tabular.Args())


@pytest.mark.parametrize(
    "settings",
    [
        {"beta": math.nan},
        {"gamma": 1.0},
        {"softmin_temperature": 0.0},
        {"states": 0},
        {"plot": Path("a/b.png")},
    ],
)
def test_bad_input_is_named(settings):
    with pytest.raises(SystemExit, match="--" + next(iter(settings)).replace("_", "-")):
        tabular.main(tabular.Args(**settings))


@pytest.mark.parametrize("seed", range(4))
def test_iterates_equal_repeated_backups(seed):
    _, mdp, policy = problem(seed)
    expected = np.zeros_like(mdp.reward)
    for q in tabular.iterates(mdp, 0.3, 0.1, policy):
        assert q == pytest.approx(expected, abs=1e-9)
        expected = tabular.backup(mdp, expected, 0.3, 0.1, policy)
