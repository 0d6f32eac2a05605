import numpy as np
import pytest
from support import write_series

import envs_context as envs
from rs_tools.backtest import ledger
from rs_tools.backtest.adjusted_rule import ENV_ID
from rs_tools.contract import check_contract

RULE = {"level_rate": 0.1, "weekday_rate": 0.03, "cover": 1.2}


def make(**settings):
    return envs.make_env(ENV_ID, RULE | {"series": "lamb"} | settings)


def adjusted(**settings):
    return make(period="all", **settings).env


def flat_week(**settings):
    """Demand is 10 a day, so the unit and the forecast are both 1, until it is 15 on day 40."""
    write_series("flat.csv", range(50), [10] * 40 + [15] + [10] * 9)
    return make(series="flat.csv", period="all", **settings)


def test_observation_and_reward_match_a_worked_case():
    episode = envs.Episode(flat_week(), 0, [np.ones(1)] * 39)
    assert episode.observation == pytest.approx([0.2, 0, 0, 0])
    # 0.2 is left: 0.06 spoils at 0.5 each, and 0.14 is kept at 0.02.
    assert episode.step(np.array([1.1])) == pytest.approx(-0.0328)
    assert episode.observation == pytest.approx([1.1 * 1.2 - 1, 0, 0, 0.5])
    # 1.5 - 1.32 goes unserved, which loses the margin of 0.5 and costs 0.1 more.
    assert episode.step(np.ones(1)) == pytest.approx(-0.18 * 0.6)
    assert episode.observation[1] == pytest.approx(0.25 * 0.5, rel=1e-3)


@pytest.mark.parametrize("lead_time", [0, 1, 9])
def test_a_factor_of_one_is_the_rule(lead_time):
    env = adjusted(lead_time=lead_time)
    policies = env.rule, env.ordering(lambda _: np.ones(1))
    rule, learner = (ledger.keep(env.task, policy, env.task.end) for policy in policies)
    assert learner.equals(rule)


def test_a_policy_orders_in_the_ledger_as_it_does_in_training():
    def policy(observation):
        return 1 + 0.1 * np.tanh(observation.sum(keepdims=True))

    env = adjusted(lead_time=2)
    episode, orders = envs.Episode(env, 0), []
    while not episode.over:
        episode.step(policy(episode.observation))
        orders.append(env.task.unit * episode.info["order"])
    assert ledger.keep(env.task, env.ordering(policy), env.task.end).order.tolist() == orders


@pytest.mark.parametrize("lead_time", [0, 3])
def test_keeps_the_context_contract(lead_time):
    check_contract(lambda: make(lead_time=lead_time), trials=8)


@pytest.mark.parametrize("day", [0, 1, 30, 70])
def test_a_days_demand_reaches_only_the_context_and_later_days(day):
    """Days `day` and 59 trade their demand, or a later day's grows, which keeps the unit."""
    demand = np.random.default_rng(day).integers(0, 30, 100).astype(float)
    changed = demand.copy()
    changed[day] += 7
    changed[59] -= 7 if day < 60 else 0
    seen = []
    for name, values in (("one.csv", demand + 7), ("other.csv", changed + 7)):
        write_series(name, range(100), values)
        env = make(series=name, period="all", lead_time=1)
        seen.append(envs.Episode(env, 0, [np.ones(1)] * day).observation)
    assert seen[0][:-1] == pytest.approx(seen[1][:-1])
    assert seen[0][-1] < seen[1][-1]


def test_a_long_pause_in_demand_keeps_everything_finite():
    write_series("pause.csv", range(400), [0] * 100 + [5] * 50 + [0] * 200 + [5] * 50)
    episode = envs.Episode(make(series="pause.csv", period="all"), 0, [np.ones(1)] * 400)
    assert episode.over and -1000 < episode.total_reward < 0


def test_scaled_demand_is_refused():
    with pytest.raises(envs.RunError, match="cannot be scaled"):
        make(demand_scale=2)
