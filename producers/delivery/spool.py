"""The spool: messages on disk until Kafka or the embedded warehouse has them.

A writer holds the lock on its segment for as long as it may add to it, so a segment that can be
locked is finished, even if its writer was killed. docs/formats.md gives the layout.
"""

import os
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from runreel.locks import try_lock
from runreel.producers.delivery import spool_dead, spool_frames
from runreel.producers.delivery.spool_frames import Damage as Damage
from runreel.producers.delivery.spool_frames import Record as Record
from runreel.producers.ids import new_source
from runreel.settings import MIB, DeliverySettings, fingerprint

_MAGIC = b"runreel1"
_HEADER = struct.Struct(">8sQ48s")  # magic, position delivered so far, destination
_SEGMENT_BYTES = 16 * MIB
_MEASURE_SECONDS = 2.0


class SpoolFull(OSError):
    """The spool is at `max_spool_bytes`, and nothing was written."""


def folder_of(settings: DeliverySettings) -> Path:
    """Give the folder of the spool for these settings' destination."""
    return settings.home / "spool" / settings.destination


class SpoolWriter:
    """Appends to one process's segment. Not thread-safe."""

    def __init__(self, settings: DeliverySettings) -> None:
        self._settings = settings
        self._folder = folder_of(settings)
        self._file: BinaryIO | None = None
        self._used, self._measured_at = 0, float("-inf")
        self.path: Path | None = None
        self.size = 0
        self.name = new_source()
        """Ends the name of each of its segments."""
        self.sync_error: OSError | None = None
        """Why something that was appended may not be on the disk."""
        self._named = False

    def append(self, messages: Iterable[tuple[bytes, bytes]], at: float | None = None) -> None:
        """Write messages to the segment, or raise OSError.

        On return the messages survive this process; after `sync`, this machine too.
        """
        written_at = time.time() if at is None else at
        parts = [
            part for key, value in messages for part in spool_frames.framed(key, value, written_at)
        ]
        size = sum(map(len, parts))
        if not size:
            return
        self._make_room(size)
        # Only a finished segment can be deleted, so each is a small part of the limit.
        full = self.size > min(_SEGMENT_BYTES, self._settings.max_spool_bytes // 4)
        # A deleted segment means that someone cleared the folder: writing on would lose events.
        if self._file and (full or not os.fstat(self._file.fileno()).st_nlink):
            self.close()
        file = self._file or self._open()
        try:
            _write_all(file, b"".join(parts))
        except OSError:
            with suppress(OSError):
                file.truncate(self.size)
                if self.path and self.size == _HEADER.size:  # or each try would leave a file
                    self.path.unlink()
            with suppress(OSError):
                self.close()
            raise
        self.size += size
        self._used += size

    def sync(self) -> None:
        """Force what was appended onto the disk. An OSError is raised, and kept in `sync_error`."""
        if not self._file:
            return
        try:
            os.fsync(self._file.fileno())
            if not self._named:
                _sync_folder(self._folder)
                self._named = True
        except OSError as error:
            self.sync_error = error  # the kernel says so once, and a second fsync would pass
            raise

    def close(self) -> None:
        """Sync the segment and finish it. A later `append` starts another."""
        try:
            self.sync()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Let go of the segment without touching it, as a forked child must."""
        file, self._file, self.path = self._file, None, None
        if file:
            file.close()

    def _open(self) -> BinaryIO:
        self._settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        # Locked before it gets its name, so that no reader takes it for finished.
        draft = self._folder / f"{time.time_ns():020}-{self.name}.new"
        file = draft.open("xb", buffering=0)
        try:
            try_lock(file.fileno())
            _write_all(
                file, _HEADER.pack(_MAGIC, _HEADER.size, self._settings.destination.encode())
            )
            self.path = draft.rename(draft.with_suffix(".spool"))
        except OSError:
            file.close()
            draft.unlink(missing_ok=True)
            raise
        self._file, self.size, self._named = file, _HEADER.size, False
        return file

    def _make_room(self, size: int) -> None:
        limit = self._settings.max_spool_bytes
        if self._used + size > limit or time.monotonic() - self._measured_at > _MEASURE_SECONDS:
            self._used, self._measured_at = spooled_bytes(self._folder), time.monotonic()
        if self._used + size > limit:
            self.close()  # what it holds can be deleted once it is delivered
            raise SpoolFull(f"the spool {self._folder} is at max_spool_bytes ({limit:,})")


class Segment:
    """One spool file, opened for delivery. If it is finished, its lock is ours until `close`."""

    def __init__(self, path: Path, claim: bool = True) -> None:
        self.path = path
        self._file = path.open("r+b", buffering=0)
        self.finished = claim and try_lock(self.fileno())
        header = self._file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
        magic, position, destination = _HEADER.unpack(header)
        self.position: int = max(position, _HEADER.size) if magic == _MAGIC else 0
        self._first = _HEADER.size if magic == _MAGIC else 0
        self.newer = magic.startswith(_MAGIC[:-1]) and magic[-1:].isalnum() and magic != _MAGIC
        elsewhere = destination.rstrip(b"\0") != path.parent.name.encode()
        whole = os.fstat(self.fileno()).st_size >= _HEADER.size
        self.foreign = self.newer or (magic == _MAGIC and whole and elsewhere)
        """Written by a newer release or for another destination, and so not ours to deliver."""

    def read(self) -> Iterator[Record | Damage]:
        """Yield everything not yet delivered, short of a record that is still being written."""
        for item in spool_frames.Reader(self.fileno()).scan(self.position, self.finished):
            if not isinstance(item, spool_frames.Blank):
                yield item

    def everything(self) -> Iterator[Record | Damage | spool_frames.Blank]:
        """Yield all records, delivered ones too, and as damage one that is still being written."""
        return spool_frames.Reader(self.fileno()).scan(self._first, finished=True)

    def delivered(self, position: int) -> None:
        """Remember that all before `position` has arrived, and delete the file if that is all."""
        reader = spool_frames.Reader(self.fileno())
        while isinstance(item := reader.at(position), spool_frames.Blank):
            position = item.end
        if self.finished and position >= os.fstat(self.fileno()).st_size:
            self.path.unlink(missing_ok=True)
        elif position > self.position and self._first:
            os.pwrite(self.fileno(), position.to_bytes(8, "big"), len(_MAGIC))
        self.position = position

    def set_aside(
        self, data: bytes, position: int, max_spool_bytes: int = DeliverySettings.max_spool_bytes
    ) -> Path:
        """Keep bytes that could not be read, beside the spool, named so that `erase` finds them.

        Older ones are deleted to make room, as `spool_dead.keep` says.
        """
        source = spool_frames.Reader(self.fileno()).at(position)
        tag = f"-{key_tag(source.key)}" if isinstance(source, Record) else ""
        path = self.path.parent.parent / "dead" / f"{self.path.stem}-{position}{tag}.bin"
        spool_dead.keep(path, data, max_spool_bytes)
        if isinstance(
            spool_frames.Reader(self.fileno()).at(position), spool_frames.Blank
        ):  # erased meanwhile
            path.unlink(missing_ok=True)
        return path

    def fileno(self) -> int:
        """Give the file's descriptor, which is open for reading and writing."""
        return self._file.fileno()

    def close(self) -> None:
        """Close the file, and give up its lock if that was ours."""
        self._file.close()


def segment_paths(folder: Path) -> list[Path]:
    """List a folder's segments, oldest first."""
    return sorted(folder.glob("*.spool"))


def open_segment(path: Path) -> Segment | None:
    """Open a segment for delivery. None if it is gone meanwhile, or is not ours to deliver."""
    try:
        segment = Segment(path)
    except (FileNotFoundError, PermissionError):
        return None
    if segment.foreign:
        segment.close()
        return None
    return segment


def spooled_bytes(folder: Path) -> int:
    """Add up the sizes of a folder's segments."""
    total = 0
    for path in segment_paths(folder):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def key_tag(key: bytes) -> str:
    """Hash a message's key, to name a file that was set aside so that `erase` can find it."""
    return fingerprint(key.hex())


def _write_all(file: BinaryIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
