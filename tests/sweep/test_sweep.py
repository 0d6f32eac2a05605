import json
import os
import signal
from pathlib import Path

import pandas as pd
import pytest
import tyro
from support import ROOT, checkpoint, files, in_this_process, python, start, wait_until

from envs_context import RunError
from rs_tools.report import __main__ as report
from rs_tools.sweep import __main__ as sweep
from rs_tools.sweep import jobs

SETTINGS = [
    "hidden-size=16",
    "batch_size=16",
    "learning-starts=100",
    "compile=false",
    "checkpoint-every=50",
]
SWEEP = [
    "-m",
    "rs_tools.sweep",
    "--env-ids",
    "toy_tasks:Chase",
    "--eval-episodes",
    "2",
    "--jobs",
    "2",
]


def test_sweep_killed_halfway_gives_the_table_of_an_unbroken_one(monkeypatch):
    words = [*SWEEP, "--algos", "rs", "--seeds", "1", "2", "3", "--total-timesteps", "200"]
    words += ["--settings", *SETTINGS, "--out"]
    monkeypatch.setattr(jobs.Job, "start", in_this_process)
    tyro.cli(sweep.main, args=[*words[2:], "whole"])
    process = start(*words, "broken", start_new_session=True)
    wait_until(lambda: any(Path("broken").glob("*/*/seed3/checkpoint.pt")))
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    done = {path: path.stat().st_mtime_ns for path in Path("broken").rglob("evaluation.csv")}
    assert 0 < len(done) < 3

    assert f"3 runs, of which {len(done)} are finished" in python(*words, "broken")
    assert all(path.stat().st_mtime_ns == time for path, time in done.items())
    for name in ("whole", "broken"):
        report.main(Path(name), Path(f"{name}-report"))
    assert files("whole-report") == files("broken-report")
    assert files("whole-report/rows") == files("broken-report/rows")


def test_failed_run_is_named_the_others_go_on_and_tracked_runs_are_grouped():
    words = [*SWEEP, "--algos", "rs", "--seeds", "1", "--total-timesteps", "120", "--out", "out"]
    output = python(*words, "--track", "--settings", *SETTINGS, "beta=7,0.2", status=1)
    (log,) = Path("out").glob("*/*beta=7*/seed1.log")
    assert (
        str(log) in output
        and "--beta must be in [0, 1]" in output
        and "1 of 2 runs failed" in output
    )
    (finished,) = Path("out").rglob("evaluation.csv")
    assert "beta=0.2" in json.loads(files(finished.parent)["config.json"])["args"]["exp_name"]
    assert list(finished.parent.glob("wandb/offline-run-*"))


def test_edited_copy_runs_beside_the_built_in_methods_under_its_own_name():
    Path("ideas").mkdir()
    source = (ROOT / "rs_sac_continuous.py").read_text()
    Path("ideas/bold.py").write_text(source.replace("softmax(-values", "softmax(values"))
    words = [*SWEEP, "--algos", "rs", "--scripts", "ideas/bold.py", "--seeds", "1", "--out", "out"]
    words += ["--total-timesteps", "120", "--settings", *SETTINGS]
    python(*words)
    report.main(Path("out"))
    assert pd.read_csv("report/table.csv").variant.tolist() == ["RS-SAC", "bold"]
    runs = (next(Path("out").glob(f"*/{name}_*/seed1")) for name in ("bold", "rs-sac"))
    bold, usual = (checkpoint(run)["losses"]["robust/target_gap"] for run in runs)
    assert bold < usual

    Path("ideas/bold.py").write_text(source)
    assert "bold.py has changed since" in python(*words, status=1)
    Path("ideas/bold.py").rename("ideas/sac.py")
    assert "rename the file" in python(*words, "--scripts", "ideas/sac.py", status=1)


def test_sigterm_stops_the_trainers_with_their_work_saved():
    words = [*SWEEP, "--algos", "sac", "--seeds", "1", "--out", "out", "--settings", *SETTINGS[:-1]]
    process = start(*words)
    wait_until(lambda: any(path.stat().st_size for path in Path("out").rglob("metrics.jsonl")))
    process.terminate()
    assert process.wait(60) == 130
    assert checkpoint(next(Path("out").glob("*/*/seed1")))["step"] > 0


def plan(algos, *settings):
    return jobs.plan(Path("out"), ["a:B"], algos, [1, 1], settings, {}, False)


def test_a_setting_multiplies_only_the_methods_that_have_it():
    planned = plan(["rs", "sac", "pr"], "beta=0.1,0.2", "pr_probability=0.3", "env-kwargs=mu -1")
    assert [job.run_dir.parent.name for job in planned] == [
        "rs-sac_beta=0.1_env-kwargs=mu%20-1",
        "rs-sac_beta=0.2_env-kwargs=mu%20-1",
        "sac_env-kwargs=mu%20-1",
        "pr-sac_env-kwargs=mu%20-1_pr-probability=0.3",
    ]
    assert planned[2].command[-3:] == ["--env-kwargs", "mu", "-1"]


@pytest.mark.parametrize(
    "setting, cause",
    [
        ("betta=1", "betta"),
        ("beta", "NAME=VALUE"),
        ("seed=3", "set by the sweep"),
        ("autotune=2", "true or false"),
    ],
)
def test_bad_setting_is_named_before_any_run(setting, cause):
    with pytest.raises(RunError, match=cause):
        plan(["rs"], setting)
