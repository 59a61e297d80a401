"""Takes stock of what a worker opened at import, and through which it could still write."""

import _socket
import ctypes
import gc
import io
import mmap
import os
import re
import socket
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from runreel.producers.crossings.acts import Act
from runreel.producers.watch.sockets import address_of
from runreel.replayer.sealing import processes

_SHARED_MAPPING = re.compile(r"^(\w+)-(\w+) .w.s (\w+) \S+ \S+ +(/.*)(?<! \(deleted\))$", re.M)
_MAP_FIXED = 0x10


def sockets_and_pipes(own: Collection[int]) -> dict[str, Act | None]:
    """Map each open socket and pipe, by name, to what a write to it would do.

    None is for one that stays in the process.

    `own` are the descriptors that lead to the terminal and to the parent.
    """
    held = processes.descriptors(os.getpid())
    ends = Counter(held.values())
    shared = {
        name
        for child in processes.children(os.getpid())
        for name in processes.descriptors(child).values()
    } - {held[descriptor] for descriptor in own}
    children_have_sockets = any(name.startswith("socket:") for name in shared)
    found: dict[str, Act | None] = {}
    for descriptor, name in held.items():
        if name.startswith("pipe:") and (name in shared or ends[name] < 2):
            found[name] = Act("network", "a child process")
        elif name.startswith("socket:"):
            with suppress(OSError):  # one that is not connected is judged when it is
                found[name] = _peer(descriptor, children_have_sockets)
    return found | {held[descriptor]: None for descriptor in own}


def buffered_files() -> list[Any]:
    """Find the open files that can hold a write back until after its run."""
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    found = []
    for each in gc.get_objects():
        with suppress(OSError, ValueError):
            if type(each) in buffered and each.writable() and each.fileno() > 2:
                found.append(each)
    return found


class Mapping(NamedTuple):
    """A file that was mapped into memory for writing, which takes no system call."""

    start: int
    size: int
    path: str


def make_mappings_private(is_free: Callable[[str], bool]) -> list[Mapping]:
    """Remap shared, writable file mappings, so that a write changes only a copy.

    `is_free` says which files may change, and those are left alone.
    """
    libc, made = ctypes.CDLL(None, use_errno=True), []
    libc.mmap.restype = ctypes.c_long
    for start, end, offset, path in _SHARED_MAPPING.findall(_about_self("maps")):
        if is_free(path) or not Path(path).is_file():
            continue
        made.append(Mapping(int(start, 16), int(end, 16) - int(start, 16), path))
        with Path(path).open("rb") as file:
            how = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
            arguments = *made[-1][:2], *how, file.fileno(), int(offset, 16)
            if libc.mmap(*map(ctypes.c_long, arguments)) == -1:
                raise OSError(ctypes.get_errno(), f"cannot protect the mapped file {path}")
    return made


def written(mappings: Collection[Mapping]) -> Iterator[Mapping]:
    """Yield the mappings whose copy has changed, and drop the change."""
    usage = _about_self("smaps") if mappings else ""
    for each in mappings:
        about = re.search(rf"^0*{each.start:x}-.*{re.escape(each.path)}$", usage, re.M)
        copied = about and re.search(r"^Anonymous: +(\d+)", usage[about.end() :], re.M)
        if copied and int(copied[1]):
            ctypes.CDLL(None).madvise(*map(ctypes.c_long, (*each[:2], mmap.MADV_DONTNEED)))
            yield each


@contextmanager
def borrowed_socket(descriptor: int) -> Iterator[_socket.socket]:
    """Lend a socket object for a descriptor, which stays open and keeps its blocking mode.

    gevent's socket, or a default timeout, would leave it non-blocking.
    """
    blocks, held = os.get_blocking(descriptor), _socket.socket(fileno=descriptor)
    try:
        held.setblocking(blocks)
        yield held
    finally:
        held.detach()


def _peer(descriptor: int, children_have_sockets: bool) -> Act | None:
    with borrowed_socket(descriptor) as held:
        address = address_of(held.getpeername())
        if address.startswith("/"):
            address = str(Path(address).resolve())
        if address or held.family != socket.AF_UNIX:
            return Act("network", address)
        maker, _, _ = struct.unpack(
            "3i", held.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
    is_private = maker == os.getpid() and not children_have_sockets
    return None if is_private else Act("network", "a child process")


def _about_self(name: str) -> str:
    return os.fsdecode(Path("/proc/self", name).read_bytes())
