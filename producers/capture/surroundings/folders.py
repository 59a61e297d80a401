"""Captures what `os`, `shutil` and `pathlib` ask of the disk or do to it, apart from `open`."""

import os
import stat
import sys
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from runreel.producers.capture.surroundings import disk, entry_points, listings, steps
from runreel.producers.capture.surroundings.entry_points import DECLINED, Capture
from runreel.producers.patching.stand_ins import Function
from runreel.producers.sdk.scope import ReplayStopped, Scope

_RESOLVING = ("realpath", "_joinrealpath")
_NAMES = ("path", "src", "dst")
_DESCRIPTORS = ("dir_fd", "src_dir_fd", "dst_dir_fd")


def patch(module: ModuleType) -> None:
    """Capture the functions of one of the three modules."""
    if module.__name__ == "pathlib":
        touch = partial(_changed, "Path.touch", 1, False)
        module.Path.touch = entry_points.wrapped(module.Path.touch, "files", touch)
    elif module.__name__ == "shutil":
        entry_points.replace(
            module, "files", {"rmtree": partial(_changed, "shutil.rmtree", 1, False)}
        )
    else:
        captures: dict[str, Capture] = {
            "stat": partial(_status, "os.stat"),
            "lstat": partial(_status, "os.lstat"),
            "scandir": listings.scanned,
            "listdir": listings.listed,
            "mkdir": _made,
            "chdir": _entered,
            "unlink": partial(_changed, "os.remove", 1, False),
            "chmod": partial(_changed, "os.chmod", 1, True),
            "truncate": partial(_changed, "os.truncate", 1, True),
            **{n: partial(_changed, f"os.{n}", 1, False) for n in ("remove", "rmdir", "utime")},
            **{n: partial(_changed, f"os.{n}", 2, False) for n in ("rename", "replace")},
            **{n: partial(_changed, f"os.{n}", 2, False) for n in ("link", "symlink")},
            **{n: partial(_asked, f"os.{n}") for n in ("access", "listxattr", "readlink")},
        }
        entry_points.replace(module, "files", captures)


def _places(
    scope: Scope, count: int, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[disk.Place]:
    """Find a call's first `count` paths. Empty unless every one is captured."""
    given = [*args, *(kwargs[name] for name in _NAMES if name in kwargs)][:count]
    places = list(filter(None, (disk.place_of(scope, path) for path in given)))
    is_relative = any(kwargs.get(name) is not None for name in _DESCRIPTORS)
    return [] if is_relative or len(places) < count else places


def _changed(
    name: str, count: int, by_amount: bool, scope: Scope, real: Function, /, *args: Any, **kw: Any
) -> Any:
    if not (places := _places(scope, count, args, kw)):
        return DECLINED
    more = {"amount": [*args[count:], *map(kw.get, kw.keys() & {"mode", "length"})]}
    return disk.change(scope, name, places, more if by_amount else {}, lambda: real(*args, **kw))


def _is_done(scope: Scope, name: str, place: disk.Place, real: Function) -> bool:
    """Record or answer, as a read, a call that must not be tried just to compare. It may raise."""

    def look() -> steps.Outcome:
        return {"left_out": "not tried"} if scope.player else {"value": real()}

    return disk.read(scope, name, place, look) is not None


def _made(scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Making a folder is kept as a read, since programs mostly do it once in a process's life."""
    places = _places(scope, 1, args, kwargs)
    if not (places and _is_done(scope, "os.mkdir", places[0], partial(real, *args, **kwargs))):
        return DECLINED
    if disk.is_let_through(scope, places[0]):
        with suppress(OSError):
            real(*args, **kwargs)
    return None


def _entered(scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A replay really changes its working folder, so that folder must be there today."""
    places = _places(scope, 1, args, kwargs)
    if not (places and _is_done(scope, "os.chdir", places[0], partial(real, *args, **kwargs))):
        return DECLINED
    if scope.player:
        try:
            real(*args, **kwargs)
        except OSError as error:
            reason = f"the run entered the folder {places[0].name}, and today: {error.strerror}"
            scope.player.mark_unreplayable(reason)
            raise ReplayStopped(reason) from None
    return None


def _status(name: str, scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    # Resolving a path looks at every folder above it, and those are this machine's own.
    is_resolving = sys._getframe(2).f_code.co_name in _RESOLVING
    if is_resolving or not (places := _places(scope, 1, args, kwargs)):
        return DECLINED
    found: list[os.stat_result] = []

    def look() -> steps.Outcome:
        found.append(status := real(*args, **kwargs))
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        kind = stat.filemode(status.st_mode)[0]
        return {"value": {"kind": kind, "size": size}, "stat": disk.status_as_list(status)}

    name = name if kwargs.get("follow_symlinks", True) else "os.lstat"
    if (outcome := disk.read(scope, name, places[0], look)) is None:
        return DECLINED
    return found[0] if scope.recording else disk.status_from(outcome["stat"])


def _asked(name: str, scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    is_resolving = sys._getframe(2).f_code.co_name in _RESOLVING
    if is_resolving or not (places := _places(scope, 1, args, kwargs)):
        return DECLINED
    more = {"mode": (args[1:] or [kwargs.get("mode")])[0]} if name == "os.access" else {}
    outcome = disk.read(scope, name, places[0], lambda: {"value": real(*args, **kwargs)}, **more)
    return DECLINED if outcome is None else outcome["value"]
