"""Rewrites what drivers take and give as data that typed values can hold, and back. Pure.

Bytes that are text stay text, so that they can be read, compared and redacted. Each thing that is
rewritten becomes a dict with one key, which begins with `$`.
"""

import sys
from collections.abc import Callable
from enum import Enum
from types import MemberDescriptorType
from typing import Any

_PLAIN = frozenset((str, int, float, bool, type(None)))
_ONLY_TEXT = frozenset([str])
_DRIVERS = ("asyncpg", "pgvector", "psycopg", "psycopg2", "pymysql", "redis")
_LONGEST_TEXT = 64 << 20
converters: dict[type, tuple[str, Callable[[Any], Any]]] = {}
"""A driver adds its own types: the key, and what to keep of a value."""
builders: dict[str, Callable[[Any], Any]] = {}
"""By key, what makes the value again."""


def saved(value: Any) -> Any:
    """The value, with all in it that typed values would only describe rewritten."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list or kind is tuple:
        return kind([each if type(each) in _PLAIN else saved(each) for each in value])
    if kind is dict:
        return _saved_dict(value)
    if kind is bytes:
        text = _text(value)
        return value if text is None else {"$bytes": text}
    if found := converters.get(kind):
        return {found[0]: saved(found[1](value))}
    if kind is set:
        return {"$set": sorted(map(saved, value), key=repr)}
    if kind is memoryview:
        return {"$memoryview": [saved(value.tobytes()), value.format]}
    if (kind.__module__, kind.__name__) == ("numpy", "ndarray"):
        return {"$ndarray": [value.tolist(), value.dtype.str]}
    if _is_a_drivers_value(kind):
        return {"$object": [kind.__module__, kind.__qualname__, _saved_dict(_attributes(value))]}
    return value


def restored(value: Any) -> Any:
    """Undo `saved`. Raises LookupError for a class that is not loaded."""
    kind = type(value)
    if kind is list or kind is tuple:
        return kind([each if type(each) in _PLAIN else restored(each) for each in value])
    if kind is not dict:
        return value
    if _is_rewritten(value):
        ((key, content),) = value.items()
        return builders[key](restored(content))
    return {key: restored(each) for key, each in value.items()}


def _saved_dict(table: dict[Any, Any]) -> Any:
    if _ONLY_TEXT.issuperset(map(type, table)) and not _is_rewritten(table):
        return {key: each if type(each) in _PLAIN else saved(each) for key, each in table.items()}
    named = {_text(key): each for key, each in table.items() if type(key) is bytes}
    if len(named) == len(table) and None not in named:
        return {"$byte_keys": _saved_dict(named)}
    return {"$pairs": [[saved(key), saved(each)] for key, each in table.items()]}


def _is_rewritten(table: dict[Any, Any]) -> bool:
    return len(table) == 1 and str(next(iter(table))).startswith("$")


def _text(data: bytes) -> str | None:
    try:
        return data.decode() if len(data) <= _LONGEST_TEXT else None
    except UnicodeDecodeError:
        return None


def _is_a_drivers_value(kind: type) -> bool:
    """A range, a wrapper of JSON or a search's result: a plain holder of attributes."""
    special = (Enum, BaseException, str, int, tuple, list, dict)
    return (
        kind.__module__.partition(".")[0] in _DRIVERS
        and kind.__new__ is object.__new__  # type: ignore[comparison-overlap]
        and not issubclass(kind, special)
    )


def _attributes(value: Any) -> dict[str, Any]:
    slots = [
        name
        for base in type(value).__mro__
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and hasattr(value, name)
    ]
    found = {name: getattr(value, name) for name in slots} | getattr(value, "__dict__", {})
    return {name: each for name, each in found.items() if not (callable(each) or name == "_conn")}


def _object(content: list[Any]) -> Any:
    module, name, attributes = content
    kind = vars(sys.modules[module])[name]
    if not (isinstance(kind, type) and _is_a_drivers_value(kind)):
        raise LookupError(f"{module}.{name} is no value of a driver")
    value: Any = object.__new__(kind)
    for key, each in attributes.items():
        object.__setattr__(value, key, each)
    return value


builders |= {
    "$bytes": lambda text: text.encode(),
    "$byte_keys": lambda table: {key.encode(): each for key, each in table.items()},
    "$memoryview": lambda content: memoryview(content[0]).cast(content[1]),
    "$ndarray": lambda content: sys.modules["numpy"].array(*content),
    "$object": _object,
    "$pairs": dict,
    "$set": set,
}
