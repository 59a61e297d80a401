"""Merges each shard's small files into larger ones."""

import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table

from runreel.settings import Settings
from runreel.sinks import commits, datafiles, tiers
from runreel.sinks.files import Files
from runreel.sinks.lake import Lake

_FEWEST, _READERS = 4, 4
_SETTLED_SECONDS = 86_400


def target_bytes(name: str, settings: Settings) -> int:
    """In memory. A late label rewrites a whole file of `runs`, so those stay smaller."""
    return settings.max_buffer_bytes // (4 if name == "steps" else 16)


def plan(table: Table, files: Files, settings: Settings) -> Iterator[list[DataFile]]:
    """Groups of files, each of which fits in memory and becomes one file."""
    target = target_bytes(table.name()[-1], settings)
    shards = defaultdict(list)
    for file in files.live(table):
        shards[file.spec_id, file.partition].append(file)
    for found in shards.values():
        small = [file for file in found if datafiles.raw_bytes(file) < target // 2]
        latest = max((datafiles.bounds(table, f, "stored_at")[1] or 0 for f in small), default=0)
        settled = 0 < latest / 1e6 < time.time() - _SETTLED_SECONDS
        if settled and len(small) > 1 and sum(map(datafiles.raw_bytes, small)) <= target:
            yield small
        else:
            yield from tiers.groups(small, datafiles.raw_bytes, target, _FEWEST)


def compact(lake: Lake, files: Files, name: str, group: list[DataFile]) -> tuple[int, int]:
    """Returns how many files went, and how many came.

    It commits only if every file that it read is still in the table, so it brings no row back.
    Otherwise it goes on without those that were replaced, so a busy writer cannot starve it.
    """
    for _ in range(len(group)):
        table = lake.create(name)
        live = set(files.live(table))
        if len(group := [file for file in group if file in live]) < 2:
            break
        with suppress(commits.Overtaken, FileNotFoundError):
            with ThreadPoolExecutor(_READERS) as pool:
                rows = pa.concat_tables(pool.map(partial(datafiles.read, table), group))
            added = files.write(table, rows, datafiles.TIGHT)
            del rows
            commits.commit(table, files, commits.Edit(added, group, same_rows=True), slow=True)
            return len(group), len(added)
    return 0, 0
