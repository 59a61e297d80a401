"""Fills a warehouse with a month of a fleet's runs, far faster than they could be recorded.

Up to 100 of them are the real conversations, abridged as maintenance leaves them. The rest are
copies of 2,000 runs of three steps, each with an id and a time of its own in the columns; a copy's
events keep the original's times.
"""

import datetime as dt
import math
import random
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.pipeline import traffic
from benchmarks.workload import Conversation
from runreel.schemas import values
from runreel.schemas.events import Error, Event, RunEnded, RunStarted, Step
from runreel.settings import Settings
from runreel.sinks import abridging, rows, tables
from runreel.sinks.iceberg import commits, datafiles
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.maintenance import compaction
from runreel.stream import derive

SERVICES = ("support", "billing", "research", "booking", "triage", "search")
DAYS, _SHORT_RUNS = 30, 2000
_TOOLS = ("find_order", "search", "refund")
_ERRORS = (
    Error(type="KeyError", message="'status'"),
    Error(type="TimeoutError", message="the search took too long"),
    Error(type="ValueError", message="the amount is not a number"),
)


@dataclass(frozen=True)
class _Copy:
    run_id: str
    original: int
    later_us: int


def fill(
    settings: Settings,
    conversations: list[Conversation],
    count: int,
    random_ids: bool = False,
    final: bool = False,
) -> list[str]:
    """Store `count` runs in files as large as compaction leaves. Returns the real runs' ids.

    `final` files take longer to write, and maintenance leaves them alone.
    """
    chance, now = random.Random(1), time.time_ns() // 1000
    real = traffic.runs(conversations, min(len(conversations), max(count // 10, 1)))
    said = [m["content"] for each in conversations for m in each if m["role"] == "user"]
    short = [short_run(chance, said, now) for _ in range(min(_SHORT_RUNS, count))]
    places = dict(zip(chance.sample(range(count), len(real)), range(len(real)), strict=True))
    shards, real_ids = defaultdict(list), []
    for place in range(count):
        at = now - 60_000_000 - DAYS * 86_400_000_000 * (count - place) // count
        run_id = f"{chance.getrandbits(128):032x}" if random_ids else uuid7(chance, at)
        if (original := places.get(place)) is None:
            original = len(real) + chance.randrange(len(short))
        else:
            real_ids.append(run_id)
            real[original], at = [_moved(event, at - now) for event in real[original]], now
        shards[tables.shard(run_id)].append(_Copy(run_id, original, at - now))

    originals = [
        rows.to_rows(derive.judged(str(number), events, settings))
        for number, events in enumerate([*real, *short])
    ]
    for _, steps in originals[: len(real)]:
        for step, event in zip(steps, abridging.abridged(steps), strict=True):
            step["event"] = event
    level = datafiles.FINAL if final else datafiles.QUICK
    _store(settings, "steps", [steps for _, steps in originals], list(shards.values()), level)
    _store(settings, "runs", [[run] for run, _ in originals], list(shards.values()), level)
    return real_ids


def short_run(chance: random.Random, said: Sequence[str], now: int) -> list[Event]:
    """The events of a run of three tool calls, whose texts are taken from `said`."""

    def words() -> bytes:
        return values.encode(chance.choice(said)[:60]).data

    source, service = f"{chance.getrandbits(48):012x}", chance.randrange(len(SERVICES))
    version, tags = chance.randrange(3), {"tenant": chance.choice("abcdefgh")}
    known: dict[str, Any] = {"service": SERVICES[service], "version": f"1.{version}", "tags": tags}
    events: list[Event] = [RunStarted(source=source, at_us=now, input=words(), **known)]
    for seq, tool in enumerate(_TOOLS, 1):
        known = {"started_us": now, "ended_us": (now := now + chance.randrange(900_000))}
        known |= {"request": b'{"text":%b}' % words(), "response": words()}
        events.append(Step(source=source, seq=seq, kind="tool", name=tool, **known))
    failed = chance.random() < 0.01 * (1 + service % 3 + version)
    known = {"error": chance.choice(_ERRORS)} if failed else {"output": words()}
    return [*events, RunEnded(source=source, seq=4, at_us=now, step_counts={source: 3}, **known)]


def _moved(event: Any, later_us: int) -> Any:
    times = ("started_us", "ended_us") if isinstance(event, Step) else ("at_us",)
    return replace(event, **{name: getattr(event, name) + later_us for name in times})


def uuid7(chance: random.Random, at_us: int) -> str:
    """A run id that was minted at that time."""
    bits = at_us // 1000 << 80 | 7 << 76 | chance.getrandbits(12) << 64
    return str(uuid.UUID(int=bits | 2 << 62 | chance.getrandbits(62)))


def _store(
    settings: Settings,
    name: str,
    originals: list[list[rows.Row]],
    shards: list[list[_Copy]],
    level: int,
) -> None:
    now = dt.datetime.now(dt.UTC)
    stamped = [[row | {"stored_at": now} for row in run] for run in originals]
    runs = pa.array(stamped, pa.list_(pa.struct(tables.SCHEMAS[name])))
    table, files = Lake(settings).create(name), FileIndex()
    sizes = [runs.slice(number, 1).flatten().nbytes for number in range(len(runs))]
    added = [
        file
        for shard in shards
        for copies in _filefuls(
            shard, sizes, compaction.target_bytes(name, settings.max_buffer_bytes)
        )
        for file in files.write(table, _copied(runs, copies), level)
    ]
    commits.commit(table, files, commits.Edit(added))


def _filefuls(copies: list[_Copy], sizes: list[int], target: int) -> Iterator[list[_Copy]]:
    """In the order of their times, so that with random ids every file spans all ids."""
    count = math.ceil(sum(sizes[copy.original] + len(copy.run_id) for copy in copies) / target)
    each = math.ceil(len(copies) / count)
    return (copies[start : start + each] for start in range(0, len(copies), each))


def _copied(runs: Any, copies: list[_Copy]) -> pa.Table:
    chosen = runs.take(pa.array([copy.original for copy in copies]))
    owners, made = pc.list_parent_indices(chosen), pa.Table.from_struct_array(chosen.flatten())
    ids = pa.array([copy.run_id for copy in copies], pa.large_string()).take(owners)
    later = pa.array([copy.later_us for copy in copies], pa.duration("us")).take(owners)
    columns = {name: made[name] for name in made.schema.names} | {"run_id": ids}
    for name in columns.keys() & {"started_at", "ended_at", "stored_at"}:
        columns[name] = pc.add(columns[name], later)
    return pa.table(columns)
