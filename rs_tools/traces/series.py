"""From a table's rows to a clean series: which rows, at what times, and what fills the gaps."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import tyro

from envs_context import RunError, require
from rs_tools.traces import fields
from rs_tools.traces.fields import refuse
from rs_tools.traces.sheet import Sheet, key

Kind = Literal["demand", "speed"]
MAX_PERIODS = 10_000_000
TIME_NAMES = {  # of columns that hold the time even if their fields do not look like dates
    "demand": r"time|day|week|month|period|(.*[\W_])?(date|datum|fecha|timestamp)([\W_].*)?",
    "speed": r"t|.*(time|timestamp|secs|seconds)( ?\W?s\W?)?",
}


@dataclass
class Source:
    """Where a series is, and how to read it."""

    file: tyro.conf.Positional[Path]
    """a CSV file"""
    column: str
    """the column's name, in any letter case"""
    where: tuple[str, ...] = ()
    """keep only the rows with these fields, as in `product=Bread store=2`"""
    time_column: str | None = None
    """the column of dates or period numbers, or `none` to count rows (default: the only one)"""
    date_order: fields.DateOrder | None = None
    """how to read 01/02/2024, if the file does not show it"""
    decimal: fields.Decimal | None = None
    """the decimal mark, if the file does not show it"""
    gaps: Literal["blank", "zero", "repeat"] = "blank"
    """what stands for an unknown value: nothing, 0, or the last known one (of that weekday)"""


@dataclass
class Series:
    values: pd.Series  # by time, oldest first, with NaN where the value is unknown
    unit: str  # of its steps: day, week, month, period or sample
    summary: str

    def csv(self) -> str:
        times = self.values.index
        if isinstance(times, pd.DatetimeIndex):
            times = np.datetime_as_string(times, "ms" if self.unit == "sample" else "D")
        table = pd.DataFrame({"time": times, "value": self.values.to_numpy()})
        return str(table.to_csv(index=False, lineterminator="\n", float_format="%.15g"))


def find_time_column(sheet: Sheet, source: Source, kind: Kind) -> int | None:
    if source.time_column:
        return None if key(source.time_column) == "none" else sheet.position(source.time_column)
    others = [i for i in range(len(sheet.names)) if i != sheet.position(source.column)]
    dated = [i for i in others if 2 * sum(map(fields.is_date, sheet.top_of(i))) > len(sheet.sample)]
    found = dated or [i for i in others if re.fullmatch(TIME_NAMES[kind], key(sheet.names[i]))]
    listed = " and ".join(repr(sheet.names[i]) for i in found)
    require(len(found) < 2, f"{listed} could each be the time: give --time-column")
    return found[0] if found else None


def select_rows(sheet: Sheet, source: Source, time: int | None) -> tuple[pd.Series, pd.Series, str]:
    """The text of the wanted rows' values and times, and a note on any rows left out."""
    filters = [text.partition("=") for text in source.where]
    require(all(equals for _, equals, _ in filters), "--where takes NAME=VALUE")
    positions = [sheet.position(source.column), time or 0]
    values, times, *tested = sheet.columns(positions + [sheet.position(f[0]) for f in filters])
    wanted = pd.Series(True, values.index)
    for (name, _, text), column in zip(filters, tested, strict=True):
        seen = column[wanted].unique()
        wanted &= column.isin([field for field in seen if key(field) == key(text)])
        listed = ", ".join(repr(field[:40]) for field in seen[:20])
        require(wanted.any(), f"no row has {text!r} in column {name!r}, which has {listed}")

    # A table ends at its last row of data. Below that may come a total, and notes.
    footer = []
    for row in values.index[wanted][::-1]:
        label = times[row]
        total = re.match(r"(grand )?(total|sum)", label, re.IGNORECASE)
        note = not values[row] and (len(sheet.names) == 1 or re.search(r"\w\w\w.* ", label))
        if fields.is_date(label) or not (total or note):
            break
        wanted[row] = False
        footer += [f"row {row} ({label[:30]!r})"] if label else []
    left_out = f" Left out below the table: {', '.join(footer[::-1])}." if footer else ""
    return values[wanted], times[wanted], left_out


def read_times(column: pd.Series, sheet: Sheet, source: Source, kind: Kind) -> pd.Series:
    """Dates (for speed, with the time of day), or else period numbers (for speed, seconds)."""
    refuse(column, column == "", "gives no time for its row: fill it in, or delete the row")
    top = column[:20]
    if any(map(fields.is_date, top)):
        days = fields.days(column, source.date_order)
        return days + fields.clock_times(column) if kind == "speed" else days
    if kind == "speed" and top.str.match(fields.CLOCK).any():
        return fields.clock_times(column).dt.total_seconds()
    if kind == "speed":
        return fields.numbers(column, source.decimal, [], sheet.separator)
    advice = "write it like 2024-12-31, or give --time-column NAME or --time-column none"
    refuse(column, ~column.str.fullmatch(r"\d{1,12}"), f"is not a date: {advice}")
    counts = column.astype(int)
    if not (source.time_column or counts.is_monotonic_decreasing):  # weekdays would be added up
        refuse(column, counts.diff() < 0, f"is not a date, and counts backwards: {advice}")
    return counts


def add_up(values: pd.Series, times: pd.Series) -> tuple[pd.Series, pd.Index, str]:
    """Each period's demand, all the periods from the first to the last, and their unit."""
    sums = values.groupby(times).sum(min_count=1)
    known, first, last = sums.index, sums.index[0], sums.index[-1]
    if not isinstance(known, pd.DatetimeIndex):
        require(last - first < MAX_PERIODS, f"it spans more than {MAX_PERIODS:,} periods")
        return sums, pd.RangeIndex(first, last + 1), "period"
    if (known.is_month_start.all() or known.is_month_end.all()) and len(known) > 1:
        months = pd.date_range(first, last, freq="MS" if first.day == 1 else "ME")
        return sums, months, "month"
    weekly = known.day_of_week.nunique() == 1 and len(known) > 1
    return (
        sums,
        pd.date_range(first, last, freq="7D" if weekly else "D"),
        "week" if weekly else "day",
    )


def put_in_order(values: pd.Series, times: pd.Series) -> tuple[pd.Series, pd.Index, str]:
    """A speed log's samples, and their times with one more inside each break in the log."""
    samples = values.set_axis(times).sort_index()
    steps = samples.index.diff()[1:]
    usual = steps.to_series().median()
    return samples, samples.index.union(samples.index[:-1][steps >= 2 * usual] + usual), "sample"


def fill(series: pd.Series, gaps: str, unit: str) -> pd.Series:
    if gaps == "repeat":  # from the past alone, except at the very start
        weekday = np.arange(len(series)) % (7 if unit == "day" else 1)
        return series.groupby(weekday).ffill().ffill().bfill()
    return series.fillna(0) if gaps == "zero" else series


def read_series(source: Source, kind: Kind) -> Series:
    sheet = Sheet(source.file, source.column)
    time = find_time_column(sheet, source, kind)
    texts, time_texts, left_out = select_rows(sheet, source, time)
    skipped = (time, sheet.position(source.column))
    neighbours = [c for row in sheet.sample for i, c in enumerate(row) if i not in skipped]
    values = fields.numbers(texts, source.decimal, neighbours, sheet.separator)
    refuse(
        texts, values < 0, f"is negative, which {kind} cannot be: correct the field, or empty it"
    )
    require(values.count() >= 2, f"column {texts.name!r} is too short: it has under 2 numbers")
    if time is None:
        times = pd.Series(range(len(values)), values.index)
    else:
        times = read_times(time_texts, sheet, source, kind)
    if kind == "speed":
        refuse(time_texts, times.duplicated(), "repeats a time: give --where or --time-column")
    known, steps, unit = (add_up if kind == "demand" else put_in_order)(values, times)
    series = known.reindex(steps)
    require(series.count() >= 2, f"the series is too short: it has only one {unit}")

    blank, missing = values.index[values.isna()], steps.difference(known.index)
    first, last, *gap = (str(t).removesuffix(" 00:00:00") for t in [*steps[[0, -1]], *missing[:1]])
    clock = "by row" if time is None else f"by {time_texts.name!r}"
    summary = f"{texts.name!r}, {clock}: {len(series):,} {unit}s from {first} to {last}"
    summary += f", in {len(values):,} rows; " if len(values) > len(known) else "; "
    summary += f"total {series.sum():,.10g}." if kind == "demand" else f"top {series.max():g}."
    summary += f" Blank fields: {len(blank):,}" + "".join(f", from row {row}" for row in blank[:1])
    summary += f". Missing {unit}s: {len(missing):,}" + "".join(f", from {t}" for t in gap) + "."
    if source.gaps != "blank":
        summary += f" Filled by --gaps {source.gaps}: {series.isna().sum():,}."
    return Series(fill(series, source.gaps, unit), unit, summary + left_out)


def read(source: Source, kind: Kind = "demand") -> Series:
    """The series, or an error that names the file, the row and the cause."""
    try:
        return read_series(source, kind)
    except RunError as error:
        raise RunError(f"{source.file}: {error}") from error
