"""Writes stored runs as run files, or in the formats of other tools."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from runreel.schemas import reuse
from runreel.schemas.events import Event
from runreel.schemas.messages import Assembled
from runreel.schemas.run_files import run_file
from runreel.schemas.trajectory import Trajectory
from runreel.warehouse.exports import atif, chat, otlp
from runreel.warehouse.exports.atomic_files import writing
from runreel.warehouse.reader import Warehouse

_RUNS_AT_ONCE = 100
_LINES: dict[str, Callable[[Trajectory], Sequence[Any]]] = {
    "chat": chat.examples,
    "otlp": lambda run: [otlp.exported(run)],
}


def export(
    warehouse: Warehouse, run_ids: Iterable[str], folder: Path
) -> Iterator[tuple[Trajectory, Path]]:
    """Write a run file for each run, whole or not at all, and yield each once it is in place."""
    runs = warehouse.trajectories(run_ids)
    while some := list(itertools.islice(runs, _RUNS_AT_ONCE)):
        inner = _inner_runs(warehouse, some)
        for run in some:
            file = run_file.RunFile(run.as_message(), _nested(run, inner))
            path = folder / run_file.file_name(run.run_id)
            with writing(path) as written:
                written.write(run_file.encode(file))
            yield run, path


def export_atif(
    warehouse: Warehouse, run_ids: Iterable[str], folder: Path
) -> Iterator[tuple[Trajectory, Path]]:
    """As `export`, with an ATIF document for each run."""
    for run in warehouse.trajectories(run_ids):
        stem = run_file.file_name(run.run_id).removesuffix(run_file.SUFFIX)
        path = folder / f"{stem}.atif.json"
        with writing(path) as file:
            file.write(_line(atif.document(run, warehouse.settings.prices), indent=2))
        yield run, path


def export_lines(
    warehouse: Warehouse, run_ids: Iterable[str], format: str, path: Path
) -> Iterator[tuple[Trajectory, int]]:
    """Write the runs as JSON lines, and yield each with how many lines it gave.

    The file appears after the last.
    """
    with writing(path) as file:
        for run in warehouse.trajectories(run_ids):
            records = _LINES[format](run)
            file.writelines(map(_line, records))
            yield run, len(records)


def _line(record: Any, indent: int | None = None) -> bytes:
    """A lone surrogate, which most JSON parsers refuse, becomes a question mark."""
    return json.dumps(record, ensure_ascii=False, indent=indent).encode(errors="replace") + b"\n"


def _needed_by(events: Sequence[Event]) -> list[str]:
    """The runs that a replay enters, and the earlier ones that it may take answers from."""
    return [*run_file.nested_ids(events), *reuse.earlier_ids(events)]


def _inner_runs(warehouse: Warehouse, runs: Sequence[Trajectory]) -> dict[str, Assembled]:
    """The stored runs nested in any of these, with one read for each level."""
    found: dict[str, Assembled] = {}
    while wanted := {i for run in runs for i in _needed_by(run.events)} - found.keys():
        runs = list(warehouse.trajectories(sorted(warehouse.known(list(wanted)))))
        found |= {run.run_id: run.as_message() for run in runs}
    return found


def _nested(run: Trajectory, inner: dict[str, Assembled]) -> list[Assembled]:
    taken: dict[str, Assembled] = {}
    waiting = _needed_by(run.events)
    for run_id in waiting:  # which grows meanwhile
        if run_id in inner and run_id not in taken and run_id != run.run_id:
            taken[run_id] = inner[run_id]
            waiting += run_file.nested_ids(inner[run_id].events)
    return list(taken.values())
