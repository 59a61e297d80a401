"""Prints rows as a table, whose columns stay in line whatever the script of their text.

rich fits a table to the terminal. It holds every row and takes long over each, so a long result,
and any result in a pipe, is written a row at a time, in the columns that its first rows set.
rich is imported on use, since `--help` and the base install do without it.
"""

import itertools
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from runreel.cli.output.terminal import cell, json_line, percent

Row = Mapping[str, Any]
_MEASURED_ROWS = 1000
_FITTED_ROWS = 100
_NARROWEST = 36  # a UUID, so that an id is whole under any heading
_WIDEST = 256  # a longer cell does not widen its column
_GAP = 2


@dataclass(frozen=True)
class _Column:
    name: str
    width: int
    is_numeric: bool

    @property
    def may_be_cut(self) -> bool:
        return self.name != "id" and not self.name.endswith(("_id", "_ids", "forked_from"))


def table(names: Sequence[str], rows: Iterable[Row], under: str | None = None) -> None:
    """Prints the rows, and holds at most a thousand of them.

    On a terminal long cells are cut to fit, but ids never are. In a pipe nothing is cut or wrapped.

    Args:
        names: The columns to print, which are also the headings.
        rows: Each has a value for every name.
        under: A column that gets a line of its own below each row, and is never cut.
    """
    rest = iter(rows)
    first = list(itertools.islice(rest, _MEASURED_ROWS))
    columns = [_measured(name, first) for name in names]
    screen = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    lines: Iterable[tuple[Row, str]]
    if screen and len(first) <= _FITTED_ROWS:
        heading, *fitted = _fitted(columns, first, screen)
        lines = zip(first, fitted, strict=True)
    else:
        most = screen and max(_NARROWEST, screen // len(columns) - _GAP)
        heading = _line(columns, {name: name for name in names}, most)
        lines = ((row, _line(columns, row, most)) for row in itertools.chain(first, rest))
    print(heading)
    for row, line in lines:
        print(line)
        if under:
            print(f"  {cell(row[under])}")


def table_or_json(
    names: Sequence[str], rows: Iterable[Row], json: bool, under: str | None = None
) -> None:
    """Prints these columns as a table, or with `json` each whole row as a line of JSON."""
    if not json:
        table(names, rows, under)
        return
    for row in rows:
        json_line(row)


def with_rate_in_percent(rows: Iterable[Row]) -> list[dict[str, Any]]:
    """The rows with `failure_rate` written as a percentage, flush right under its heading."""
    return [{**row, "failure_rate": percent(row["failure_rate"]).rjust(12)} for row in rows]


def _measured(name: str, rows: Sequence[Row]) -> _Column:
    values = [row[name] for row in rows]
    width = max(_width(cell(value)[:_WIDEST]) for value in (name, *values))
    is_numeric = any(type(value) in (int, float, Decimal) for value in values)
    return _Column(name, min(width, _WIDEST), is_numeric)


def _fitted(columns: Sequence[_Column], rows: Sequence[Row], screen: int) -> list[str]:
    """The heading's line and one for each row. They pass the screen's edge before an id is cut."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def as_text(value: Any) -> Text:  # in a str, rich would obey markup and emoji codes
        return Text(cell(value)[: 2 * max(screen, _WIDEST)], no_wrap=True, overflow="ellipsis")

    drawn = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False)
    least = _GAP * (len(columns) - 1)
    for column in columns:
        stays_whole = column.width <= _NARROWEST or not column.may_be_cut
        least += column.width if stays_whole else _NARROWEST
        side: Any = "right" if column.is_numeric else "left"
        drawn.add_column(as_text(column.name), justify=side, no_wrap=stays_whole)
    for row in rows:
        drawn.add_row(*(as_text(row[column.name]) for column in columns))
    console = Console()
    lines = console.render_lines(drawn, console.options.update_width(max(screen, least)), pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def _line(columns: Sequence[_Column], row: Row, most: int | None) -> str:
    """One row, with no cell but an id wider than `most`. None cuts nothing."""
    cells = []
    for column in columns:
        text, width = cell(row[column.name]), column.width
        if most and column.may_be_cut:
            text, width = _cut(text, most), min(width, most)
        padding = " " * (width - _width(text[: 2 * _WIDEST]))
        cells.append(padding + text if column.is_numeric else text + padding)
    return (" " * _GAP).join(cells).rstrip()


def _cut(text: str, width: int) -> str:
    if _width(text := text[: 4 * width]) <= width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"


def _width(text: str) -> int:
    """In the terminal's cells, of which a Japanese character takes two and an accent none."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
