import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import envs_context as envs

TASKS = ["HalfCheetah-acc", "Hopper-acc", "Ant-cross", "Inventory"]


def contexts(env_id, settings, steps=3, seeds=40):
    """[seeds, steps + 1] contexts met by a policy that does nothing."""
    env, seen = envs.make_env(env_id, settings), []
    for seed in range(seeds):
        rest = np.zeros(env.action_space.shape)
        seen.append([env.reset(seed=seed)[0][-1], *(env.step(rest)[0][-1] for _ in range(steps))])
    return np.array(seen)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
@pytest.mark.parametrize("env_id", TASKS)
def test_task_passes_gymnasiums_checker(env_id):
    check_env(gym.make(env_id).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("env_id", TASKS)
def test_grids_are_disjoint_and_every_cell_reaches_the_agent(env_id):
    env = gym.make(env_id)
    cells = envs.grid_cells(env, "validation") + envs.grid_cells(env, "test")
    seen = {contexts(env_id, cell, seeds=3).tobytes() for cell in cells}
    assert len(seen) == len(cells) >= 8


@pytest.mark.parametrize("env_id", TASKS[:3])
def test_episodes_start_anywhere_in_z(env_id):
    space, starts = envs.context_space(gym.make(env_id)), contexts(env_id, {}, 0, 200)
    assert np.histogram(starts, 10, (space.low[0], space.high[0]))[0].min() > 5


def test_lead_speed_has_the_stated_drift_and_noise():
    speeds = contexts("Hopper-acc", {"mu": -1.0, "sigma": 0.1}, seeds=300)
    changes = np.diff(speeds[(speeds[:, 0] > 0.4) & (speeds[:, 0] < 1.9)])
    assert changes.mean() == pytest.approx(-0.032, rel=0.1)
    assert changes.std() == pytest.approx(0.1 * 0.032**0.5, rel=0.1)


def test_obstacle_is_drawn_afresh_from_its_normal():
    places = contexts("Ant-cross", {"mu": 0.5, "sigma": 0.3}, steps=10)[:, 1:]
    assert (places.mean(), np.diff(places).std()) == pytest.approx((0.5, 0.3 * 2**0.5), rel=0.1)


def test_gap_follows_the_current_speeds_saturates_and_ends_in_a_collision():
    env, rest = gym.make("HalfCheetah-acc", mu=5.0), np.zeros(6)
    *_, gap, lead_speed = env.reset(seed=0)[0]
    observation, reward, _, _, info = env.step(rest)
    assert observation[-2] == pytest.approx(gap + (lead_speed - info["speed"]) * 0.05)
    assert reward == pytest.approx(info["speed"] + 0.5)
    assert [env.step(rest) for _ in range(100)][-1][0][-2] == 6.0
    env.unwrapped.gap, env.unwrapped.context = -0.1, 0.0
    _, reward, terminated, _, info = env.step(rest)
    assert terminated and info["collision"] and not info["fall"]
    assert reward == pytest.approx(0.5 - 8 * 0.8, abs=0.05)


@pytest.mark.parametrize(
    "env_id, height, turn", [("HalfCheetah-acc", 1, [2]), ("Ant-cross", 2, [4])]
)
def test_a_robot_on_its_back_has_fallen(env_id, height, turn):
    env = gym.make(env_id)
    env.reset(seed=0)
    pose = env.unwrapped.robot.data.qpos
    pose[height] += 1
    pose[turn] = np.pi
    *_, terminated, _, info = env.step(np.zeros(env.action_space.shape))
    assert terminated and info["fall"] and not info["collision"]


@pytest.mark.parametrize("obstacle, touches", [(0.3, True), (1.2, False)])
def test_ant_collides_only_near_the_obstacle(obstacle, touches):
    env = gym.make("Ant-cross")
    env.reset(seed=0)
    task = env.unwrapped
    task.robot.data.qpos[:2], task.context = (task.LINE, 0), obstacle
    assert env.step(np.zeros(8))[2] == touches


@pytest.mark.parametrize(
    "lead_time, stocks, profits",
    [
        (0, [2, 3.5, 1, 2], [-0.55, 2.9, -0.2, 2.0]),
        (1, [2, 0.5, 3, 1.5], [-0.55, -0.7, 0.95, 1.4]),
        (3, [2, 0.5, 0, 0], [-0.55, -0.7, -1.4, -0.4]),
    ],
)
def test_inventory_matches_a_hand_worked_case(lead_time, stocks, profits):
    """Demand is 1, 4, 2, 2 and orders are 3, 1, 2, 0, from a stock of 2. Half spoils."""
    costs = {"unit_cost": 0.5, "holding_cost": 0.1, "lost_sale_cost": 0.2, "spoilage": 0.5}
    task = envs.Inventory(lead_time=lead_time, **costs)
    task.reset(seed=0)
    task.demand[task.day : task.day + 4], task.context, task.stock = [1, 4, 2, 2], 1, 2
    task.under_way = envs.deque([0.0] * lead_time)
    steps = [task.step(np.array([order])) for order in (3, 1, 2, 0)]
    assert [info["stock"] for *_, info in steps] == pytest.approx(stocks)
    assert [reward for _, reward, *_ in steps] == pytest.approx(profits)


def test_inventory_observes_the_true_weekday_and_recent_demand():
    dates, values = envs.shipped_demand()["steak"]
    task = envs.Inventory("steak", period="validation")
    task.reset(seed=0)
    observation, day = task.step(np.ones(1))[0], task.day
    assert observation[1:8].argmax() == dates[day].item().weekday()
    expected = values[day - 7 : day].mean(), values[day - 28 : day].mean(), values[day]
    assert observation[8:] == pytest.approx(np.array(expected) / values[:459].mean())


def test_inventory_learns_nothing_from_later_periods_and_never_clips_them(monkeypatch):
    dates, values = envs.shipped_demand()["steak"]
    before = contexts("Inventory", {"series": "steak", "days": 458}, 458, 1)
    changed = np.where(np.arange(len(values)) < 459, values, 1000.0)
    monkeypatch.setattr(envs, "shipped_demand", lambda: {"steak": (dates, changed)})
    assert np.array_equal(contexts("Inventory", {"series": "steak", "days": 458}, 458, 1), before)
    later = envs.Inventory("steak", period="test")
    assert later.context_space.high[0] == before.max()
    assert later.reset(seed=0)[0][-1] == pytest.approx(1000 / values[:459].mean())


def test_all_22_shipped_series_are_daily_without_gaps():
    series = envs.shipped_demand()
    assert len(series) == 22
    assert all((np.diff(dates).astype(int) == 1).all() for dates, _ in series.values())


def test_summary_weighs_cells_equally_and_keeps_nominal_apart():
    cells = [("nominal", "{}", 100), ("test", "a", 1), ("test", "a", 3), ("test", "b", 8)]
    rows = [dict(zip(("grid", "cell", "return"), cell, strict=True)) for cell in cells]
    assert envs.summarise(rows) == {"nominal": 100, "average": 5, "worst": 2}


def test_lower_case_false_is_false():
    assert envs.make_env("toy_tasks:Counter", {"terminates": "false"}).unwrapped.terminates is False
