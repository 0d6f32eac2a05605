import itertools
import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import train

import envs_context as envs
from rs_tools.report import __main__ as report
from rs_tools.report.rows import Rows, gather


def fake_run(method, seed, level, env_id="Task", repeats=1, cells=(0, 1), name=None, **settings):
    """A run folder whose nominal return is level + 10, and whose cells give level -/+ 5."""
    folder = Path("runs", name or f"{env_id}-{method}-{seed}-{len(list(Path().glob('runs/*')))}")
    folder.mkdir(parents=True)
    args = {"env_id": env_id, "env_kwargs": {}, "seed": seed, "total_timesteps": 100, "gamma": 0.99}
    args |= {"beta": 0.1} if method == "rs-sac" else {"pr_probability": 0.05}
    config = {"format": 2, "method": method, "run_id": "1", "args": args | settings}
    (folder / "config.json").write_text(json.dumps(config))
    log = [{"global_step": step, "charts/episodic_return": step + level} for step in (1, 2, 100)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in log))
    outcomes = [
        ("nominal", {}, 10, 0),
        ("test", {"mu": cells[0]}, -5, 1),
        ("test", {"mu": cells[1]}, 5, 0),
    ]
    rows = [
        {
            "grid": grid,
            "cell": json.dumps(cell),
            "episode": index,
            "return": level + shift,
            "length": 3,
        }
        | dict.fromkeys(envs.OUTCOMES, "")
        | {"collision": collision}
        for grid, cell, shift, collision in outcomes
        for index in range(repeats)
    ]
    envs.write_rows(folder / "evaluation.csv", rows)
    return folder


def table(folder="runs", out="out"):
    report.main(Path(folder), Path(out))
    return pd.read_csv(Path(out, "table.csv")).set_index(["task", "variant"])


@pytest.mark.parametrize("repeats", [1, 30])
def test_table_has_known_values_and_repeating_episodes_does_not_narrow_it(repeats):
    for method, seed, level in [
        ("sac", 1, 100),
        ("sac", 2, 100),
        ("rs-sac", 1, 120),
        ("rs-sac", 2, 180),
    ]:
        fake_run(method, seed, level, repeats=repeats)
    result = table()
    row = result.loc["Task (test)", "RS-SAC"]
    assert row[["seeds", "nominal", "average", "worst", "collisions"]].tolist() == [
        2,
        160,
        150,
        145,
        50,
    ]
    half = 30 * 12.7062  # Student's t, for 1 degree of freedom
    assert row[["average_low", "average_high", "gain", "gain_low", "gain_high"]].tolist() == (
        pytest.approx([150 - half, 150 + half, 50, 50 - half, 50 + half], abs=0.01)
    )
    assert result.iqm["all tasks"].to_dict() == {"RS-SAC": 1.5, "SAC": 1.0}
    assert "+50.0 [-331.2, +431.2]" in Path("out/table.md").read_text()
    assert pd.read_csv("out/rows/curves.csv")[["step", "return"]][:2].values.tolist() == [
        [2, 121.5],
        [100, 220],
    ]


def test_runs_whose_settings_differ_are_never_pooled():
    fake_run("rs-sac", 1, 10)
    fake_run("rs-sac", 2, 20, threads=2, exp_name="other", track=True)  # these change nothing
    fake_run("rs-sac", 3, 99, beta=0.2)
    fake_run("rs-sac", 4, 99, total_timesteps=200)
    fake_run("rs-sac", 5, 99, env_kwargs={"mu": 1})
    fake_run("rs-sac", 6, 99, cells=(0, 2))
    result = table()
    assert sorted(result.seeds) == [1, 1, 1, 1, 2]
    assert result.average["Task (test)", "RS-SAC beta=0.1, total_timesteps=100"] == 15


def test_gain_is_over_sac_with_the_same_settings_or_else_the_best_sac_and_says_so():
    fake_run("sac", 1, 100, gamma=0.9)
    fake_run("sac", 1, 200)
    fake_run("rs-sac", 1, 150, gamma=0.9)
    fake_run("pr-sac", 1, 150, gamma=0.5)
    assert table().gain.dropna().tolist() == [50, -25]
    assert "PR-SAC has gamma=0.5, and SAC has gamma=0.99" in Path("out/table.md").read_text()


def test_missing_damaged_and_repeated_runs_are_shown_and_left_out():
    fake_run("sac", 1, 100, name="a")
    fake_run("sac", 1, 500, name="b")
    fake_run("rs-sac", 1, 100, env_id="Other")
    (fake_run("sac", 2, 500, name="c") / "evaluation.csv").unlink()
    (fake_run("sac", 3, 500, name="=d") / "config.json").write_text("{")
    Path("runs/sweep.json").write_text('["a", "e"]')
    assert table().average.tolist() == [100, 100]
    text = Path("out/table.md").read_text()
    for line in (
        "./b: repeats",
        "./c: not evaluated",
        "./=d: unreadable",
        "./e: not started",
        "no runs",
    ):
        assert line in text


def test_every_table_of_rows_holds_just_what_it_stores():
    rows = Rows(*[pd.DataFrame({"value": [1 / 3, 2e9 / 3]})] * 4)
    rows.write(Path("rows"))
    for name, held in vars(rows).items():
        stored = pd.read_csv(f"rows/{name}.csv").value.tolist()
        assert held.value.tolist() == stored == [0.33333333, 666_666_670]


def test_rows_alone_rebuild_every_table_and_figure():
    for name, method, beta in (
        ("a", "sac", {}),
        ("b", "rs", {"beta": 0.1}),
        ("c", "rs", {"beta": 0.3}),
    ):
        for seed in (1, 2):
            train(method, f"runs/{name}{seed}", seed=seed, eval_episodes=2, **beta)
    table()
    fresh, stored = gather(Path("runs")), Rows.read(Path("out/rows"))
    assert fresh.episodes["return"].tolist() == stored.episodes["return"].tolist()
    assert fresh.curves["return"].tolist() == stored.curves["return"].tolist()
    shutil.rmtree("runs")
    table("out/rows", "again")
    made = [path.relative_to("out") for path in Path("out").rglob("*.*")]
    assert {path.stem.split("_")[-1] for path in made if path.suffix == ".png"} == {
        "curves",
        "grid",
        "beta",
        "trace",
    }
    for path in made:
        assert Path("out", path).read_bytes() == Path("again", path).read_bytes(), path


def test_report_has_shocks_outcomes_and_evaluations_during_training():
    settings = {"eval_episodes": 2, "eval_grid": "shocks", "eval_every": 80}
    for method, seed in itertools.product(("rs", "sac"), (1, 2)):
        train(method, f"runs/{method}{seed}", env_id="own_tasks:Outcomes", seed=seed, **settings)
    assert table().outcome_energy.dropna().tolist() == [2.5, 2.5]
    text = Path("out/table.md").read_text()
    rows = pd.concat(pd.read_csv(f"runs/rs{seed}/evaluation.csv") for seed in (1, 2))
    mean = rows["return"][rows.cell == '{"shock": "high", "shock_rate": 0.3}'].mean()
    assert re.search(rf"\| high +\| 0.3 +\| {mean:.1f} \[", text) and "grid of Boiled" in text
    assert len(list(Path("out/figures").glob("*_shocks.png"))) == 1
    assert pd.read_csv("out/rows/curves.csv").dropna(subset="worst").step.tolist() == [80, 160] * 4
    table("out/rows", "again")
    assert Path("again/table.md").read_text() == text


def test_scripts_are_named_after_their_files_and_their_edits_are_never_pooled():
    for seed, (method, script, code) in enumerate(
        [
            ("rs-sac", "rs_sac_continuous.py", "x = 1"),
            ("rs-sac", "rs_sac_continuous.py", '"""Only a docstring."""\nx = 1  # and a comment'),
            ("rs-sac", "rs_sac_continuous.py", "x = 2"),
            ("Mellow", "Mellow.py", "x = 1"),
            ("sac", "sac.py", "x = 1"),
        ]
    ):
        Path(fake_run(method, seed, 100), script).write_text(code)
    seeds = table().seeds.droplevel("task").rename(lambda name: name.split("=")[0])
    expected = [("Mellow", 1), ("RS-SAC script", 1), ("RS-SAC script", 2), ("sac.py", 1)]
    assert sorted(seeds.items()) == expected


def test_a_users_own_files_are_not_overwritten_and_an_empty_folder_is_named():
    Path("runs").mkdir()
    with pytest.raises(envs.RunError, match="no evaluated run"):
        table()
    fake_run("sac", 1, 100)
    Path("table.md").write_text("mine")
    with pytest.raises(envs.RunError, match=r"already has table\.md"):
        table(out=".")


@pytest.mark.parametrize("row", ["Total,,,300,,,,,", "TEST,{},0,1,3,,,,", "test,{},0,inf,3,,,,"])
def test_a_row_that_is_not_an_episode_is_named_and_never_scored(row):
    fake_run("sac", 1, 100)
    with (fake_run("sac", 2, 500) / "evaluation.csv").open("a") as file:
        print(row, file=file)
    assert table().average["Task (test)", "SAC"] == 100
    assert "row 5 is not an episode" in Path("out/table.md").read_text()
