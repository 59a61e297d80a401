"""Reads from /proc what another process is, holds and has in its memory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def memory(thread: int, address: int, size: int) -> bytes:
    """Perhaps fewer bytes, where its memory ends."""
    descriptor = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address)
    finally:
        os.close(descriptor)


def behind(process: int, descriptor: int | str) -> str:
    """A path, or a name such as `socket:[123]` or `pipe:[123]`."""
    return os.readlink(f"/proc/{process}/fd/{descriptor}")  # noqa: PTH115


def descriptors(process: int) -> dict[int, str]:
    """What is behind each. Empty for a process that has ended."""
    found = {}
    with suppress(OSError):
        for path in Path(f"/proc/{process}/fd").iterdir():
            with suppress(OSError):
                found[int(path.name)] = behind(process, path.name)
    return found


def command(process: int) -> list[str]:
    return os.fsdecode(Path(f"/proc/{process}/cmdline").read_bytes()).rstrip("\0").split("\0")


def lineage(process: int) -> Iterator[int]:
    """The process, its parent, and so on."""
    while process > 1:
        yield process
        process = int(_status(process)[1])


def belongs_to(process: int, worker: int) -> bool:
    """Whether it is the worker or came from it. Raises OSError if it has ended."""
    return int(_status(process)[3]) == worker or worker in lineage(process)


def children(worker: int) -> list[int]:
    """At any depth, those that still run."""
    found = []
    for process in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):
            if process != worker and belongs_to(process, worker) and _status(process)[0] != "Z":
                found.append(process)
    return found


def _status(process: int) -> list[str]:
    """Its state, parent, group and session, and more."""
    return Path(f"/proc/{process}/stat").read_text(errors="replace").rpartition(")")[2].split()
