"""Brings together the records of each run, wherever in the input they are, on disk."""

import itertools
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from runreel.errors import RunreelError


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


@dataclass(frozen=True)
class Gathered:
    format: str
    run: str | None
    path: str
    line: int
    """Of its first record."""
    records: list[bytes] | None
    """None if they are too large to hold."""


class Gatherer:
    """Its file has no name, so it goes when the process does."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._execute("PRAGMA journal_mode = OFF")
        self._execute("CREATE TABLE pieces (format, scope, run, id, parent, path, line, record)")

    def close(self) -> None:
        self._database.close()

    def add(self, format: str, piece: Piece, path: str, line: int) -> None:
        place, record = path.encode(errors="surrogateescape"), json.dumps(piece.record).encode()
        row = (format, place * piece.local, piece.run, piece.id, piece.parent, place, line, record)
        self._execute("INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)

    def runs(self, most_bytes: int) -> Iterator[Gathered]:
        """Each with its records in the order that they were added."""
        self._execute("CREATE INDEX by_run ON pieces (run, format, scope)")
        self._adopt()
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

    def _adopt(self) -> None:
        """A piece that names no run belongs to that of its other half, or of its parent."""
        if self._execute("SELECT 1 FROM pieces WHERE run IS NULL LIMIT 1").fetchone():
            self._execute("CREATE INDEX by_id ON pieces (id)")
            kin = (
                "SELECT kin.run FROM pieces AS kin INDEXED BY by_id "
                "WHERE kin.id IN (pieces.id, pieces.parent) AND kin.run IS NOT NULL"
            )
            update = f"UPDATE pieces SET run = ({kin}) WHERE run IS NULL AND EXISTS ({kin})"
            while self._execute(update).rowcount:
                pass

    def _execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(sql, parameters)
        except sqlite3.OperationalError as error:
            raise RunreelError(
                f"cannot sort the records in the temporary folder: {error}; TMPDIR chooses another"
            ) from error
