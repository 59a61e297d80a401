"""Reads and writes a table's files in as few requests as S3 allows.

PyIceberg makes a new FileIO each time that it loads a table, and its own would connect to S3 anew.
Ours is plugged in through the `py-io-impl` property, and its instances share their connections and
caches. The catalog is still asked every time which metadata file is current.

PyArrow makes the requests. It cannot ask S3 for encryption, so with that set boto3 uploads.
"""

import io
import logging
import os
import threading
from collections.abc import Mapping
from functools import cache, cached_property, lru_cache
from typing import Any

from cachetools import LRUCache
from pyarrow.fs import S3FileSystem
from pyiceberg.io import FSSPEC_FILE_IO, PY_IO_IMPL, FileIO, InputFile, OutputFile
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.typedef import Properties

from runreel.errors import RunreelError
from runreel.sinks.s3 import clients
from runreel.sinks.s3 import properties as s3
from runreel.sinks.s3.access import S3Access

_CACHED_BYTES, _CACHED_HANDLES, _CACHED_STORES = 16 << 20, 8192, 8
_IMMUTABLE = (".avro", ".metadata.json")
# These say nothing of how to reach the files, and the offsets among them change with every commit.
_TABLE_PROPERTIES = ("runreel.", "write.", "commit.", "history.")
_IMPLEMENTATION = f"{__name__}.CachingFileIO"
_ACCESS = "runreel.s3-access"
_SCHEMES = ("s3", "s3a", "s3n")

# PyIceberg would log the name twice for each table that is loaded, into the user's own log.
logging.getLogger("pyiceberg.io").addFilter(lambda record: record.args != (_IMPLEMENTATION,))


def properties_for(access: S3Access, given: Mapping[str, str]) -> dict[str, Any]:
    """The catalog's properties as they were given, completed to reach S3 through CachingFileIO."""
    implementation = given.get(PY_IO_IMPL, _IMPLEMENTATION)
    if given.get(s3.ENCRYPTION) and implementation not in (_IMPLEMENTATION, FSSPEC_FILE_IO):
        raise RunreelError(f"{s3.ENCRYPTION} cannot be honoured with that {PY_IO_IMPL}; remove it")
    rest = {name: value for name, value in given.items() if not name.startswith("s3.")}
    return rest | access.properties() | {PY_IO_IMPL: implementation, _ACCESS: access}


def arrow_io(files: FileIO) -> PyArrowFileIO:
    """PyArrow's view of the same store, for listing it. It must not be written through."""
    return files.store().io if isinstance(files, CachingFileIO) else PyArrowFileIO(files.properties)


class CachingFileIO(FileIO):
    """A FileIO that keeps its connections, and the metadata files that it last read or wrote.

    Thread-safe. A forked process gets connections and caches of its own. Keys that expire are
    renewed, however long a table is held.
    """

    def __init__(self, properties: Properties) -> None:
        super().__init__(properties)
        self._access: S3Access = properties[_ACCESS]
        self._of_store = {
            name: value
            for name, value in properties.items()
            if isinstance(value, str) and not name.startswith(_TABLE_PROPERTIES)
        }

    def new_input(self, location: str) -> Any:
        """The file at this location. Nothing is requested until it is used."""
        store = self.store()
        file = store.io.new_input(location)
        if location.endswith(_IMMUTABLE):
            return _CachedFile(file, store)
        return _BufferedFile(file, store) if store.encrypts else file

    def new_output(self, location: str) -> Any:
        """As `new_input`, since one object both reads and writes a file."""
        return self.new_input(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        """Delete the file from the store. Its content may stay in the cache."""
        self.store().delete(location if isinstance(location, str) else location.location)

    def handle(self, location: str) -> Any:
        """The file, opened once for all reads, since opening costs a request for its size."""
        return self.store().handle(location)

    def store(self) -> "_Store":
        """The connections and caches for today's keys. It may block to renew them."""
        return _store_for(os.getpid(), frozenset(self._access.renewed(self._of_store).items()))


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
        self._properties, self.encrypts = properties, s3.ENCRYPTION in properties
        self.io = files = PyArrowFileIO(properties)
        elsewhere = files.fs_by_scheme
        on_s3 = cache(lambda: S3FileSystem(**clients.pyarrow_options(properties)))
        files.fs_by_scheme = lambda kind, host: (
            on_s3() if kind in _SCHEMES else elsewhere(kind, host)
        )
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

    def upload(self, file: PyArrowFile, content: bytes) -> None:
        scheme, bucket, path = self.io.parse_location(file.location)
        if self.encrypts and scheme in _SCHEMES:
            self._boto3.put_object(Bucket=bucket, Key=path.partition("/")[2], Body=content)
        else:
            with file.create(overwrite=True) as output:
                output.write(content)
        if file.location.endswith(_IMMUTABLE):
            self.remember(file.location, content)

    def delete(self, location: str) -> None:
        """After a delete PyArrow puts a marker of the folder, which it would not encrypt."""
        scheme, bucket, path = self.io.parse_location(location)
        if not (self.encrypts and scheme in _SCHEMES):
            self.io.delete(location)
            return
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            self._boto3.delete_object(Bucket=bucket, Key=path.partition("/")[2])
        except (BotoCoreError, ClientError) as error:  # callers expect what PyArrow raises
            raise OSError(f"cannot delete {location}: {error}") from error

    @cached_property
    def _boto3(self) -> Any:
        return clients.boto3_client(self._properties)


@lru_cache(_CACHED_STORES)
def _store_for(pid: int, properties: frozenset[tuple[str, str]]) -> _Store:
    """Keyed by process, because a forked one must not speak on its parent's connections."""
    return _Store(dict(properties))


class _BufferedFile(InputFile, OutputFile):
    """A file that is written in one piece, when it is closed."""

    def __init__(self, file: PyArrowFile, store: _Store) -> None:
        super().__init__(file.location)
        self._file, self._store = file, store

    def __len__(self) -> int:
        return len(self._file)

    def exists(self) -> bool:
        return self._file.exists()

    def to_input_file(self) -> InputFile:
        return self

    def open(self, seekable: bool = True) -> Any:
        return self._file.open(seekable)

    def create(self, overwrite: bool = False) -> Any:
        if not overwrite and self.exists():
            raise FileExistsError(f"{self.location} already exists")
        return _Upload(self._file, self._store)


class _CachedFile(_BufferedFile):
    """A file that never changes, and so is read from the cache. `exists` still asks the store."""

    def __len__(self) -> int:
        content = self._store.cached(self.location)
        return len(self._file if content is None else content)

    def open(self, seekable: bool = True) -> Any:
        if (content := self._store.cached(self.location)) is None:
            with self._file.open() as source:
                self._store.remember(self.location, content := source.read())
        return io.BytesIO(content)

    def create(self, overwrite: bool = False) -> Any:
        """Each name has a random part, so there is no need to ask whether it is taken."""
        return _Upload(self._file, self._store)


class _Upload:
    """Collects a file's content, and on closing uploads it."""

    def __init__(self, file: PyArrowFile, store: _Store) -> None:
        self._file, self._store, self._content = file, store, io.BytesIO()
        self.write, self.tell = self._content.write, self._content.tell

    @property
    def closed(self) -> bool:
        return self._content.closed

    def close(self) -> None:
        if not self.closed:
            with self._content:
                self._store.upload(self._file, self._content.getvalue())

    def __enter__(self) -> "_Upload":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()
