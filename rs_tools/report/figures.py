"""The report's figures, each for one task. A method has the same colour in all of them."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rs_tools.report.rows import Rows
from rs_tools.report.tables import best_variant, differing, spell

COLOURS = {  # from Okabe and Ito's palette for colour-blind readers
    "rs-sac": "#D55E00",
    "sac": "#0072B2",
    "dr-sac": "#009E73",
    "pr-sac": "#CC79A7",
    "sc-sac": "#000000",
}
SPARE_COLOURS = ("#E69F00", "#56B4E9", "#999999", "#882255", "#999933")  # for users' scripts
CURVES = {"return": "return of a training episode", "average": "average return over the grid"}
AXES = {  # for the shipped tasks; any other keyword is its own label
    ("acc", "mu"): "drift mu (m/s²)",
    ("acc", "sigma"): "noise sigma (m/s per √s)",
    ("cross", "mu"): "obstacle's mean mu (m)",
    ("cross", "sigma"): "obstacle's spread sigma (m)",
    ("Inventory", "demand_scale"): "demand, as a multiple of the recorded",
}


def one_variant_each(runs: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The colour, the label and the runs of each method's best variant."""
    spare = itertools.cycle(SPARE_COLOURS)
    for method, group in runs.groupby("method", sort=False):
        best = best_variant(group)
        yield COLOURS.get(str(method)) or next(spare), best.variant.iloc[0], best


def learning_curves(runs: pd.DataFrame, rows: Rows) -> Figure | None:
    curves = rows.curves[rows.curves.run.isin(runs.run)].dropna(axis=1, how="all")
    shown = {name: label for name, label in CURVES.items() if name in curves}
    if not shown:
        return None
    figure = Figure((1.5 + 5 * len(shown), 4), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        for colour, label, group in one_variant_each(runs):
            points = curves[curves.run.isin(group.run)].astype({"step": float})
            seeds = points.pivot_table(name, "step", "run").interpolate("index")
            steps, low, high = seeds.index / 1000, seeds.min(axis=1), seeds.max(axis=1)
            axes.plot(steps, seeds.mean(axis=1), color=colour, label=f"{label} (n = {len(group)})")
            axes.fill_between(steps, low, high, color=colour, alpha=0.15, lw=0)
        axes.set(xlabel="steps (thousands)", ylabel=shown[name])
    figure.suptitle(f"{runs.task.iloc[0]}: mean and range of seeds")
    figure.axes[0].legend()
    return figure


def shock_returns(runs: pd.DataFrame, shocks: pd.DataFrame) -> Figure | None:
    """Return against the rate of shocks, with a panel for each kind."""
    if runs.grid.iloc[0] != "shocks":
        return None
    shocks = shocks[shocks.task == runs.task.iloc[0]].sort_values("shock_rate", kind="stable")
    kinds = shocks.shock[shocks.shock_rate > 0].unique()
    figure = Figure((1 + 3.6 * len(kinds), 3.8), layout="constrained")
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for axes, kind in zip(panels, kinds, strict=True):
        for colour, label, _ in one_variant_each(runs):
            line = shocks[(shocks.variant == label) & shocks.shock.isin(["none", kind])]
            axes.plot(line.shock_rate, line["return"], "o-", color=colour, label=label)
            band = line.shock_rate, line.return_low, line.return_high
            axes.fill_between(*band, color=colour, alpha=0.15, lw=0)
        axes.set(title=f"{kind} shocks", xlabel="chance of a shock in a step")
    panels[0].set_ylabel("return")
    panels[0].legend()
    figure.suptitle(f"{runs.task.iloc[0]}: means and 95% intervals")
    return figure


def grid_returns(runs: pd.DataFrame, rows: Rows) -> Figure | None:
    episodes = rows.episodes[rows.episodes.run.isin(runs.run) & (rows.episodes.grid != "nominal")]
    if episodes.empty:
        return None
    cells = {text: json.loads(text) for text in episodes.cell.unique()}
    keys = differing(cells.values())
    values = [cell.get(key) for cell in cells.values() for key in keys]
    if len(keys) in (1, 2) and all(isinstance(value, int | float | str) for value in values):
        x = {text: cell[keys[0]] for text, cell in cells.items()}
        y = {text: cell[keys[1]] if keys[1:] else "" for text, cell in cells.items()}
    else:  # no plane holds these cells, so list them
        keys, x, y = ["", "cell"], dict.fromkeys(cells, ""), {t: spell(c) for t, c in cells.items()}
    episodes = episodes.assign(x=episodes.cell.map(x), y=episodes.cell.map(y))
    planes = {
        label: episodes[episodes.run.isin(group.run)].pivot_table("return", "y", "x")
        for _, label, group in one_variant_each(runs)
    }
    low, high = np.nanmin(list(planes.values())), np.nanmax(list(planes.values()))
    height, width = next(iter(planes.values())).shape
    size = (1.8 + max(2.8, 0.62 * width) * len(planes), 1.5 + 0.55 * max(height, 2))
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(1, len(planes), sharey=True, squeeze=False)[0]
    family = runs.env_id.iloc[0].split("-")[-1]
    x_label, y_label, *_ = [*(AXES.get((family, key), key) for key in keys), ""]
    for axes, (label, plane) in zip(panels, planes.items(), strict=True):
        image = axes.imshow(plane, "viridis", vmin=low, vmax=high, origin="lower", aspect="auto")
        axes.set_xticks(range(width), plane.columns)
        axes.set_yticks(range(height), plane.index)
        axes.set_xlabel(x_label)
        axes.set_title(label.replace(", ", ",\n"), fontsize="medium")
        for (row, column), value in np.ndenumerate(plane.to_numpy()):
            ink = "black" if value > (low + high) / 2 else "white"
            text = "" if np.isnan(value) else format(value, ".0f" if abs(value) >= 100 else ".3g")
            axes.text(column, row, text, ha="center", va="center", color=ink)
    panels[0].set_ylabel(y_label)
    figure.colorbar(image, ax=panels, label="mean return")
    figure.suptitle(runs.task.iloc[0])
    return figure


def beta_trade_off(runs: pd.DataFrame, table: pd.DataFrame) -> Figure | None:
    """Nominal against disturbed return, for RS-SAC variants that differ in beta alone."""
    table = table[table.task == runs.task.iloc[0]]
    robust = table[table.method == "rs-sac"]
    settings = robust.settings.map(json.loads)
    robust = robust.assign(
        beta=[one["beta"] for one in settings], rest=[str(one | {"beta": 0}) for one in settings]
    )
    lines = [line for _, line in robust.sort_values("beta").groupby("rest") if len(line) > 1]
    if not lines:
        return None
    line = max(lines, key=lambda line: (len(line), line.average.max()))
    sac = table[table.variant == line.versus.iloc[0]]

    figure = Figure((6, 4.5), layout="constrained")
    axes = figure.subplots()
    for method, points, marker in (("rs-sac", line, "o-"), ("sac", sac, "s")):
        if len(points):
            colour = COLOURS[method]
            axes.hlines(points.average, points.nominal_low, points.nominal_high, colour, alpha=0.3)
            axes.vlines(points.nominal, points.average_low, points.average_high, colour, alpha=0.3)
            axes.plot(points.nominal, points.average, marker, color=colour, label=method.upper())
    for point in line.itertuples():
        place = point.nominal, point.average
        axes.annotate(f"β = {point.beta:g}", place, (5, 5), textcoords="offset points")
    axes.margins(0.12)
    axes.set(xlabel="nominal return", ylabel="average return under disturbances")
    axes.set_title(f"{runs.task.iloc[0]}: means and 95% intervals")
    axes.legend()
    return figure


def episode_trace(runs: pd.DataFrame, rows: Rows) -> Figure | None:
    traces = rows.traces.merge(runs[["run", "method", "variant", "seed"]])
    if traces.empty:
        return None
    signals = traces.signal.unique()
    figure = Figure((7, 0.8 + 1.9 * len(signals)), layout="constrained")
    panels = figure.subplots(len(signals), sharex=True, squeeze=False)[:, 0]
    for axes, signal in zip(panels, signals, strict=True):
        for (method, variant, seed), line in traces[traces.signal == signal].groupby(
            ["method", "variant", "seed"]
        ):
            look: dict[str, Any] = {
                "color": COLOURS[method],
                "linestyle": "--" if method == "sac" else "-",
            }
            look |= {"marker": "o", "markevery": [-1], "linewidth": 1.2}
            axes.plot(line.step, line.value, label=f"{variant}, seed {seed}", **look)
        axes.set_ylabel(signal.replace(" (", "\n("))
    panels[-1].set_xlabel("step (a dot marks the episode's end)")
    panels[0].set_title(
        f"{runs.task.iloc[0]}: {spell(json.loads(traces.cell.iloc[0])) or 'nominal'}"
    )
    panels[0].legend()
    return figure
