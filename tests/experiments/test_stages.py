"""The comparison's stages in experiments/: what they train, keep, choose and print."""

import json
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT

from envs_context import RunError
from rs_tools.report.rows import COLUMNS, Rows

sys.path.insert(0, str(ROOT / "experiments"))
import ablate
import compare
import defaults
import qualify
import replicate
import stages
import tune
from stages import ALGOS, STEPS, Stage, Variant


@pytest.fixture(autouse=True)
def results_in_the_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "ROOT", tmp_path)


def invent(stage, variants, score):
    """Add rows in which each run's return is score(variant, seed), and twice that when nominal.

    A run's nominal distance is its seed. On the grid, odd seeds collide and seed 2 falls.
    """
    old, runs, episodes = stage.rows(), [], []
    for one, seed in ((one, seed) for one in variants for seed in stage.seeds):
        run = f"./{len(old.runs) + len(runs)}"
        runs.append([run, "finished", one.env_id, "{}", one.method, seed, json.dumps(one.flags)])
        cell = json.dumps({"period": "test", "demand_scale": 1.0})
        episodes.append([run, "nominal", "{}", 0, 2 * score(one, seed), 1, 0, 0, seed, 0])
        outcomes = [seed % 2, int(seed == 2), 0, 0]
        episodes.append([run, stage.eval_grid, cell, 0, score(one, seed), 1, *outcomes])
    runs, episodes = (
        pd.concat([getattr(old, name), pd.DataFrame(rows, columns=COLUMNS[name])])
        for name, rows in (("runs", runs), ("episodes", episodes))
    )
    Rows(runs, episodes, old.curves, old.traces).write(stages.ROOT / "results" / stage.name)


def invent_tuning():
    """The best discount is 0.97. PR's best is 0.2 on the cheetah, by a little, and else 0.01."""

    def score(one, seed):
        p, cheetah = one.flags.get("pr_probability"), one.env_id == "HalfCheetah-acc"
        if cheetah and p:
            return 1000 + 100 * (p == 0.2)
        return 10 + (one.flags["gamma"] == 0.97) + 5 * (p == 0.01)

    for heat in (["sac"], ["rs", "dr", "pr", "sc"]):
        runs = tune.TUNE.scores()
        trials = [tune.variants(env_id, algo, runs) for env_id in tune.DISCOUNTS for algo in heat]
        assert {len(trial) for trial in trials} == {6}
        invent(tune.TUNE, [one for trial in trials for one in trial.values()], score)


def test_a_stage_keeps_its_rows_and_does_not_train_them_again(monkeypatch):
    monkeypatch.setitem(STEPS, "Inventory", 120)
    flags = {"dr_box": tune.box("Inventory", 0.5), "learning_starts": 100}
    stage, variant = Stage("trial", (7,), "validation", 1), Variant("Inventory", "dr", flags)
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    stage.run([variant], stage.seeds)
    assert list(variant.among(stage.scores()).seed) == [7]
    assert Variant("Inventory", "dr", {"learning_starts": 99}).among(stage.scores()).empty
    shutil.rmtree("runs")
    stage.run([variant], stage.seeds)
    assert not Path("runs").exists()


def test_a_box_grows_from_the_nominal_setting_to_the_validation_range():
    assert tune.box("Hopper-acc", 1) == {"mu": [-1, 1], "sigma": [0.2, 3]}
    assert tune.box("Ant-cross", 0.5) == {"mu": [-0.5, 0.5], "sigma": [0.3, 0.65]}


def test_winners_share_sacs_discount_and_the_ant_gets_the_best_across_tasks():
    invent_tuning()
    runs = tune.TUNE.scores()
    chosen = {env_id: tune.winner(env_id, "pr", runs).flags for env_id in STEPS}
    assert chosen["HalfCheetah-acc"] == {"gamma": 0.97, "pr_probability": 0.2}
    assert chosen["Inventory"] == {"gamma": 0.97, "pr_probability": 0.01}
    assert chosen["Ant-cross"] == {"pr_probability": 0.01}  # by shares, not by raw returns
    with pytest.raises(RunError, match="unfinished"):
        tune.winner("Inventory", "pr", runs[(runs.seed == 211) | (runs.method == "sac")])


def invent_the_test(algos=ALGOS):
    """SAC's seeds earn 98 to 102, RS-SAC's a quarter more, and PR-SAC's a tenth more."""
    invent_tuning()
    runs = tune.TUNE.scores()
    winners = [tune.winner(env_id, algo, runs) for env_id in STEPS for algo in algos]
    factors = {"rs": 1.25, "pr": 1.1}
    invent(compare.TEST, winners, lambda one, seed: (97 + seed) * factors.get(one.algo, 1))


def printed_rows(capsys):
    """The cells of every printed row of a table, without their intervals."""
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    return [[re.sub(r" \[.*\]", "", cell).strip() for cell in x.split("|")[1:-1]] for x in lines]


def test_the_comparison_prints_its_tables_from_rows_alone(capsys):
    invent_the_test()
    compare.main(plot=Path("figure.png"))
    rows = printed_rows(capsys)
    assert ["Hopper-acc", "+6.4", "+25.0", "+25.0", "60; 60"] in rows
    assert ["Task", "RS-SAC", "SAC", "DR-SAC", "PR-SAC", "SC-SAC"] in rows
    assert ["Ant-cross", *(f"{x} (60%)" for x in (125, 100, 100, 110, 100))] in rows
    assert ["All, with SAC as 1", "1.25", "1.00", "1.00", "1.10", "1.00"] in rows
    assert ["Inventory", "demand_scale=1.0", "125 (60%)", "100 (60%)"] in [x[:4] for x in rows]
    assert ["Hopper-acc", "+2.8", "PR-SAC", "+13.6"] in rows
    seeds = ["98; 99; 100; 101; 102", "1; 2; 3; 4; 5", "0; 100; 0; 0; 0"]
    assert ["Hopper-acc", "SAC", *seeds] in rows
    assert ["RS-SAC", "250.00", "125.00"] in rows and Path("figure.png").stat().st_size


def test_a_method_is_shown_only_once_it_has_every_seed(capsys):
    invent_the_test(["rs", "sac"])
    invent(Stage("test", (1, 2, 3, 4), "test", 1), [Variant("Inventory", "dr")], lambda *_: 999)
    compare.main(algos=("rs", "sac"), plot=Path("figure.png"))
    assert ["Task", "RS-SAC", "SAC"] in printed_rows(capsys)


def test_each_ablation_changes_one_setting_and_is_set_beside_sac(capsys):
    invent_the_test(["rs", "sac"])
    best = tune.winner("Hopper-acc", "rs", tune.TUNE.scores())
    changed = ablate.changes(best).values()
    assert {len(one.flags.items() - best.flags.items()) for one in changed} == {1}
    invent(ablate.ABLATIONS, changed, lambda one, s: 97 + s - 10 * ("robust_fraction" in one.flags))
    ablate.main()
    rows = printed_rows(capsys)[2:]
    assert {row[-1] for row in rows} == {"4"}  # seeds 1 to 4 cover less than 5 m
    gains = {row[0]: row[1] for row in rows}
    assert (gains.pop("none"), gains.pop("robust_fraction=1.0")) == ("+25.0", "-10.0")
    assert list(gains.values()) == ["+0.0"] * 7


def test_the_replication_is_not_pooled_with_the_test(capsys):
    invent_the_test(["rs", "sac"])
    assert not set(replicate.REPLICATION.seeds) & {*compare.TEST.seeds, *tune.TUNE.seeds}
    pair = [tune.winner("Hopper-acc", algo, tune.TUNE.scores()) for algo in ("rs", "sac")]
    invent(replicate.REPLICATION, pair, lambda one, seed: seed * (0.9 if one.algo == "rs" else 1))
    replicate.main()
    assert printed_rows(capsys)[2][:2] == ["6 to 15", "-10.0"]


def test_the_defaults_are_set_beside_sac_at_the_same_discount(capsys):
    discounts = {"HalfCheetah-acc": 0.99, "Hopper-acc": 0.99, "Inventory": 0.3, "Ant-cross": 0.98}
    for env_id, gamma in discounts.items():
        ant = env_id == "Ant-cross"
        sacs = [Variant(env_id, "sac", {"gamma": x}) for x in (gamma, 0.5)]
        invent(
            qualify.QUALIFY if ant else tune.TUNE, sacs, lambda one, _: 1000 * one.flags["gamma"]
        )
        rs = Variant(env_id, "rs", {"gamma": gamma} | defaults.ADVERSARY)
        invent(defaults.DEFAULTS if ant else tune.TUNE, [rs], lambda *_: 330)
    defaults.main()
    rows = printed_rows(capsys)
    assert ["Inventory", "330; 330 (50%)", "300; 300 (50%)", "+10%"] in rows
    assert ["Ant-cross", "330; 330 (50%)", "980; 980 (50%)", "-66%"] in rows
