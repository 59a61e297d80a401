"""Captures `uuid`, and what LiteLLM, LangChain and Pydantic AI use in its place."""

import os
import sys
import uuid
from types import ModuleType
from typing import Any

from runreel.producers.capture.reads import goes_unnoted, read
from runreel.producers.capture.rebinding import Function, StandIn, rebind

_MAKERS = ("uuid1", "uuid4", "uuid6", "uuid7")


class _Os:
    """As `uuid` sees it. This reaches a `uuid4` that a class has already taken as its default."""

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)

    def urandom(self, size: int) -> bytes:
        caller = sys._getframe(1).f_back  # of `uuid4`, which model clients call for each request
        if caller and goes_unnoted(str(caller.f_globals.get("__name__"))):
            return os.urandom(size)
        return read(f"uuid{size}", lambda: os.urandom(size), bytes.hex, bytes.fromhex)


def patch(module: ModuleType) -> None:
    names = [name for name in _MAKERS if hasattr(module, name)]
    if module.__name__ == "uuid":
        vars(module)["os"] = _Os()
        names.remove("uuid4")
    kind = getattr(module, "UUID", uuid.UUID)
    rebind(module, {name: _maker(getattr(module, name), kind) for name in names})


def _maker(original: Function, kind: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        return read(original.__name__, lambda: original(*args, **kwargs), str, kind)

    return StandIn(original, call)
