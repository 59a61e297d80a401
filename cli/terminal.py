"""Prints rows and text. Recorded text stays text: control characters are shown, never obeyed."""

import datetime as dt
import itertools
import json
import math
import re
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MEASURED_ROWS = 1000
_NARROWEST = 36  # a whole run id


def safe(text: str) -> str:
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    print(safe(text))


def note(text: str) -> None:
    """Progress and errors, which must not mix with what a script reads."""
    sys.stdout.flush()
    print(safe(text), file=sys.stderr)


def json_line(row: Mapping[str, Any]) -> None:
    print(json.dumps(_plain(row)))


def percent(share: float) -> str:
    """With enough digits that a rare thing does not read as zero."""
    decimals = 1 - math.floor(math.log10(abs(share) * 100)) if 0 < abs(share) < 0.001 else 1
    return f"{share:.{decimals}%}"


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


def cell(value: Any) -> str:
    if isinstance(value, dt.datetime):
        text = value.strftime("%Y-%m-%d %H:%M:%S")
    elif isinstance(value, float):
        text = f"{value:.6g}" if abs(value) < 1e5 else f"{value:.1f}"
    elif isinstance(value, list):
        text = ", ".join(map(cell, value))
    elif isinstance(value, dict):
        text = ", ".join(f"{key}={cell(item)}" for key, item in value.items())
    else:
        text = (
            ""
            if value is None
            else str(value).lower()
            if type(value) is bool
            else str(_plain(value))
        )
    return safe(text).replace("\n", "\\n").replace("\t", " ")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):  # DuckDB's sums are 128-bit
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | float | None) else str(value)
