"""Writes what an object holds as a tree of typed JSON, so that two moments can be compared.

Unlike `encode`, it looks inside instances of plain classes, and never calls a `repr`.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from types import MemberDescriptorType
from typing import Any

from runreel.schemas.values.standard import TAG
from runreel.schemas.values.writing import BASES, Writer, is_model

IsPlain = Callable[[type], bool]
"""Says whether a class's instances are no more than their attributes."""
_ENCODED = (Enum, BaseException, *BASES.values())


def snapshot(
    value: object, is_plain: IsPlain, max_depth: int, max_bytes: int, outside: Collection[object]
) -> Any:
    """Give a value's tree, in which whatever cannot be encoded is described by its class alone.

    So are the objects `outside`, such as the value's owner. Raises ValueError past a limit, and
    whatever reading the value raises.
    """
    return _SnapshotWriter(is_plain, max_depth, max_bytes, outside).write(value, 0)


def attributes(thing: object) -> dict[str, Any]:
    """Give what an object holds in its `__dict__` and its slots. No property is run."""
    found = dict(getattr(thing, "__dict__", ()))
    for base in type(thing).__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(member, MemberDescriptorType):
                with suppress(AttributeError):  # an empty slot
                    found[name] = member.__get__(thing)
    return found


def set_attribute(thing: object, name: str, value: object) -> None:
    """Put a value where `attributes` finds it, even in a frozen object. No property is run."""
    if isinstance(slot := getattr(type(thing), name, None), MemberDescriptorType):
        slot.__set__(thing, value)
    elif hasattr(thing, "__dict__"):
        vars(thing)[name] = value


def remove_attribute(thing: object, name: str) -> None:
    """Take away what `set_attribute` put there, if anything."""
    if isinstance(slot := getattr(type(thing), name, None), MemberDescriptorType):
        with suppress(AttributeError):
            slot.__delete__(thing)
    else:
        getattr(thing, "__dict__", {}).pop(name, None)


def is_description(tree: Any) -> bool:
    """Whether a tree only describes its value."""
    return type(tree) is dict and tree.get(TAG) == "description"


def holds_description(tree: Any) -> bool:
    """Whether any part of a tree is only described."""
    if type(tree) is dict:
        return is_description(tree) or any(map(holds_description, tree.values()))
    return type(tree) is list and any(map(holds_description, tree))


class _SnapshotWriter(Writer):
    def __init__(
        self, is_plain: IsPlain, max_depth: int, max_bytes: int, outside: Collection[object]
    ) -> None:
        super().__init__(max_depth, max_bytes)
        self._is_plain = is_plain
        self._inside.update(map(id, outside))

    def _instance(self, value: Any, depth: int) -> dict[str, Any]:
        kind = type(value)  # `isinstance` would wake a lazy object
        if issubclass(kind, defaultdict):
            return {TAG: "dict", "v": self._pairs(value, depth)}
        if issubclass(kind, _ENCODED) or is_dataclass(kind) or is_model(kind):
            return super()._instance(value, depth)
        if not self._is_plain(kind):
            return self._describe(f"<{kind.__qualname__}>", "")
        held = self.write(attributes(value), depth - 1)
        return {TAG: "object", "class": kind.__qualname__, "module": kind.__module__, "v": held}
