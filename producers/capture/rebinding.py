"""Replaces a library's function, also where `from library import function` has already run."""

import functools
import gc
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from runreel.producers import callers

Function = Callable[..., Any]


class StandIn:
    """Like the built-in function that it replaces, it does not become a method inside a class."""

    __call__: Function

    def __init__(self, original: Function, call: Function) -> None:
        # A class of its own lets Python reach `call` with no frame of ours between.
        self.__class__ = type("StandIn", (StandIn,), {"__call__": staticmethod(call)})
        self._name: str = original.__name__
        functools.update_wrapper(self, original)

    def __reduce__(self) -> str:
        return self._name


def rebind(home: ModuleType, replacements: Mapping[str, Function], clients: bool = False) -> None:
    """Plumbing keeps the originals, and so do HTTP and model clients unless `clients`."""
    originals = [getattr(home, name) for name in replacements]
    by_id = dict(zip(map(id, originals), replacements.values(), strict=True))
    for name, module in list(sys.modules.items()):
        if _is_rebound(name, clients) and issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # wakes no lazy module
            if not by_id.keys().isdisjoint(map(id, list(names.values()))):
                names.update({k: by_id[id(v)] for k, v in list(names.items()) if id(v) in by_id})
    for name, replacement in replacements.items():
        setattr(home, name, replacement)


def set_method(owner: type, name: str, method: object) -> None:
    """Also on a class written in C, where a subclass would miss the instances that exist."""
    try:
        setattr(owner, name, method)
    except TypeError:
        import ctypes

        (attributes,) = gc.get_referents(vars(owner))
        attributes[name] = method
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


@functools.cache
def _is_rebound(module: str, clients: bool) -> bool:
    owner = callers.owner(module)
    return owner is not None and (clients or not callers.is_client(owner))
