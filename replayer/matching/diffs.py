"""The difference between a recorded call and a replayed one, as lines for a person. Pure."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

_ABSENT = object()
_MAX_PLACES = 5
_CONTEXT = 40
_WIDTH = 160


def lines(recorded: Any, replayed: Any) -> tuple[str, ...]:
    """Show the first few places where two JSON values differ, as "-" and "+" lines."""
    places = list(islice(_places("", recorded, replayed), _MAX_PLACES + 1))
    found = []
    for path, old, new in places[:_MAX_PLACES]:
        texts = [_json(old), _json(new)]
        start = max(_agreeing(*texts) - _CONTEXT, 0)
        for sign, value, text in zip("-+", (old, new), texts, strict=True):
            if value is not _ABSENT:
                shown = ("…" if start else "") + text[start : start + _WIDTH]
                shown += "…" if len(text) > start + _WIDTH else ""
                found.append(f"{sign} {path}: {shown}" if path else f"{sign} {shown}")
    return (*found, "and more") if len(places) > _MAX_PLACES else tuple(found)


def _places(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{path}.{key}" if path else key
            yield from _places(inner, old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif isinstance(old, list) and isinstance(new, list):
        shared = 0  # a common end, so that one inserted item is one difference
        while shared < min(len(old), len(new)) and old[-1 - shared] == new[-1 - shared]:
            shared += 1
        if len(old) != len(new):
            old, new = old[: len(old) - shared], new[: len(new) - shared]
        for index in range(max(len(old), len(new))):
            pair = (side[index] if index < len(side) else _ABSENT for side in (old, new))
            yield from _places(f"{path}[{index}]", *pair)
    elif _json(old) != _json(new):
        yield path, old, new


def _agreeing(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _json(value: Any) -> str:
    return "" if value is _ABSENT else json.dumps(value, ensure_ascii=False)
