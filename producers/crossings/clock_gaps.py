"""Says why a run's reads of the clock may not be recorded."""

import functools
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType
from typing import Any

from runreel.producers.patching.imports import failed

_CLOCK = "runreel.producers.capture.runtime.clock"


def causes(package: str) -> list[str]:
    """List why a starting run's reads of the clock may go unrecorded.

    `package` is the agent's. The list is empty if the clock is left alone.
    """
    if "clock" in failed:
        return ["reads of the clock are not recorded: it cannot be patched in this interpreter"]
    clock = sys.modules.get(_CLOCK)
    if not (clock and getattr(clock, "is_captured", bool)()):
        return []
    found = _taken_early(package)
    if names := clock.check_replaced_clocks():
        cause = f"reads of the clock may not be recorded: other code has replaced {names[0]}"
        return [*found, cause]
    return found


@functools.cache
def _taken_early(package: str) -> list[str]:
    """Where the package keeps a clock that it took before `init`, and that bypasses capture."""
    found, is_clock = [], sys.modules[_CLOCK].is_original
    for name, module in list(sys.modules.items()):
        if name == package or name.startswith(f"{package}."):
            with suppress(Exception):
                found += [
                    f"reads of the clock through {name}.{place} are not recorded: it took "
                    f"{held.__qualname__} before init; call init first"
                    for key, value in list(object.__getattribute__(module, "__dict__").items())
                    for place, held in _held(key, value, name)
                    if is_clock(held)
                ]
    return found


def _held(place: str, value: Any, module: str, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """The built-in functions in a value: itself, its defaults, its attributes and its fields."""
    kind = type(value)
    inner: list[tuple[str, Any]] = []
    if kind is BuiltinFunctionType:
        yield place, value
    elif kind is functools.partial:
        inner = [(place, value.func)]
    elif kind in (staticmethod, classmethod):
        inner = [(place, value.__func__)]
    elif kind is FunctionType:
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        inner = [(place, each) for each in defaults if value.__module__ == module]
    elif issubclass(kind, type) and vars(value).get("__module__") == module:
        inner = [(f"{place}.{name}", each) for name, each in _members(vars(value))]
    for name, each in inner if depth else ():
        yield from _held(name, each, module, depth - 1)


def _members(attributes: Any) -> Iterator[tuple[str, Any]]:
    yield from list(attributes.items())
    for table in ("__dataclass_fields__", "__pydantic_fields__"):
        for name, field in attributes.get(table, {}).items():
            yield name, field.default_factory
    for field in attributes.get("__attrs_attrs__", ()):
        yield field.name, getattr(field.default, "factory", None)
