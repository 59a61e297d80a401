"""Writes stored runs as run files."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runreel.errors import RunreelError
from runreel.schemas import run_files
from runreel.schemas.messages import Assembled
from runreel.schemas.trajectory import Trajectory
from runreel.warehouse.reader import Warehouse

_RUNS_AT_ONCE = 100


def export(
    warehouse: Warehouse, run_ids: Iterable[str], folder: Path
) -> Iterator[tuple[Trajectory, Path]]:
    """Each run once its file is in place. A file is there whole or not at all."""
    runs = warehouse.trajectories(run_ids)
    while some := list(itertools.islice(runs, _RUNS_AT_ONCE)):
        inner = _inner_runs(warehouse, some)
        for run in some:
            file = run_files.RunFile(run.as_message(), _nested(run, inner))
            path = folder / run_files.file_name(run.run_id)
            _write(path, run_files.encode(file))
            yield run, path


def _inner_runs(warehouse: Warehouse, runs: Sequence[Trajectory]) -> dict[str, Assembled]:
    """The stored runs nested in any of these, with one read for each level."""
    found: dict[str, Assembled] = {}
    while wanted := {i for run in runs for i in run_files.nested_ids(run.events)} - found.keys():
        runs = list(warehouse.trajectories(sorted(warehouse.known(list(wanted)))))
        found |= {run.run_id: run.as_message() for run in runs}
    return found


def _nested(run: Trajectory, inner: dict[str, Assembled]) -> list[Assembled]:
    taken: dict[str, Assembled] = {}
    waiting = run_files.nested_ids(run.events)
    for run_id in waiting:  # which grows meanwhile
        if run_id in inner and run_id not in taken:
            taken[run_id] = inner[run_id]
            waiting += run_files.nested_ids(inner[run_id].events)
    return list(taken.values())


def _write(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except FileExistsError:
        raise RunreelError(f"cannot export to {path.parent}: it is not a folder") from None
    except OSError as error:
        raise RunreelError(f"cannot write {path}: {error.strerror}") from error
