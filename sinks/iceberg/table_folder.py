"""A table's folder as plain files: listing, deleting, and the notes that maintenance keeps."""

import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pyarrow.fs import FileSelector
from pyiceberg.table import Table

from runreel.sinks.iceberg import file_io

_KINDS = (".parquet", ".avro", ".metadata.json")
_DELETERS = 8


@dataclass(frozen=True)
class ListedFile:
    """A file in a table's folder, which the table may or may not refer to."""

    path: str
    size: int
    written_at: float


def listing(table: Table) -> list[ListedFile]:
    """The files of Iceberg's kinds in the table's own `data` and `metadata` folders."""
    io = file_io.arrow_io(table.io)
    found = []
    for folder in (f"{table.location()}/data", f"{table.location()}/metadata"):
        scheme, netloc, root = io.parse_location(folder, io.properties)
        selector = FileSelector(root, allow_not_found=True, recursive=True)
        found += [
            ListedFile(folder + info.path.removeprefix(root), info.size, info.mtime.timestamp())
            for info in io.fs_by_scheme(scheme, netloc).get_file_info(selector)
            if info.is_file and info.path.endswith(_KINDS)
        ]
    return found


def delete(table: Table, files: Iterable[ListedFile]) -> None:
    """Delete these files, several at a time. One that is already gone is no error."""

    def one(file: ListedFile) -> None:
        with suppress(FileNotFoundError):
            table.io.delete(file.path)

    with ThreadPoolExecutor(_DELETERS) as pool:
        list(pool.map(one, files))


def read_note(table: Table, name: str) -> dict[str, Any]:
    """One of maintenance's notes, or {} if it is missing or torn.

    Losing a note may delay work, and never does harm.
    """
    try:
        with table.io.new_input(_note_path(table, name)).open(seekable=False) as source:
            note = json.loads(source.read())
    except (FileNotFoundError, ValueError):
        return {}
    return note if isinstance(note, dict) else {}


def write_note(table: Table, name: str, note: Mapping[str, Any]) -> None:
    """Replace a note. It is no part of any commit, so the last writer wins."""
    with table.io.new_output(_note_path(table, name)).create(overwrite=True) as output:
        output.write(json.dumps(note).encode())


def _note_path(table: Table, name: str) -> str:
    """It is JSON, under a name that even a store which admits only Iceberg's files takes."""
    return f"{table.location()}/metadata/upkeep-{name}-{table.metadata.table_uuid}.stats"
