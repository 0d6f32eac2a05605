"""Each baseline's target and loss against an independent calculation."""

import copy

import by_hand
import numpy as np
import pytest
import torch
from support import checkpoint, random_problem, train

import envs_context as envs
import sac_baselines as baselines


def problem(algo, rows=6):
    args = baselines.Args(
        gamma=0.9, algo=algo, batch_size=rows, hidden_size=16, pr_probability=0.3, sc_epsilon=0.2
    )
    agent, batch, noise = random_problem(baselines, args)
    adversary = baselines.Adversary(agent, 2, args) if algo == "pr" else None
    return args, agent, batch, noise, adversary


def slope_by_differences(agent, critics, observation, noise):
    def value(point):
        return by_hand.both_q(critics, point, by_hand.policy(agent.actor, point, noise)[0]).min()

    steps = 1e-6 * np.diag(agent.standardise.std.double().numpy())
    return sum(abs(value(observation + step) - value(observation - step)) / 2e-6 for step in steps)


@pytest.mark.parametrize("rows", [1, 6])
@pytest.mark.parametrize("algo", ["sac", "dr", "pr", "sc"])
def test_target_equals_a_plain_loop(algo, rows):
    args, agent, batch, noise, adversary = problem(algo, rows)
    torch.manual_seed(5)
    smoothing = np.clip(0.2 * torch.randn(rows, 2).numpy(), -0.5, 0.5)
    torch.manual_seed(5)
    with torch.no_grad():
        target = baselines.baseline_target(agent, batch, noise, 0.9, adversary, args)

    expected, critics = [], agent.target_critics
    for row, observation in enumerate(batch.next_observation.numpy()):
        value = by_hand.soft_value(agent, critics, observation, noise[row].numpy())
        if algo == "pr":
            action = by_hand.policy(adversary.actor, observation, 0)[0] + smoothing[row]
            value = (
                0.7 * value + 0.3 * by_hand.both_q(critics, observation, action.clip(-1, 1)).min()
            )
        if algo == "sc":
            value -= 0.2 * slope_by_differences(agent, critics, observation, noise[row].numpy())
        expected.append(by_hand.target(batch, row, value, args.gamma))
    assert target.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("algo", ["sac", "dr", "pr", "sc"])
def test_losses_and_the_actors_gradient_equal_a_plain_calculation(algo):
    args, agent, batch, _, adversary = problem(algo)
    before = copy.deepcopy((agent, adversary))
    torch.manual_seed(5)
    metrics = baselines.update(agent, batch, True, adversary, args)

    old, old_adversary = before
    old.standardise.observe(batch.observation)
    scale = batch.reward.square().mean().sqrt().item()  # about 0, since an episode ends
    batch = batch._replace(reward=batch.reward / scale)
    torch.manual_seed(5)
    next_noise, noise = torch.randn(2, 6, 2)
    target = baselines.baseline_target(old, batch, next_noise, 0.9, old_adversary, args)
    target = target.detach().numpy()
    old.critics.level += 0.05 * (target.mean() - old.critics.level)
    pairs = zip(batch.observation.numpy(), batch.action.numpy(), strict=True)
    values = np.array([by_hand.both_q(old.critics, *pair) for pair in pairs])
    assert metrics["losses/qf_loss"].item() == pytest.approx(
        np.mean((scale * (values.T - target)) ** 2), 1e-4
    )

    def actor_loss():  # the old actor meets the critics as they are after their step
        total = 0
        for row in zip(batch.observation.numpy(), noise.numpy(), strict=True):
            total -= by_hand.soft_value(old, agent.critics, *row)
            total += 0.2 * slope_by_differences(old, agent.critics, *row) if algo == "sc" else 0
        return total / 6

    assert metrics["losses/actor_loss"].item() == pytest.approx(scale * actor_loss(), abs=1e-4)
    bias, gradient = old.actor.double().head.bias.data, []
    for index in range(4):
        bias[index] += 1e-4
        above = actor_loss()
        bias[index] -= 2e-4
        gradient.append((above - actor_loss()) / 2e-4)
        bias[index] += 1e-4
    first_moment = agent.actor_optimiser.mean5  # a tenth of the head bias's gradient
    assert (10 * first_moment).tolist() == pytest.approx(gradient, abs=1e-4)


def test_adversary_lowers_q_and_changes_nothing_else():
    _, agent, batch, _, adversary = problem("pr")
    before, observations = copy.deepcopy(agent.state_dict()), batch.observation.numpy()
    actions = [by_hand.policy(adversary.actor, one, 0)[0] for one in observations]
    values = [
        by_hand.both_q(agent.critics, *row).min() for row in zip(observations, actions, strict=True)
    ]
    assert adversary.loss(agent, batch.observation).item() == pytest.approx(
        np.mean(values), abs=1e-5
    )
    for _ in range(50):
        adversary.optimiser.minimise(adversary.loss(agent, batch.observation))
    assert adversary.loss(agent, batch.observation) < np.mean(values) - 0.01
    torch.testing.assert_close(agent.state_dict(), before, rtol=0, atol=0)


def test_adversary_acts_with_its_probability_in_training_only_and_learns_every_11th_update(
    monkeypatch,
):
    monkeypatch.setattr(baselines.Adversary, "explore", lambda *_: np.array([0.125]))
    train("pr", pr_probability=0.25, total_timesteps=700, eval_episodes=1)
    saved = checkpoint("run")
    assert (saved["buffer"][100:, 2] == 0.125).float().mean() == pytest.approx(0.25, abs=0.05)
    assert saved["agent"]["adversary.optimiser.steps"] == len(range(110, 701, 11))
    assert not [name for name in np.load("run/policy.npz") if "adversary" in name]


@pytest.mark.parametrize("box, low, high", [({}, 0.2, 0.6), ({"mu": (-0.7, -0.3)}, -0.7, -0.3)])
def test_domain_randomisation_draws_from_its_box_at_each_reset(box, low, high):
    train("dr", dr_box=box, total_timesteps=600, learning_starts=590)
    means = checkpoint("run")["buffer"][:, -1].view(-1, 3).mean(1)  # of z', in each episode
    assert low - 0.1 < means.min() < low + 0.05 and high - 0.05 < means.max() < high + 0.1


def test_domain_randomisation_of_inventory_stays_in_the_training_period():
    args = baselines.Args(algo="dr", env_id="Inventory")
    env = baselines.DomainRandomisation(envs.make_env("Inventory", {}), args)
    env.reset(seed=0)
    assert env.box == {"demand_scale": (0.4, 1.6)} and env.unwrapped.first_day == 0


@pytest.mark.parametrize("algo", ["pr", "sc"])
def test_compiled_baseline_equals_eager(algo, capsys):
    args, agent, batch, _, adversary = problem(algo, 16)
    outcomes = []
    for update in (baselines.update, baselines.compiled(baselines.update, args, {})):
        learner, opponent = copy.deepcopy((agent, adversary))
        torch.manual_seed(1)
        metrics = [update(learner, batch, True, opponent, args) for _ in range(3)]
        outcomes.append((metrics, learner.state_dict()))
    assert "eagerly" not in capsys.readouterr().out
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-4)
