"""Reads from /proc what another process is, holds and has in its memory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def memory(thread: int, address: int, size: int) -> bytes:
    """Read another process's memory. It gives fewer bytes where that ends."""
    descriptor = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address)
    finally:
        os.close(descriptor)


def descriptor_target(process: int, descriptor: int | str) -> str:
    """Say what a descriptor leads to: a path, or a name such as `socket:[123]` or `pipe:[123]`."""
    return os.readlink(f"/proc/{process}/fd/{descriptor}")  # noqa: PTH115


def descriptors(process: int) -> dict[int, str]:
    """Map a process's descriptors to what they lead to. Empty for a process that has ended."""
    found = {}
    with suppress(OSError):
        for path in Path(f"/proc/{process}/fd").iterdir():
            with suppress(OSError):
                found[int(path.name)] = descriptor_target(process, path.name)
    return found


def command(process: int) -> list[str]:
    """Read the words of a process's command line. Raises OSError if it is gone."""
    return os.fsdecode(Path(f"/proc/{process}/cmdline").read_bytes()).rstrip("\0").split("\0")


def lineage(process: int) -> Iterator[int]:
    """Yield the process, its parent, and so on up to but not including process 1."""
    while process > 1:
        yield process
        process = int(_status(process)[1])


def belongs_to(process: int, worker: int) -> bool:
    """Whether it is the worker or came from it. Raises OSError if it has ended."""
    return int(_status(process)[3]) == worker or worker in lineage(process)


def children(worker: int) -> list[int]:
    """List the running processes that came from the worker, at any depth."""
    found = []
    for process in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):
            if process != worker and belongs_to(process, worker) and _status(process)[0] != "Z":
                found.append(process)
    return found


def _status(process: int) -> list[str]:
    """Read a process's state, parent, group, session and further fields."""
    return Path(f"/proc/{process}/stat").read_text(errors="replace").rpartition(")")[2].split()
