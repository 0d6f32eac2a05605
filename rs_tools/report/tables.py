"""From result rows to scores for each run, estimates for each method, and the Markdown tables.

A *task* is an environment with its keywords and evaluation grid. A *variant* is a method with all
its settings; only the seeds of one variant on one task are ever pooled.
"""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from rs_tools.report import stats
from rs_tools.report.rows import METHODS, Rows, outcomes

SCORES = {
    "average": "Average return over the grid",
    "nominal": "Nominal return",
    "worst": "Return in the worst cell",
    "collisions": "Episodes on the grid that end in a collision (%)",
}
OUTCOME = "outcome_"  # starts the name of a score that is one of a task's own outcomes


def label(method: str) -> str:
    """A user's script keeps its name as it is."""
    return method.upper() if method in METHODS else method


def spell(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def differing(settings: Iterable[dict[str, Any]]) -> list[str]:
    """The keys that have more than one value, among the settings that have them."""
    values: dict[str, set[str]] = {}
    for one in settings:
        for key, value in one.items():
            values.setdefault(key, set()).add(json.dumps(value))
    return [key for key, seen in values.items() if len(seen) > 1]


def score_runs(rows: Rows) -> pd.DataFrame:
    """A row for each finished run: its task, variant and scores, and whether it is a repeat."""
    own = outcomes(rows.episodes)
    by_cell = rows.episodes.groupby(["run", "grid", "cell"])
    cells = by_cell[["return", "collision", *own]].mean().reset_index()
    nominal = cells[cells.grid == "nominal"]
    disturbed = cells[(cells.grid != "nominal") | ~cells.run.duplicated(keep=False)].groupby("run")
    runs = rows.runs[rows.runs.status == "finished"].set_index("run")
    runs = runs.assign(
        nominal=nominal.set_index("run")["return"],
        average=disturbed["return"].mean(),
        worst=disturbed["return"].min(),
        collisions=100 * disturbed["collision"].mean(),
        grid=disturbed["grid"].first(),
        cells=disturbed["cell"].agg("".join),
        **{OUTCOME + name: disturbed[name].mean() for name in own},
    ).reset_index()

    # Grids of one name differ if a task was edited between runs.
    edition = (
        runs.groupby(["env_id", "grid"]).cells.transform(lambda c: pd.factorize(c)[0]).astype(int)
    )
    runs["task"] = [
        f"{env_id} {spell(json.loads(keywords))}".strip() + f" ({grid}{f' {n + 1}' if n else ''})"
        for env_id, keywords, grid, n in zip(
            runs.env_id, runs.env_kwargs, runs.grid, edition, strict=True
        )
    ]
    for (_, method), group in runs.groupby(["task", "method"]):
        settings = [json.loads(text) for text in group.settings]
        keys = differing(settings)
        labels = [f"{label(method)} {spell({k: one.get(k) for k in keys})}" for one in settings]
        runs.loc[group.index, "variant"] = [label.strip() for label in labels]
    runs["repeat"] = runs.duplicated(["task", "variant", "seed"])
    runs["rank"] = [METHODS.index(x) if x in METHODS else len(METHODS) for x in runs.method]
    return runs.sort_values(["task", "rank", "variant", "seed"], ignore_index=True)


def best_variant(runs: pd.DataFrame) -> pd.DataFrame:
    """Of some runs on one task, those of the variant with the highest average return."""
    return runs[runs.variant == runs.groupby("variant").average.mean().idxmax()]


def shared(settings: str) -> dict[str, Any]:
    """The settings that two methods may have in common."""
    return {name: value for name, value in json.loads(settings).items() if name != "script"}


def baseline_for(variant: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """The SAC runs to compare with: those with the same shared settings, or else the best."""
    sac = runs[(runs.task == variant.task.iloc[0]) & (runs.method == "sac")]
    own = shared(variant.settings.iloc[0]).items()
    for text in sac.settings.unique():
        if all(item in own for item in shared(text).items()):
            return sac[sac.settings == text]
    return best_variant(sac) if len(sac) else sac


def columns(name: str, estimate: stats.Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each task and variant, with each score's estimate and the gain over SAC."""
    table, plain = [], runs[runs.method == "sac"]
    for (task, variant), group in runs.groupby(["task", "variant"], sort=False):
        row = {
            "task": task,
            "variant": variant,
            "method": group.method.iloc[0],
            "seeds": len(group),
        }
        for score in [*SCORES, *(name for name in runs if name.startswith(OUTCOME))]:
            row |= columns(score, stats.mean(group[score]))
        sac, gain = baseline_for(group, plain), stats.Estimate(math.nan)
        if len(sac) and row["method"] != "sac":
            gain = stats.gain(group.average, sac.average)
        row |= columns("gain", gain) | {"versus": sac.variant.iloc[0] if len(sac) else ""}
        table.append(row | {"settings": group.settings.iloc[0]})
    return pd.DataFrame(table)


def across_tasks(runs: pd.DataFrame) -> pd.DataFrame:
    """The normalised interquartile mean of each variant that, like SAC, was run on every task."""
    table = []
    for variant, group in runs.groupby("variant", sort=False):
        tasks = [one for _, one in group.groupby("task")]
        baselines = [baseline_for(one, runs).average for one in tasks]
        if len(tasks) == runs.task.nunique() and all(map(len, baselines)):
            is_sac = group.method.iloc[0] == "sac"
            iqm = stats.normalised_iqm([one.average for one in tasks], () if is_sac else baselines)
            table.append({"variant": variant, "runs": len(group)} | columns("iqm", iqm))
    return pd.DataFrame(table)


def with_interval(row: pd.Series, name: str, form: str) -> str:
    return stats.Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"]).spell(form)


def escaped(text: str) -> str:
    return re.sub(r"([\\|<>*`\[])", r"\\\1", text)


def under_shocks(runs: pd.DataFrame, rows: Rows) -> pd.DataFrame:
    """Each variant's return at each kind and rate of shock. Rate 0 is the nominal setting."""
    episodes = rows.episodes.merge(runs.loc[runs.grid == "shocks", ["run", "task", "variant"]])
    seeds = episodes.groupby(["task", "variant", "cell", "run"], sort=False)["return"].mean()
    table = []
    for (task, variant, cell), returns in seeds.groupby(level=[0, 1, 2], sort=False):
        keywords = {"shock": "none", "shock_rate": 0.0} | json.loads(cell)
        row = {"task": task, "variant": variant} | keywords
        table.append(row | columns("return", stats.mean(returns)))
    return pd.DataFrame(table)


def digits(values: pd.Series) -> str:
    return ".3g" if values.abs().max() < 10 else ".1f"


def markdown(
    table: pd.DataFrame, iqm: pd.DataFrame, shocks: pd.DataFrame, missing: list[str]
) -> str:
    def section(title: str, text: Any) -> str:
        wide = table.assign(text=text).pivot(index="task", columns="variant", values="text")
        wide = wide[table.variant.unique()].fillna("no runs").rename(index=escaped, columns=escaped)
        return f"## {title}\n\n{wide.to_markdown(disable_numparse=True)}"

    parts = [
        "# Results",
        "Means over training seeds, with 95% intervals; one seed gives none.",
    ]
    titles = {"average": SCORES["average"], "gain": "Gain in average return over SAC (%)"} | SCORES
    for name in (x for x in table if x.startswith(OUTCOME) and f"{x}_low" in table):
        titles[name] = f"Mean over the grid of {escaped(name.removeprefix(OUTCOME))}"
    for name, title in titles.items():
        form = {"gain": "+.1f", "collisions": ".1f"}.get(name) or digits(table[name])
        parts.append(section(title, table.apply(with_interval, axis=1, args=(name, form))))
    parts.append(section("Seeds", table.seeds.astype(str)))
    for task, rows in shocks.groupby("task") if len(shocks) else []:
        text = rows.apply(with_interval, axis=1, args=("return", digits(rows["return"])))
        wide = rows.assign(text=text, variant=rows.variant.map(escaped)).pivot_table(
            "text", ["shock", "shock_rate"], "variant", "first", sort=False
        )
        parts.append(f"## Return under shocks: {escaped(str(task))}")
        parts.append(wide.reset_index().to_markdown(index=False, disable_numparse=True))
    if len(iqm):
        text = iqm.apply(with_interval, axis=1, args=("iqm", ".3f"))
        across = pd.DataFrame(
            {"variant": iqm.variant.map(escaped), "average return, SAC = 1": text}
        )
        parts += [
            "## Interquartile mean across tasks",
            across.to_markdown(index=False, disable_numparse=True),
        ]

    unequal = []
    for row in table[table.versus != ""].itertuples():
        sac = table[(table.task == row.task) & (table.variant == row.versus)].settings.iloc[0]
        own, theirs = shared(row.settings), shared(sac)
        if keys := differing([own, theirs]):
            ours, others = (spell({key: one[key] for key in keys}) for one in (own, theirs))
            unequal.append(f"{row.task}: {label(row.method)} has {ours}, and SAC has {others}")
    for title, lines in (
        ("Gains that compare unequal settings", unequal),
        ("Runs left out", missing),
    ):
        if lines:
            parts += [
                f"## {title}",
                "\n".join(f"- {escaped(line)}" for line in dict.fromkeys(lines)),
            ]
    return "\n\n".join(parts) + "\n"
