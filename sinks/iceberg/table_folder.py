"""A table's folders as plain files: listing, deleting, and the notes that maintenance keeps.

A table may have files outside its own folder: under `write.data.path` or `write.metadata.path`, or
wherever another engine put them. Other tables may share such a place. So a file there counts as
this table's only if its name says so, or a note says that the table once referred to it.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pyarrow.fs import FileSelector
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import Table

from runreel.sinks.iceberg import file_io, file_names

_KINDS = (".parquet", ".avro", ".metadata.json")
_DELETERS = 8


@dataclass(frozen=True)
class ListedFile:
    """A file in one of a table's folders, which the table may or may not refer to."""

    path: str
    size: int
    written_at: float


def listing(table: Table, used: Collection[str] = ()) -> list[ListedFile]:
    """The files of Iceberg's kinds that are the table's to delete once they are unused.

    A file elsewhere takes a request of its own, so it is left out if its path is among the `used`.
    """
    io, note = file_io.arrow_io(table.io), read_note(table, "outside")
    noted = set(note.get("files", ()))
    found = [file for folder in _own_folders(table) for file in _files_in(io, folder)]
    found += [
        file
        for file in _files_outside(table, io, note)
        if file.path in noted or _is_named_for(table, file.path)
    ]
    missing = set()
    for path in noted.difference(used, (file.path for file in found)):
        scheme, netloc, inner = io.parse_location(path, io.properties)
        if (info := io.fs_by_scheme(scheme, netloc).get_file_info(inner)).is_file:
            found.append(ListedFile(path, info.size, info.mtime.timestamp()))
        else:
            missing.add(path)
    if missing:  # they were deleted, by us or by another engine
        with suppress(OSError):
            _write_outside(table, note.get("folders", ()), noted - missing)
    # Engines spell folders differently, so one file may have been found twice.
    return list({(file_names.base(f.path), f.size, f.written_at): f for f in found}.values())


def unattributed(table: Table) -> list[ListedFile]:
    """Other engines' files in the table's folders elsewhere. They may be another table's."""
    io, note = file_io.arrow_io(table.io), read_note(table, "outside")
    return [file for file in _files_outside(table, io, note) if not file_names.parse(file.path)]


def remember_outside(table: Table, used: Iterable[str]) -> None:
    """Note where the table has files outside its own folder, for `listing` to find them later.

    `used` are the paths that it refers to. With Iceberg's `gc.enabled = false` its files may be
    another table's too, and only ours are noted.
    """
    own, outside = tuple(f"{each}/" for each in _own_folders(table)), _outside_folders(table)
    listed = tuple(f"{each}/" for each in outside)
    shared = table.properties.get("gc.enabled", "").lower() == "false"
    strays = {
        path
        for path in used
        if not path.startswith(own)
        and not (path.startswith(listed) if _is_named_for(table, path) else shared)
    }
    if outside or strays:
        note = read_note(table, "outside")
        folders, files = set(note.get("folders", ())), set(note.get("files", ()))
        if not (outside <= folders and strays <= files):
            _write_outside(table, folders | outside, files | strays)


def data_folders(table: Table) -> set[str]:
    """The folders under which data files are written: the table's own, and `write.data.path`."""
    return {f"{table.location()}/data", table.location_provider().data_path}


def delete(table: Table, files: Iterable[ListedFile]) -> None:
    """Delete these files, several at a time. One that is already gone is no error."""

    def one(file: ListedFile) -> None:
        with suppress(FileNotFoundError):
            table.io.delete(file.path)

    with ThreadPoolExecutor(_DELETERS) as pool:
        list(pool.map(one, files))


def read_note(table: Table, name: str) -> dict[str, Any]:
    """One of maintenance's notes, or {} if it is missing or torn.

    Losing a note may delay work or leave a file behind, and never harms the table.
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


def _write_outside(table: Table, folders: Iterable[str], files: Iterable[str]) -> None:
    write_note(table, "outside", {"folders": sorted(folders), "files": sorted(files)})


def _write_folders(table: Table) -> set[str]:
    provider = table.location_provider()
    return {provider.data_path, provider.metadata_path}


def _own_folders(table: Table) -> set[str]:
    usual = {f"{table.location()}/data", f"{table.location()}/metadata"}
    return usual | {f for f in _write_folders(table) if f.startswith(f"{table.location()}/")}


def _outside_folders(table: Table) -> set[str]:
    return _write_folders(table) - _own_folders(table)


def _files_outside(
    table: Table, io: PyArrowFileIO, note: Mapping[str, Any]
) -> Iterator[ListedFile]:
    for folder in _outside_folders(table).union(note.get("folders", ())):
        yield from _files_in(io, folder)


def _files_in(io: PyArrowFileIO, folder: str) -> Iterator[ListedFile]:
    scheme, netloc, root = io.parse_location(folder, io.properties)
    selector = FileSelector(root, allow_not_found=True, recursive=True)
    for info in io.fs_by_scheme(scheme, netloc).get_file_info(selector):
        if info.is_file and info.path.endswith(_KINDS):
            yield ListedFile(
                folder + info.path.removeprefix(root), info.size, info.mtime.timestamp()
            )


def _is_named_for(table: Table, path: str) -> bool:
    name = file_names.parse(path)
    return name is not None and name.owner == file_names.owner(table)


def _note_path(table: Table, name: str) -> str:
    """It is JSON, under a name that even a store which admits only Iceberg's files takes."""
    return f"{table.location()}/metadata/upkeep-{name}-{table.metadata.table_uuid}.stats"
