"""Read one column of a demand or speed log, as people really save them, into a clean series.

    python -m rs_tools.traces sales.csv --column Bread --out bread.csv

This is the one door for users' files. The tasks read only what it writes: `time,value` rows.
"""

from pathlib import Path
from typing import Annotated

import tyro

import envs_context as envs
from envs_context import require
from rs_tools import cli
from rs_tools.traces.series import Kind, Source, read


def main(
    source: Annotated[Source, tyro.conf.arg(name="")],
    kind: Kind = "demand",
    out: Path | None = None,
) -> None:
    """Say what a column holds, and write it as a series for the tasks.

    Args:
        source: The file, and how to read it.
        kind: Demand is added up for each day. A speed log keeps every row, one a second if untimed.
        out: A new CSV file for the clean series.
    """
    if out:
        require(not out.exists(), f"{out} exists already")
        require(out.parent.is_dir(), f"there is no folder {out.parent}")
    series = read(source, kind)
    print(series.summary)
    if out:
        with envs.replacing(out) as file:
            file.write(series.csv())


if __name__ == "__main__":
    cli.run(main)
