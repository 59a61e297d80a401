"""Imports a function or module that the user names."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

from runreel.errors import RunreelError


class Unloadable(RunreelError):
    """The reference is well formed, but the code that it names is missing or broken."""


class Method(partial[Any]):
    """A method that was named through its class, and so has no object yet."""

    owner: type
    """The class that was named, which may have inherited the method."""


def load(reference: str) -> Callable[..., Any]:
    """Import the function `package.module:function` or `path/to/file.py:function`.

    The name may have dots, as in `module:instance.method`. `module:Class.method` gives a Method.

    This runs the module and adds its folder to `sys.path`, so the reference must never come from
    recorded data. Raises RunreelError if it is malformed, and Unloadable if the code is at fault.
    """
    module_name, _, name = reference.rpartition(":")
    if not module_name or not name:
        raise RunreelError(f"{reference!r} must be written as module:function")
    found = _find(reference, module_name, name.split("."))
    if not callable(found):
        raise Unloadable(f"{reference} is not a function")
    *path, last = name.split(".")
    owner = _find(reference, module_name, path)
    if isinstance(owner, type) and inspect.isfunction(inspect.getattr_static(owner, last, None)):
        found = Method(found)
        found.owner = owner
    return found  # type: ignore[no-any-return]


def load_module(reference: str) -> None:
    """Import `package.module` or `path/to/file.py`. Raises Unloadable if that fails."""
    _find(reference, reference, [])


def _find(reference: str, module_name: str, attributes: list[str]) -> Any:
    folder = Path.cwd()
    if module_name.endswith(".py"):
        folder, module_name = Path(module_name).absolute().parent, Path(module_name).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        return reduce(getattr, attributes, importlib.import_module(module_name))
    except (Exception, SystemExit) as error:
        raise Unloadable(f"cannot load {reference}: {type(error).__name__}: {error}") from error
