"""Keeps what people say of causes in the table `causes`: names, fixes, and what to ignore.

Rows are only ever added. A name and a state are separate rows and the latest of each holds, so two
people who mark one cause at once undo nothing of each other's.
"""

import datetime as dt
import threading

from cachetools import LRUCache, cached

from runreel.errors import RunreelError
from runreel.sinks.iceberg import Table
from runreel.sinks.iceberg.commits import retry_on_conflict
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.rows import Row
from runreel.sinks.writer import Writer
from runreel.warehouse.analysis import lives
from runreel.warehouse.analysis.lives import Life

_TABLE = "causes"
_COLUMNS = ("run_id", "cluster", "marked_at", "kind", "name", "version")
_LONGEST_NAME, _LONGEST_VERSION = 120, 1000
_TICK = dt.timedelta(microseconds=1)


def read(lake: Lake) -> dict[str, Life]:
    """The life of each cluster that has a mark, by its id. Thread-safe; it blocks."""
    return lives.from_marks(_rows(lake))


def check(name: str | None, state: str | None, fixed_in: str | None) -> None:
    """Raises RunreelError unless these make a mark."""
    if state not in (None, "open", "fixed", "ignored"):
        raise RunreelError(f"a cause can be marked open, fixed or ignored, not {state!r}")
    if name is None and state is None:
        raise RunreelError("give the cause a name or a state")
    if (state == "fixed") != bool(fixed_in and fixed_in.strip()):
        raise RunreelError("a fixed cause needs the version that fixes it, and no other has one")
    for what, text, most in (
        ("name", name or "", _LONGEST_NAME),
        ("version", fixed_in or "", _LONGEST_VERSION),
    ):
        if len(text) > most:
            raise RunreelError(f"a {what} has at most {most:,} characters, not {len(text):,}")
        if any(c < " " or "\x7f" <= c <= "\x9f" or "\ud800" <= c <= "\udfff" for c in text):
            raise RunreelError(f"a {what} is one line of text, with no control character")


def add(
    writer: Writer, cluster: str, name: str | None, state: str | None, fixed_in: str | None
) -> None:
    """Store a checked name, state or both, unless the cause has them. Durable on return."""
    earlier = [row for row in _rows(writer.lake) if row["cluster"] == cluster]
    life = lives.from_marks(earlier).get(cluster, Life())
    # A correction must win, even over a mark from a clock that is ahead.
    at = max([dt.datetime.now(dt.UTC), *(row["marked_at"] + _TICK for row in earlier)])
    rows = []
    if name is not None and (name := name.strip()) != (life.name or ""):
        rows.append(_row(cluster, at, "named", name=name or None))
    if state is not None and (state, fixed_in) != (life.state, life.fixed_in):
        rows.append(_row(cluster, at, state, version=fixed_in))
    _append(writer, rows)


def add_alerted(writer: Writer, cluster: str, life: Life) -> None:
    """Store that the return after this fix has been alerted of."""
    _append(writer, [_row(cluster, life.marked_at, "alerted")])


def copy(source: Lake, target: Writer) -> None:
    """Add to another namespace the marks that it lacks."""
    held = {tuple(row.items()) for row in _rows(target.lake)}
    _append(target, [row for row in _rows(source) if tuple(row.items()) not in held])


def _row(cluster: str, at: dt.datetime | None, kind: str, **said: str | None) -> Row:
    return {"run_id": cluster, "cluster": cluster, "marked_at": at, "kind": kind, **said}


def _append(writer: Writer, rows: list[Row]) -> None:
    if rows:
        with writer.lake.explained():
            writer.append(_TABLE, rows)


def _rows(lake: Lake) -> list[Row]:
    def attempt() -> list[Row]:
        table = lake.table(_TABLE)
        return _rows_of(table) if table else []

    with lake.explained():
        return retry_on_conflict(attempt)


@cached(LRUCache(4), key=lambda table: table.metadata_location, lock=threading.Lock())
def _rows_of(table: Table) -> list[Row]:
    files = FileIndex()
    parts = (files.columns(table, file, _COLUMNS).to_pylist() for file in files.live(table))
    return [{column: row.get(column) for column in _COLUMNS} for part in parts for row in part]
