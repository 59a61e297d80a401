"""Streams the JSON records of a file, however it was saved: array or lines, BOM, UTF-16, gzip."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from runreel.producers.importers.extent import ends_within
from runreel.settings import Limits

_BLOCK = 1 << 20
_LONGEST_INDENT = 200
_SEPARATORS = re.compile(r"[\s,\ufeff\x1e\x1a]*")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_NOT_SPACE = re.compile(r"\S")
_NOT_IN_A_MESSAGE = frozenset({"messages", "traj", "step"})
_ONLY = "only JSON and Parquet are read"
_ARCHIVE = "this is an archive; unpack it, and import the folder"
_COMPRESSED = "this is an archive or a compressed file, and only gzip is read; unpack it first"
_OTHER_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".xlsx", ".yaml", ".yml"), f"{_ONLY}; save it as JSON lines"),
    **dict.fromkeys((".pb", ".binpb"), f"{_ONLY}; send OTLP protobuf to `runreel gateway`"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar"), _ARCHIVE),
    **dict.fromkeys((".zst", ".bz2", ".xz"), _COMPRESSED),
}
_SIGNATURES = {
    # zip, 7z, rar, tar
    rb"PK(\x03\x04|\x05\x06|\x07\x08)|7z\xbc\xaf|Rar!\x1a|.{257}ustar(  )?\0": _ARCHIVE,
    # zstd, bzip2, xz
    rb"\x28\xb5\x2f\xfd|BZh\d|\xfd7zXZ": _COMPRESSED,
}
_SIGNATURE_BYTES = 265
_decoder = json.JSONDecoder()


@dataclass(frozen=True)
class Fault:
    """Why a file or one record of it was skipped. `line` is None for the whole file."""

    path: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        return f"{self.path}{f', line {self.line}' if self.line else ''}: {self.cause}"


class Document(NamedTuple):
    """One JSON value, the line that it starts on, and its length in characters."""

    value: Any
    line: int
    size: int = 0


def read_documents(path: str, limits: Limits) -> Iterator[Document | Fault]:
    """Top-level values and the items of top-level arrays.

    Items that are chat messages belong together, and come as one list for each array or file.
    """
    if cause := _OTHER_KINDS.get(Path(path.lower().removesuffix(".gz")).suffix):
        yield Fault(path, None, cause)
        return
    try:
        with ExitStack() as stack:
            raw: Any = (
                sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            )
            if raw.peek(4)[:4] == b"PAR1":
                yield from _parquet_rows(raw, path)
                return
            if raw.peek(2)[:2] == b"\x1f\x8b":
                raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
            if cause := _packed_as(raw.peek(_SIGNATURE_BYTES)):
                yield Fault(path, None, cause)
                return
            encoding = json.detect_encoding(raw.peek(4)[:4])
            errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
            yield from _Scanner(io.TextIOWrapper(raw, encoding, errors), path, limits).scan()
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        yield Fault(path, None, f"cannot read it: {getattr(error, 'strerror', None) or error}")


def _packed_as(head: bytes) -> str | None:
    """Why a file that starts so is not read. A download or standard input may have no suffix."""
    return next((why for start, why in _SIGNATURES.items() if re.match(start, head, re.S)), None)


def _parquet_rows(file: Any, path: str) -> Iterator[Document | Fault]:
    """Of a Parquet file, such as LangSmith's bulk export. A row's number stands for its line."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        batches = pq.ParquetFile(file).iter_batches(64)
        rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
        for number, row in enumerate(rows, 1):
            yield Document(json.loads(json.dumps(row, default=str)), number)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        yield Fault(path, None, f"cannot read it as Parquet: {error}")


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and _NOT_IN_A_MESSAGE.isdisjoint(value)


class _Scanner:
    """Finds the records in a text a block at a time, and goes on past a broken one."""

    def __init__(self, file: TextIO, path: str, limits: Limits) -> None:
        self._file, self._path = file, path
        self._max_bytes, self._max_messages = limits.max_payload_bytes, limits.max_steps
        self._depth = limits.max_depth
        self._text, self._at, self._line = "", 0, 1
        self._indent: str | None = ""
        """What precedes the current value on its line, if that is only white space."""

    def scan(self) -> Iterator[Document | Fault]:
        in_array = damaged = False
        messages: list[Document] = []
        held = 0
        while mark := self._next_mark():
            if mark == ("]" if in_array else "["):
                self._move(self._at + 1)
                if messages and not damaged:
                    yield Document([each.value for each in messages], messages[0].line)
                in_array, damaged, messages = not in_array, False, []
                continue
            item = self._value()
            if isinstance(item, Fault):
                damaged = True  # a conversation that lacks a message is not that conversation
                if self._indent is None:
                    yield Fault(item.path, item.line, f"{item.cause}; the rest of the line is lost")
                    in_array, damaged, messages = False, False, []
                else:
                    yield item
                self._skip_record()
            elif _is_message(item.value):
                held = item.size + (held if messages else 0)
                if held > self._max_bytes or len(messages) >= self._max_messages:
                    many = f"it has more than max_steps ({self._max_messages:,}) messages"
                    cause = self._too_large() if held > self._max_bytes else many
                    if not in_array:  # the file is that one conversation
                        yield Fault(self._path, messages[0].line, f"{cause}; reading stops here")
                        return
                    yield Fault(self._path, messages[0].line, cause)
                    damaged, messages = True, []
                elif not damaged:
                    messages.append(item)
            else:
                yield item
        if in_array and not damaged:
            yield Fault(self._path, self._line, "the file ends before its array does")
        elif messages and not damaged:
            yield Document([each.value for each in messages], messages[0].line)

    def _next_mark(self) -> str:
        """The next character that is no separator, or "" at the end of the file."""
        if self._text.startswith("\n{", self._at):  # as between most records
            self._at, self._line, self._indent = self._at + 1, self._line + 1, ""
            return "{"
        split = False
        while True:
            between = _SEPARATORS.match(self._text, self._at)
            assert between
            _, newline, indent = between[0].rpartition("\n")
            if newline:
                self._indent = indent
            elif self._indent is not None and len(self._indent) < _LONGEST_INDENT and split:
                self._indent += indent
            self._move(between.end())
            if self._at < len(self._text) or not (split := self._read()):
                break
        return self._text[self._at : self._at + 1]

    def _value(self) -> Document | Fault:
        while True:
            try:
                value, end = _decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                unfinished = error.pos > len(self._text) - 16 or "Unterminated" in error.msg
                if unfinished and len(self._text) - self._at > self._max_bytes:
                    return self._fault(self._too_large())
                line = self._line + self._text.count("\n", self._at, error.pos)
                if not (unfinished and self._read()):
                    where = f" on line {line}" if line != self._line else ""
                    return self._fault(f"not valid JSON: {error.msg.removesuffix(' at')}{where}")
                if len(self._text) - self._at >= 2 * _BLOCK and not self._fits():
                    return self._fault(self._too_large())
            except MemoryError:
                return self._fault("there is not enough memory to read it")
            except RecursionError:
                return self._fault(f"JSON nested deeper than max_depth ({self._depth})")
            except ValueError as error:
                return self._fault(f"not readable as JSON: {error}")
            else:
                if end - self._at > self._max_bytes:
                    return self._fault(self._too_large())
                if not self._text.isascii() and _NOT_UTF8.search(self._text, self._at, end):
                    return self._fault("not UTF-8; save the file as UTF-8 or UTF-16")
                document = Document(value, self._line, end - self._at)
                self._line += self._text.count("\n", self._at, end)
                self._at, self._indent = end, None
                return document

    def _fits(self) -> bool:
        """Reads on until the value ends or passes the limit, and says which."""
        while not ends_within(
            self._text, self._at, min(self._at + self._max_bytes, len(self._text))
        ):
            if len(self._text) - self._at > self._max_bytes:
                return False
            if not self._read(self._max_bytes + 1 - (len(self._text) - self._at)):
                break
        return True

    def _too_large(self) -> str:
        return f"larger than max_payload_bytes ({self._max_bytes:,})"

    def _fault(self, cause: str) -> Fault:
        return Fault(self._path, self._line, cause)

    def _skip_record(self) -> None:
        """Move to the next line that opens a value at the broken one's indentation."""
        opening = re.compile(rf"\n(?={re.escape(self._indent or '')}[\[{{]|\])")
        self._move(self._at + 1)
        while not (found := opening.search(self._text, self._at)):
            self._move(max(self._at, len(self._text) - 256))
            if not self._read():
                self._move(len(self._text))
                return
        self._move(found.start())

    def _move(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        if _NOT_SPACE.search(self._text, self._at, position):
            self._indent = None
        self._at = position

    def _read(self, size: int = 0) -> bool:
        more = self._file.read(size or max(_BLOCK, len(self._text) - self._at))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
