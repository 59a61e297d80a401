"""Captures `open`: a file's whole content as it is opened, and what was written as it is closed.

The agent always gets a real file object. In replay it is on a nameless temporary file, so seeking,
decoding, mapping and handing its descriptor to native code all work as they did.
"""

import builtins
import errno
import io
import os
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import xxhash

from runreel.producers.capture.surroundings import disk, entry_points, steps
from runreel.producers.capture.surroundings.disk import Place
from runreel.producers.capture.surroundings.entry_points import DECLINED, unwatched
from runreel.producers.capture.surroundings.ledger import ledger_of
from runreel.producers.origins import paths
from runreel.producers.origins.stack import shown
from runreel.producers.patching.stand_ins import Function
from runreel.producers.sdk.scope import Scope, capturing
from runreel.schemas.crossings import Crossing

_PARAMETERS = ("file", "mode", "buffering", "encoding", "errors", "newline", "closefd", "opener")
_MOST_BYTES = 64 << 20  # of contents, in one run


def patch(module: ModuleType) -> None:
    """Capture `open`, which pathlib and most libraries use too."""
    opening = entry_points.wrapped(io.open, "files", _open, "io")
    if builtins.open is io.open:
        builtins.open = opening
    io.open = opening


def _open(scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    options = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    mode, place = options.get("mode", "r"), disk.place_of(scope, options.get("file"))
    is_usual = len(options) == len(args) + len(kwargs) and options.get("closefd", True)
    if not (place and is_usual and isinstance(mode, str)) or options.get("opener"):
        return DECLINED
    with unwatched():
        if paths.is_secret(place.absolute) or paths.is_secret(os.path.realpath(place.absolute)):
            return DECLINED
    if set(mode).isdisjoint("wax+"):
        return _for_reading(scope, place, real, options)
    return _for_writing(scope, place, real, options)


def _for_reading(scope: Scope, place: Place, real: Function, options: dict[str, Any]) -> Any:
    opened: list[Any] = []

    def look() -> steps.Outcome:
        if reason := _why_left_out(scope, place):
            return {"left_out": reason}
        if scope.player:
            return _content(scope, place)
        opened.append(real(**options))  # the very file, though it be replaced meanwhile
        return _content_of(scope, opened[0].fileno())

    outcome = disk.read(scope, "io.open", place, look)
    if scope.recording:
        if outcome is None:
            for file in opened:
                file.close()
            return DECLINED
        with unwatched():
            scope.recording.uncaptured.note_read(os.path.realpath(place.absolute))
        return opened[0]
    content = outcome["value"] if outcome else ledger_of(scope).written.get(place.absolute)
    return DECLINED if content is None else _scratch(real, options, steps.as_bytes(content))


def _why_left_out(scope: Scope, place: Place) -> str | None:
    try:
        found = Path(place.absolute).stat()
    except OSError:
        return None
    if not stat.S_ISREG(found.st_mode):
        return None if stat.S_ISDIR(found.st_mode) else "it is no regular file"
    if found.st_size > steps.LARGEST_FILE:
        return f"it has {found.st_size:,} bytes, and at most {steps.LARGEST_FILE:,} are kept"
    if scope.recording and ledger_of(scope).stored_bytes + found.st_size > _MOST_BYTES:
        return f"the run has read more than {_MOST_BYTES:,} bytes"
    return None


def _content(scope: Scope, place: Place) -> steps.Outcome:
    with io.FileIO(place.given) as file:
        return _content_of(scope, file.fileno())


def _content_of(scope: Scope, descriptor: int) -> steps.Outcome:
    found = os.fstat(descriptor)
    try:
        content = os.pread(descriptor, min(found.st_size, steps.LARGEST_FILE) + 1, 0)
    except OSError as error:  # which the agent is to meet when it reads
        return {"left_out": error.strerror}
    if len(content) != found.st_size:
        return {"left_out": "its size was not what it seemed"}
    if steps.PRIVATE_KEY in content:
        return {"left_out": "it holds a private key"}
    ledger_of(scope).stored_bytes += len(content)
    return {"value": steps.as_text(content), "stat": disk.status_as_list(found)}


def _for_writing(scope: Scope, place: Place, real: Function, options: dict[str, Any]) -> Any:
    if options.get("buffering") == 0:  # the tap would keep it open after the agent has dropped it
        return DECLINED
    mode = "".join(letter for letter in "rwax+" if letter in options["mode"])
    before = _before_writing(scope, place, mode)
    if before is None:
        return DECLINED
    opened: list[Any] = []

    def opening() -> dict[str, int]:
        opened.append(real(**options))
        return {"size": os.fstat(opened[0].fileno()).st_size}

    size = disk.change(scope, "io.open", [place], {"mode": mode}, opening)["size"]
    if disk.is_let_through(scope, place):
        with suppress(OSError):
            opening()
    file = opened[0] if opened else _scratch(real, options, before, size)
    buffered = getattr(file, "buffer", file)
    _Writing(scope, place, mode).tap(getattr(buffered, "raw", buffered))
    return file


def _before_writing(scope: Scope, place: Place, mode: str) -> bytes | None:
    """Give what the agent could read in a file that it opens to write. None if it is left out."""
    with unwatched(), suppress(OSError):
        kind = Path(place.absolute).stat().st_mode
        if not (stat.S_ISREG(kind) or stat.S_ISDIR(kind)):
            return None
    if mode not in ("r+", "a+"):
        return b""

    def look() -> steps.Outcome:
        reason = _why_left_out(scope, place)
        return {"left_out": reason} if reason else _content(scope, place)

    try:
        outcome = disk.read(scope, "io.open", place, look)
    except OSError:
        return b""
    if outcome is None:
        return b"" if disk.is_let_through(scope, place) else None
    return bytes(steps.as_bytes(outcome["value"]))


def _scratch(real: Function, options: dict[str, Any], content: bytes, size: int = 0) -> Any:
    """Open a temporary file with this content as the agent asked, and under the name it gave."""

    def opener(_: object, flags: int) -> int:
        import tempfile

        with tempfile.NamedTemporaryFile() as scratch:
            scratch.write(content)
            scratch.truncate(max(size, len(content)))
            return os.open(scratch.name, flags & ~os.O_EXCL)

    with unwatched():
        return real(**options | {"opener": opener})


class _Writing:
    """Collects what is written to one open file, and makes a step of it when that is closed."""

    def __init__(self, scope: Scope, place: Place, mode: str) -> None:
        self._ledger, self._place, self._mode = ledger_of(scope), place, mode
        self._content, self._size, self._digest = bytearray(), 0, xxhash.xxh3_128()
        self._error: OSError | None = None
        self._crossings: list[Crossing] = []
        if scope.recording and scope.recording.uncaptured.is_whole:
            # Unless it is closed in the run, nothing will compare what it was given.
            source, uncaptured = scope.origin(), scope.recording.uncaptured
            self._unclosed = Crossing("write", shown(place.absolute), source.site, source.function)
            if uncaptured.keep(self._unclosed):
                self._crossings = uncaptured.crossings

    def tap(self, file: io.FileIO) -> None:
        """Hear of the writes and the closing of a file's lowest layer."""
        vars(file).update(write=partial(self._write, file), close=partial(self._close, file))

    def _scope(self) -> Scope | None:
        scope = capturing("files")
        return scope if scope and ledger_of(scope) is self._ledger else None

    def _write(self, file: Any, data: Any) -> Any:
        try:
            count = io.FileIO.write(file, data)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO) and self._scope():
                self._error = error
            raise
        if count and self._scope():
            written = memoryview(data).cast("B")[:count]
            self._size += count
            self._digest.update(written)
            if self._size <= steps.LARGEST_FILE:
                self._content += written
        return count

    def _close(self, file: Any) -> None:
        for name in ("write", "close"):
            vars(file).pop(name, None)
        io.FileIO.close(file)
        if scope := self._scope():
            self._compare(scope)

    def _compare(self, scope: Scope) -> None:
        if self._crossings and self._unclosed in self._crossings:
            self._crossings.remove(self._unclosed)
        if self._error and scope.recording:
            scope.recording.mark_unreplayable(f"a write to a file failed: {self._error.strerror}")
        content, self._content = bytes(self._content), bytearray()
        is_kept = len(content) == self._size and steps.PRIVATE_KEY not in content
        about = {"left_out": self._size, "digest": self._digest.hexdigest()}
        written = {"content": steps.as_text(content)} if is_kept else about
        disk.change(scope, "io.write", [self._place], written, lambda: None)
        if scope.player and is_kept and self._mode in ("w", "x"):
            self._ledger.written[self._place.absolute] = content
