"""Weights & Biases, with the real client, offline."""

import json
import types
from pathlib import Path

import pytest
import wandb
from support import HAS_EGL, SMALL, assert_same_run, flags, python, train

import envs_context as envs


def records(folder):
    text = python("-m", "wandb", "leet", "inspect", "--json", folder)
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def test_offline_run_holds_the_local_metrics_config_table_and_video_under_one_id():
    settings = SMALL | {"env_id": "Hopper-acc", "total_timesteps": 500, "eval_episodes": 1}
    python("-m", "rs_sac_continuous", *flags(**settings, run_dir="run", track=True))
    more = flags(resume=True, run_dir="run", total_timesteps=600, capture_video=HAS_EGL)
    python("-m", "rs_sac_continuous", *more)

    folders = sorted(Path("run/wandb").glob("offline-run-*"))
    run_id = json.loads(Path("run/config.json").read_text())["run_id"]
    assert [folder.name.split("-")[-1] for folder in folders] == [run_id, run_id]
    found = [record for folder in folders for record in records(folder)]
    tracked = [record["history"]["item"] for record in found if "history" in record]
    local = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    for row in local:
        assert any(row.items() <= other.items() for other in tracked), row
    assert {name for row in local for name in row} == {
        *("global_step", "charts/episodic_return", "charts/episodic_length", "charts/SPS"),
        *("losses/qf_loss", "losses/qf1_values", "losses/actor_loss", "losses/alpha"),
        *("charts/gamma",),
        *("robust/target_gap", "eval/nominal_return", "eval/average_return", "eval/worst_return"),
    }
    run = next(record["run"] for record in found if "run" in record)
    config = run["config"]["update"]
    assert (config["env_id"], config["exp_name"], config["beta"]) == ("Hopper-acc", "rs-sac", 0.1)
    assert run["run_group"].startswith("Hopper-acc rs-sac total_timesteps=500 ")
    (table,) = folders[1].rglob("*.table.json")
    assert len(json.loads(table.read_text())["data"]) == 10
    assert len(list(folders[1].rglob("*.mp4"))) == int(HAS_EGL)


def test_five_methods_have_five_names():
    names = set()
    for method in ("rs", "sac", "dr", "pr", "sc"):
        train(method, method, total_timesteps=101)
        names.add(json.loads(Path(method, "config.json").read_text())["args"]["exp_name"])
    assert names == {"rs-sac", "sac", "dr-sac", "pr-sac", "sc-sac"}


def test_runs_share_a_group_only_if_they_differ_in_seed_or_bookkeeping(monkeypatch):
    groups, long = [], {"mu": 0.1234567890123456, "scale": 1.234567890123456, "gain": 2}
    for name in ("define_metric", "log", "finish"):
        monkeypatch.setattr(wandb, name, lambda *_, **__: None)
    monkeypatch.setattr(wandb, "init", lambda group, **_: groups.append(group))
    cases = [{}, {"seed": 2, "checkpoint_every": 7}, {"beta": 0.2}, {"tau": 0.5}]
    cases += [{"env_kwargs": long}, {"env_kwargs": long, "tau": 0.5}]
    for index, settings in enumerate(cases):
        train(run_dir=f"run{index}", track=True, total_timesteps=101, **settings)
    assert groups[0] == groups[1] and len({*groups}) == 5
    assert " beta=0.2 " in groups[2] and max(map(len, groups)) <= 128


def test_missing_login_is_explained_before_any_work(monkeypatch):
    online = types.SimpleNamespace(settings=types.SimpleNamespace(mode="online"))
    monkeypatch.setattr(wandb, "setup", lambda: online)  # the real client stays offline
    monkeypatch.setattr(wandb, "login", lambda **_: False)
    with pytest.raises(envs.RunError, match="wandb login"):
        train(track=True)
    assert not Path("run").exists()


@pytest.mark.parametrize("broken", ["init", "log", "finish"])
def test_tracking_failure_never_loses_a_run(broken, monkeypatch, capsys):
    def fail(*_, **__):
        raise wandb.errors.CommError("the network is down")

    for name in ("init", "define_metric", "log", "finish"):
        monkeypatch.setattr(wandb, name, fail if name == broken else lambda *_, **__: None)
    train(track=True, eval_episodes=1)
    assert capsys.readouterr().out.count("the network is down") == 1
    train(run_dir="untracked", eval_episodes=1)
    assert_same_run("run", "untracked")
