"""What a data file's footer says of its runs, and reading a row group in one request.

Our footers list a 64-bit hash of each run id. With random ids every file spans all ids, so bounds
alone could not say which file holds a run.
"""

import base64
import bisect
import io
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile

from runreel.sinks.iceberg import file_io, file_names

INDEX_KEY = "runreel.run-id-hashes"
_USUAL_FOOTER, _LONGEST_GUESS, _BYTES_AN_ID = 64 << 10, 640 << 10, 11
_TRAILER = 8  # the footer's length, and "PAR1"
Hashes = Sequence[int]
"""In order."""


def hashed(run_ids: Iterable[str]) -> "array[int]":
    """The sorted hashes of these run ids, which is what a file's index holds."""
    return array("Q", sorted(xxhash.xxh3_64_intdigest(run_id.encode()) for run_id in run_ids))


def overlap(one: Hashes, other: Hashes) -> bool:
    """Whether two sorted lists of hashes have any in common."""
    few, many = sorted((one, other), key=len)
    return any(
        (at := bisect.bisect_left(many, each)) < len(many) and many[at] == each for each in few
    )


def spans(ordered: Sequence[bytes], low: bytes | None, high: bytes | None) -> bool:
    """Whether any of the ids lies between the bounds, where they are known."""
    first = bisect.bisect_left(ordered, low or b"")
    return first < len(ordered) and (high is None or ordered[first] <= high)


def index_text(hashes: "array[int]") -> bytes:
    """An index as it is stored in a footer: little-endian, in base64."""
    return base64.b64encode(_little_endian(hashes))


class Footer:
    """One data file's Parquet footer, fetched on construction, usually in one request."""

    def __init__(self, files: FileIO, file: DataFile) -> None:
        self._path, self._size = file.file_path, file.file_size_in_bytes
        fetch = partial(file_io.read_range, files, self._path)
        guess = min(_USUAL_FOOTER + _BYTES_AN_ID * file.record_count, _LONGEST_GUESS)
        tail = fetch(max(self._size - guess, 0), self._size)
        needed = int.from_bytes(tail[-_TRAILER:][:4], "little") + _TRAILER
        if len(tail) < needed <= self._size:
            tail = fetch(self._size - needed, self._size)
        self._metadata = pq.read_metadata(pa.BufferReader(tail))
        self.size_bytes = needed
        self._leaves: dict[str, list[int]] = defaultdict(list)
        for number, leaf in enumerate(self._metadata.schema):
            self._leaves[leaf.path.partition(".")[0]].append(number)
        groups = range(self._metadata.num_row_groups)
        self._bounds = [self._ids_of(group) for group in groups]
        self._firsts = [0, *accumulate(self._metadata.row_group(n).num_rows for n in groups)]

    def index(self) -> Hashes | None:
        """The hashes of the file's run ids. None unless runreel wrote the file with them.

        Another engine may have copied an index that is no longer true.
        """
        text = (self._metadata.metadata or {}).get(INDEX_KEY.encode())
        if text is None or not file_names.parse(self._path):
            return None
        return _little_endian(array("Q", base64.b64decode(text)))

    def groups(
        self, files: FileIO, ordered: Sequence[bytes], columns: Sequence[str] | None
    ) -> Iterator[tuple[int, pa.Table]]:
        """The row groups that can hold these runs, with those of the columns that the file has.

        Each comes after the position of its first row in the file.
        """
        fetch = partial(file_io.read_range, files, self._path)
        leaves = [n for name in columns or self._leaves for n in self._leaves.get(name, ())]
        for group, bounds in enumerate(self._bounds):
            if spans(ordered, *bounds):
                chunks = map(self._metadata.row_group(group).column, leaves)
                starts, ends = zip(*map(_extent, chunks), strict=True)
                window = _PrefetchedFile(fetch, self._size, min(starts), max(ends))
                reader = pq.ParquetFile(window, metadata=self._metadata, pre_buffer=False)
                rows = reader.read_row_group(group, columns or None, use_threads=False)
                yield self._firsts[group], rows

    def _ids_of(self, group: int) -> tuple[bytes | None, bytes | None]:
        known = self._metadata.row_group(group).column(self._leaves["run_id"][0]).statistics
        return (known.min_raw, known.max_raw) if known and known.has_min_max else (None, None)


class _PrefetchedFile(io.RawIOBase):
    """A file of which one stretch is fetched ahead."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, start: int, end: int) -> None:
        self._fetch, self._size, self._start, self._at = fetch, size, start, 0
        self._held = memoryview(fetch(start, end))

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        start, self._at = self._at, min(self._at + size, self._size)
        if self._start <= start and self._at <= self._start + len(self._held):
            return bytes(self._held[start - self._start : self._at - self._start])
        return self._fetch(start, self._at)


def _extent(chunk: Any) -> tuple[int, int]:
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return start, start + chunk.total_compressed_size


def _little_endian(hashes: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        (hashes := array("Q", hashes)).byteswap()
    return hashes
