"""Bytes as the most readable JSON that gives back exactly those bytes. Pure."""

import base64
import json
import re
from typing import Any

MAX_DEPTH = 50
"""Deeper JSON is kept as text, since indentation grows with the square of the depth."""

_STYLES: dict[str, dict[str, Any]] = {
    "compact": {"separators": (",", ":")},
    "spaced": {"separators": (", ", ": ")},
    "indented": {"indent": 2},
}
_DEFAULTS = {"before": "", "after": "", "style": "compact", "ascii": False}
_OPENING = re.compile(r"data: ?|, ?|")  # a server-sent event, or more items of a list
_LINE = re.compile(r"[^\n]+\n*|\n+")


def to_json(data: bytes) -> Any:
    """The bytes as a JSON value: parsed if they are JSON, or else as text or base64."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}
    if whole := _as_json(text):
        return whole
    parts = [_as_json(line) or line for line in lines(text)]
    return parts if len(parts) > 1 else text


def lines(text: str) -> list[str]:
    """The text's lines, each with its line end and the empty lines after it."""
    return _LINE.findall(text)


def from_json(body: Any) -> bytes:
    """The bytes that `to_json` was given. Raises ValueError, saying what is wrong."""
    if isinstance(body, dict) and body.keys() == {"base64"} and isinstance(body["base64"], str):
        return base64.b64decode(body["base64"], validate=True)
    parts = body if isinstance(body, list) else [body]
    return "".join(part if isinstance(part, str) else _text(part) for part in parts).encode()


def _as_json(text: str) -> dict[str, Any] | None:
    opening = _OPENING.match(text)
    assert opening
    before, content = opening[0], text[opening.end() :].rstrip("\r\n")
    # What a delta adds to a conversation is usually a comma and some whole messages.
    key = "items" if before.startswith(",") else "json"
    try:
        value = json.loads(f"[{content}]" if key == "items" else content)
    except (ValueError, RecursionError):
        return None
    if _too_deep(value):
        return None
    for style in _STYLES:
        for ascii in (False, True):
            try:
                exact = _dumped(value, key, style, ascii) == content
            except ValueError:  # NaN, which other readers of the file would refuse
                return None
            if exact:
                after = text[len(before) + len(content) :]
                body = {"before": before, key: value, "after": after}
                body |= {"style": style, "ascii": ascii}
                return {k: v for k, v in body.items() if k == key or v != _DEFAULTS[k]}
    return None


def _text(body: Any) -> str:
    if not isinstance(body, dict) or body.keys() - _DEFAULTS.keys() not in ({"json"}, {"items"}):
        raise ValueError("expected text, or an object with one of `json`, `items` and `base64`")
    key, full = "json" if "json" in body else "items", _DEFAULTS | body
    for name, default in _DEFAULTS.items():
        if type(full[name]) is not type(default):
            raise ValueError(f"its `{name}` cannot be {full[name]!r:.40}")
    if full["style"] not in _STYLES:
        raise ValueError(f"its `style` must be one of {', '.join(_STYLES)}")
    if key == "items" and not isinstance(body[key], list):
        raise ValueError("its `items` must be a list")
    if _too_deep(body[key]):
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    content = _dumped(body[key], key, str(full["style"]), bool(full["ascii"]))
    return f"{full['before']}{content}{full['after']}"


def _dumped(value: Any, key: str, style: str, ascii: bool) -> str:
    text = json.dumps(value, ensure_ascii=ascii, allow_nan=False, **_STYLES[style])
    return text[1:-1] if key == "items" else text


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = [each for each in level if isinstance(each, dict | list)]
        if not holders:
            return False
        level = [v for each in holders for v in (each.values() if isinstance(each, dict) else each)]
    return True
