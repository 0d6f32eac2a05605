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
from rs_tools.report.rows import Rows

METHODS = ["rs-sac", "sac", "dr-sac", "pr-sac", "sc-sac"]
SCORES = {
    "average": "Average return over the grid",
    "nominal": "Nominal return",
    "worst": "Return in the worst cell",
    "collisions": "Episodes on the grid that end in a collision (%)",
}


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
    cells = (
        rows.episodes.groupby(["run", "grid", "cell"])[["return", "collision"]].mean().reset_index()
    )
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
        labels = [f"{method.upper()} {spell({k: one.get(k) for k in keys})}" for one in settings]
        runs.loc[group.index, "variant"] = [label.strip() for label in labels]
    runs["repeat"] = runs.duplicated(["task", "variant", "seed"])
    runs["rank"] = runs.method.map(METHODS.index)
    return runs.sort_values(["task", "rank", "variant", "seed"], ignore_index=True)


def best_variant(runs: pd.DataFrame) -> pd.DataFrame:
    """Of some runs on one task, those of the variant with the highest average return."""
    return runs[runs.variant == runs.groupby("variant").average.mean().idxmax()]


def baseline_for(variant: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """The SAC runs to compare with: those with the same shared settings, or else the best."""
    sac = runs[(runs.task == variant.task.iloc[0]) & (runs.method == "sac")]
    own = json.loads(variant.settings.iloc[0]).items()
    for text in sac.settings.unique():
        if all(item in own for item in json.loads(text).items()):
            return sac[sac.settings == text]
    return best_variant(sac) if len(sac) else sac


def columns(name: str, estimate: stats.Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each task and variant, with each score's estimate and the gain over SAC."""
    table = []
    for (task, variant), group in runs.groupby(["task", "variant"], sort=False):
        row = {
            "task": task,
            "variant": variant,
            "method": group.method.iloc[0],
            "seeds": len(group),
        }
        for score in SCORES:
            row |= columns(score, stats.mean(group[score]))
        sac, gain = baseline_for(group, runs), stats.Estimate(math.nan)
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


def markdown(table: pd.DataFrame, iqm: pd.DataFrame, missing: list[str]) -> str:
    def section(title: str, text: Any) -> str:
        wide = table.assign(text=text).pivot(index="task", columns="variant", values="text")
        wide = wide[table.variant.unique()].fillna("no runs").rename(index=escaped, columns=escaped)
        return f"## {title}\n\n{wide.to_markdown(disable_numparse=True)}"

    parts = [
        "# Results",
        "Means over training seeds, with 95% bootstrap intervals; one seed gives none.",
    ]
    titles = {"average": SCORES["average"], "gain": "Gain in average return over SAC (%)"} | SCORES
    for name, title in titles.items():
        small = table[name].abs().max() < 10 and name != "collisions"
        form = "+.1f" if name == "gain" else ".3g" if small else ".1f"
        parts.append(section(title, table.apply(with_interval, axis=1, args=(name, form))))
    parts.append(section("Seeds", table.seeds.astype(str)))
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
        own, theirs = json.loads(row.settings), json.loads(sac)
        if keys := differing([own, theirs]):
            ours, others = (spell({key: one[key] for key in keys}) for one in (own, theirs))
            unequal.append(f"{row.task}: {row.method.upper()} has {ours}, and SAC has {others}")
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
