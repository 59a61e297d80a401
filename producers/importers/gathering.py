"""Brings together the records of each run, wherever in the input they are, on disk."""

import itertools
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from runreel.errors import RunreelError

# One walk down from the pieces whose run is known, however long a chain of parents is.
_FIND_UNNAMED_RUNS = (
    "CREATE INDEX by_id ON pieces (id)",
    "CREATE INDEX by_parent ON pieces (parent)",
    """UPDATE pieces SET run = begins WHERE run IS NULL AND begins IS NOT NULL
       AND NOT EXISTS (SELECT 1 FROM pieces AS kin WHERE kin.id = pieces.parent)""",
    "CREATE TABLE known (id PRIMARY KEY, run)",
    """WITH RECURSIVE walk (id, run) AS (
           SELECT id, run FROM pieces WHERE run IS NOT NULL AND id IS NOT NULL
           UNION SELECT child.id, walk.run FROM walk
           JOIN pieces AS child INDEXED BY by_parent ON child.parent = walk.id
           WHERE child.run IS NULL
       ) INSERT OR IGNORE INTO known SELECT id, run FROM walk""",
    """UPDATE pieces SET run = coalesce(
           (SELECT run FROM known WHERE id = pieces.id),
           (SELECT run FROM known WHERE id = pieces.parent)
       ) WHERE run IS NULL""",
)


@dataclass(frozen=True)
class Piece:
    """A record that is part of a run."""

    record: Any
    run: str | None
    """None if only the records that `id` and `parent` name can tell."""
    id: str | None = None
    parent: str | None = None
    local: bool = False
    """The same name may mean another run in another file."""
    begins: str | None = None
    """The run that it starts, if it names none and its parent is not in the input."""


@dataclass(frozen=True)
class Gathered:
    """The records of one run. `run` is None for a record whose run could not be told."""

    format: str
    run: str | None
    path: str
    line: int
    """Of its first record."""
    records: list[bytes] | None
    """None if they are too large to hold."""


class Gatherer:
    """Sorts records by run in a temporary SQLite file, which goes when the process does.

    Not thread-safe. Its methods raise RunreelError if the temporary folder is full.
    """

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._execute("PRAGMA journal_mode = OFF")
        columns = "format, scope, run, id, parent, begins, path, line, record"
        self._execute(f"CREATE TABLE pieces ({columns})")

    def close(self) -> None:
        """Deletes the temporary file."""
        self._database.close()

    def add(self, format: str, piece: Piece, path: str, line: int) -> None:
        """Keeps a record, with the name of its format and the place that it was read from."""
        place, record = path.encode(errors="surrogateescape"), json.dumps(piece.record).encode()
        names = piece.run, piece.id, piece.parent, piece.begins
        row = (format, place * piece.local, *names, place, line, record)
        self._execute("INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)

    def runs(self, most_bytes: int) -> Iterator[Gathered]:
        """Each run, with its records in the order that they were added. Call it once, last."""
        self._execute("CREATE INDEX by_run ON pieces (run, format, scope)")
        self._find_unnamed_runs()
        rows = self._execute(
            "SELECT format, run, scope, path, line, record FROM pieces "
            "ORDER BY run, format, scope, rowid"
        )
        for (format, run, _), group in itertools.groupby(rows, lambda row: row[:3]):
            records, size, places = [], 0, list[tuple[str, int]]()
            for *_, path, line, record in group:
                if run is None or not places:
                    places.append((path.decode(errors="surrogateescape"), line))
                if (size := size + len(record)) <= most_bytes:
                    records.append(record)
            for path, line in places:
                yield Gathered(format, run, path, line, records if size <= most_bytes else None)

    def _find_unnamed_runs(self) -> None:
        """A piece that names no run belongs to that of its other half, or of its parent."""
        if self._execute("SELECT 1 FROM pieces WHERE run IS NULL LIMIT 1").fetchone():
            for statement in _FIND_UNNAMED_RUNS:
                self._execute(statement)

    def _execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(sql, parameters)
        except sqlite3.OperationalError as error:
            raise RunreelError(
                f"cannot sort the records in the temporary folder: {error}; TMPDIR chooses another"
            ) from error
