"""Notices the environment variables that the user's code reads."""

import functools
import sys
from types import FrameType, ModuleType
from typing import Any

from runreel.producers.crossings.acts import Act
from runreel.producers.origins.stack import is_project
from runreel.producers.sdk.scope import current, here
from runreel.producers.watch.noticing import notice

_MAPPING = ("os", "collections.abc", "_collections_abc")
# Libraries read their own variables all the time. These read them for the user.
_READERS = ("decouple", "environ", "environs", "pydantic_settings")


def patch(os: ModuleType) -> None:
    """Watch reads of `os.environ`, one variable at a time or as a whole."""
    environment, scope_now = type(os.environb), current.get
    get, iterate = environment.__getitem__, environment.__iter__

    @functools.wraps(get)
    def read(self: Any, key: Any) -> Any:
        scope = scope_now()
        if scope is not None and (line := _users_line(sys._getframe(1), scope.package)):
            if line != here().copying:
                notice(lambda: [Act("variable", os.fsdecode(key))])
            elif scope.player:  # which is no cause for a warning, but is live data all the same
                notice(lambda: [Act("variable", "os.environ")])
        return get(self, key)

    @functools.wraps(iterate)
    def read_all(self: Any) -> Any:
        if (scope := scope_now()) is not None:
            here().copying = _users_line(sys._getframe(1), scope.package)
        return iterate(self)

    environment.__getitem__, environment.__iter__ = read, read_all


def _users_line(frame: FrameType, package: str) -> tuple[object, int] | None:
    while frame.f_back and (
        frame.f_globals.get("__name__") in _MAPPING or frame.f_code.co_name == "expandvars"
    ):
        frame = frame.f_back
    code, module = frame.f_code, frame.f_globals.get("__name__")
    return (code, frame.f_lineno) if _is_users(str(module), code.co_filename, package) else None


@functools.lru_cache(1024)
def _is_users(module: str, path: str, package: str) -> bool:
    return module.partition(".")[0] in _READERS or is_project(module, path, package)
