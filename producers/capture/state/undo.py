"""Remembers all the data that an object holds, to put it back after a replay has changed it."""

import operator
from collections import deque
from collections.abc import Iterable
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

from runreel.schemas.values import snapshots
from runreel.schemas.values.snapshots import IsPlain
from runreel.schemas.values.writing import is_model

_SEQUENCES = (list, deque, bytearray)


class Undo:
    """Keeps a shallow copy of each container and object that can be reached from some objects.

    Clients and other objects that a snapshot only describes are not entered.
    """

    def __init__(self) -> None:
        self._saved: dict[int, tuple[Any, Any]] = {}

    def __contains__(self, thing: object) -> bool:
        return id(thing) in self._saved

    def __bool__(self) -> bool:
        return bool(self._saved)

    def save(self, thing: object, is_plain: IsPlain) -> None:
        """Copy an object and all that it holds. What was saved before keeps its first copy."""
        waiting = [thing]
        while waiting:
            each: Any = waiting.pop()
            kind = type(each)
            if kind in (str, int, float) or each in self:
                continue
            if issubclass(kind, (tuple, frozenset)):
                waiting += each
            elif (
                each is thing
                or issubclass(kind, (dict, set, SimpleNamespace, *_SEQUENCES))
                or is_dataclass(kind)
                or is_model(kind)
                or is_plain(kind)
            ):
                held = _content(each)
                self._saved[id(each)] = each, held
                waiting += held.values() if isinstance(held, dict) else held

    def restore(self) -> None:
        """Put back whatever has changed, in place, and forget the copies."""
        for thing, held in self._saved.values():
            now = _content(thing)
            if len(now) == len(held) and all(map(operator.is_, _flat(now), _flat(held))):
                continue
            if isinstance(thing, (dict, set, *_SEQUENCES)):
                thing.clear()
                (thing.update if isinstance(thing, dict | set) else thing.extend)(held)
                continue
            for name in now.keys() - held.keys():
                snapshots.remove_attribute(thing, name)
            for name, value in held.items():
                snapshots.set_attribute(thing, name, value)
        self._saved.clear()


def _content(thing: Any) -> Any:
    if isinstance(thing, dict):
        return dict(thing)
    return list(thing) if isinstance(thing, (set, *_SEQUENCES)) else snapshots.attributes(thing)


def _flat(content: Any) -> Iterable[Any]:
    return [*content, *content.values()] if isinstance(content, dict) else list(content)
