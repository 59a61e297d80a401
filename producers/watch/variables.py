"""Notices the environment variables that the user's code reads."""

import functools
import sys
from types import FrameType, ModuleType
from typing import Any

from runreel.producers.scope import Act, current
from runreel.producers.watch.noticing import notice
from runreel.producers.watch.origins import is_project

_MAPPING = ("os", "collections.abc", "_collections_abc")
# Libraries read their own variables all the time. These read them for the user.
_READERS = ("decouple", "environ", "environs", "pydantic_settings")


def patch(os: ModuleType) -> None:
    environment = type(os.environb)
    original, scope_now = environment.__getitem__, current.get

    @functools.wraps(original)
    def read(self: Any, key: Any) -> Any:
        scope = scope_now()
        if scope is not None and _is_for_the_user(sys._getframe(1), scope.package):
            notice(lambda: [Act("variable", os.fsdecode(key))])
        return original(self, key)

    environment.__getitem__ = read


def _is_for_the_user(frame: FrameType, package: str) -> bool:
    while (module := frame.f_globals.get("__name__")) in _MAPPING and frame.f_back:
        frame = frame.f_back
    return _reads_for_the_user(str(module), frame.f_code.co_filename, package)


@functools.lru_cache(1024)
def _reads_for_the_user(module: str, path: str, package: str) -> bool:
    return module.partition(".")[0] in _READERS or is_project(module, path, package)
