"""Turns a Python value into typed JSON."""

import json
import math
import reprlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection
from dataclasses import fields, is_dataclass
from enum import Enum
from itertools import islice
from json.encoder import encode_basestring
from types import MappingProxyType, MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from runreel.schemas.values.standard import TAG, form_of

FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}
BASES = {kind.__name__: kind for kind in (str, int, float, bytes, list, tuple, dict, set)}
_SEQUENCES = (list, tuple, set, frozenset, deque)
_ONLY_TEXT = frozenset([str])
_WIDEST_NUMBER = 24
_LONG = 1 << 20
_WORTH_KEEPING = 4096
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Encoded(NamedTuple):
    """A value as typed JSON, and whether it can be rebuilt exactly."""

    data: bytes
    inexact: str | None
    """Why `data` is, in part or whole, only a description."""


class _Refused(ValueError):
    pass


def encode(value: object, *, max_depth: int = 200, max_bytes: int = 64 << 20) -> Encoded:
    """Write a value as typed JSON. Never raises: what cannot be encoded is described."""
    if type(value) is str and 6 * len(value) + 2 <= max_bytes:  # what most tools return
        return Encoded(encode_basestring(value).encode(errors="surrogatepass"), None)
    writer = Writer(max_depth, max_bytes)
    try:
        tree = writer.write(value, 0)
        if writer.size > max_bytes:
            raise writer.too_large()
        data = dump(tree)
        if len(data) > max_bytes:
            raise writer.too_large()
    except Exception as error:  # a hostile property, a dict that another thread is changing
        reason = str(error) if isinstance(error, _Refused) else f"encoding raised {error!r}"
        return Encoded(dump({TAG: "description", "v": f"<{reason}>"}), reason)
    return Encoded(data, writer.inexact)


def dump(tree: Any) -> bytes:
    """Write plain JSON compactly as UTF-8, keeping any lone surrogates."""
    return _dumps(tree).encode(errors="surrogatepass")


def is_model(kind: type) -> bool:
    """Whether a class is a Pydantic model, told without importing Pydantic."""
    return any(
        base.__name__ == "BaseModel" and base.__module__ == "pydantic.main" for base in kind.__mro__
    )


def is_validation_error(kind: type) -> bool:
    """Whether a class is Pydantic's error, which is in Rust and has no attributes to copy."""
    return kind.__name__ == "ValidationError" and kind.__module__.startswith("pydantic_core")


class Writer:
    """Turns one value into a JSON tree, and raises ValueError past the limits."""

    def __init__(self, max_depth: int, max_bytes: int) -> None:
        self._max_depth, self._max_bytes = max_depth, max_bytes
        self.size = 0
        self._inside: set[int] = set()
        self._written: dict[tuple[int, int, bool], tuple[object, Any, int]] = {}
        self._optional = False
        self.inexact: str | None = None

    def too_large(self) -> _Refused:
        """Make the error for a value past the limit on size."""
        return _Refused(f"the value is larger than max_payload_bytes ({self._max_bytes:,})")

    def write(self, value: Any, depth: int) -> Any:
        """Turn a value into a JSON tree, and add to `size`.

        `size` never overstates, so that only what is past the limit is refused.
        """
        kind = type(value)
        if kind is str:
            self.size += len(value) + 2 if len(value) < _LONG else self._text_size(value)
        elif kind is int:
            self.size += (value.bit_length() >> 2) + 1
        elif kind is bytes or kind is bytearray:
            self.size += len(value) * 4 // 3
        else:
            self.size += 1
        if self.size > self._max_bytes:
            raise self.too_large()
        if kind is str or value is None or kind is bool:
            return value
        if (kind is int and value.bit_length() < 64) or (kind is float and math.isfinite(value)):
            return value
        if depth >= self._max_depth:
            raise _Refused(f"the value is nested deeper than max_depth ({self._max_depth})")
        if id(value) in self._inside:
            return self._describe(f"<{kind.__qualname__}>", "the value contains itself")
        # A few lists that each hold the next one twice would otherwise take minutes to refuse.
        if self._written and (known := self._written.get((id(value), depth, self._optional))):
            self.size += known[2]
            return known[1]
        before = self.size
        if kind in _SEQUENCES and len(value) > _WORTH_KEEPING:
            self._check_room(value)
        self._inside.add(id(value))
        try:
            written: Any
            if kind is list:
                written = [self.write(item, depth + 1) for item in value]
            elif kind is dict and TAG not in value and _ONLY_TEXT.issuperset(map(type, value)):
                self.size += sum(map(len, value)) + 3 * len(value)
                written = {key: self.write(item, depth + 1) for key, item in value.items()}
            else:
                written = self._standard(value, depth + 1) or self._instance(value, depth + 1)
        finally:
            self._inside.remove(id(value))
        if self.size - before > _WORTH_KEEPING:
            self._written[id(value), depth, self._optional] = value, written, self.size - before
        return written

    def _text_size(self, text: str) -> int:
        """Measure a long string in parts, since escapes and UTF-8 can make it six times as long."""
        size, room = 2, self._max_bytes - self.size
        if not room // 6 < len(text) <= room:
            return size + len(text)
        for start in range(0, len(text), _LONG):
            if (size := size + len(dump(text[start : start + _LONG])) - 2) > room:
                break
        return size

    def _check_room(self, items: Collection[Any]) -> None:
        """Refuses a long sequence by its length, or by its numbers, without visiting each item."""
        room = self._max_bytes - self.size - 2 * len(items) + 1
        rest = iter(items)
        while 0 <= room < _WIDEST_NUMBER * len(items) and (part := list(islice(rest, 1 << 16))):
            if not set(map(type, part)) <= {int, float} or max(map(abs, part)) >= 1 << 63:
                break
            room -= len(_dumps(part)) - 2 * len(part) - 1
        if room < 0:
            raise self.too_large()

    def _standard(self, value: Any, depth: int) -> dict[str, Any] | None:
        kind, name = type(value), type(value).__name__
        if form := form_of(kind):
            return {TAG: form.name, "v": form.write(value)}
        if kind is tuple:
            return {TAG: name, "v": [self.write(item, depth) for item in value]}
        if kind is deque:
            return {TAG: name, "v": [self.write(v, depth) for v in value], "max": value.maxlen}
        if kind in (set, frozenset):
            return {TAG: name, "v": sorted((self.write(v, depth) for v in value), key=_dumps)}
        if kind in (dict, OrderedDict, Counter, MappingProxyType):
            return {TAG: name, "v": self._pairs(value, depth)}
        if kind is defaultdict and value.default_factory in (None, *FACTORIES.values()):
            factory = value.default_factory and value.default_factory.__name__
            return {TAG: name, "v": self._pairs(value, depth), "factory": factory}
        if kind is SimpleNamespace:
            return {TAG: name, "v": self.write(vars(value), depth - 1)}
        return None

    def _instance(self, value: Any, depth: int) -> dict[str, Any]:
        kind, optional = type(value), self._optional

        def named(form: str, content: Any, **more: Any) -> dict[str, Any]:
            return {
                TAG: form,
                "class": kind.__qualname__,
                "module": kind.__module__,
                **({"optional": True} if optional else {}),
                "v": self.write(content, depth - 1),
                **{key: self.write(item, depth) for key, item in more.items() if item},
            }

        if isinstance(value, Enum):
            return named("enum", value.value)
        if isinstance(value, BaseException):
            cause, state = value.__cause__, _exception_state(value)
            context = None if cause or value.__suppress_context__ else value.__context__
            if is_validation_error(kind):
                state = {"title": value.title, "errors": value.errors()}  # type: ignore[attr-defined]
            # An exception often holds a connection or a response that no handler looks at. Its
            # description stands in, and only using that makes a replay inexact.
            self._optional = True
            written = named(
                "exception", list(value.args), state=state, cause=cause, context=context
            )
            self._optional = optional
            return written
        if is_dataclass(value):
            declared = {
                f.name: getattr(value, f.name) for f in fields(value) if hasattr(value, f.name)
            }
            return named("dataclass", declared | getattr(value, "__dict__", {}))
        if is_model(kind):
            content = {name: v for name, v in vars(value).items() if name in kind.model_fields}
            return named(
                "model",
                content,
                unset=sorted(content.keys() - value.__pydantic_fields_set__),
                extra=value.__pydantic_extra__,
                private=value.__pydantic_private__,
            )
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return named("namedtuple", dict(zip(kind._fields, value, strict=True)))
        base: Any = next((base for base in BASES.values() if isinstance(value, base)), None)
        # A subclass written in C, such as defaultdict, holds state that cannot be seen from here.
        if base and not isinstance(value, defaultdict) and not hasattr(kind, "n_fields"):
            bare = str.__str__(value) if base is str else base(value)
            return named("subclass", bare, state=getattr(value, "__dict__", None))
        return self._describe(_represent(value), f"a {kind.__qualname__} cannot be encoded")

    def _pairs(self, mapping: Any, depth: int) -> list[Any]:
        return [[self.write(k, depth), self.write(v, depth)] for k, v in mapping.items()]

    def _describe(self, description: str, reason: str) -> dict[str, Any]:
        if not self._optional:
            self.inexact = self.inexact or reason
        return {TAG: "description", "v": description}


def exception_slots(kind: type) -> list[str]:
    """Name an exception's attributes that live outside `__dict__`, such as OSError's filename."""
    return [
        name
        for base in kind.__mro__
        if base not in (BaseException, BaseExceptionGroup, object)
        for name, member in vars(base).items()
        # AttributeError.obj is the whole object that lacked the attribute.
        if isinstance(member, MemberDescriptorType) and (base, name) != (AttributeError, "obj")
    ]


def _exception_state(error: BaseException) -> dict[str, Any]:
    slots = {name: getattr(error, name, None) for name in exception_slots(type(error))}
    return {name: value for name, value in slots.items() if value is not None} | vars(error)


def _represent(value: object) -> str:
    shortener = reprlib.Repr()
    shortener.maxother = 200
    return shortener.repr(value)
