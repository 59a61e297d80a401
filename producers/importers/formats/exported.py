"""Run files, as `runreel export` writes them: finding, reading and importing them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runreel.producers.redaction import event_redaction
from runreel.producers.redaction.redactor import Redactor
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Event, Step
from runreel.schemas.messages import Assembled, Batch
from runreel.schemas.run_files import run_file
from runreel.schemas.run_files.run_file import SUFFIX, BadRunFile, RunFile
from runreel.schemas.trajectory import Requests
from runreel.settings import Settings


def found_in(folder: Path) -> list[Path]:
    """At any depth, sorted. Hidden files, such as macOS's `._` companions, are not runs."""
    return sorted(path for path in folder.rglob(f"[!.]*{SUFFIX}") if not path.is_dir())


def read(path: Path, settings: Settings) -> RunFile:
    """Raises BadRunFile."""
    limit = settings.max_buffer_bytes
    try:
        with path.open("rb") as file:
            size = path.stat().st_size  # a pipe has none
            data = b"" if size > limit else file.read((size or limit) + 1)
    except OSError as error:
        raise BadRunFile(f"cannot read it: {error.strerror}") from error
    if max(size, len(data)) > limit:
        raise BadRunFile(f"it is larger than max_buffer_bytes ({limit:,})")
    return within_limits(run_file.decode(data), settings)


def within_limits(file: RunFile, settings: Settings) -> RunFile:
    """The same file. Raises BadRunFile if a run has too many steps, or too large a payload."""
    for run in (file.run, *file.nested):
        steps = [event for event in run.events if isinstance(event, Step)]
        if len(steps) > settings.max_steps:
            raise BadRunFile(f"it has more than max_steps ({settings.max_steps:,}) steps")
        for number, step in enumerate(steps, 1):
            request = step.delta.size if step.delta else len(step.request or b"")
            if max(request, len(step.response or b"")) > settings.max_payload_bytes:
                raise BadRunFile(
                    f"step {number} is larger than max_payload_bytes "
                    f"({settings.max_payload_bytes:,})"
                )
    return file


def batches(file: RunFile, settings: Settings) -> list[Batch]:
    """Nested runs come first, so that a run that can be seen can be replayed."""
    return [Batch(run.run_id, _events(run, settings)) for run in (*file.nested, file.run)]


def _events(run: Assembled, settings: Settings) -> list[Event]:
    """As they are, unless this installation redacts more than the one that recorded them.

    Redaction cannot see into a delta, and changing its base would break it. So such a run is
    passed on with whole requests, to be redacted and shortened afresh.
    """
    redactor = Redactor(settings)
    try:
        untouched = all(event_redaction.redact_event(e, redactor) == e for e in _whole(run.events))
    except Exception as error:  # its message may quote the very data
        raise BadRunFile(f"redaction raised {type(error).__name__}") from error
    return list(run.events if untouched else _whole(run.events))


def _whole(events: Sequence[Event]) -> Iterator[Event]:
    requests = Requests(event for event in events if isinstance(event, Step))
    for event in events:
        if isinstance(event, Step) and event.delta:
            with suppress(BrokenDelta):  # it was exported that way, and replay will say so
                event = replace(event, request=requests.of(event), delta=None)
        yield event
