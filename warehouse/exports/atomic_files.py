"""Writes a file so that it is there whole or not at all."""

import gzip
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from runreel.errors import RunreelError

STANDARD_OUTPUT = Path("-")


@contextmanager
def writing(path: Path) -> Iterator[Any]:
    """Open a binary file that replaces `path` only if the block succeeds.

    It is gzipped if its name says so. A pipe, a device or `-` is written to as it is.
    """
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        return
    try:
        with ExitStack() as stack:
            in_place = path.exists() and not (path.is_file() or path.is_dir())
            file: Any = stack.enter_context(
                path.open("wb") if in_place else _replacing(path.resolve())
            )
            if path.suffix == ".gz":
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
            yield file
    except (FileExistsError, NotADirectoryError):
        raise RunreelError(f"cannot export to {path.parent}: it is not a folder") from None
    except OSError as error:
        raise RunreelError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def _replacing(path: Path) -> Iterator[Any]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("wb") as file:
            yield file
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
