"""Notices reads of files and folders, and every change to them."""

import builtins
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from runreel.producers.crossings.acts import Act
from runreel.producers.origins import paths
from runreel.producers.patching.rebinding import rebind
from runreel.producers.watch.noticing import Describe, stand_in

_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def patch(module: ModuleType) -> None:
    """Watch `open`, and the functions of `os` that list or change files."""
    opening = stand_in(io.open, opened, "io")
    if builtins.open is io.open:
        builtins.open = opening
    io.open = opening
    replace_in_os(
        {
            "open": _opened_raw,
            **dict.fromkeys(("listdir", "scandir"), _listed),
            **dict.fromkeys(("mkdir", "mkfifo", "mknod"), _made),
            **dict.fromkeys(("remove", "rmdir", "unlink"), _removed),
            **dict.fromkeys(("link", "rename", "replace"), _moved),
            "symlink": _linked,
            **dict.fromkeys(("chmod", "chown", "removexattr", "setxattr"), _changed),
            **dict.fromkeys(("truncate", "utime"), _changed),
            **dict.fromkeys(("fchmod", "fchown", "ftruncate", "pwrite", "write"), written),
        }
    )


def notice_lookups() -> None:
    """Watch `stat` and `access` too, since whether a file exists is live data.

    Only replay asks for this, because `stat` is called everywhere.
    """
    replace_in_os(dict.fromkeys(("access", "stat"), _looked_up))


def replace_in_os(described: dict[str, Describe]) -> None:
    """Notice these functions of `os`, as far as this system has them."""
    names = filter(vars(os).__contains__, described)
    rebind(os, {name: stand_in(getattr(os, name), described[name], "os") for name in names})


def absolute(path: Any, folder: int | None = None, entry: bool = False) -> str:
    """Resolve a path or a descriptor to an absolute path.

    `folder` is the descriptor that a relative path starts from. With `entry`, a final symbolic link
    is not followed.
    """
    if isinstance(path, int):
        return _path_of_descriptor(path)
    name = os.fsdecode(path)
    return paths.resolved(
        name if folder is None else str(Path(_path_of_descriptor(folder), name)), entry
    )


def opened(file: Any, mode: str = "r", *args: Any, **options: Any) -> Iterator[Act]:
    """Describe a call of `open` as a read or a write.

    A descriptor gives nothing, as it was judged when it was opened. Nor does an opener, which is
    judged when it calls `os.open`.
    """
    if not (isinstance(file, int) or options.get("opener")):
        yield Act("read" if set(mode).isdisjoint("wax+") else "write", absolute(file))


def _opened_raw(path: Any, flags: int, *_: Any, dir_fd: int | None = None, **__: Any) -> list[Act]:
    target = absolute(path, dir_fd)
    if Path(target).is_dir():  # to walk it, or to make a file with no name in it
        return []
    return [Act("write" if flags & _CHANGING else "read", target)]


def _listed(path: Any = None) -> list[Act]:
    return [Act("read", absolute("." if path is None else path))]


def _looked_up(path: Any, *_: Any, dir_fd: int | None = None, **__: Any) -> list[Act]:
    return [] if isinstance(path, int) else [Act("lookup", absolute(path, dir_fd))]


def _made(path: Any, *_: Any, dir_fd: int | None = None, **__: Any) -> list[Act]:
    target = absolute(path, dir_fd, entry=True)
    return [] if os.path.lexists(target) else [Act("write", target)]


def _removed(path: Any, *, dir_fd: int | None = None) -> list[Act]:
    target = absolute(path, dir_fd, entry=True)
    return [Act(paths.kind_of_removal(target), target)]


def _moved(src: Any, dst: Any, **options: Any) -> list[Act]:
    ends = ((dst, options.get("dst_dir_fd")), (src, options.get("src_dir_fd")))
    return [Act("write", absolute(path, folder, entry=True)) for path, folder in ends]


def _linked(src: Any, dst: Any, *_: Any, dir_fd: int | None = None, **__: Any) -> list[Act]:
    return [Act("write", absolute(dst, dir_fd, entry=True))]


def _changed(path: Any, *_: Any, dir_fd: int | None = None, **options: Any) -> list[Act]:
    return [Act("write", absolute(path, dir_fd, entry=not options.get("follow_symlinks", True)))]


def written(fd: int, *_: Any, **__: Any) -> list[Act]:
    """Describe a write to a descriptor.

    The terminal, a pipe, a socket and a file with no name give nothing.
    """
    found = os.fstat(fd)
    is_named_file = fd > 2 and stat.S_ISREG(found.st_mode) and found.st_nlink > 0
    return [Act("write", _path_of_descriptor(fd))] if is_named_file else []


def _path_of_descriptor(descriptor: int) -> str:
    import fcntl

    if asking := getattr(fcntl, "F_GETPATH", None):  # macOS
        return os.fsdecode(fcntl.fcntl(descriptor, asking, bytes(1024)).rstrip(b"\0"))
    return str(Path(f"/proc/self/fd/{descriptor}").readlink())
