"""The race against the peers: what it runs, keeps and compares."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from support import ROOT

from envs_context import RunError

sys.path.insert(0, str(ROOT / "benchmarks"))
import race
from score import SEEDS, score

POINTS = {race.OURS: 50, "SAC": 10, "SAC, our sizes": 20, "CrossQ": 5, "CrossQ, our sizes": 70}


@pytest.fixture
def started(monkeypatch):
    """The runs that the race starts, which only hand back their POINTS."""
    cases = []

    def run(core, env_id, name, seed):
        cases.append((env_id, name, seed))
        points = POINTS.get(name, 900) + race.SEEDS.index(seed)
        return {"score": points}, pd.DataFrame({"seconds": [20, 40], "return": [0, points]})

    Path("docs").mkdir()
    monkeypatch.setattr(race, "ROOT", Path.cwd())
    monkeypatch.setattr(race, "RESULTS", Path("results"))
    monkeypatch.setattr(race, "run", run)
    monkeypatch.setattr(race, "processor", lambda: "one")
    return cases


def test_we_are_compared_with_the_best_peer(started):
    race.main(env_ids=("Hopper-v5",))
    line = race.table(race.counted(race.read("scores"))).loc["Hopper-v5"]
    assert line[[race.OURS, "ours - best peer", "heats", race.LONG]].tolist() == [51, -20, 3, 901]
    assert len(started) == 18 and Path("docs/race.png").exists()


def test_a_heat_counts_only_when_one_processor_has_run_all_of_it(started, monkeypatch):
    race.main(env_ids=("Hopper-v5",))
    kept = race.read("scores").query("contender != 'CrossQ' or seed != 9003")
    kept.loc[(kept.seed == 9003) & (kept.contender == race.OURS), "score"] = 10**6
    kept.to_csv("results/scores.csv", index=False)
    monkeypatch.setattr(race, "processor", lambda: "other")
    race.main(("CrossQ",), ("Hopper-v5",))
    line = race.table(race.counted(race.read("scores"))).loc["Hopper-v5"]
    assert line[[race.OURS, "CrossQ", "heats"]].tolist() == [50.5, 5.5, 2]
    race.main(env_ids=("Hopper-v5",))
    assert sorted(started[18:]) == [("Hopper-v5", name, 9003) for name in sorted(POINTS)]
    assert race.table(race.counted(race.read("scores"))).loc["Hopper-v5", race.OURS] == 51


def test_only_deleted_rows_run_again(started):
    race.main(env_ids=("Pusher-v5",))
    assert len(started) == 15
    kept = race.read("scores").query("contender != 'ours' or seed != 9002")
    assert race.table(race.counted(kept)).heats["Pusher-v5"] == 2
    kept.to_csv("results/scores.csv", index=False)
    race.main(env_ids=("Pusher-v5",))
    assert started[15:] == [("Pusher-v5", race.OURS, 9002)]
    assert len(race.read("curves")) == 2 * 15


def test_runs_of_an_unfinished_heat_are_kept_but_give_no_table(started):
    with pytest.raises(RunError, match="no heat"):
        race.main(("SAC",), ("Hopper-v5",))
    assert len(race.read("scores")) == 3 and not Path("docs/race.png").exists()


def test_a_curve_weighs_every_seed_at_every_time_and_ends_at_the_limit():
    points = [(1, 20, 0), (2, 60, 100), (1, 60, 10), (1, 120, 30), (2, 320, 999)]
    curves = pd.DataFrame(points, columns=["seed", "seconds", "return"])
    curves = curves.assign(cpu="one", env_id=race.TASKS[0], contender=race.OURS)
    line = race.figure(curves.assign(score=0), curves).axes[0].lines[0]
    assert line.get_xydata().tolist() == [[1, 55], [2, 65]]


def test_an_unknown_contender_is_refused(started):
    with pytest.raises(RunError, match="must be among"):
        race.main(("ours", "TD3"))
    assert not started


def test_score_is_the_mean_return_of_whole_episodes():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("Hopper-v5"))
    for seed in SEEDS:
        env.reset(seed=seed)
        while not any(env.step(np.ones(3))[2:4]):
            pass
    assert score(lambda _: np.ones(3), "Hopper-v5") == pytest.approx(np.mean(env.return_queue))
