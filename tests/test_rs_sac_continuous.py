"""RS-SAC's own maths, and the trainer against exact answers."""

import dataclasses
import itertools
import math

import by_hand
import numpy as np
import pytest
import torch
from scipy.special import softmax
from support import assert_same_run, checkpoint, random_problem, train
from toy_tasks import TwoContexts

import rs_sac_continuous as rs
import tabular_robust_vi as tabular
from rs_tools.policy import load_policy


def box(size):
    return np.array([[-1.0] * size, [1.0] * size])


def test_softmin_is_finite_at_large_values_and_low_temperature():
    values = torch.tensor([[1e4, -1e4, 0.0], [1e4, 1e4 + 1, 1e4 + 2], [-1e4, -1e4, -1e4]])
    assert rs.softmin(values, 1e-3).tolist() == [-1e4, 1e4, -1e4]


@pytest.mark.parametrize("temperature", [1e-3, 0.1, 1.0, 100.0])
def test_softmin_lies_within_its_bound_of_the_minimum(temperature):
    values = torch.randn(500, 7, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    excess = rs.softmin(values, temperature) - values.amin(-1)
    assert excess.min() >= 0 and excess.max() <= temperature * math.log(7)


@pytest.mark.parametrize(
    "rows, samples, size", [(8, 4, 1), (8, 8, 2), (1, 4, 1), (8, 1, 1), (1, 1, 3)]
)
def test_batched_target_equals_a_plain_loop(rows, samples, size):
    args = rs.Args(beta=0.3, robust_fraction=1, context_radius=0.4, context_samples=samples)
    args.batch_size, args.hidden_size, args.softmin_temperature = rows, 16, 0.6
    agent, batch, noise = random_problem(rs, args)
    agent.context, args.total_timesteps = (box(size), [*range(5 - size, 5)]), 1
    torch.manual_seed(1)
    candidates = rs.candidate_contexts(batch.next_observation[:, -size:], box(size), args)
    torch.manual_seed(1)
    target, gap = rs.robust_target(agent, batch, noise, 0.9, args)

    expected, gaps = [], []
    for row, observation in enumerate(batch.next_observation.numpy()):
        swapped = [np.append(observation[:-size], z) for z in candidates[row].numpy()]
        nominal, *values = (
            by_hand.soft_value(agent, agent.target_critics, one, noise[row].numpy())
            for one in [observation, *swapped]
        )
        worst = softmax(-np.array(values) / 0.2) @ values  # the reward scale is 3
        expected.append(by_hand.target(batch, row, 0.7 * nominal + 0.3 * worst, 0.9))
        gaps.append(nominal - worst)
    assert target.shape == (rows,)
    assert target.tolist() == pytest.approx(expected, abs=1e-4)
    assert gap.item() == pytest.approx(np.mean(gaps), abs=1e-4)


@pytest.mark.parametrize("beta, fraction", [(0.1, 0.125), (0.1, 0.3), (0.6, 0.125), (1.0, 0.5)])
def test_subsampled_target_is_unbiased(beta, fraction):
    """Over all rotations of a batch, each row takes each place once: an exact expectation."""
    args = rs.Args(beta=beta, robust_fraction=fraction, context_radius=1, context_samples=2)
    args.batch_size, args.hidden_size = 12, 16
    agent, batch, noise = random_problem(rs, args)
    agent.context, args.total_timesteps = (box(1), [4]), 1
    full, _ = rs.robust_target(
        agent, batch, noise, 0.9, dataclasses.replace(args, robust_fraction=1)
    )
    nominal, _ = rs.robust_target(agent, batch, noise, 0.9, dataclasses.replace(args, beta=0))
    targets = []
    for shift in range(12):
        rolled = rs.Batch(*(part.roll(shift, 0) for part in batch))
        targets.append(
            rs.robust_target(agent, rolled, noise.roll(shift, 0), 0.9, args)[0].roll(-shift)
        )
    assert (full - nominal).abs().max() > 0.01
    torch.testing.assert_close(torch.stack(targets).mean(0), full)


@pytest.mark.parametrize("size", [1, 2, 3, 40])
def test_candidates_reach_the_corners_and_the_inside_but_never_leave_the_radius(size):
    torch.manual_seed(0)
    context = 2 * torch.rand(200, size) - 1
    candidates = rs.candidate_contexts(context, box(size), rs.Args(context_radius=0.25))
    low, high = (context - 0.5).clamp(min=-1)[:, None], (context + 0.5).clamp(max=1)[:, None]
    place = (candidates - low) / (high - low)
    assert place.min() == 0 and place.max() == 1
    assert (((place > 0) & (place < 1)).all(-1).sum(1) >= 2).all()
    assert (((place == 0) | (place == 1)).all(-1).sum(1) >= min(2**size, 8)).all()
    for corner in itertools.product([0, 1], repeat=size) if size <= 3 else []:
        assert (place == torch.tensor(corner)).all(-1).any(1).all()


def test_beta_zero_is_bit_identical_to_sac():
    train("rs", "rs", beta=0.0, total_timesteps=400)
    train("sac", "sac", total_timesteps=400)
    assert checkpoint("rs")["agent"]["updates"] == 301
    assert_same_run("rs", "sac")


EXACT = {"hidden_size": 64, "batch_size": 128, "learning_starts": 30_000, "total_timesteps": 33_000}
EXACT |= {"context_radius": 1.0}  # the slides' operator
EXACT |= {"policy_frequency": 1}  # or so short a run would end before the actor arrives


@pytest.mark.parametrize(
    "task, beta, optimum",
    [
        ({"size": 1, "gain": 1e-4, "offset": 20e-4}, 0.25, [0.35]),
        ({"size": 2, "gain": 1e4}, 0.25, [0.35, -0.29]),
        ({"size": 1}, 0.0, [0.8]),
    ],
)
def test_trainer_finds_the_closed_form_optimum_in_any_units(task, beta, optimum):
    """The last case shortens the discount as beta 0.25 would, and gets a different answer."""
    train(env_kwargs=task, beta=beta, gamma=0.8 if beta else 0.6, **EXACT)
    observations = np.random.default_rng(0).uniform(-0.9, 0.9, (200, 2 * len(optimum)))
    errors = np.abs(load_policy("run")(observations) - optimum)
    assert errors.mean(0).max() < 0.04 * 2


def test_learned_q_matches_value_iteration():
    points = np.linspace(-1, 1, 41)
    s, z, a = np.meshgrid(points, [-1.0, 1.0], points, indexing="ij")
    moves = np.broadcast_to(np.eye(41), (41, 2, 41, 41))
    mdp = tabular.MDP(TwoContexts.reward(s, z, a), moves, TwoContexts.NEXT_CONTEXT, 0.6)
    robust, nominal = tabular.solve(mdp, 0.3, 0.01), tabular.solve(mdp, 0.0)

    settings = EXACT | {"beta": 0.3, "gamma": 0.6, "context_samples": 2}
    settings |= {"softmin_temperature": 0.01, "autotune": False, "alpha": 1e-3}
    settings |= {"q_lr": 5e-4, "robust_fraction": 1.0}  # steady critics
    agent = train(env_id="toy_tasks:TwoContexts", **settings)
    inputs = torch.tensor(np.stack([s, z, a], -1)).float()
    values = agent.reward_scale * agent.critics(inputs[..., :2], inputs[..., 2:])
    learned = values.mean(0).detach().numpy()
    error = np.abs(learned - robust).mean()
    assert error < 0.02 * np.ptp(robust)
    assert error < np.abs(nominal - robust).mean() / 5
