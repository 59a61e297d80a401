"""Reads trajectories that were recorded elsewhere. The format is told from each record."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from runreel.producers.importers.documents import Document, Fault, read_documents
from runreel.producers.importers.fields import BadRecord, unwrapped
from runreel.producers.importers.formats import (
    atif,
    chat,
    claude_code,
    exported,
    langfuse,
    langsmith,
    mini_swe_agent,
    provider_transcripts,
    spans,
    step_rows,
    swe_agent,
    tau_bench,
)
from runreel.producers.importers.gathering import Gathered, Gatherer
from runreel.producers.importers.transcript import to_events
from runreel.schemas.messages import Batch
from runreel.schemas.run_files import run_file
from runreel.settings import Settings

__all__ = ["Fault", "read", "read_all"]

# A record is a whole run. The first that recognises it reads it.
_TRANSCRIPTS = (tau_bench, mini_swe_agent, swe_agent, provider_transcripts, chat)
# A run is spread over records.
_IN_PIECES = {each.__name__: each for each in (spans, langsmith, langfuse, claude_code, step_rows)}
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".parquet")
_PROGRESS_SECONDS = 5.0
# Beside BadRecord, which is a ValueError, what a field of an unforeseen type raises.
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


def read(path: str, settings: Settings) -> Iterator[Batch | Fault]:
    """As `read_all`, for one file or folder."""
    return read_all([path], settings)


def read_all(
    paths: Iterable[str], settings: Settings, say: Callable[[str], None] = lambda _: None
) -> Iterator[Batch | Fault]:
    """Each run in these files and folders, or in standard input for "-".

    A bad record is a Fault in its place. Runs that are spread over records come last.
    """
    records, said_at = 0, time.monotonic()
    with closing(Gatherer()) as gatherer:
        for path in (file for given in paths for file in _files(given)):
            if isinstance(path, Fault):
                yield path
            elif path.endswith(run_file.SUFFIX):
                yield from _run_file(path, settings)
            else:
                before = records
                for document in read_documents(path, settings):
                    records += 1
                    yield from _record(document, path, gatherer, settings)
                    if time.monotonic() - said_at > _PROGRESS_SECONDS:
                        say(f"{records:,} records read, now in {path}")
                        said_at = time.monotonic()
                if records == before:
                    yield Fault(path, None, "it holds no runs")
        for gathered in gatherer.runs(settings.max_buffer_bytes):
            yield _joined(gathered, settings)


def _files(path: str) -> Iterator[str | Fault]:
    if path == "-" or not Path(path).is_dir():
        yield path
        return
    found = sorted(
        file
        for file in Path(path).rglob("*")
        if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES) and not file.is_dir()
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    yield from map(str, found)
    if not found:
        yield Fault(path, None, f"the folder holds no {', '.join(_SUFFIXES)} files")


def _run_file(path: str, settings: Settings) -> Iterator[Batch | Fault]:
    try:
        yield from exported.batches(exported.read(Path(path), settings), settings)
    except run_file.BadRunFile as error:
        yield Fault(path, None, str(error))


def _record(
    document: Document | Fault, path: str, gatherer: Gatherer, settings: Settings
) -> Iterator[Batch | Fault]:
    if isinstance(document, Fault):
        yield document
        return
    record = document.value
    # A transcript may have any other fields beside its messages.
    may_be_piece = isinstance(record, dict) and not record.keys() & {"messages", "traj"}
    try:
        for name, reader in _IN_PIECES.items() if may_be_piece else ():
            if reader.recognises(record):
                for piece in reader.pieces(record, settings):
                    gatherer.add(name, piece, path, document.line)
                return
        yield from _whole(record, settings)
    except _MISSHAPEN as error:
        yield Fault(path, document.line, _cause(error))


def _whole(record: Any, settings: Settings) -> list[Batch]:
    if run_file.recognises(record):
        file = exported.within_limits(run_file.from_document(record), settings)
        return exported.batches(file, settings)
    if atif.recognises(record):
        return atif.runs(record, settings)
    if isinstance(record, dict) and "messages" in record:
        record = record | {"messages": unwrapped(record["messages"])}  # a table keeps them as text
    for reader in _TRANSCRIPTS:
        if reader.recognises(record):
            return [to_events(reader.transcript(record), settings)]
    held = f"has the keys {list(record)[:8]}" if isinstance(record, dict) else "is not an object"
    raise BadRecord(f"it is in no format that `runreel import --help` lists; this {held}")


def _joined(gathered: Gathered, settings: Settings) -> Batch | Fault:
    try:
        if gathered.run is None:
            raise BadRecord("it names no trace, and neither its start nor its parent is here")
        if gathered.records is None:
            limit = settings.max_buffer_bytes
            raise BadRecord(f"its run is larger than max_buffer_bytes ({limit:,})")
        records = [json.loads(record) for record in gathered.records]
        batch: Batch = _IN_PIECES[gathered.format].run(gathered.run, records, settings)
    except _MISSHAPEN as error:
        return Fault(gathered.path, gathered.line, _cause(error))
    return batch


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, ValueError):
        return str(error)
    return f"a field is missing or of the wrong type ({type(error).__name__}: {error!s:.100})"
