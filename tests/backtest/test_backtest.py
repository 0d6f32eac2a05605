import dataclasses
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, files, in_this_process, python, start, wait_until, write_series

import envs_context as envs
from rs_tools.backtest import __main__ as backtest
from rs_tools.backtest import ledger
from rs_tools.backtest.terms import Shop
from rs_tools.policy import load_policy
from rs_tools.runs.folder import read_config
from rs_tools.sweep.jobs import Job
from rs_tools.traces import series as traces

DATES, DEMAND = (part[:100] for part in envs.shipped_demand()["lamb"])
QUICK = {"betas": (0.1, 0.5), "total_timesteps": 120, "compile": False}


def run(name, demand=DEMAND, **settings):
    write_series(f"{name}.csv", DATES[: len(demand)], demand)
    source = traces.Source(Path(f"{name}.csv"), "value")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Job, "start", in_this_process)
        backtest.main(backtest.Backtest(source, Path(name), **QUICK | settings))
    return Path(name).absolute()


def table(folder, name):
    return pd.read_csv(folder / f"{name}.csv")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return run(str(tmp_path_factory.mktemp("backtest") / "plain"))


def test_summary_is_the_ledgers_sum_in_the_users_units(plain):
    summary, book = table(plain, "summary").set_index(["policy", "period"]), table(plain, "ledger")
    periods = ["train", "validation", "test"]
    assert summary.index.tolist() == [(p, q) for p in ("rs", "sac", "base-stock") for q in periods]
    for key, days in book.groupby(["policy", "period"]):
        expected = days.profit.sum(), days.sales.sum() / days.demand.sum(), days.waste.sum()
        assert summary.loc[key].tolist()[:3] == pytest.approx(expected)
    assert book.demand.tolist() == pytest.approx(np.tile(DEMAND, 3))
    assert book.time[:100].tolist() == DATES.astype(str).tolist()
    assert (plain / "backtest.png").read_bytes().startswith(b"\x89PNG")


def test_each_learner_gets_as_many_trials_and_its_best_is_trained_again_on_both_periods(plain):
    trials, book = table(plain, "trials"), table(plain, "ledger")
    assert trials.policy.tolist() == ["rs", "rs", "sac", "sac"]
    for policy, own in trials.groupby("policy"):
        assert own.validation_profit.nunique() == 2
        assert own.validation_profit[own.chosen].item() == own.validation_profit.max()

        trial = plain / "runs" / own.run[own.chosen].item()
        final = trial.with_name(f"{trial.name}_final")
        first, second = (read_config(run_dir)["args"] for run_dir in (trial, final))
        assert first["env_kwargs"].pop("period") == "train"
        assert second["env_kwargs"].pop("period") == "before-test"
        assert first | {"run_dir": str(final)} == second
        env = envs.make_env(second["env_id"], second["env_kwargs"] | {"period": "all"}).env
        orders = ledger.keep(env.task, env.ordering(load_policy(final)), 100).order
        assert book.order[book.policy == policy].tolist() == pytest.approx(orders.tolist())


def test_other_units_of_demand_and_money_give_the_same_orders(plain):
    cents = Shop(price=100, unit_cost=50, holding_cost=2, lost_sale_cost=10)
    large, small = table(run("large", 1000 * DEMAND, shop=cents), "ledger"), table(plain, "ledger")
    assert large.order.to_numpy() == pytest.approx(1000 * small.order, rel=1e-9, abs=1e-6)
    assert large.profit.to_numpy() == pytest.approx(1e5 * small.profit, rel=1e-9, abs=1e-4)


def test_nothing_from_the_test_period_reaches_training_or_the_choice_and_none_is_clipped(plain):
    surge = np.append(DEMAND[:80], np.full(20, 50 * DEMAND.max()))
    other = run("surge", surge)
    for trial in os.listdir(plain / "runs"):
        if not trial.endswith(".log"):
            policies = (dict(np.load(f / "runs" / trial / "policy.npz")) for f in (plain, other))
            np.testing.assert_equal(*policies)
    assert files(other)["trials.csv"] == files(plain)["trials.csv"]
    before, after = table(plain, "ledger"), table(other, "ledger")
    pd.testing.assert_frame_equal(before[before.period != "test"], after[after.period != "test"])
    assert after.demand.tolist() == pytest.approx(np.tile(surge, 3))
    assert after.sales.max() > 2 * DEMAND.max()


def test_asking_again_keeps_the_training_and_orders_from_the_stock_on_hand(plain):
    trained = {path: path.stat().st_mtime_ns for path in plain.rglob("policy.npz")}
    words = ["-m", "rs_tools.backtest", f"{plain}.csv", "--column", "VALUE", "--out", plain]
    words += ["--betas", 0.1, 0.5, "--total-timesteps", 120]
    orders = []
    for stock in (0, 10):
        output = python(*words, "--stock-on-hand", stock)
        orders.append(table(plain, "next_order").set_index("policy").next_order["base-stock"])
    assert orders[0] - orders[1] == pytest.approx(7)  # 3 of the 10 spoil overnight
    assert "95% intervals" in output and "test period" in output
    assert trained == {path: path.stat().st_mtime_ns for path in plain.rglob("policy.npz")}

    kept = files(plain)
    assert "another backtest.json" in python(*words, "--price", 2, status=1)
    assert files(plain) == kept


def test_backtest_stopped_by_any_signal_at_any_stage_finishes_with_the_same_results(plain):
    words = ["-m", "rs_tools.backtest", f"{plain}.csv", "--column", "value", "--out", "out"]
    words += ["--betas", 0.1, 0.5, "--total-timesteps", 120, "--no-compile"]
    for stage, number, send in [
        ("runs/*/config.json", signal.SIGTERM, os.kill),
        ("runs/sac*.log", signal.SIGKILL, os.kill),  # whose trainers live on
        ("runs/*_final/config.json", signal.SIGINT, os.killpg),
    ]:
        process = start(*words, start_new_session=True, stdout=subprocess.DEVNULL)
        wait_until(lambda stage=stage: any(Path("out").glob(stage)))
        send(process.pid, number)
        assert process.wait(60) != 0
    python(*words)
    for name in ("ledger.csv", "trials.csv", "differences.csv"):
        assert files("out")[name] == files(plain)[name]


def test_folder_of_version_0_2_keeps_its_results():
    shutil.copytree(ROOT / "tests/stored/format2-backtest", "out")
    before = {name: table(Path("out"), name) for name in ("summary", "ledger", "next_order")}
    source = traces.Source(Path("out/series.csv"), "value")
    backtest.main(backtest.Backtest(source, Path("out"), betas=(0.1,), total_timesteps=100))
    for name, saved in before.items():
        pd.testing.assert_frame_equal(table(Path("out"), name), saved, rtol=1e-6)


@pytest.mark.parametrize(
    "demand, settings, cause",
    [
        (DEMAND[:40], {}, "too short.*56"),
        (["", *DEMAND[1:]], {}, "unknown on 1 days.*--gaps zero"),
        (np.arange(100) // 60, {}, "no demand"),
        (DEMAND, {"betas": (0.0, 0.1)}, "--betas"),
        (DEMAND, {"stock_on_hand": np.nan}, "--stock-on-hand"),
        (DEMAND, {"stock_on_hand": 1, "shop": Shop(lead_time=2)}, "--on-order needs 2"),
        (DEMAND, {"shop": Shop(lead_time=30)}, "--lead-time must be at most 15"),
        (DEMAND, {"shop": Shop(spoilage=30)}, "--spoilage"),
        (DEMAND, {"shop": Shop(price=0.3)}, "no sale pays"),
        *(
            (DEMAND, {"shop": Shop(**{name: -1})}, name.replace("_", "-"))
            for name in dataclasses.asdict(Shop())
        ),
    ],
)
def test_bad_input_is_named_before_any_file_is_made(demand, settings, cause):
    with pytest.raises(envs.RunError, match=cause):
        run("out", demand, **settings)
    assert os.listdir() == ["out.csv"]


def test_a_folder_with_other_files_is_left_alone():
    Path("out").mkdir()
    Path("out/summary.csv").write_text("mine")
    with pytest.raises(envs.RunError, match="in use"):
        run("out")
    assert files("out") == {"summary.csv": b"mine"}
