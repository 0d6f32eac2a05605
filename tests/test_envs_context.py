from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import write_series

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
    cells = envs.grid_cells(env_id, {}, "validation") + envs.grid_cells(env_id, {}, "test")
    seen = {contexts(env_id, cell, seeds=3).tobytes() for cell in cells}
    assert len(seen) == len(cells) >= 8


@pytest.mark.parametrize("env_id", TASKS[:3])
def test_episodes_start_anywhere_in_z(env_id):
    space, starts = gym.make(env_id).unwrapped.context_space, contexts(env_id, {}, 0, 200)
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
    assert reward == pytest.approx(0.5 + (1 + 0.1 / 2) - 8 * 0.6, abs=0.05)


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


@pytest.mark.parametrize("lead_time", [0, 3, 6, 9])
def test_inventory_observes_the_true_weekday_and_recent_demand(lead_time):
    dates, values = envs.shipped_demand()["steak"]
    task = envs.Inventory("steak", period="validation", lead_time=lead_time)
    task.reset(seed=0)
    observation, day = task.step(np.ones(1))[0], task.day
    assert observation[-11:-4].argmax() == dates[day].item().weekday()
    alike = [values[past] for past in range(day) if (day + 1 + lead_time - past) % 7 == 0][-8:]
    parts = values[day - 7 : day], values[day - 28 : day], alike, values[day]
    assert observation[-4:] == pytest.approx([np.mean(x) / values[:459].mean() for x in parts])


def test_scale_spread_scales_whole_episodes_and_widens_z():
    plain, spread = (contexts("Inventory", {"scale_spread": s}, seeds=999) + 1e-12 for s in (1, 2))
    factors = (spread / plain)[(plain > 0.01).all(1)]
    assert factors.std(1).max() < 1e-9
    assert (factors.min(), np.median(factors), factors.max()) == pytest.approx((0.5, 1, 2), rel=0.1)
    assert spread.max() <= envs.Inventory(scale_spread=2).context_space.high[0]


def test_a_cleaned_file_is_the_same_task_as_the_shipped_series():
    write_series("steak.csv", *envs.shipped_demand()["steak"])
    one, other = (envs.Inventory(name).reset(seed=0)[0] for name in ("steak", "steak.csv"))
    assert np.array_equal(one, other)


def test_a_monthly_series_observes_the_month():
    months = np.arange("2020-03", "2024-01", dtype="datetime64[M]").astype("datetime64[D]")
    write_series("months.csv", months, range(1, 47))
    observation = envs.Inventory("months.csv", "all").reset(seed=0)[0]
    assert observation[1:-4].tolist() == np.eye(12)[2].tolist()


@pytest.mark.parametrize(
    "times", [[5, 7, 9], np.datetime64("2024-01-01T10:00") + np.arange(0, 6, 2).astype("m8[s]")]
)
def test_a_speed_log_drives_the_lead_car_scaled_to_z_and_its_end_is_a_time_limit(times):
    write_series("log.csv", times, [0, 30, 15])
    env = envs.make_env("HalfCheetah-acc", {"series": "log.csv"})
    steps = [(e.observation[-1], e.terminated) for e in envs.play(env, lambda _: np.zeros(6), 0)]
    speeds, terminated = np.array(steps).T
    top = envs.context_of(env)[0].max()
    assert len(speeds) in (80, 81) and not terminated.any()
    assert speeds[[19, 39, 59, 79]] == pytest.approx(top * np.array([0.5, 1, 0.75, 0.5]))
    drifting = contexts("HalfCheetah-acc", {"series": "log.csv", "mu": 1.0}, 4, 1)
    assert drifting[0, -1] == pytest.approx(speeds[3] + 0.2)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("date;sales\n2024-01-01;3\n2024-01-02;4\n", "rs_tools.traces"),
        ("time,value\n0,1\n1,\n2,1\n", "--gaps"),
        ("time,value\n0,1\n1,-1\n", "not a clean series"),
        ("time,value\n1,1\n0,1\n", "not a clean series"),
        ("time,value\n0,1\n1,1\n", "too short"),
        ("time,value\n" + "".join(f"{t * t},1\n" for t in range(20)), "uneven steps"),
        ("time,value\n" + "".join(f"{t},0\n" for t in range(20)), "no demand"),
        ("", "not a clean series"),
    ],
)
def test_a_series_that_is_not_clean_is_refused(text, cause):
    Path("series.csv").write_text(text)
    with pytest.raises(envs.RunError, match=cause):
        envs.make_env("Inventory", {"series": "series.csv"})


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
