"""Fills the tables from the events topic, through the stream job's partition and the sink's writer.

It stores no offsets and the merge is idempotent, so it can run beside a sink, and run again.
"""

import datetime as dt
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from runreel.kafka import topic_reader
from runreel.schemas.messages import Assembled, DeadLetter
from runreel.settings import Settings
from runreel.sinks import prepared
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.writer import Writer
from runreel.stream.partition import Outgoing, Partition
from runreel.stream.rules import own

_RUNS_A_COMMIT = 5_000


@dataclass
class Rebuilt:
    """What a rebuild has read and written so far."""

    messages: int = 0
    changed: int = 0
    """Rows of `runs` that were written. A run that came in fragments may count more than once."""
    unreadable: int = 0
    expired: int = 0
    """Messages that the topic's retention has deleted."""
    oldest: dt.datetime | None = None
    whole_since: dt.datetime | None = None
    """From when every partition has all its messages. None if nothing has expired."""


def erased_ids(lake: Lake) -> set[str]:
    """The ids of all the runs that were erased from these tables."""
    table = lake.table("erased")
    return FileIndex().all_ids(table) if table else set()


def was_ever_written(lake: Lake) -> bool:
    """Whether these tables were ever written to, and so can tell which runs were erased."""
    tables = (lake.table(name) for name in ("runs", "erased"))
    return any(table is not None and table.current_snapshot() for table in tables)


def rebuild(
    lake: Lake,
    settings: Settings,
    erased: Callable[[], Collection[str]],
    report: Callable[[Rebuilt], None],
) -> Rebuilt:
    """Assemble the events topic again, into `lake`. `report` hears of progress.

    On return the tables hold every run of the topic as it was at the call, but those erased.

    `erased` gives the ids that these tables may not know of. It is asked before each commit.
    """
    writer, done = Writer(lake, settings), Rebuilt()
    own.load_all(settings)
    offset_ranges = topic_reader.offset_ranges(settings, "events")
    carried = erased_ids(lake)

    def commit(arrived: list[prepared.Arrived]) -> None:
        if new := set(erased()) - carried:
            writer.append("erased", [{"run_id": run_id} for run_id in sorted(new)])
            carried.update(new)
        if arrived:
            done.changed += writer.commit(arrived)

    arrived: list[prepared.Arrived] = []
    size = 0
    for offset_range in offset_ranges:
        for outgoing in _assembled(offset_range, settings, done):
            if outgoing.headers:
                arrived.append(prepared.read(outgoing.values[0], outgoing.headers, settings.prices))
                size += 2 * len(outgoing.values[0])
            elif isinstance(outgoing.message, Assembled):
                arrived.append(outgoing.message)
                size += sum(map(len, outgoing.values))
            done.unreadable += isinstance(outgoing.message, DeadLetter)
            if size > settings.max_buffer_bytes // 8 or len(arrived) >= _RUNS_A_COMMIT:
                commit(arrived)
                report(done)
                arrived, size = [], 0
    commit(arrived)
    return done


def _assembled(
    offset_range: topic_reader.OffsetRange, settings: Settings, done: Rebuilt
) -> Iterator[Outgoing]:
    partition, began = Partition(offset_range.partition, settings), None
    for entry in topic_reader.read(settings, offset_range):
        began = began or entry
        done.messages += 1
        out = partition.add(entry.key, entry.value, entry.offset, entry.at)
        for outgoing in out + partition.shed(settings.max_buffer_bytes // 2):
            partition.delivered(outgoing)
            yield outgoing
    yield from partition.finish(offset_range.asked_at)

    start = dt.datetime.fromtimestamp(began.at if began else offset_range.asked_at, dt.UTC)
    if began:
        done.oldest = min(done.oldest or start, start)
    if expired := began.offset if began else offset_range.offsets.start:
        done.expired += expired
        done.whole_since = max(done.whole_since or start, start)
