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
from runreel.settings import Settings

_BLOCK = 1 << 20
_LONGEST_INDENT = 200
_FILLER = re.compile(r"[\s,\ufeff\x1e\x1a]*")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_INK = re.compile(r"\S")
_NOT_IN_A_MESSAGE = frozenset({"messages", "traj", "step"})
_OTHER_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".xlsx", ".yaml", ".yml"), "save it as JSON lines"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".zst", ".bz2", ".xz"), "unpack it first"),
    **dict.fromkeys((".pb", ".binpb"), "send OTLP protobuf to `runreel gateway`"),
}
_decoder = json.JSONDecoder()


@dataclass(frozen=True)
class Fault:
    path: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        return f"{self.path}{f', line {self.line}' if self.line else ''}: {self.cause}"


class Document(NamedTuple):
    value: Any
    line: int
    size: int = 0


def read_documents(path: str, settings: Settings) -> Iterator[Document | Fault]:
    """Top-level values and the items of top-level arrays.

    Items that are chat messages belong together, and come as one list for each array or file.
    """
    if kind := _OTHER_KINDS.get(Path(path.lower().removesuffix(".gz")).suffix):
        yield Fault(path, None, f"only JSON and Parquet are read; {kind}")
        return
    try:
        with ExitStack() as stack:
            raw: Any = (
                sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            )
            if raw.peek(4)[:4] == b"PAR1":
                yield from _rows(raw, path)
                return
            if raw.peek(2)[:2] == b"\x1f\x8b":
                raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
            encoding = json.detect_encoding(raw.peek(4)[:4])
            errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
            yield from _Scanner(io.TextIOWrapper(raw, encoding, errors), path, settings).scan()
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        yield Fault(path, None, f"cannot read it: {getattr(error, 'strerror', None) or error}")


def _rows(file: Any, path: str) -> Iterator[Document | Fault]:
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
    def __init__(self, file: TextIO, path: str, settings: Settings) -> None:
        self._file, self._path = file, path
        self._limit, self._most = settings.max_payload_bytes, settings.max_steps
        self._depth = settings.max_depth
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
                if held > self._limit or len(messages) >= self._most:
                    many = f"it has more than max_steps ({self._most:,}) messages"
                    cause = self._too_large() if held > self._limit else many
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
        """The next character that is not filler, or "" at the end of the file."""
        if self._text.startswith("\n{", self._at):  # as between most records
            self._at, self._line, self._indent = self._at + 1, self._line + 1, ""
            return "{"
        split = False
        while True:
            filler = _FILLER.match(self._text, self._at)
            assert filler
            _, newline, indent = filler[0].rpartition("\n")
            if newline:
                self._indent = indent
            elif self._indent is not None and len(self._indent) < _LONGEST_INDENT and split:
                self._indent += indent
            self._move(filler.end())
            if self._at < len(self._text) or not (split := self._read()):
                break
        return self._text[self._at : self._at + 1]

    def _value(self) -> Document | Fault:
        while True:
            try:
                value, end = _decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                unfinished = error.pos > len(self._text) - 16 or "Unterminated" in error.msg
                if unfinished and len(self._text) - self._at > self._limit:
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
                if end - self._at > self._limit:
                    return self._fault(self._too_large())
                if not self._text.isascii() and _NOT_UTF8.search(self._text, self._at, end):
                    return self._fault("not UTF-8; save the file as UTF-8 or UTF-16")
                document = Document(value, self._line, end - self._at)
                self._line += self._text.count("\n", self._at, end)
                self._at, self._indent = end, None
                return document

    def _fits(self) -> bool:
        """Reads on until the value ends or passes the limit, and says which."""
        while not ends_within(self._text, self._at, min(self._at + self._limit, len(self._text))):
            if len(self._text) - self._at > self._limit:
                return False
            if not self._read(self._limit + 1 - (len(self._text) - self._at)):
                break
        return True

    def _too_large(self) -> str:
        return f"larger than max_payload_bytes ({self._limit:,})"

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
        if _INK.search(self._text, self._at, position):
            self._indent = None
        self._at = position

    def _read(self, size: int = 0) -> bool:
        more = self._file.read(size or max(_BLOCK, len(self._text) - self._at))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
