"""Columns of text as numbers and dates. Each column is indexed by its rows' numbers in the file.

A column is read in one way throughout. If two ways fit and nothing in the file decides between
them, the user is asked.
"""

import calendar
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from envs_context import RunError

Decimal = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]

BLANKS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"]
MARKS = {"point": (".", ","), "comma": (",", ".")}  # decimal mark, and thousands mark
SPACERS = " \xa0\u202f'\u2019"  # these part thousands under either decimal mark
NUMBER = {
    name: re.compile(
        rf"[+-]?(?=\D?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{group}{SPACERS}]\d{{3}})+)"
        rf"(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
    )
    for name, (mark, group) in MARKS.items()
}
MONTHS = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:], "Sept"])
CLOCK = re.compile(r"(?:^|[T ])(\d{1,2}:\d\d.*)$")
DATE = re.compile(
    r"(?:[a-z]{3,9},? )?\d{1,4}(?:[./-] ?\d{1,2}){1,2}(?:\d\d)?\.?"  # in figures
    r"|(?:19|20)\d\d[01]\d[0-3]\d"
    rf"|(?=.*\d)[\w ,./-]*(?<![a-z])(?:{MONTHS})(?![a-z])[\w ,./-]*",
    re.IGNORECASE,
)


def refuse(column: pd.Series, wrong: pd.Series | np.ndarray, cause: str) -> None:
    """Stop at the first wrong field, if there is one."""
    if wrong.any():
        row, field = next(iter(column[wrong].items()))
        raise RunError(f"row {row}, column {column.name!r}: {str(field)[:60]!r} {cause}")


def decimal_mark(texts: pd.Series, neighbours: Sequence[str], separator: str) -> Decimal:
    """The mark that the column's own numbers show, or failing that, those in its neighbours."""
    marked = texts[texts.str.contains("[.,]")]
    point, comma = (marked.str.fullmatch(NUMBER[name]) for name in MARKS)
    if marked.empty or (point != comma).any():
        return "comma" if (comma & ~point).sum() > (point & ~comma).sum() else "point"

    fits = {tuple(name for name in MARKS if NUMBER[name].fullmatch(field)) for field in neighbours}
    shown = fits & {("point",), ("comma",)}
    if len(shown) == 1:
        return "comma" if ("comma",) in shown else "point"
    # 1.234 has a decimal point between commas. So it has where every number has three places, and
    # the file writes large numbers with no thousands mark.
    ungrouped = len(marked) == len(texts) and any(re.fullmatch(r"\d{5,}", c) for c in neighbours)
    if not shown and not marked.str.contains(",").any() and (separator == "," or ungrouped):
        return "point"
    refuse(marked, point, "may hold thousands or decimals: give --decimal point or --decimal comma")
    return "point"


def numbers(
    column: pd.Series, decimal: Decimal | None, neighbours: Sequence[str], separator: str
) -> pd.Series:
    """The column's numbers, with NaN for blanks. `neighbours` are fields from the other columns."""
    texts = column[~column.isin(BLANKS)].drop_duplicates()
    decimal = decimal or decimal_mark(texts.head(50_000), neighbours, separator)
    odd = texts[~texts.str.fullmatch(NUMBER[decimal])]
    figures = odd.str.fullmatch(r"[\d.,]+")
    refuse(odd, ~figures, "is not a number: correct the field, or empty it")
    refuse(odd, figures, f"is not a number with a decimal {decimal}: correct it, or give --decimal")
    mark, group = MARKS[decimal]
    plain = "\n".join(texts.tolist()).translate(str.maketrans(mark, ".", group + SPACERS))
    values = np.array(plain.split(), float)  # one long text converts faster than many short ones
    refuse(texts, abs(values) > 1e15, "is past the limit of 1e15")
    return column.map(pd.Series(values, texts))


def is_date(field: str) -> bool:
    day = CLOCK.sub("", field).strip(" ,")
    return bool(DATE.fullmatch(day)) and not re.fullmatch(r"\d+\.\d+", day)


def days(column: pd.Series, order: DateOrder | None) -> pd.Series:
    """The calendar day of each field, as it is written, whatever time and zone follow it."""
    written = column.str.replace(CLOCK, "", regex=True)
    texts = written.drop_duplicates()
    year_first = texts.str.match(r"\D*\d{4}")
    month_first, day_first = (
        pd.to_datetime(texts.where(asked), format="mixed", dayfirst=flag, errors="coerce")
        for asked, flag in ((texts.str.fullmatch(DATE), False), (~year_first, True))
    )
    advice = "write it like 2024-12-31, or give --time-column"
    known = month_first.dt.year >= 1000  # a date with no year is given the year 1
    refuse(column[texts.index], ~known, f"is not a date: {advice}")

    # pandas swaps day and month where only that gives a date. Such fields show the file's order.
    figures = texts.str.extract(r"^\D*(\d{1,2})[./-] ?(\d{1,2})[./-]").astype(float)
    against = {"day-first": figures[1] > 12, "month-first": figures[0] > 12}
    if order is None and not any(fields.any() for fields in against.values()):
        unsure = day_first.notna() & (day_first != month_first)
        advice = "give --date-order day-first or --date-order month-first"
        refuse(column[texts.index], unsure, f"may have its day or its month first: {advice}")
    shown = "day-first" if against["month-first"].sum() > against["day-first"].sum() else None
    chosen = order or shown or "month-first"
    cause = f"is not a {chosen} date: correct it, or give another --date-order"
    refuse(column[texts.index], against[chosen], cause)
    dates = day_first.fillna(month_first) if chosen == "day-first" else month_first
    return written.map(dates.set_axis(texts))


def clock_times(column: pd.Series) -> pd.Series:
    """The time since midnight in each field, less any offset from UTC."""
    clock = "1970-01-01 " + column.str.extract(CLOCK)[0].fillna("00:00")
    times = pd.to_datetime(clock, format="mixed", utc=True, errors="coerce")
    refuse(column, times.isna(), "is not a time: write it like 08:30:00, or give --time-column")
    return times - pd.Timestamp(0, tz="UTC")
