"""`recorded`: the capture of stores, for a client that has no driver of ours."""

import dataclasses
import inspect
import sys
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

from runreel.producers.capture.stores import methods, offline
from runreel.producers.capture.stores.methods import Method
from runreel.producers.sdk import background
from runreel.schemas.values.standard import form_of
from runreel.schemas.values.writing import is_model

T = TypeVar("T")
_DATA = (str, bytes, int, float, list, tuple, dict, set, frozenset, Enum, BaseException)
_SPECIAL = ("__len__", "__getitem__", "__setitem__", "__delitem__", "__contains__", "__call__")
_BLOCKS = ("__enter__", "__exit__", "__aenter__", "__aexit__")
_ITERATING = ("__iter__", "__next__", "__aiter__", "__anext__")
_ABSENT: Any = object()


def recorded(client: T, name: str | None = None) -> T:
    """Wrap any client, so that its calls inside a run are recorded and in replay not made.

    Each method call and each read of an attribute is a step. An object that one gives, such as a
    collection or a cursor, is recorded in the same way. Outside a run all passes through.

    Args:
        client: The object to wrap. A replay must be able to make it without reaching a server.
        name: What its steps' names begin with. By default its class's name.

    Returns:
        An object that passes for the client, `isinstance` too.
    """
    wrapped: T = _handle(client, type(client), name or type(client).__name__, ())
    return wrapped


@dataclasses.dataclass(frozen=True)
class _Held:
    """What a handle stands for. In replay a handle that a step gave has no real object."""

    real: Any
    kind: type
    name: str
    origin: tuple[Any, ...]
    """The calls that led to it, which tell its steps from those of others of its class."""


class _Handle:
    __slots__ = ("__weakref__", "_runreel")

    def __getattr__(self, name: str) -> Any:
        held: _Held = self._runreel
        if name.startswith("_"):
            return getattr(held.real, name)
        if inspect.isroutine(function := _static(held, name)) or (
            held.real is _ABSENT and function is _ABSENT and not _was_read(held, name)
        ):
            return _bound(held, name)
        reading = _method(held, name, is_call=False)
        return methods.captured(lambda _: _wrapped(getattr(held.real, name), held, name), reading)(
            held
        )

    def __setattr__(self, name: str, value: object) -> None:
        if self._runreel.real is not _ABSENT:
            setattr(self._runreel.real, name, value)

    def __repr__(self) -> str:
        return f"<recorded {self._runreel.name}>"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        kind: type = self._runreel.kind
        return kind


_classes: dict[tuple[str, ...], type] = {}


def _handle(real: Any, kind: type, name: str, origin: tuple[Any, ...], special: Any = None) -> Any:
    """Python looks for special methods on the class, so there is one for each set of them."""
    names = _specials_of(kind) if special is None else tuple(special)
    names = tuple(each for each in (*_SPECIAL, *_BLOCKS, *_ITERATING) if each in names)
    if names not in _classes:
        body = {each: _special_method(each) for each in names}
        _classes[names] = type("Recorded", (_Handle,), {"__slots__": (), **body})
    handle: Any = object.__new__(_classes[names])
    object.__setattr__(handle, "_runreel", _Held(real, kind, name, origin))
    return handle


def _specials_of(kind: type) -> tuple[str, ...]:
    every = (*_SPECIAL, *_BLOCKS, *_ITERATING)
    return tuple(each for each in every if any(each in vars(base) for base in kind.__mro__))


def _special_method(name: str) -> Callable[..., Any]:
    return lambda handle, *args, **kwargs: _bound(handle._runreel, name)(*args, **kwargs)


def _static(held: _Held, name: str) -> Any:
    found = inspect.getattr_static(held.kind if held.real is _ABSENT else held.real, name, _ABSENT)
    return getattr(found, "__func__", found)


def _was_read(held: _Held, name: str) -> bool:
    """Whether the recording has this as an attribute, where the class does not say."""
    scope = offline.scope_now()
    call = background.call_of(f"{held.name}.{name}", _request(held, (), {}, is_call=False))
    return bool(scope and scope.player and scope.player.holds(call))


def _bound(held: _Held, name: str) -> Callable[..., Any]:
    def real(args: Any, kwargs: Any) -> Any:
        if held.real is _ABSENT:
            offline.refuse(f"{held.name}.{name}")
        unwrapped = [_real(each) for each in args]
        return getattr(held.real, name)(*unwrapped, **{k: _real(v) for k, v in kwargs.items()})

    def call(_: object, /, *args: Any, **kwargs: Any) -> Any:
        return _wrapped(real(args, kwargs), held, name, args, kwargs)

    async def call_async(_: object, /, *args: Any, **kwargs: Any) -> Any:
        return _wrapped(await real(args, kwargs), held, name, args, kwargs)

    is_async = name in ("__aenter__", "__aexit__", "__anext__") or inspect.iscoroutinefunction(
        inspect.unwrap(function) if callable(function := _static(held, name)) else None
    )
    step = methods.captured(call_async if is_async else call, _method(held, name, is_call=True))
    return lambda *args, **kwargs: step(held, *args, **kwargs)


def _method(held: _Held, name: str, is_call: bool) -> Method:
    def keep(_: object, result: Any) -> Any:
        if not issubclass(type(result), _Handle):
            return {"value": result}
        kind = result._runreel.kind
        return {"handle": [kind.__module__, kind.__qualname__, _specials_of(kind)]}

    def rebuild(_: object, kept: Any, *args: Any, **kwargs: Any) -> Any:
        if "value" in kept:
            return kept["value"]
        module, class_name, special = kept["handle"]
        kind = vars(sys.modules.get(module, sys)).get(class_name)
        known = kind if isinstance(kind, type) else object
        return _handle(_ABSENT, known, class_name, _origin(held, name, args, kwargs), special)

    def request(_: object, /, *args: Any, **kwargs: Any) -> Any:
        given = (args[0] is not None,) if name.endswith("exit__") else args  # whether it raised
        return _request(held, given, kwargs, is_call)

    return Method(name=f"{held.name}.{name}", request=request, result=keep, rebuild=rebuild)


def _request(held: _Held, args: Any, kwargs: Any, is_call: bool) -> dict[str, Any]:
    request: dict[str, Any] = {"of": list(held.origin)} if held.origin else {}
    if is_call:
        request["args"] = [_named(each) for each in args]
        request["options"] = {key: _named(each) for key, each in kwargs.items()}
    return request


def _origin(held: _Held, name: str, args: Any, kwargs: Any) -> tuple[Any, ...]:
    names = [each for each in (*args, *kwargs.values()) if isinstance(each, str)]
    return (*held.origin[-3:], [name, *(each[:200] for each in names[:3])])


def _wrapped(result: Any, held: _Held, name: str, args: Any = (), kwargs: Any = None) -> Any:
    kind = type(result)
    is_data = result is None or isinstance(result, _DATA) or form_of(kind) or is_model(kind)
    if is_data or dataclasses.is_dataclass(kind) or kind.__name__ == "ndarray":
        return result
    return _handle(result, kind, kind.__qualname__, _origin(held, name, args, kwargs or {}))


def _real(value: Any) -> Any:
    return value._runreel.real if issubclass(type(value), _Handle) else value


def _named(value: Any) -> Any:
    """A handle or a function among the arguments is known by its name."""
    if issubclass(type(value), _Handle):
        return [value._runreel.name, *value._runreel.origin]
    return getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else value
