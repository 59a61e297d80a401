"""Lays JSON out for a reviewer: short things on one line, and no invisible characters. Pure."""

import json
import re
import textwrap
from typing import Any

_WIDTH = 100
_scalar = json.JSONEncoder(ensure_ascii=False).encode
# Controls that a terminal or an editor would obey, and surrogates, which UTF-8 cannot hold.
_HIDDEN = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")


def format_json(document: Any) -> bytes:
    """The document as UTF-8 JSON, in lines of about 100 columns where its values allow."""
    text = _HIDDEN.sub(lambda found: f"\\u{ord(found[0]):04x}", _format(document, "", 0))
    return f"{text}\n".encode()


def _format(value: Any, indent: str, taken: int) -> str:
    """One value as text. `taken` is the width of the key before it."""
    inner = indent + "  "
    if isinstance(value, dict):
        keys = [f"{_scalar(key)}: " for key in value]
        pairs = zip(keys, value.values(), strict=True)
        items, (left, right) = [k + _format(v, inner, len(k)) for k, v in pairs], "{}"
    elif isinstance(value, list):
        items, (left, right) = [_format(item, inner, 0) for item in value], "[]"
    else:
        return _scalar(value)
    width = len(indent) + taken + sum(len(item) + 2 for item in items)
    if not items or (width < _WIDTH and not any("\n" in item for item in items)):
        return f"{left}{', '.join(items)}{right}"
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        rows = textwrap.wrap(", ".join(items), _WIDTH - 20, break_long_words=False)
        return f"[\n{inner}" + f"\n{inner}".join(rows) + f"\n{indent}]"
    return f"{left}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{right}"
