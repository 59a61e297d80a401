"""Parses recorded JSON with orjson. That comes with an extra, so the SDK must not import this."""

import json
from typing import Any

import orjson


def parse(data: bytes | str | None) -> Any:
    """The value that the text holds, or None unless it is JSON."""
    try:
        return orjson.loads(data or b"")
    except ValueError:
        try:
            return json.loads(data or b"")  # takes NaN and lone surrogates
        except (ValueError, RecursionError):
            return None
