"""Find the table in a CSV file by the name of one of its columns, and hand out columns as text."""

import csv
import io
import itertools
import operator
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from envs_context import RunError, require

MAX_BYTES, TOP_ROWS = 500_000_000, 100


def key(text: str) -> str:
    """What is left of a name when letter case and spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


class Sheet:
    """A file's table. Rows are numbered as a spreadsheet shows them, from 1."""

    def __init__(self, path: Path, column: str, encoding: str | None) -> None:
        require(path.is_file(), "there is no such file")
        limit = f"it is past the limit of {MAX_BYTES // 10**6} MB"
        require(path.stat().st_size <= MAX_BYTES, limit)
        require(path.stat().st_size, "it is empty")
        given, usual = [encoding] if encoding else [], ["utf-8", "cp1252"]
        decoded = UnicodeDammit(path.read_bytes(), given, user_encodings=usual)
        self.text = text = decoded.unicode_markup or ""
        used = decoded.original_encoding or ""
        require(not encoding or used == encoding.lower(), f"it is not in --encoding {encoding}")
        self.hint = " (if those look wrong, give --encoding)" * (not used.startswith("utf"))
        readable = text and not text.isspace() and "\0" not in text
        require(readable, "it is empty, or is not text: save it as CSV, or give --encoding")

        # The header is the fullest row that names the column. Any rows above it are titles.
        def fit(candidate: tuple[str, int, list[str]]) -> tuple[bool, int]:
            named = column and key(column) in map(key, candidate[2])
            return bool(named), sum(map(bool, candidate[2]))

        top = [
            (separator, *row)
            for separator in "\t;,|"
            for row in self.rows(separator, 0, TOP_ROWS, strict=False)
        ]
        self.separator, self.header_row, header = max(top, key=fit)
        self.names = [name.strip() for name in header]
        if column:
            after = [name[0].isdigit() for name in self.names[self.position(column) + 1 :] if name]
            numbered = column.isdigit()  # as a header's products may be
            sideways = self.header_row > 1 and len(after) > 2 and all(after) and not numbered
            advice = "the table lies on its side: transpose it, so that each row is a period"
            require(not sideways, f"{column!r} is in row {self.header_row}, so {advice}")
        below = self.rows(self.separator, self.header_row, self.header_row + TOP_ROWS)
        self.sample = [[field.strip() for field in fields] for _, fields in below if any(fields)]
        require(self.sample, f"it has no rows below the header in row {self.header_row}")

    def rows(
        self, separator: str, start: int, stop: int | None, strict: bool = True
    ) -> Iterator[tuple[int, list[str]]]:
        lines = io.StringIO(self.text if stop is None else self.text[:2_000_000], newline="")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        number = start
        try:
            for number, fields in itertools.islice(enumerate(reader, 1), start, stop):
                yield number, fields
        except csv.Error as error:
            require(not strict, f"row {number + 1} has a stray or unclosed quote ({error})")

    def position(self, name: str) -> int:
        found = [index for index, other in enumerate(self.names) if key(other) == key(name)]
        listed = ", ".join(repr(other[:80]) for other in self.names[:40] if other)
        require(found, f"it has no column {name!r}; row {self.header_row} has {listed}{self.hint}")
        require(len(found) == 1, f"row {self.header_row} has {len(found)} columns named {name!r}")
        return found[0]

    def top_of(self, position: int) -> list[str]:
        """A column's first fields."""
        return [fields[position] for fields in self.sample if position < len(fields)]

    def columns(self, positions: Sequence[int]) -> list[pd.Series]:
        """Two or more columns, less empty rows. A table of one column keeps those, as blanks."""
        width, first = len(self.names), self.sample[0]
        widest = width if any(first[width:]) else max(width, len(first))  # rows may end in ;
        pick = operator.itemgetter(*positions)
        numbers: list[int] = []
        kept: list[str] = []
        for number, fields in self.rows(self.separator, self.header_row, None):
            if len(fields) != width:
                if any(fields) and (len(fields) > widest or any(fields[width:])):
                    quoted = self.separator.join(fields)[:60]
                    raise RunError(
                        f"row {number}, {quoted!r}, has {len(fields)} fields and the header has"
                        f" {width}: put quotes around any field that holds {self.separator!r}"
                    )
                fields += [""] * width
            if width == 1 or "".join(fields).strip():
                numbers.append(number)
                kept.extend(map(str.strip, pick(fields)))
        index = pd.Index(np.array(numbers))
        return [
            pd.Series(kept[i :: len(positions)], index, object, self.names[position])
            for i, position in enumerate(positions)
        ]
