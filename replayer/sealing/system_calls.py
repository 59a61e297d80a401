"""Says what a waiting system call would do, in the terms that the guard uses."""

import ctypes
import os
import re
import socket
import struct
from collections.abc import Mapping
from pathlib import Path

from runreel.producers.crossings.acts import Act
from runreel.producers.origins import paths
from runreel.replayer.sealing import processes
from runreel.replayer.sealing.seccomp import Notification

_HERE, _PATH_MAX = -100, 4096
_DESCRIPTOR_AT = {
    **dict.fromkeys(("write", "writev", "pwrite64", "pwritev", "pwritev2", "sendfile"), 0),
    **dict.fromkeys(("vmsplice", "ftruncate", "fallocate", "fchmod", "fchown", "ioctl"), 0),
    "fsetxattr": 0,
    "fremovexattr": 0,
    "tee": 1,
    "splice": 2,
    "copy_file_range": 2,
    "mmap": 4,
}
# For each path that a call changes: the argument with its folder, if any, and that with the path.
_PATHS_AT: dict[str, list[tuple[int | None, int]]] = {
    **{name: [(None, 0)] for name in ("open", "creat", "truncate", "mkdir", "mknod", "rmdir")},
    **{name: [(None, 0)] for name in ("unlink", "chmod", "chown", "lchown", "utime", "utimes")},
    **{name: [(None, 0)] for name in ("setxattr", "lsetxattr", "removexattr", "lremovexattr")},
    **{name: [(0, 1)] for name in ("openat", "mkdirat", "mknodat", "unlinkat", "fchmodat")},
    **{name: [(0, 1)] for name in ("fchmodat2", "fchownat", "futimesat", "utimensat")},
    **{name: [(None, 1), (None, 0)] for name in ("rename", "link")},
    **{name: [(2, 3), (0, 1)] for name in ("renameat", "renameat2", "linkat")},
    "symlink": [(None, 1)],
    "symlinkat": [(1, 2)],
}
_ON_THE_LINK_ITSELF = ("mk", "rm", "unlink", "rename", "l", "symlink")
_SIGNAL_AT = {"kill": 1, "tkill": 1, "tgkill": 2, "rt_sigqueueinfo": 1, "rt_tgsigqueueinfo": 2}
_OWN_DESCRIPTOR = re.compile(r"/(?:dev|proc/self|proc/thread-self)/fd/(\d+)")
NETLINK = Act("system", "netlink")
"""The C library asks the kernel about interfaces in this way, and does without an answer."""
ACCEPT = Act("system", "accept")


def acts(waiting: Notification, worker: int, outside: Mapping[str, Act | None]) -> list[Act]:
    """Describe a waiting system call. It gives nothing if it touches only the worker's own.

    Raises OSError if the call cannot be read.

    `outside` has what a write does, by the name of each socket and pipe that is known.
    """
    call, thread, arguments = waiting.call, waiting.thread, waiting.arguments
    if call in _DESCRIPTOR_AT:
        through = _through(thread, arguments[_DESCRIPTOR_AT[call]], outside)
        return [act for act in through if not _is_sqlite_claiming_its_log(call, act)]
    if call in _PATHS_AT:
        return _on_paths(waiting, outside)
    if call in _SIGNAL_AT or call == "pidfd_send_signal":
        return _signalled(waiting, worker)
    if call in ("connect", "bind"):
        found = _addressed(thread, arguments[1], arguments[2])
        on_disk = [Act("write", act.target) for act in found if act.target.startswith("/")]
        return found if call == "connect" else on_disk
    if call in ("sendto", "sendmsg", "sendmmsg"):
        where = arguments[4:6]
        if call != "sendto":
            where = struct.unpack_from("PI", processes.memory(thread, arguments[1], 12))
        return _addressed(thread, *where) if all(where) else _through(thread, arguments[0], outside)
    return [ACCEPT if call.startswith("accept") else Act("system", call)]


def _through(thread: int, descriptor: int, outside: Mapping[str, Act | None]) -> list[Act]:
    descriptor = _signed(descriptor)
    try:
        name = processes.descriptor_target(thread, descriptor)
    except FileNotFoundError:  # which the call will say
        return []
    if name in outside:
        return [known] if (known := outside[name]) else []
    if name.startswith("socket:"):
        kind = os.getxattr(f"/proc/{thread}/fd/{descriptor}", "system.sockprotoname")
        if kind.startswith((b"UNIX", b"NETLINK")):
            return [] if kind.startswith(b"UNIX") else [NETLINK]
        return [Act("network", "an open socket")]
    has_a_name = name.startswith("/") and Path(f"/proc/{thread}/fd/{descriptor}").stat().st_nlink
    return [Act("write", name)] if has_a_name else []


def _on_paths(waiting: Notification, outside: Mapping[str, Act | None]) -> list[Act]:
    call, thread, arguments = waiting.call, waiting.thread, waiting.arguments
    found = []
    for folder_at, path_at in _PATHS_AT[call]:
        folder = _HERE if folder_at is None else _signed(arguments[folder_at])
        name = _text(thread, arguments[path_at]) if arguments[path_at] else ""
        if own := _OWN_DESCRIPTOR.fullmatch(name):
            name, folder = "", int(own[1])
        if not name:
            found += _through(thread, folder, outside)
            continue
        start = f"/proc/{thread}/" + ("cwd" if folder == _HERE else f"fd/{folder}")
        name = re.sub(r"^/proc/(thread-)?self/", f"/proc/{thread}/", name)
        path = paths.resolved(os.path.join(start, name), call.startswith(_ON_THE_LINK_ITSELF))  # noqa: PTH118
        if not (_changes_nothing(waiting, path) or paths.is_empty_sqlite_log(path)):
            found.append(Act(paths.kind_of_removal(path) if "unlink" in call else "write", path))
    return found


def _changes_nothing(waiting: Notification, path: str) -> bool:
    """Whether a call would only make something that is there already."""
    if waiting.call in ("open", "openat"):
        flags = waiting.arguments[1 if waiting.call == "open" else 2]
        return not flags & os.O_TRUNC and Path(path).exists()
    return waiting.call.startswith("mk") and os.path.lexists(path)


def _is_sqlite_claiming_its_log(call: str, act: Act) -> bool:
    """Whether SQLite is giving its log the owner and the mode of the database."""
    is_log = act.target.endswith("-wal") and Path(act.target[:-4]).is_file()
    return is_log and call in ("fchown", "fchmod")


def _addressed(thread: int, address: int, size: int) -> list[Act]:
    data = processes.memory(thread, address, min(_signed(size), 128))
    (family,), port = struct.unpack_from("H", data), int.from_bytes(data[2:4], "big")
    if family in (socket.AF_INET, socket.AF_INET6):
        host = socket.inet_ntop(family, data[4:8] if family == socket.AF_INET else data[8:24])
        return [Act("network", f"{host}:{port}")]
    if family == socket.AF_UNIX:
        if data[2:3] == b"\0":
            return [Act("network", "@" + data[3:].decode(errors="replace"))]
        name = os.fsdecode(data[2:].partition(b"\0")[0])
        return [Act("network", paths.resolved(str(Path(f"/proc/{thread}/cwd", name)), False))]
    if family == socket.AF_UNSPEC:  # which undoes a connection
        return []
    return [NETLINK if family == socket.AF_NETLINK else Act("network", "a raw socket")]


def _signalled(waiting: Notification, worker: int) -> list[Act]:
    target = _signed(waiting.arguments[0])
    if waiting.call == "pidfd_send_signal":
        about = Path(f"/proc/{waiting.thread}/fdinfo/{target}").read_text()
        target = int(about.partition("\nPid:")[2].split()[0])
    if not waiting.arguments[_SIGNAL_AT.get(waiting.call, 1)]:  # it only asks
        return []
    try:
        own = target != -1 and processes.belongs_to(abs(target), worker)
    except OSError:  # it has ended, but a group outlives its leader
        own = target > 0
    return [] if own else [Act("signal", "another process")]


def _text(thread: int, address: int) -> str:
    return os.fsdecode(processes.memory(thread, address, _PATH_MAX).partition(b"\0")[0])


def _signed(argument: int) -> int:
    return ctypes.c_int(argument).value
