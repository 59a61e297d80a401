"""Reads trajectories that were recorded elsewhere. The format is told from each record."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runreel.producers.importers import chat, exported, tau_bench
from runreel.producers.importers.documents import Fault, read_documents
from runreel.producers.importers.transcript import BadRecord, to_events
from runreel.schemas import run_files
from runreel.schemas.messages import Batch
from runreel.settings import Settings

__all__ = ["Fault", "read"]

_FORMATS = (tau_bench, chat)


def read(path: str, settings: Settings) -> Iterator[Batch | Fault]:
    """Each run in a file, in a folder's run files, or in standard input for "-".

    A bad record is a Fault in its place.
    """
    if path != "-" and Path(path).is_dir():
        files = exported.found_in(Path(path))
        for file in files:
            yield from _run_file(file, settings)
        if not files:
            yield Fault(path, None, f"the folder holds no *{run_files.SUFFIX} files")
    elif path.endswith(run_files.SUFFIX):
        yield from _run_file(Path(path), settings)
    else:
        yield from _records(path, settings)


def _run_file(path: Path, settings: Settings) -> Iterator[Batch | Fault]:
    try:
        yield from exported.batches(exported.read(path, settings), settings)
    except run_files.BadRunFile as error:
        yield Fault(str(path), None, str(error))


def _records(path: str, settings: Settings) -> Iterator[Batch | Fault]:
    found = False
    for document in read_documents(path, settings):
        found = True
        if isinstance(document, Fault):
            yield document
            continue
        try:
            yield from _runs(document.value, settings)
        except (BadRecord, run_files.BadRunFile) as error:
            yield Fault(path, document.line, str(error))
    if not found:
        yield Fault(path, None, "it holds no runs")


def _runs(record: Any, settings: Settings) -> list[Batch]:
    if run_files.recognises(record):
        file = exported.within_limits(run_files.from_document(record), settings)
        return exported.batches(file, settings)
    for reader in _FORMATS:
        if reader.recognises(record):
            return [to_events(reader.transcript(record), settings)]
    held = f"has the keys {list(record)[:8]}" if isinstance(record, dict) else "is not an object"
    raise BadRecord(
        "expected a chat transcript (`messages`), a τ-bench result (`traj`) or an exported run; "
        f"this {held}"
    )
