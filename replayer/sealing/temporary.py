"""The private temporary folder, which is the one place where replayed code may write."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_lock = threading.Lock()
_made: dict[int, tempfile.TemporaryDirectory[str]] = {}
_given: str | None = None
_users, _restore = 0, ExitStack()


def new() -> tempfile.TemporaryDirectory[str]:
    """Make a private temporary folder, which is deleted when its object is cleaned up."""
    usual = Path(tempfile.gettempdir()).resolve()
    return tempfile.TemporaryDirectory(prefix="runreel-", dir=usual, ignore_cleanup_errors=True)


def adopt(folder: str) -> None:
    """Make a worker use this folder from now on, at import too."""
    global _given
    _given = tempfile.tempdir = os.environ["TMPDIR"] = folder


def folder() -> str:
    """Give this process's private folder, making it on first use.

    It lasts as long as the process, since libraries remember what they made there.
    """
    with _lock:
        if not _given and os.getpid() not in _made:
            _made[os.getpid()] = new()
        return _given or _made[os.getpid()].name


@contextmanager
def in_use() -> Iterator[None]:
    """Point `tempfile` and TMPDIR at the private folder until this process's last replay ends."""
    global _users
    private = folder()
    with _lock:
        _users += 1
        if _users == 1:
            _restore.callback(_point_at, tempfile.tempdir, os.environ.get("TMPDIR"))
            _point_at(private, private)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()


def _point_at(in_python: str | None, in_environment: str | None) -> None:
    tempfile.tempdir = in_python
    if in_environment is None:
        os.environ.pop("TMPDIR", None)
    else:
        os.environ["TMPDIR"] = in_environment
