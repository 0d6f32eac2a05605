"""The early updates, the reward scale and the average actor."""

import by_hand
import numpy as np
import pytest
import torch
from support import METHODS, assert_same_run, checkpoint, log_rows, random_problem, train

import rs_sac_continuous as rs
import sac_baselines as baselines
from rs_tools.policy import load_policy


def discounts(updates, **settings):
    args = rs.Args(**{"total_timesteps": 100_000, "first_horizon": 50} | settings)
    return [rs.schedule(torch.tensor(n), args)[0].item() for n in updates]


@pytest.mark.parametrize("horizons", [(50, 100, 200), (2, 20, 200), (200, 200, 200)])
def test_horizon_grows_geometrically_from_the_first(horizons):
    gammas = discounts([0, 10_000, 20_000], gamma=0.995, first_horizon=horizons[0])
    assert [1 / (1 - gamma) for gamma in gammas] == pytest.approx(horizons, rel=1e-4)


@pytest.mark.parametrize(
    ("env_id", "flag", "horizon"),
    [("Hopper-acc", None, 20), ("Hopper-acc", 50, 50), ("Inventory", None, 100)],
)
def test_first_horizon_is_the_flags_or_the_tasks_or_a_hundred(env_id, flag, horizon):
    settings = {"learning_starts": 100, "total_timesteps": 110, "early_updates": 5}
    with pytest.raises(ZeroDivisionError), pytest.MonkeyPatch.context() as patch:
        save = rs.Run.save
        patch.setattr(rs.Run, "save", lambda *given, **state: save(*given, **state) or 1 / 0)
        train(env_id=env_id, gamma=0.999, first_horizon=flag, checkpoint_every=100, **settings)
    assert 1 / (1 - checkpoint("run")["losses"]["charts/gamma"]) == pytest.approx(horizon, 1e-4)


@pytest.mark.parametrize("gamma", [0.3, 0.95, 0.99, 0.9999, 1.0])
def test_discount_never_falls_nor_passes_gamma_and_ends_there_exactly(gamma):
    gammas = discounts([*range(0, 20_001, 250), 10**9], gamma=gamma)
    assert gammas == sorted(gammas) and gammas[-2:] == [np.float32(gamma)] * 2


@pytest.mark.parametrize("updates_per_step", [0.5, 1, 3])
def test_run_of_any_length_spends_its_last_third_at_gamma(updates_per_step):
    for steps in (10_001, 15_000, 19_999, 20_000, 29_000, 40_000, 69_999, 70_000, 10**6):
        settings = {"total_timesteps": steps, "updates_per_step": updates_per_step}
        two_thirds = (steps - 10_000) * updates_per_step * 2 // 3
        assert discounts([two_thirds], gamma=0.99, **settings) == [np.float32(0.99)]


def test_horizon_goes_on_from_where_a_run_stopped():
    settings = {"early_updates": 30, "first_horizon": 50}
    train(run_dir="whole", total_timesteps=220, **settings)
    with pytest.raises(ZeroDivisionError), pytest.MonkeyPatch.context() as patch:
        save = rs.Run.save
        patch.setattr(rs.Run, "save", lambda *given, **state: save(*given, **state) or 1 / 0)
        train(run_dir="probe", checkpoint_every=115, total_timesteps=200, **settings)
    gamma = checkpoint("probe")["losses"]["charts/gamma"]
    assert 1 / (1 - gamma) == pytest.approx(50 * 2**0.5, rel=1e-4)
    for steps in (200, 220):
        train(run_dir="probe", resume=True, total_timesteps=steps, **settings)
        assert checkpoint("probe")["losses"]["charts/gamma"] == np.float32(0.99)
    assert_same_run("whole", "probe")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("gain", [2.0**-14, 2.0**14])
def test_rewards_in_other_units_give_the_same_policy_and_logs_in_those_units(method, gain):
    """Powers of two leave no rounding, so the weights must be equal."""
    train(method, "plain")
    train(method, "scaled", env_kwargs={"gain": gain})
    np.testing.assert_equal(*(dict(np.load(f"{run}/policy.npz")) for run in ("plain", "scaled")))
    plain, scaled = (checkpoint(run)["losses"] for run in ("plain", "scaled"))
    powers = {"losses/qf_loss": 2, "charts/gamma": 0}
    assert scaled == {name: value * gain ** powers.get(name, 1) for name, value in plain.items()}


def test_alpha_and_temperature_that_are_given_are_in_the_tasks_units():
    for name, gain in ("plain", 1.0), ("scaled", 1024.0):
        given = {"alpha": 0.3 * gain, "softmin_temperature": 0.5 * gain, "autotune": False}
        train(run_dir=name, env_kwargs={"gain": gain}, **given)
    observations = np.random.default_rng(0).uniform(-1, 1, (50, 2))
    plain, scaled = (load_policy(run)(observations) for run in ("plain", "scaled"))
    np.testing.assert_allclose(plain, scaled, atol=1e-3)


@pytest.mark.parametrize(
    "rewards, ends, scale",
    [
        ([1, 5], False, 2),
        ([41, 45], False, 2),  # an offset changes nothing
        ([1, 7], True, 5),  # unless it can be lost
        ([3, 3], True, 3),
        ([0, 0], False, 1),
    ],
)
def test_reward_scale_by_hand(rewards, ends, scale):
    agent = rs.Agent(1, 1, rs.Args(hidden_size=2))
    reward, terminated = torch.tensor([rewards, [0, ends]]).float()
    agent.observe(rs.Batch(torch.zeros(2, 1), None, reward, terminated, None), rs.Args())
    assert agent.reward_scale.item() == pytest.approx(scale, rel=1e-3)


@pytest.mark.parametrize("steps, waits", [(100_000, 20_000), (70_000, 20_000), (69_999, 0)])
def test_adversary_waits_for_the_early_updates_if_a_third_of_the_run_is_left(steps, waits):
    def target(updates, **settings):
        args = rs.Args(total_timesteps=steps, hidden_size=8, **settings)
        agent, batch, noise = random_problem(rs, args)
        agent.context, agent.updates = (np.array([[-1.0], [1.0]]), [4]), torch.tensor(updates)
        return rs.robust_target(agent, batch, noise, 0.9, args)[0]

    assert torch.equal(target(waits), target(0, early_updates=0))
    assert torch.equal(target(0), target(0, beta=0)) == bool(waits)


@pytest.mark.parametrize("module", [rs, baselines])
@pytest.mark.parametrize(
    "updates, actions, share", [(0, 4, 1 / 16), (0, 8, 1 / 4), (19_999, 17, 1 / 4), (20_000, 8, 0)]
)
def test_early_values_lose_a_share_of_the_critics_disagreement(module, updates, actions, share):
    args = module.Args(total_timesteps=100_000, hidden_size=8, batch_size=4)
    agent, batch, noise = random_problem(module, args, actions=actions)
    agent.updates, critics = torch.tensor(updates), agent.target_critics
    values = module.soft_value(agent, batch.observation, noise, args)
    for value, observation, own in zip(values, batch.observation, noise, strict=True):
        action = by_hand.policy(agent.actor, observation.numpy(), own.numpy())[0]
        gap = np.ptp(by_hand.both_q(critics, observation.numpy(), action))
        plain = by_hand.soft_value(agent, critics, observation.numpy(), own.numpy())
        assert value.item() == pytest.approx(plain - share * gap, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("updates, entropy", [(0, 0), (19_999, 0), (20_000, -3)])
def test_alpha_steers_towards_an_entropy_of_zero_and_then_the_target(updates, entropy):
    settings = {"total_timesteps": 100_000, "gamma": 0.99, "first_horizon": 20}
    args = baselines.Args(hidden_size=8, target_entropy=-3, **settings)
    agent, batch, noise = random_problem(baselines, args)
    agent.updates = torch.tensor(updates)
    baselines.gradients(agent, batch, torch.stack([noise, noise]), True, args)
    surplus = -agent.actor(batch.observation, noise)[1].mean().item() - 2 * entropy
    assert agent.log_alpha.grad.item() == pytest.approx(0.1 * surplus, rel=1e-4)


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Hopper-v5", "Ant-v5"])
def test_first_random_actions_have_one_mean_length_in_any_dimension(env_id):
    agent = train("sac", env_id=env_id, total_timesteps=500, learning_starts=600)
    size, rows = len(agent.standardise.mean), checkpoint("run")["buffer"]
    assert rows[:, size : -size - 2].square().sum(1).mean() == pytest.approx(1 / 3, rel=0.15)


def test_first_layers_weights_do_not_shrink_with_many_inputs():
    largest = [rs.network(inputs, 128, 1)[0].weight.max().item() for inputs in (4, 25, 400)]
    assert largest == pytest.approx([0.5, 0.2, 0.2], rel=0.03)


def test_small_returns_print_with_their_digits(capsys):
    train(env_kwargs={"gain": 1e-6}, eval_episodes=1)
    printed = float(capsys.readouterr().out.split("worst ")[1])
    assert printed == pytest.approx(log_rows("run")[-1]["eval/worst_return"], rel=1e-4)


def test_saved_policy_is_the_moving_average_of_the_actor():
    average, last = 0, 0
    for updates in range(1, 26):  # an update begins by taking in the actor of the one before
        average += np.clip(10 / max(updates - 1, 1), 0.4, 1) * (last - average)
        settings = {"total_timesteps": 99 + updates, "average_rate": 0.4, "resume": updates > 1}
        last = train(**settings).actor.network[-1].bias.detach().numpy()
    saved = np.load("run/policy.npz")["network.6.bias"]
    assert saved == pytest.approx(average, abs=1e-6) and saved != pytest.approx(last, abs=1e-4)
