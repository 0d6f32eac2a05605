"""Columns of text as dates, times of day, and counts of periods or seconds.

A column is read in one way throughout. If two ways fit and nothing in the file decides between
them, the user is asked.
"""

import calendar
import re
from typing import Literal, get_args

import numpy as np
import pandas as pd

from rs_tools.traces.fields import refuse

DateOrder = Literal["day-first", "month-first", "year-first"]  # in the order of the day's place
Unit = Literal["periods", "spreadsheet-days", "minutes", "seconds", "ms", "mm:ss", "hh:mm"]

MONTHS = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:], "Sept"])
CLOCK = re.compile(r"(?:^|[T ])(\d+:\d\d.*)$")
DATE = re.compile(
    r"(?:[a-z]{3,9},? )?\d{1,4}(?:[./-] ?\d{1,2}){1,2}(?:\d\d)?\.?"  # in figures
    r"|(?:19|20)\d\d[01]\d[0-3]\d"
    rf"|(?=.*\d)[\w ,./-]*(?<![a-z])(?:{MONTHS})(?![a-z])[\w ,./-]*",
    re.IGNORECASE,
)
DATED = re.compile(rf"(?:{DATE.pattern})(?:,?[T ]\d+:\d\d.*)?", re.IGNORECASE)
DATE_NAME = r"(.*[\W_])?(date|datum|fecha|timestamp)([\W_].*)?"
SECONDS = {"spreadsheet-days": 86_400, "minutes": 60, "seconds": 1, "ms": 0.001}


def is_date(field: str) -> bool:
    day = CLOCK.sub("", field).strip(" ,")
    return bool(DATE.fullmatch(day)) and not re.fullmatch(r"\d+\.\d+", day)


def in_order(texts: pd.Series, order: DateOrder) -> pd.Series:
    """The dates that the texts spell in this order. Those that it cannot read are NaT."""
    figures = texts.str.extract(r"^(?:[a-zA-Z]{3,9},? )?(\d\d?)\W+(\w+)\W+(\d+)\W*$")
    day = pd.to_numeric(figures[get_args(DateOrder).index(order)], errors="coerce")
    flags = {"dayfirst": order == "day-first", "yearfirst": order == "year-first"}
    either, plain = (
        pd.to_datetime(texts.where(asked), format="mixed", errors="coerce", **given)
        for asked, given in ((day.notna(), flags), (day.isna() & texts.str.fullmatch(DATE), {}))
    )
    # pandas takes an order as a hint, and gives a date without a year the year 1.
    dates = either.where(either.dt.day == day, plain.where(plain.dt.year >= 1000))
    late = (dates.dt.year > pd.Timestamp.now().year + 9) & ~texts.str.contains(r"\d{4}")
    return dates.mask(late, dates - pd.DateOffset(years=100))


def is_sorted(dates: pd.Series) -> bool:
    return bool(dates.dropna().is_monotonic_increasing or dates.dropna().is_monotonic_decreasing)


def days(column: pd.Series, order: DateOrder | None) -> pd.Series:
    """The calendar day of each field, as it is written, whatever time and zone follow it."""
    written = column.str.replace(CLOCK, "", regex=True)
    texts = written.drop_duplicates()
    readings = {one: in_order(texts, one) for one in ([order] if order else get_args(DateOrder))}
    if not order and readings["year-first"].notna().all():
        # A year taken for the day puts sorted rows out of order.
        readings = {one: dates for one, dates in readings.items() if is_sorted(dates)} or readings
    best = max(readings, key=lambda one: readings[one].count())
    advice = "write it like 2024-12-31, or give --time-column or --date-order"
    kind = f"{best} " if order or re.match(r"\d\d?\W", texts.iloc[0]) else ""
    refuse(column[texts.index], readings[best].isna(), f"is not a {kind}date: {advice}")

    fits = {one: dates for one, dates in readings.items() if dates.notna().all()}
    first, *others = fits.values()
    for other in others:
        advice = " or ".join(f"--date-order {one}" for one in fits)
        refuse(column[texts.index], first != other, f"may be one of several dates: give {advice}")
    return written.map(first.set_axis(texts))


def time_of_day(column: pd.Series) -> pd.Series:
    """The time since midnight in each field, less any offset from UTC."""
    clock = column.str.extract(CLOCK)[0].fillna("00:00").str.replace(",", ".")
    times = pd.to_datetime("1970-01-01 " + clock, format="mixed", utc=True, errors="coerce")
    refuse(column, times.isna(), "is not a time: write it like 08:30:00, or give --time-column")
    return times - pd.Timestamp(0, tz="UTC")


def clock_seconds(column: pd.Series, unit: Unit | None) -> pd.Series:
    """The seconds on a clock that shows no date."""
    parts = column.str.replace(",", ".").str.extract(r"^(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)$")
    if parts[1].isna().any():  # AM, PM or a zone
        return time_of_day(column).dt.total_seconds()
    hours, minutes, seconds = (parts[k].astype(float) for k in range(3))
    # A stopwatch shows itself by a fraction, by passing 24, or by going on to hours.
    shown = (seconds % 1).any() or (minutes[hours.isna()] > 24).any() or hours.notna().any()
    advice = "give --time-unit mm:ss or --time-unit hh:mm"
    unsure = hours.isna() & (unit not in ("mm:ss", "hh:mm") and not shown)
    refuse(column, unsure, f"may be minutes and seconds, or hours and minutes: {advice}")
    return (3600 * hours.fillna(0) + 60 * minutes + seconds) * (60 if unit == "hh:mm" else 1)


def count_unit(column: pd.Series, counts: pd.Series, label: str, usual: Unit) -> Unit:
    """What a column of numbers counts, where its `label` and its size leave no doubt."""
    step = counts.drop_duplicates().sort_values().diff().median()
    serial = counts.between(20_000, 80_000).all()  # from 1954 to 2119
    if usual == "periods":
        if serial and re.fullmatch(DATE_NAME, label):
            return "spreadsheet-days"
        sure, others = counts.min() < 10_000, "spreadsheet-days, or seconds since 1970"
    else:
        if re.search(r"(?<![a-z])(ms|milli)", label):
            return "ms"
        if serial and step < 0.001:
            return "spreadsheet-days"
        other = re.search(r"(?<![a-z])(min|minutes|h|hours)(?![a-z])", label)
        sure = 0.001 <= round(step, 6) <= 60 and counts.max() < 1e11 and not other
        sure, others = sure or np.isnan(step), "ms, minutes or spreadsheet-days"
    advice = f"may not count {usual}: give --time-unit {usual}, or {others}"
    refuse(column, np.full(len(column), not sure), advice)
    return usual


def moments(column: pd.Series, counts: pd.Series, unit: Unit) -> pd.Series:
    """The dates and times that a spreadsheet's numbers stand for, or those of a time since 1970."""
    origin = np.datetime64("1899-12-30" if unit == "spreadsheet-days" else "1970-01-01")
    seconds = counts * SECONDS[unit]
    refuse(column, ~seconds.between(0, 9e9), f"is not a date in {unit}")
    return origin + (1000 * seconds).round().astype(int).astype("timedelta64[ms]")
