"""Columns of text as numbers. Each column is indexed by its rows' numbers in the file.

A column is read in one way throughout. If two ways fit and nothing in the file decides between
them, the user is asked.
"""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from envs_context import RunError

Decimal = Literal["point", "comma"]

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
