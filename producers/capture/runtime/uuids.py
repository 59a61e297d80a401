"""Captures `uuid`, and what LiteLLM, LangChain and Pydantic AI use in its place."""

import os
import sys
import uuid
from types import ModuleType
from typing import Any

from runreel.producers.capture.runtime.notes import is_never_noted, read
from runreel.producers.patching.rebinding import Function, rebind
from runreel.producers.patching.stand_ins import stand_in

_MAKERS = ("uuid1", "uuid4", "uuid6", "uuid7")


class _Os:
    """The `os` that `uuid` sees, which reaches even a `uuid4` that a class took as its default."""

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)

    def urandom(self, size: int) -> bytes:
        caller = sys._getframe(1).f_back  # of `uuid4`, which model clients call for each request
        if caller and is_never_noted(str(caller.f_globals.get("__name__"))):
            return os.urandom(size)
        return read(f"uuid{size}", lambda: os.urandom(size), bytes.hex, bytes.fromhex)


def patch(module: ModuleType) -> None:
    """Note the UUIDs that `module` makes."""
    names = [name for name in _MAKERS if hasattr(module, name)]
    if module.__name__ == "uuid":
        vars(module)["os"] = _Os()
        names.remove("uuid4")
    kind = getattr(module, "UUID", uuid.UUID)
    rebind(module, {name: _maker(module, name, kind) for name in names})


def _maker(module: ModuleType, name: str, kind: Function) -> Function:
    original = getattr(module, name)
    what = getattr(original, "__name__", name)

    def call(*args: Any, **kwargs: Any) -> Any:
        return read(what, lambda: original(*args, **kwargs), str, kind)

    return stand_in(original, call, module.__name__)
