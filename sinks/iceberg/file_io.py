"""Reads and writes a table's files in as few requests as S3 allows.

PyIceberg makes a new FileIO each time that it loads a table, and its own would connect to S3 anew.
Ours is plugged in through the `py-io-impl` property, and its instances share their connections and
caches. The catalog is still asked every time which metadata file is current.

This file has the one use of a private part of PyArrow, in `_with_single_puts`.
"""

import io
import logging
import os
import threading
from functools import cache, lru_cache
from typing import Any

from cachetools import LRUCache
from pyarrow.fs import FileSystem, S3FileSystem
from pyiceberg.io import PY_IO_IMPL, S3_RETRY_STRATEGY_IMPL, FileIO, InputFile, OutputFile
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.typedef import Properties

_CACHED_BYTES, _CACHED_HANDLES, _CACHED_STORES = 16 << 20, 8192, 8
_IMMUTABLE = (".avro", ".metadata.json")
# These say nothing of how to reach the files, and the offsets among them change with every commit.
_TABLE_PROPERTIES = ("runreel.", "write.", "commit.", "history.")
_IMPLEMENTATION = f"{__name__}.CachingFileIO"

# PyIceberg would log the name twice for each table that is loaded, into the user's own log.
logging.getLogger("pyiceberg.io").addFilter(lambda record: record.args != (_IMPLEMENTATION,))


def properties_for(location: str) -> dict[str, str]:
    """The properties that make PyIceberg use CachingFileIO there. Only S3 has need of it."""
    return {PY_IO_IMPL: _IMPLEMENTATION} if location.startswith("s3://") else {}


class CachingFileIO(FileIO):
    """A FileIO that keeps its connections, and the metadata files that it last read or wrote.

    Thread-safe. A forked process gets connections and caches of its own.
    """

    def __init__(self, properties: Properties) -> None:
        super().__init__(properties)
        self._key = frozenset(
            (name, value)
            for name, value in properties.items()
            if isinstance(value, str) and not name.startswith(_TABLE_PROPERTIES)
        )

    def new_input(self, location: str) -> Any:
        """The file at this location. Nothing is requested until it is used."""
        store = self._store
        file = store.io.new_input(location)
        return _CachedFile(file, store) if location.endswith(_IMMUTABLE) else file

    def new_output(self, location: str) -> Any:
        """As `new_input`, since one object both reads and writes a file."""
        return self.new_input(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        """Delete the file from the store. Its content may stay in the cache."""
        self._store.io.delete(location)

    def handle(self, location: str) -> Any:
        """The file, opened once for all reads, since opening costs a request for its size."""
        return self._store.handle(location)

    @property
    def _store(self) -> "_Store":
        return _store_for(os.getpid(), self._key)


def read_range(files: FileIO, path: str, start: int, end: int) -> bytes:
    """The bytes from `start` up to `end`, on S3 in one request. Raises FileNotFoundError."""
    if not (isinstance(files, CachingFileIO) and path.startswith("s3://")):
        with files.new_input(path).open() as source:
            source.seek(start)
            return source.read(end - start)
    try:
        content: bytes = files.handle(path).read_at(end - start, start)
    except OSError as error:
        if "NO_SUCH_KEY" in str(error) or "RESOURCE_NOT_FOUND" in str(error):
            raise FileNotFoundError(f"{path} does not exist") from error
        raise
    return content


class _Store:
    """The connections and caches that one process has for one set of properties."""

    def __init__(self, properties: Properties) -> None:
        self.io = files = PyArrowFileIO(properties)
        if S3_RETRY_STRATEGY_IMPL not in properties:  # rebuilding would lose that strategy
            connect = files.fs_by_scheme
            files.fs_by_scheme = cache(lambda *place: _with_single_puts(connect(*place)))
        self.handle = lru_cache(_CACHED_HANDLES)(lambda path: files.new_input(path).open())
        self._contents: LRUCache[str, bytes] = LRUCache(_CACHED_BYTES, len)
        self._lock = threading.Lock()

    def cached(self, location: str) -> bytes | None:
        with self._lock:
            return self._contents.get(location)

    def remember(self, location: str, content: bytes) -> None:
        if len(content) < _CACHED_BYTES // 4:
            with self._lock:
                self._contents[location] = content


@lru_cache(_CACHED_STORES)
def _store_for(pid: int, properties: frozenset[tuple[str, str]]) -> _Store:
    """Keyed by process, because a forked one must not speak on its parent's connections."""
    return _Store(dict(properties))


def _with_single_puts(filesystem: FileSystem) -> FileSystem:
    """Makes a small file one PUT, and not a multipart upload of three requests.

    Private use of PyArrow: PyIceberg has no property for this option, and an S3FileSystem shows
    its options only in its pickled form.
    """
    if not isinstance(filesystem, S3FileSystem):
        return filesystem
    rebuild, (options,) = filesystem.__reduce__()
    return rebuild(options | {"allow_delayed_open": True})


class _CachedFile(InputFile, OutputFile):
    """A file that never changes, and so is read from the cache. `exists` still asks the store."""

    def __init__(self, file: PyArrowFile, store: _Store) -> None:
        super().__init__(file.location)
        self._file, self._store = file, store

    def __len__(self) -> int:
        content = self._store.cached(self.location)
        return len(self._file if content is None else content)

    def exists(self) -> bool:
        return self._file.exists()

    def to_input_file(self) -> InputFile:
        return self

    def open(self, seekable: bool = True) -> Any:
        if (content := self._store.cached(self.location)) is None:
            with self._file.open() as source:
                self._store.remember(self.location, content := source.read())
        return io.BytesIO(content)

    def create(self, overwrite: bool = False) -> Any:
        """Each name has a random part, so there is no need to ask whether it is taken."""
        return _Upload(self._file, self._store)


class _Upload:
    """Collects a file's content, and on closing writes it to the store and the cache."""

    def __init__(self, file: PyArrowFile, store: _Store) -> None:
        self._file, self._store, self._content = file, store, io.BytesIO()
        self.write, self.tell = self._content.write, self._content.tell

    def close(self) -> None:
        if not self._content.closed:
            with self._content, self._file.create(overwrite=True) as output:
                output.write(content := self._content.getvalue())
            self._store.remember(self._file.location, content)

    def __enter__(self) -> "_Upload":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()
