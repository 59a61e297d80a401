"""Tells the user's reads of environment variables from those of libraries."""

import functools
from types import FrameType

from runreel.producers.origins.stack import is_project

_BETWEEN = (
    *("os", "collections.abc", "_collections_abc"),
    "runreel.producers.capture.surroundings.variables",
    "runreel.producers.watch.variables",
)
# Libraries read their own variables all the time. These read them for the user.
_READERS = ("decouple", "environ", "environs", "pydantic_settings")


def users_line(frame: FrameType, package: str) -> tuple[object, int] | None:
    """Identify the line that reads a variable through this frame. None if it is a library's."""
    while frame.f_back and (
        frame.f_globals.get("__name__") in _BETWEEN or frame.f_code.co_name == "expandvars"
    ):
        frame = frame.f_back
    code, module = frame.f_code, frame.f_globals.get("__name__")
    return (code, frame.f_lineno) if _is_users(str(module), code.co_filename, package) else None


@functools.lru_cache(1024)
def _is_users(module: str, path: str, package: str) -> bool:
    return module.partition(".")[0] in _READERS or is_project(module, path, package)
