"""Reads and writes a table's files in as few requests as S3 allows."""

import io
import os
import threading
from functools import cache, lru_cache
from typing import Any

from cachetools import LRUCache
from pyarrow.fs import FileSystem, S3FileSystem
from pyiceberg.io import S3_RETRY_STRATEGY_IMPL, FileIO
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.typedef import Properties

_KEPT_BYTES, _KEPT_HANDLES = 16 << 20, 8192
_NEVER_CHANGED = (".avro", ".metadata.json")


class CachingFileIO(PyArrowFileIO):
    """Keeps its connections, and the latest metadata files that it read from S3 or wrote there."""

    def __init__(self, properties: Properties) -> None:
        super().__init__(properties)
        # A forked process must not speak on its parent's connections.
        opened = cache(lambda pid, scheme, netloc: self._filesystem(scheme, netloc))
        self.fs_by_scheme = lambda scheme, netloc=None: opened(os.getpid(), scheme, netloc)  # type: ignore[misc]
        self._kept = _Kept()
        self._handles = lru_cache(_KEPT_HANDLES)(lambda pid, path: self.new_input(path).open())

    def handle(self, location: str) -> Any:
        """Opening a file on S3 costs a request for its size, which is all that a handle holds."""
        return self._handles(os.getpid(), location)

    def new_input(self, location: str) -> PyArrowFile:
        file = super().new_input(location)
        worth_keeping = location.startswith("s3://") and location.endswith(_NEVER_CHANGED)
        return _KeptFile(file, self._kept) if worth_keeping else file

    def new_output(self, location: str) -> PyArrowFile:
        return self.new_input(location)

    def __reduce__(self) -> tuple[Any, ...]:
        return CachingFileIO, (self.properties,)

    def _filesystem(self, scheme: str, netloc: str | None) -> FileSystem:
        found = self._initialize_fs(scheme, netloc)
        if not isinstance(found, S3FileSystem) or S3_RETRY_STRATEGY_IMPL in self.properties:
            return found
        # With this a small file is one PUT, and not a multipart upload of three requests.
        rebuild, (options,) = found.__reduce__()
        return rebuild(options | {"allow_delayed_open": True})


def read_range(files: FileIO, path: str, start: int, end: int) -> bytes:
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


class _Kept:
    def __init__(self) -> None:
        self._contents: LRUCache[str, bytes] = LRUCache(_KEPT_BYTES, len)
        self._lock = threading.Lock()

    def get(self, location: str) -> bytes | None:
        with self._lock:
            return self._contents.get(location)

    def put(self, location: str, content: bytes) -> None:
        if len(content) < _KEPT_BYTES // 4:
            with self._lock:
                self._contents[location] = content


class _KeptFile(PyArrowFile):
    """`exists` still asks the store."""

    def __init__(self, file: PyArrowFile, kept: _Kept) -> None:
        super().__init__(file.location, file._path, file._filesystem)
        self._file, self._kept = file, kept

    def __len__(self) -> int:
        return len(self._kept.get(self.location) or self._file)

    def open(self, seekable: bool = True) -> Any:
        if (content := self._kept.get(self.location)) is None:
            with self._file.open() as source:
                self._kept.put(self.location, content := source.read())
        return io.BytesIO(content)

    def create(self, overwrite: bool = False) -> Any:
        """Each name has a random part, so there is no need to ask whether it is taken."""
        return _Upload(self._file, self._kept)


class _Upload:
    def __init__(self, file: PyArrowFile, kept: _Kept) -> None:
        self._file, self._kept, self._content = file, kept, io.BytesIO()
        self.write, self.tell = self._content.write, self._content.tell

    def close(self) -> None:
        if not self._content.closed:
            with self._content, self._file.create(overwrite=True) as output:
                output.write(content := self._content.getvalue())
            self._kept.put(self._file.location, content)

    def __enter__(self) -> "_Upload":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()
