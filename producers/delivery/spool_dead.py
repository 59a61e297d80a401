"""Keeps the spool's unreadable bytes in `spool/dead`, within a limit."""

import logging
from contextlib import suppress
from pathlib import Path

log = logging.getLogger("runreel")
OVERFLOWED = "overflowed"
"""The name of an empty file that is left in the folder once anything in it had to be deleted."""
_SHARE = 16  # of max_spool_bytes
_MOST_FILES = 1000


def keep(path: Path, data: bytes, max_spool_bytes: int) -> None:
    """Write the file, after deleting the oldest beside it to make room. May raise OSError.

    The folder holds at most a thousand files, and a sixteenth of `max_spool_bytes`. Data that is
    larger than that by itself is cut short.
    """
    folder, limit = path.parent, max_spool_bytes // _SHARE
    folder.mkdir(exist_ok=True, mode=0o700)
    others = []
    for other in folder.glob("*.bin"):
        with suppress(FileNotFoundError):  # another process is making room too
            found = other.stat()
            others += [(found.st_mtime_ns, other, found.st_size)] if other != path else []
    others.sort(reverse=True)
    excess = len(data) + sum(size for *_, size in others) - limit
    if excess > 0 or len(others) >= _MOST_FILES:
        (folder / OVERFLOWED).touch()
        log.warning("runreel: %s is full, so some of what was set aside is deleted", folder)
    while others and (excess > 0 or len(others) >= _MOST_FILES):
        _, oldest, size = others.pop()
        oldest.unlink(missing_ok=True)
        excess -= size
    path.write_bytes(data[:limit])
