"""Rows as CSV in which no recorded text can be a formula. Pure."""

import csv
import datetime as dt
import io
import json
import re
from collections.abc import Iterable
from typing import Any

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
"""Without it, Excel reads UTF-8 as the system's code page."""
_LONGEST = 32_000  # Excel spills a cell of more than 32,767 into the rows below
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# Where the list separator is a semicolon or a tab, the quotes around a field do not hold, and a
# cell begins after each of those and each line end.
_CELL_START = re.compile(
    r"""\A(?=[\t\r\n])|(?:\A|(?<=[;\t\r\n]))(?=(?:[^\S\t\r\n]|["\ufeff\u200b])*+"""
    r"[=+\-@\uff1d\uff0b\uff0d\uff20])"
)


def lines(rows: Iterable[Iterable[Any]]) -> bytes:
    """The rows as lines of CSV in UTF-8. A cell that is too long for Excel is cut, and says so."""
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dt.datetime):
        return value.isoformat()
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    shown = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), value)
    safe = _CELL_START.sub("'", shown)
    units = safe.encode("utf-16-le")  # which is what Excel counts
    if len(units) <= 2 * _LONGEST:
        return safe
    kept = units[: 2 * _LONGEST].decode("utf-16-le", "ignore")
    return f"{kept}… [{len(safe) - len(kept):,} more characters]"
