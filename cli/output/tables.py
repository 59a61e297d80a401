"""Prints rows as a table."""

import itertools
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from runreel.cli.output.terminal import cell, json_line, percent

_MEASURED_ROWS = 1000
_NARROWEST = 36  # a whole run id


def table(
    columns: Sequence[str], rows: Iterable[Mapping[str, Any]], under: str | None = None
) -> None:
    """On a terminal, long cells are cut to fit. In a pipe nothing is.

    The cell named by `under` gets a line of its own below its row, and is never cut.
    """
    rows = iter(rows)
    first = list(itertools.islice(rows, _MEASURED_ROWS))
    widths = [max([len(name), *(len(cell(row[name])) for row in first)]) for name in columns]
    cut = sys.stdout.isatty()
    room = shutil.get_terminal_size().columns - 2 * len(columns) if cut else 0
    while sum(widths) > room and max(widths) > _NARROWEST:
        widest = widths.index(max(widths))
        widths[widest] = max(_NARROWEST, widths[widest] - (sum(widths) - room))
    numeric = [any(type(row[name]) in (int, float, Decimal) for row in first) for name in columns]
    for row in itertools.chain([{name: name for name in columns}], first, rows):
        cells = []
        for name, width, right in zip(columns, widths, numeric, strict=True):
            text = cell(row[name])
            text = text[: width - 1] + "…" if cut and len(text) > max(width, _NARROWEST) else text
            cells.append(text.rjust(width) if right else text.ljust(width))
        print("  ".join(cells).rstrip())
        if under and under in row:
            print(f"  {cell(row[under])}")


def table_or_json(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], json: bool) -> None:
    """Prints `columns` as a table, or with `json` each whole row as a line of JSON."""
    if not json:
        table(columns, rows)
        return
    for row in rows:
        json_line(row)


def with_rate_in_percent(rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The rows with `failure_rate` written as a percentage, flush right under its heading."""
    return [{**row, "failure_rate": percent(row["failure_rate"]).rjust(12)} for row in rows]
