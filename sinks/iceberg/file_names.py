"""The names of the files that runreel writes into a table.

A name says which table the file is for and when its writer began, so that a listing is enough to
tell whether the file can still be committed.
"""

import os
import re
from dataclasses import dataclass

from pyiceberg.table import Table

_DATA = re.compile(
    r"rr-([0-9a-f]{8})-(\d+)-(\d+)-[0-9a-f]{20}(?:-(final|arranged|deletes))?\.parquet"
)
# Some stores take only names of Iceberg's usual form. No UUID that another engine makes has these
# middle groups.
_AVRO = re.compile(r"([0-9a-f]{8})-7272-0000-[0-9a-f]{4}-[0-9a-f]{12}-m(\d+)\.avro")


@dataclass(frozen=True)
class FileName:
    """What the name of one of our files says about it."""

    owner: str
    began: int
    """The table's sequence number when the writer read it."""
    raw_bytes: int
    """What a data file's rows take in memory, which Iceberg does not record."""
    final: bool = False
    """Whether maintenance has made the file as small as it can."""
    arranged: bool = False
    """Whether it is a copy of another engine's file, with the rows in that engine's order."""


def owner(table: Table) -> str:
    """The part of the table's UUID that marks a file as this table's."""
    return table.metadata.table_uuid.hex[-8:]


def last_commit(table: Table) -> int:
    """The sequence number of the table's latest commit, or 0 before the first."""
    return table.metadata.next_sequence_number() - 1


def data_file(table: Table, raw_bytes: int, final: bool = False, arranged: bool = False) -> str:
    """A new, unique name for a data file whose writer read the table as it is here."""
    return _parquet(table, raw_bytes, "-arranged" if arranged else "-final" * final)


def delete_file(table: Table) -> str:
    """A new, unique name for a delete file whose writer read the table as it is here."""
    return _parquet(table, 0, "-deletes")


def manifest(table: Table, began: int) -> str:
    """A new, unique name for a manifest or a manifest list."""
    return f"{owner(table)}-7272-0000-{os.urandom(2).hex()}-{os.urandom(6).hex()}-m{began}.avro"


def parse(path: str) -> FileName | None:
    """What a path's name says. None for a file that another engine, or the catalog, wrote."""
    if match := _DATA.fullmatch(base(path)):
        marks = match[4] == "final", match[4] == "arranged"
        return FileName(match[1], int(match[2]), int(match[3]), *marks)
    match = _AVRO.fullmatch(base(path))
    return FileName(match[1], int(match[2]), 0) if match else None


def base(path: str) -> str:
    """The last part of a path.

    Files are compared by it, since engines spell folders differently.
    """
    return path.rpartition("/")[2]


def _parquet(table: Table, raw_bytes: int, mark: str) -> str:
    began = last_commit(table)
    return f"rr-{owner(table)}-{began}-{raw_bytes}-{os.urandom(10).hex()}{mark}.parquet"
