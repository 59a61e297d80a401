"""Finds the class that a recorded value names, among those that the program already has.

Nothing is imported, so a recording cannot choose code to load.
"""

import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any


class UnknownClass(LookupError):
    """A recorded value's class is not loaded, or cannot be rebuilt."""


def find(name: str, module: str, fits: Callable[[type], bool], near: object = None) -> type:
    """Find the loaded class with this qualified name, wherever it now lives.

    `near` is the function that takes or returns the value: its annotations are tried first.

    Raises UnknownClass if there is none, or if several modules have one.
    """
    home = getattr(near, "__module__", None)
    places: list[Callable[[], Iterable[object]]] = [
        lambda: _annotated(near),
        lambda: [_attribute(module, name)],
        lambda: [_attribute(home, name)],
    ]
    for place in places:
        for kind in place():
            if isinstance(kind, type) and kind.__qualname__ == name and fits(kind):
                return kind
    found = [kind for kind in _loaded() if kind.__qualname__ == name and fits(kind)]
    found = [kind for kind in found if kind.__module__ == module] or found
    if not found and name.endswith("]"):  # Page[int] is made on first use, in the tool
        return find(name.partition("[")[0], module, fits, near)
    if not found:
        raise UnknownClass(f"the class {name} is not loaded; import it in the replaying program")
    modules = sorted({kind.__module__ for kind in found})
    if len(modules) > 1:
        raise UnknownClass(
            f"{name} could be the class in {' or '.join(modules)}; annotate the tool with one"
        )
    return found[-1]  # a class defined inside a function is made again by each call


def _attribute(module: str | None, name: str) -> object:
    found: object = sys.modules.get(module or "")
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # getattr could trigger a lazy import
    return found


def _annotated(near: object) -> Iterator[type]:
    waiting: list[Any] = [near] if near is not None else []
    seen: set[int] = set()
    kept = []  # keeps ids unique while the walk lasts
    while waiting:
        hint = waiting.pop()
        if id(hint) in seen:
            continue
        seen.add(id(hint))
        kept.append(hint)
        waiting += typing.get_args(hint)
        if origin := typing.get_origin(hint):
            waiting.append(origin)
        elif isinstance(hint, type) or hint is near:
            if isinstance(hint, type):
                yield hint
            with suppress(Exception):  # a name that only the type checker sees
                waiting += typing.get_type_hints(hint).values()


def _loaded() -> list[type]:
    kinds: list[type] = [object]
    seen = {id(object)}
    for kind in kinds:
        subclasses: list[type] = type.__subclasses__(kind)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                kinds.append(subclass)
    return kinds
