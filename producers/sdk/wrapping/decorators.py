"""Lets `agent` and `tool` stand above Python's own decorators, as well as below them."""

import contextlib
import copy
import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from runreel.producers.sdk.wrapping.outcomes import Function

_MANAGERS = {
    manager(print).__code__: manager  # type: ignore[arg-type]
    for manager in (contextlib.contextmanager, contextlib.asynccontextmanager)
}
_OF_A_CACHE = ("cache_clear", "cache_info", "cache_parameters")


def decorated(target: Any, wrap: Callable[[Function], Function]) -> Any:
    """Put `wrap` around the function inside a target, such as a property or a classmethod.

    The result binds in a class as the target would.
    """
    again = functools.partial(decorated, wrap=wrap)
    if type(target) is FunctionType:
        manager: Any = _MANAGERS.get(target.__code__)
        if manager is None:
            return wrap(target)
        return functools.wraps(target)(manager(again(target.__wrapped__)))  # type: ignore[attr-defined]
    if isinstance(target, staticmethod | classmethod):
        return type(target)(again(target.__func__))
    if isinstance(target, property):
        # Above `@name.setter` it is meant for the setter.
        accessors = {"getter": target.fget, "setter": target.fset, "deleter": target.fdel}
        last = max(filter(accessors.get, accessors), key=lambda name: _line(accessors[name]))
        return getattr(target, last)(again(accessors[last]))
    if isinstance(target, functools.partialmethod):
        return type(target)(again(target.func), *target.args, **target.keywords)
    if isinstance(target, functools.cached_property):
        twin: Any = copy.copy(target)
        twin.func = again(target.func)
        return twin
    if isinstance(target, functools.singledispatchmethod):
        return _each_implementation(target, functools.cache(again))
    wrapper = wrap(target)
    vars(wrapper).update({n: getattr(target, n) for n in _OF_A_CACHE if hasattr(target, n)})
    # A partial has `__get__` from Python 3.13, and binds with it from 3.14.
    never = (MethodType,) if sys.version_info >= (3, 14) else (MethodType, functools.partial)
    binds = hasattr(type(target), "__get__") and not isinstance(target, never)
    return wrapper if binds else _Unbound(target, wrap, wrapper)


def _line(function: Any) -> int:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code.co_firstlineno if code else 0


def _each_implementation(method: Any, again: Function) -> Any:
    """Wrap each implementation of a `singledispatchmethod`, those registered later too."""
    dispatch = method.dispatcher.dispatch
    method.dispatcher.dispatch = lambda kind: again(dispatch(kind))
    return method


class _Unbound:
    """Wraps a partial, a bound method or a callable object, none of which a class would bind.

    It passes for its wrapper, which is a function, since frameworks take only those.
    """

    __slots__ = ("__call__", "__weakref__", "_parts")

    def __init__(self, target: Any, wrap: Function, wrapper: Function) -> None:
        object.__setattr__(self, "_parts", (target, wrap, wrapper))
        object.__setattr__(self, "__call__", wrapper)

    def __getattribute__(self, name: str) -> Any:
        target, wrap, wrapper = object.__getattribute__(self, "_parts")
        if name == "__reduce_ex__":
            return lambda _: _reduced(self, target, wrap)
        if name == "__deepcopy__":
            return lambda _: self
        if name == "__get__":
            raise AttributeError(name)
        return getattr(wrapper if hasattr(wrapper, name) else target, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__call__, name, value)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _reduced(unbound: Any, target: Any, wrap: Function) -> Any:
    """Pickle a wrapper: by name if it has taken the target's, as it does around a class."""
    name = getattr(target, "__qualname__", "")
    has_its_name = getattr(inspect.getmodule(target), name, None) is unbound
    return name if has_its_name else (decorated, (target, wrap))
