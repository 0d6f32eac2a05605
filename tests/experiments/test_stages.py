"""The comparison's stages in experiments/: what they train, keep, choose and print."""

import json
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, in_this_process

import envs_context as envs
from envs_context import RunError
from rs_tools.policy import load_policy
from rs_tools.report.rows import COLUMNS, Rows
from rs_tools.sweep.jobs import Job

sys.path.insert(0, str(ROOT / "experiments"))
import ablate
import ceiling
import compare
import stages
import threats
import tune
from stages import ALGOS, TASKS, Stage, Variant
from threats import ThreatStage

from rs_sac_continuous import Args

# Each invented episode's grid and cell, and its return as a multiple of its run's score.
ROBOT = [("nominal", {}, 2), ("test", {"sigma": 0.1}, 1.5), ("test", {"sigma": 1}, 1)]
ROBOT += [("test", {"sigma": 4}, 0.5), ("shocks", {"shock": "low"}, 3)]
SHOP = [("nominal", {}, 2), ("test", {"demand_scale": 1.0}, 1.25)]
SHOP += [("test", {"demand_scale": 0.3}, 0.75), ("shocks", {"shock": "low"}, 3)]
CAR = [*ROBOT, ("custom", {"series": "udds"}, 4)]
EPISODES = {"HalfCheetah-acc": CAR, "Hopper-acc": CAR, "Ant-cross": ROBOT, "Inventory": SHOP}


def eager(job):
    return Job(job.run_dir, [*job.command, "--no-compile"], job.wanted)


@pytest.fixture(autouse=True)
def results_in_the_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "ROOT", tmp_path)
    monkeypatch.setattr(threats, "CYCLES", tmp_path / "cycles")
    monkeypatch.setattr(Job, "start", lambda job: in_this_process(eager(job)))


def invent(stage, variants, score, seeds=None):
    """Add runs that earn score(variant, seed) on the grid. Seed 7001 collides at sigma 4."""
    old, runs, episodes = stage.rows(), [], []
    for one, seed in ((one, seed) for one in variants for seed in seeds or stage.seeds):
        run, flags = f"./{len(old.runs) + len(runs)}", dict(one.flags)
        task = one.env_id, json.dumps(flags.pop("env_kwargs", {}))
        runs.append([run, "finished", *task, one.method, seed, json.dumps(flags)])
        for grid, cell, factor in EPISODES[one.env_id]:
            hit = None if one.env_id == "Inventory" else int((seed, factor) == (7001, 0.5))
            outcome = factor * score(one, seed), 1, hit, 0, 0, 0
            episodes.append([run, grid, json.dumps(cell), 0, *outcome])
    runs = pd.concat([old.runs, pd.DataFrame(runs, columns=COLUMNS["runs"])])
    episodes = pd.DataFrame(episodes, columns=COLUMNS["episodes"])
    apart = episodes.grid.isin(["shocks", "custom"])
    kept = pd.concat([old.episodes, episodes[~apart]])
    Rows(runs, kept, old.curves, old.traces).write(stage.results)
    if isinstance(stage, ThreatStage):
        faced = pd.concat([stage.threats(), episodes[apart]])
        faced.to_csv(stage.results / "threats.csv", index=False)


def typed_gamma(env_id):
    with envs.make_env(env_id, {}) as env:
        return envs.default(env, "gamma")


def invent_tuning(radius=Args.context_radius):
    """SAC does best at each task's own discount, and RS-SAC on the hopper at beta 0.03.

    At beta 0.1 `radius` is the best by shares, though the cheetah's large returns favour the rest.
    """
    gammas = {env_id: typed_gamma(env_id) for env_id in TASKS}

    def score(one, seed):
        best = (one.flags.get("beta"), one.flags.get("context_radius")) == (0.1, radius)
        if one.algo == "rs" and one.env_id == "HalfCheetah-acc":
            return 1100 - 100 * best
        bonus = 90 * (one.env_id == "Hopper-acc" and one.flags.get("beta") == 0.03)
        return 10 + (one.flags["gamma"] == gammas[one.env_id]) + 5 * best + bonus

    for heat in (["sac"], ["rs", "dr", "pr", "sc"]):
        runs = tune.TUNE.scores()
        trials = [tune.variants(env_id, algo, runs) for env_id in TASKS for algo in heat]
        assert {len(trial) for trial in trials} == {5}
        invent(tune.TUNE, [one for trial in trials for one in trial.values()], score)


def invent_the_test():
    """SAC earns 100 on average, RS-SAC's defaults 125, its tuned trials 150, and PR-SAC 110."""
    invent_tuning()
    tuned, seeds = tune.TUNE.scores(), compare.TEST.seeds
    for env_id in TASKS:
        own = compare.entrants(env_id, tuned)
        if own["RS-SAC, tuned"] == own["RS-SAC"]:
            del own["RS-SAC, tuned"]
        for name, one in own.items():
            mean = {"RS-SAC": 125, "RS-SAC, tuned": 150, "PR-SAC": 110}.get(name, 100)
            kept = seeds if name in ("RS-SAC", "SAC") else seeds[:5]
            invent(compare.TEST, [one], lambda _, seed, x=mean: x + (seed % 5 - 2) / 2, kept)


def printed_rows(capsys):
    """The cells of every printed row of a table, without their intervals."""
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    return [[re.sub(r" \[.*\]", "", cell).strip() for cell in x.split("|")[1:-1]] for x in lines]


def test_a_stage_keeps_its_rows_and_does_not_train_them_again():
    flags = {"dr_box": tune.box("Inventory", 0.5), "learning_starts": 100}
    stage, variant = Stage("trial", (7,), "validation", 1, 120), Variant("Inventory", "dr", flags)
    stage.run([variant])
    assert list(variant.among(stage.scores()).seed) == [7]
    assert Variant("Inventory", "dr", {"learning_starts": 99}).among(stage.scores()).empty
    shutil.rmtree("runs")
    stage.run([variant])
    assert not Path("runs").exists()


def test_sac_trained_with_shocks_meets_the_same_test_and_threats_as_the_others():
    rs, sac = (Variant("Hopper-acc", x, {"gamma": 0.99, "learning_starts": 100}) for x in ALGOS[:2])
    variant = ablate.changes(rs, sac)["SAC, trained with shock_rate=0.1"]
    stage = ThreatStage("trial", (7,), "test", 1, 120)
    with pytest.raises(RunError, match=r"udds\.csv is missing"):
        stage.run([variant])
    assert not Path("runs").exists()

    Path("cycles").mkdir()
    for name in ("udds", "hwfet", "us06"):  # a steady speed, which is scaled to the top one
        Path(f"cycles/{name}.csv").write_text("cycSecs,cycMps\n0,9\n1,9\n2,9\n")
    stage.run([variant])
    (run,) = variant.among(stage.scores()).itertuples()
    policy = load_policy(stage.folder / run.run)
    for grid, found in {"test": run.average, "shocks": run.shocks}.items():
        expected = envs.summarise(envs.evaluate(policy, "Hopper-acc", {}, grid, 1))["average"]
        assert found == pytest.approx(expected, rel=1e-3)
    driven = stage.threats().query("grid == 'custom'")
    assert [json.loads(cell)["series"] for cell in driven.cell] == ["udds", "hwfet", "us06"]
    assert list(driven.lead_distance) == pytest.approx(list(driven.length * 2 * 0.032))
    assert run.cycles == pytest.approx(driven["return"].mean())


def test_a_box_grows_from_the_nominal_setting_to_the_validation_range():
    assert tune.box("Hopper-acc", 1) == {"mu": [-1, 1], "sigma": [0.2, 3]}
    assert tune.box("Ant-cross", 0.5) == {"mu": [-0.5, 0.5], "sigma": [0.3, 0.65]}


def test_winners_share_sacs_discount_and_the_default_is_the_best_across_tasks():
    invent_tuning(radius=0.6)
    runs, shared = tune.TUNE.scores(), {"gamma": typed_gamma("Hopper-acc")}
    best = tune.winner("Hopper-acc", "rs", runs)
    assert best.flags == shared | {"beta": 0.03, "context_radius": 1}
    assert tune.default("Hopper-acc", runs).flags == shared | {"beta": 0.1, "context_radius": 0.6}
    with pytest.raises(RunError, match="unfinished"):
        tune.winner("Inventory", "pr", runs[(runs.seed == 6001) | (runs.method == "sac")])


def test_the_test_waits_until_the_defaults_are_the_tuned_ones():
    assert not {*compare.TEST.seeds} & {*tune.TUNE.seeds}
    invent_tuning(radius=next(x for x in (0.15, 0.6) if x != Args.context_radius))
    with pytest.raises(RunError, match="make these the defaults"):
        compare.main()


def test_the_comparison_ablations_and_ceiling_print_their_tables_from_rows_alone(capsys):
    invent_the_test()
    compare.main(plot=Path("results.png"))
    rows = printed_rows(capsys)
    assert ["Hopper-acc", "+6.4", "+25.0", "+25.0", "3.3; 3.3", "+50.0"] in rows
    assert ["Inventory", "", "+25.0", "+25.0", "", "+25.0"] in rows
    assert ["Ant-cross", "+25.0", "+25.0", "", ""] in rows
    assert ["Hopper-acc", "125", "100", "100", "110", "100", "150"] in rows
    assert ["All, with SAC as 1", "1.25", "1.00", "1.00", "1.10", "1.00"] in [x[:6] for x in rows]
    sac = {(row[0], row[1]): row[3] for row in rows}
    assert sac["Hopper-acc", "Calmest cells"] == "150 (0%)"
    assert sac["Hopper-acc", "Most erratic cells"] == "50.0 (10%)"
    assert sac["Hopper-acc", "Shocks"] == "300 (0%)"
    assert sac["Hopper-acc", "Drive cycles"] == "400 (0%)"
    assert sac["Inventory", "Recorded demand"] == "125"
    assert ("Inventory", "Drive cycles") not in sac

    own = compare.entrants("Hopper-acc", tune.TUNE.scores())
    changed = ablate.changes(own["RS-SAC"], own["SAC"])
    means = {repr(one): 101 + k for k, one in enumerate(changed.values())}
    invent(ablate.ABLATIONS, changed.values(), lambda one, _: means[repr(one)])
    ablate.main(plot=Path("beta.png"))
    gains = {row[0]: row[2] for row in printed_rows(capsys)[2:]}
    assert gains == {"none": "+25.0"} | {x: f"+{k + 1}.0" for k, x in enumerate(changed)}
    assert Path("results.png").stat().st_size and Path("beta.png").stat().st_size

    def half_of_nominal(one, _):
        return 100 if one.flags["env_kwargs"]["sigma"] == 4 else 60

    for env_id in stages.CRUISE:
        invent(ceiling.CEILING, ceiling.specialists(env_id), half_of_nominal)
    ceiling.main()
    rows = printed_rows(capsys)
    assert ["Hopper-acc", "Test grid", "100", "125 (+25%)", "140 (+40%)"] in rows
    assert ["Hopper-acc", "Most erratic cells", "50.0", "62.5 (+25%)", "200 (+300%)"] in rows
