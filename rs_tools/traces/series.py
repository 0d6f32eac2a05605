"""From a table's rows to a clean series: which rows, at what times, and what fills the gaps."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import tyro

from envs_context import CruiseControl, RunError, require
from rs_tools.traces import fields, times
from rs_tools.traces.fields import refuse
from rs_tools.traces.sheet import Sheet, key

Kind = Literal["demand", "speed"]
MAX_PERIODS = 20_000_000
TIME_NAMES = {  # of columns that hold the time even if their fields do not look like dates
    "demand": f"time|day|week|month|period|{times.DATE_NAME}",
    "speed": r"(t|.*(time|timestamp|secs|seconds))([\W_]+(s|sec|ms|min|h)\W?)?",
}


@dataclass
class Source:
    """Where a series is, and how to read it."""

    file: tyro.conf.Positional[Path]
    """a CSV file"""
    column: str | None = None
    """the column's name, in any letter case"""
    count: bool = False
    """in place of --column: a day's demand is its number of rows"""
    where: tuple[str, ...] = ()
    """keep only the rows with these fields, as in `product=Bread store=2`"""
    time_column: str | None = None
    """the column of dates or period numbers, or `none` to count rows (default: the only one)"""
    date_order: times.DateOrder | None = None
    """how to read 01/02/2024, if the file does not show it"""
    time_unit: times.Unit | None = None
    """how to read a time such as 45413 or 02:30, if the file does not show it"""
    decimal: fields.Decimal | None = None
    """the decimal mark, if the file does not show it"""
    encoding: str | None = None
    """such as cp1250, for a file that is not in Unicode or Windows-1252"""
    gaps: Literal["blank", "zero", "repeat"] = "blank"
    """what stands for an unknown value: nothing, 0, or the last known one (of that weekday)"""


@dataclass
class Series:
    values: pd.Series  # by time, oldest first, with NaN where the value is unknown
    unit: str  # of its steps: day, week, month, period or sample
    summary: str

    def csv(self) -> str:
        index = self.values.index
        if isinstance(index, pd.DatetimeIndex):
            index = np.datetime_as_string(index, "ms" if self.unit == "sample" else "D")
        table = pd.DataFrame({"time": index, "value": self.values.to_numpy()})
        return str(table.to_csv(index=False, lineterminator="\n", float_format="%.15g"))


@dataclass
class Rows:
    """The text of a table's rows, by their numbers in the file."""

    values: pd.Series
    times: pd.Series
    wanted: pd.Series  # by --where
    time_label: str  # the time column's name, with its unit if a second header row gives one
    note: str  # on the rows that are left out


def find_time_column(sheet: Sheet, source: Source, kind: Kind) -> int | None:
    if source.time_column:
        return None if key(source.time_column) == "none" else sheet.position(source.time_column)
    others = [i for i, name in enumerate(sheet.names) if key(name) != key(source.column or "\0")]
    dated = [i for i in others if 2 * sum(map(times.is_date, sheet.top_of(i))) > len(sheet.sample)]
    found = dated or [i for i in others if re.fullmatch(TIME_NAMES[kind], key(sheet.names[i]))]
    listed = " and ".join(repr(sheet.names[i]) for i in found)
    require(len(found) < 2, f"{listed} could each be the time: give --time-column")
    return found[0] if found else None


def select_rows(sheet: Sheet, source: Source, time: int | None) -> Rows:
    filters = [text.partition("=") for text in source.where]
    positions = [sheet.position(source.column) if source.column else time or 0, time or 0]
    values, labels, *tested = sheet.columns(positions + [sheet.position(f[0]) for f in filters])
    wanted = pd.Series(True, values.index)
    for (name, _, text), column in zip(filters, tested, strict=True):
        seen = column[wanted].unique()
        wanted &= column.isin([field for field in seen if key(field) == key(text)])
        listed = ", ".join(repr(field[:40]) for field in seen[:20]) + sheet.hint
        require(wanted.any(), f"no row has {text!r} in column {name!r}, which has {listed}")

    # Above the data may come a row of units, and below it a total, and notes.
    left_out, top, label = [], values.index[0], key(labels.name)
    units = values[top] not in fields.BLANKS and not re.search(r"\d", values[top] + labels[top])
    if units and time is not None:
        left_out, label = [top], f"{label} {key(labels[top])}"
    for row in values.index[::-1]:
        total = re.match(r"(grand )?(total|sum)", labels[row], re.IGNORECASE)
        alone = not values[row] or source.count
        note = alone and (len(sheet.names) == 1 or re.search(r"\w\w\w.* ", labels[row]))
        if times.is_date(labels[row]) or not (total or note):
            break
        left_out.append(row)
    named = [f"row {row} ({labels[row][:30]!r})" for row in sorted(left_out) if labels[row]]
    values, labels, wanted = (part.drop(left_out) for part in (values, labels, wanted))
    return Rows(values, labels, wanted, label, f" Left out: {', '.join(named)}." * bool(named))


def read_times(rows: Rows, sheet: Sheet, source: Source, kind: Kind) -> pd.Series:
    """Dates (for speed, with the time of day), or else period numbers (for speed, seconds).

    For demand the unwanted rows have theirs too, as they show when the shop was open.
    """
    own, unit = rows.times[rows.wanted], source.time_unit
    refuse(own, own == "", "gives no time for its row: fill it in, or delete the row")
    dated, others = any(map(times.is_date, own[:20])), rows.times[~rows.wanted]
    if kind == "demand":
        others = others[others.str.fullmatch(times.DATED if dated else r"\d+([.,]\d+)?")]
    column = pd.concat([own, others]).sort_index() if kind == "demand" else own
    if dated and not unit:
        days = times.days(column, source.date_order)
        return days + times.time_of_day(column) if kind == "speed" else days
    if kind == "speed" and own[:20].str.match(times.CLOCK).any():
        return times.clock_seconds(column, unit)

    advice = "write it like 2024-12-31, or give --time-column NAME or --time-column none"
    refuse(column, ~column.str.fullmatch(r"[-+\d.,eE]+"), f"is not a date or a time: {advice}")
    counts = fields.numbers(column, source.decimal, [], sheet.separator)
    usual: times.Unit = "periods" if kind == "demand" else "seconds"
    unit = unit or times.count_unit(column, counts, rows.time_label, usual)
    require(unit in (usual, *times.SECONDS), f"--time-unit {unit} does not fit {column.name!r}")
    if kind == "speed" and unit != "spreadsheet-days":
        return (counts * times.SECONDS[unit]).round(6)
    if unit != "periods":
        moments = times.moments(column, counts, unit)
        return moments if kind == "speed" else moments.dt.normalize()
    refuse(column, counts % 1 != 0, f"is not a date: {advice}")
    if not (source.time_column or counts[own.index].is_monotonic_decreasing):  # as weekdays do
        refuse(own, counts[own.index].diff() < 0, f"is not a date, and counts backwards: {advice}")
    return counts.astype(int)


def periods(known: pd.Index, first: Any) -> tuple[pd.Index, str]:
    """Every period from `first` to the last of the file's `known` ones, and their unit."""
    last = known.max()
    if not isinstance(known, pd.DatetimeIndex):
        require(last - first < MAX_PERIODS, f"it spans more than {MAX_PERIODS:,} periods")
        return pd.RangeIndex(first, last + 1), "period"
    if known.is_month_end.all():
        return pd.date_range(first, last, freq="ME"), "month"
    if known.day.nunique() == 1:
        return pd.date_range(first, last, freq=pd.DateOffset(months=1, day=first.day)), "month"
    weekly = known.day_of_week.nunique() == 1
    return pd.date_range(first, last, freq="7D" if weekly else "D"), "week" if weekly else "day"


def add_up(values: pd.Series, when: pd.Series, count: bool) -> tuple[pd.Series, str, str]:
    """Each period's demand from the first sale to the file's end, the unit, and the gaps."""
    sums = values.groupby(when[values.index]).sum(min_count=1)
    sums[sums.between(-1e-9, 0)] = 0  # a refund in full, but for rounding
    for period, total in sums[sums < 0][:1].items():
        advice = "date each refund with its sale, or delete it"
        raise RunError(f"demand at {spell(period)} is negative ({total:g}) after refunds: {advice}")
    known = pd.Index(when.unique())
    steps, unit = periods(known, sums.index[0])
    if count:  # the till ran, and wrote no such row
        sums = sums.reindex(known[known >= steps[0]], fill_value=0)
    missing = steps.difference(sums.index)
    gaps = f"Missing {unit}s: {len(missing):,}" + "".join(f", from {spell(t)}" for t in missing[:1])
    return sums.reindex(steps), unit, gaps


def put_in_order(values: pd.Series, when: pd.Series) -> tuple[pd.Series, str, str]:
    """A speed log with a blank for each missing sample, and its gaps. A long break ends a trip."""
    samples = values.set_axis(when).sort_index()
    starts, steps = samples.index[:-1], samples.index.diff()[1:]
    second = pd.Timedelta(seconds=1) if isinstance(steps, pd.TimedeltaIndex) else 1
    breaks = steps / second > CruiseControl.BREAK
    require(not breaks.all(), f"its samples are over {CruiseControl.BREAK} s apart")
    usual = steps[~breaks].to_series().median()
    lost = np.where(breaks, 0, np.floor(steps / usual + 0.01).to_numpy() - 1).clip(0).astype(int)
    require(lost.sum() < MAX_PERIODS, f"it misses more than {MAX_PERIODS:,} samples")
    places = np.arange(lost.sum()) - np.repeat(lost.cumsum() - lost, lost) + 1
    missing = starts.repeat(lost) + pd.Index(places) * usual
    gaps = f"Missing seconds: {lost.sum() * usual / second:,.6g}"
    gaps += "".join(f", from {spell(time)}" for time in missing[:1])
    if breaks.any():
        first = f"{steps[breaks][0] / second / 60:,.0f} minutes, after {spell(starts[breaks][0])}"
        gaps += f". Trips: {breaks.sum() + 1:,}; the first break is {first}"
    return samples.reindex(samples.index.union(missing)), "sample", gaps


def spell(time: Any) -> str:
    return f"{time:.15g}" if isinstance(time, float) else str(time).removesuffix(" 00:00:00")


def fill(series: pd.Series, gaps: str, unit: str) -> pd.Series:
    if gaps == "repeat":  # from the past alone, except at the very start
        weekday = np.arange(len(series)) % (7 if unit == "day" else 1)
        return series.groupby(weekday).ffill().ffill().bfill()
    return series.fillna(0) if gaps == "zero" else series


def read_series(source: Source, kind: Kind) -> Series:
    require(all("=" in text for text in source.where), "--where takes NAME=VALUE")
    require(bool(source.column) != source.count, "give either --column or --count")
    require(kind == "demand" or not source.count, "--count is for demand, not for speed")
    landmark = source.column or next((text.split("=")[0] for text in source.where), "")
    sheet = Sheet(source.file, landmark, source.encoding)
    time = find_time_column(sheet, source, kind)
    require(time is not None or not source.count, "--count needs dates: give --time-column")
    rows = select_rows(sheet, source, time)

    texts = rows.values[rows.wanted]
    values, name = pd.Series(1.0, texts.index), "Rows"
    if source.column:
        skipped, name = (time, sheet.position(source.column)), repr(texts.name)
        neighbours = [x for row in sheet.sample for i, x in enumerate(row) if i not in skipped]
        values = fields.numbers(texts, source.decimal, neighbours, sheet.separator)
    if kind == "speed" or time is None:  # with a time, demand may have refunds
        refuse(texts, values < 0, f"is negative, which {kind} cannot be: correct it, or empty it")
    require(values.count() >= 2, f"the series is too short: {name} has under 2 numbers")
    when = pd.Series(range(len(values)), values.index)
    if time is not None:
        when = read_times(rows, sheet, source, kind)
    if kind == "speed":
        advice = "give --where or --time-column"
        refuse(rows.times[rows.wanted], when.duplicated(), f"repeats a time: {advice}")
        series, unit, gaps = put_in_order(values, when)
    else:
        require(when.nunique() >= 2, "the series is too short: it has only one period")
        series, unit, gaps = add_up(values, when, source.count)

    blank, (first, last) = values.index[values.isna()], map(spell, series.index[[0, -1]])
    clock = "by row" if time is None else f"by {rows.times.name!r}"
    summary = f"{name}, {clock}: {len(series):,} {unit}s from {first} to {last}"
    summary += f", in {len(values):,} rows; " if when[values.index].duplicated().any() else "; "
    summary += f"total {series.sum():,.10g}." if kind == "demand" else f"top {series.max():g}."
    summary += f" Blank fields: {len(blank):,}" + "".join(f", from row {row}" for row in blank[:1])
    summary += f". {gaps}."
    if source.gaps != "blank":
        summary += f" Filled by --gaps {source.gaps}: {series.isna().sum():,}."
    return Series(fill(series, source.gaps, unit), unit, summary + rows.note)


def read(source: Source, kind: Kind = "demand") -> Series:
    """The series, or an error that names the file, the row and the cause."""
    try:
        return read_series(source, kind)
    except RunError as error:
        raise RunError(f"{source.file}: {error}") from error
