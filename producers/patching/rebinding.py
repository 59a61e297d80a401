"""Replaces a library's function, also where `from library import function` has already run."""

import functools
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from runreel.producers.origins import callers

Function = Callable[..., Any]


def rebind(home: ModuleType, replacements: Mapping[str, Function], clients: bool = False) -> None:
    """Replace functions in their own module, and in each that has imported them by name.

    Plumbing keeps the originals, and so do HTTP and model clients unless `clients`.
    """
    originals = [getattr(home, name) for name in replacements]
    by_id = dict(zip(map(id, originals), replacements.values(), strict=True))
    replace_names(by_id, functools.partial(_is_rebound, clients))
    for name, replacement in replacements.items():
        setattr(home, name, replacement)


def replace_names(by_id: Mapping[int, Function], is_wanted: Callable[[str], bool]) -> None:
    """In each wanted module, replace the globals whose values have these ids."""
    for name, module in list(sys.modules.items()):
        if is_wanted(name) and issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # wakes no lazy module
            if not by_id.keys().isdisjoint(map(id, list(names.values()))):
                names.update({k: by_id[id(v)] for k, v in list(names.items()) if id(v) in by_id})


@functools.cache
def _is_rebound(clients: bool, module: str) -> bool:
    owner = callers.owner(module)
    return owner is not None and (clients or not callers.is_client(owner))
