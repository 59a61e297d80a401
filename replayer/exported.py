"""Reads exported runs for replay. It needs no warehouse, and only the `replay` extra."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from runreel.errors import RunreelError, UnknownRun
from runreel.producers.importers.formats import exported
from runreel.schemas.messages import Assembled
from runreel.schemas.run_files.run_file import SUFFIX, BadRunFile, nested_ids
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings
from runreel.stream import derive


def files(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield each run file once, a folder's in sorted order.

    A path with none raises RunreelError.
    """
    seen: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise RunreelError(f"{path}: there is no such file or folder")
        found = exported.found_in(path) if path.is_dir() else [path]
        if not found:
            raise RunreelError(f"{path} holds no *{SUFFIX} files; `runreel export` writes them")
        for file in found:
            if file.absolute() not in seen:
                seen.add(file.absolute())
                yield file


def read(path: Path, settings: Settings) -> tuple[Trajectory, Callable[[str], Trajectory]]:
    """Read a run with its recorded flags, and give the function that loads its nested runs."""
    try:
        file = exported.read(path, settings)
    except BadRunFile as error:
        raise RunreelError(f"{path}: {error}") from error
    nested = {run.run_id: run for run in file.nested}

    def load(run_id: str) -> Trajectory:
        if run_id not in nested:
            raise UnknownRun(f"{path} does not hold the nested run {run_id!r}")
        return _trajectory(nested[run_id])

    return _trajectory(file.run), load


def lacks_nested(run: Trajectory, load: Callable[[str], Trajectory]) -> bool:
    """Whether a run that its replay may enter is missing or not whole."""
    waiting, seen = nested_ids(run.events), set()
    while waiting:
        if (run_id := waiting.pop()) in seen:
            continue
        seen.add(run_id)
        try:
            inner = load(run_id)
        except UnknownRun:
            return True
        if inner.gap:
            return True
        waiting += nested_ids(inner.events)
    return False


def _trajectory(run: Assembled) -> Trajectory:
    return derive.trajectory(run.run_id, run.events, run.flags, run.score)
