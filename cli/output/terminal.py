"""Prints text and values. Recorded text stays text: control characters are shown, never obeyed."""

import datetime as dt
import json
import math
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from runreel.schemas.control_characters import safe as safe


def say(text: str = "") -> None:
    """Prints a command's result on standard output."""
    print(safe(text))


def note(text: str) -> None:
    """Prints progress or an error on standard error, apart from what a script reads."""
    sys.stdout.flush()
    print(safe(text), file=sys.stderr)


def json_line(row: Mapping[str, Any]) -> None:
    """Prints a row as one line of JSON, with times in ISO 8601, bytes in hex and NaN as null."""
    print(json.dumps(_plain(row)))


def as_json(value: Any) -> str:
    """Any value as short JSON for a reader, with times, bytes and NaN as in `json_line`."""
    return json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":"))


def percent(share: float) -> str:
    """A share as a percentage, with enough digits that a rare thing does not read as zero."""
    decimals = 1 - math.floor(math.log10(abs(share) * 100)) if 0 < abs(share) < 0.001 else 1
    return f"{share:.{decimals}%}"


def counted(number: int, noun: str) -> str:
    """Such as "1 run" and "2,000 runs"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def cell(value: Any) -> str:
    """Any value as one line of safe text. None is empty."""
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
