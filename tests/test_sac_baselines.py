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
    sizes = {"batch_size": rows, "hidden_size": 16}
    args = baselines.Args(algo, gamma=0.9, first_horizon=100, total_timesteps=1, **sizes)
    args.pr_probability, args.sc_epsilon = 0.3, 0.2
    agent, batch, noise = random_problem(baselines, args)
    agent.adversary = baselines.Adversary(agent, 2, args)
    return args, agent, batch, noise, agent.adversary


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
        target = baselines.baseline_target(agent, batch, noise, 0.9, args)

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
    args, agent, batch, noise, _ = problem(algo)
    args.tau, old = 1.0, copy.deepcopy(agent)
    torch.manual_seed(5)
    metrics = baselines.gradients(agent, batch, torch.stack([-noise, noise]), True, args)

    old.target_critics.load_state_dict(old.critics.state_dict())
    old.standardise.observe(batch.observation)
    scale = batch.reward.square().mean().sqrt().item()  # about 0, since an episode ends
    batch = batch._replace(reward=batch.reward / scale)
    torch.manual_seed(5)
    target = baselines.baseline_target(old, batch, -noise, 0.9, args).detach().numpy()
    old.critics.level += 0.05 * (target.mean() - old.critics.level)
    pairs = zip(batch.observation.numpy(), batch.action.numpy(), strict=True)
    values = np.array([by_hand.both_q(old.critics, *pair) for pair in pairs])
    assert metrics["losses/qf_loss"].item() == pytest.approx(
        np.mean((scale * (values.T - target)) ** 2), 1e-4
    )

    def actor_loss():
        total = 0
        for row in zip(batch.observation.numpy(), noise.numpy(), strict=True):
            total -= by_hand.soft_value(old, agent.critics, *row)
            total += 0.2 * slope_by_differences(old, agent.critics, *row) if algo == "sc" else 0
        return total / 6

    assert metrics["losses/actor_loss"].item() == pytest.approx(scale * actor_loss(), abs=1e-4)
    bias, gradient = old.actor.double().network[-1].bias.data, []
    for index in range(4):
        bias[index] += 1e-4
        above = actor_loss()
        bias[index] -= 2e-4
        gradient.append((above - actor_loss()) / 2e-4)
        bias[index] += 1e-4
    assert agent.actor.network[-1].bias.grad.tolist() == pytest.approx(gradient, abs=1e-4)
    rows = zip(batch.observation.numpy(), noise.numpy(), strict=True)
    entropy = -np.mean([by_hand.policy(old.actor, *row)[1] for row in rows])
    assert agent.log_alpha.grad.item() == pytest.approx(0.1 * (entropy + 0.5 * 2), abs=1e-4)


def test_adversary_lowers_q_and_changes_nothing_else():
    _, agent, batch, _, adversary = problem("pr")
    before = copy.deepcopy({k: v for k, v in agent.state_dict().items() if "adversary" not in k})

    def value():
        rows = ((x, by_hand.policy(adversary.actor, x, 0)[0]) for x in batch.observation.numpy())
        return np.mean([by_hand.both_q(agent.critics, *row).min() for row in rows])

    first = value()
    for _ in range(100):
        adversary.learn(agent, batch.observation)
    assert value() < first - 0.01
    torch.testing.assert_close({k: agent.state_dict()[k] for k in before}, before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in agent.parameters())


def test_adversary_acts_with_its_probability_in_training_only_and_learns_every_11th_update(
    monkeypatch,
):
    monkeypatch.setattr(baselines.Adversary, "explore", lambda *_: np.array([0.125]))
    train("pr", pr_probability=0.25, total_timesteps=700, eval_episodes=1)
    saved = checkpoint("run")
    assert (saved["buffer"][100:, 2] == 0.125).float().mean() == pytest.approx(0.25, abs=0.05)
    assert saved["adversary_optimiser"]["state"][0]["step"] == len(range(110, 701, 11))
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
