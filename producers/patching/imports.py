"""Patches a library when it is imported, so that runreel never imports one itself."""

import importlib
import importlib.util
import logging
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from runreel.producers.context import unrecorded

log = logging.getLogger("runreel")
_waiting: dict[str, list[str]] = {}
failed: dict[str, str] = {}
"""By patcher, why it could not be applied."""


def when_imported(library: str, patcher: str) -> None:
    """Call a patcher with a library's module, now or when the program imports it.

    `patcher` is "module:function", or a module whose function is `patch`, and is imported only
    then. If it raises, that is logged and kept in `failed`.
    """
    if sys.modules.get(library):
        _apply(sys.modules[library], patcher)
        return
    _waiting.setdefault(library, []).append(patcher)
    if _finder not in sys.meta_path:
        # When it stops, pyfakefs removes whichever finder is first.
        sys.meta_path.insert(type(sys.meta_path[0]).__module__.startswith("pyfakefs."), _finder)


def _apply(module: ModuleType, patcher: str) -> None:
    patcher, _, function = patcher.partition(":")
    try:
        with unrecorded():
            getattr(importlib.import_module(patcher), function or "patch")(module)
    except Exception as error:
        failed[patcher.rpartition(".")[2]] = f"this version of {module.__name__} is not supported"
        log.error("runreel: calls through %s are not recorded: %r", module.__name__, error)


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for patcher in _waiting.pop(name, ()):
            _apply(module, patcher)


class _Finder(threading.local):
    asking = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting or self.asking:
            return None
        self.asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.asking = False
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


_finder = _Finder()
