"""How records lie in a spool segment: framing them, reading them past damage, and blanking them."""

import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

_MARK = b"\xf5rr\x01"
_BLANK_MARK = b"\xf5rr\xee"  # one byte apart, so that no reader sees half of the change
_FRAME = struct.Struct(">4sII")  # mark, size of the body, CRC-32 of the body
_BODY = struct.Struct(">dH")  # time written, size of the key; the key and the value follow
_WINDOW = 1 << 20


@dataclass(frozen=True)
class Record:
    """One message in a segment, when it was written, and where its frame starts and ends."""

    key: bytes
    value: bytes
    written_at: float
    start: int
    end: int


@dataclass(frozen=True)
class Damage:
    """Bytes that are no record: a write that a crash cut off, or a fault of the disk."""

    data: bytes
    start: int
    end: int


@dataclass(frozen=True)
class Blank:
    """The overwritten place where a record of an erased run was."""

    start: int
    end: int


def framed(key: bytes, value: bytes, written_at: float) -> tuple[bytes, bytes]:
    """Frame a message as a record, in two parts to spare copying its value."""
    head = _BODY.pack(written_at, len(key)) + key
    crc = zlib.crc32(value, zlib.crc32(head))
    return _FRAME.pack(_MARK, len(head) + len(value), crc) + head, value


def blank(descriptor: int, start: int, end: int) -> None:
    """Overwrite a record in place. Marked first, so that readers skip it whatever it holds."""
    frame = _FRAME.pack(_BLANK_MARK, end - start - _FRAME.size, 0)
    os.pwrite(descriptor, frame[: len(_MARK)], start)
    os.pwrite(descriptor, frame, start)
    position = start + _FRAME.size
    while position < end:
        position += os.pwrite(descriptor, bytes(min(_WINDOW, end - position)), position)


class Reader:
    """Reads a file as far as it reached at first, holding only a window of it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        self._window, self._base = b"", 0

    def scan(self, start: int, finished: bool) -> Iterator[Record | Damage | Blank]:
        """Yield the records, blanks and damage from `start` on.

        Until a file is `finished`, what ends it may be a record that is still being written, and is
        left out.
        """
        while start < self._size:
            item: Record | Damage | Blank | None = self.at(start)
            if item is None:
                self._window = b""  # it may have been read while the record was being blanked
                item = self.at(start)
            if item is None:
                end = self._next_record(start + 1)
                if end == self._size and not finished:
                    return
                item = Damage(self._bytes(start, end), start, end)
            yield item
            start = item.end

    def at(self, start: int) -> Record | Blank | None:
        """Read the record or blank that starts here. None if there is no whole, valid one."""
        frame = self._bytes(start, start + _FRAME.size)
        if len(frame) < _FRAME.size:
            return None
        mark, size, crc = _FRAME.unpack(frame)
        end = start + _FRAME.size + size
        if end > self._size or mark not in (_MARK, _BLANK_MARK):
            return None
        if mark == _BLANK_MARK:
            return Blank(start, end)
        body = self._bytes(start + _FRAME.size, end)
        if len(body) < _BODY.size or zlib.crc32(body) != crc:
            return None
        written_at, key_size = _BODY.unpack_from(body)
        key_end = _BODY.size + key_size
        return Record(body[_BODY.size : key_end], body[key_end:], written_at, start, end)

    def _next_record(self, position: int) -> int:
        """Find the next valid record, or the end of the file.

        A blank will not do: it has no checksum, so a payload could pass for one.
        """
        while position < self._size:
            block = self._bytes(position, position + 4096 + len(_MARK))
            found = block.find(_MARK)
            if found >= 0 and self.at(position + found):
                return position + found
            position += 4096 if found < 0 else found + 1
        return self._size

    def _bytes(self, start: int, end: int) -> bytes:
        end = min(end, self._size)
        if start < self._base or end > self._base + len(self._window):
            wanted = min(max(end - start, _WINDOW), self._size - start)
            self._window, self._base = os.pread(self._descriptor, max(wanted, 0), start), start
        return self._window[start - self._base : end - self._base]
