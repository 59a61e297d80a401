"""Checks the home folder and the spool."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from runreel.errors import first_line
from runreel.infra.doctor.findings import Finding, fault, ok, size, span, warning
from runreel.producers.delivery import spool, spool_dead
from runreel.settings import MIB, DeliverySettings

_LATE_SECONDS = 60
_NEARLY_FULL = 0.9
_LEAST_FREE = 32 * MIB


def try_folder(folder: Path) -> Path:
    """Write, read and delete a file in the folder, or where it would be made, which is returned."""
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    with tempfile.NamedTemporaryFile(dir=nearest, prefix=".runreel-doctor-", buffering=0) as file:
        file.write(written := os.urandom(64))
        if Path(file.name).read_bytes() != written:
            raise OSError("a file did not read back as it was written")
    return nearest


def of_home(settings: DeliverySettings) -> Iterator[Finding]:
    """Whether the home folder can be written, and has room for a full spool."""
    try:
        free = shutil.disk_usage(try_folder(settings.home)).free
    except OSError as error:
        detail = f"cannot write in {settings.home}: {error.strerror or first_line(error)}"
        yield fault("home", detail, "set RUNREEL_HOME to a folder that this user can write")
        return
    detail = f"{settings.home} can be written, with {size(free)} free"
    if free < _LEAST_FREE:
        yield fault("home", detail, "free some disk, or steps will be dropped")
    elif free < settings.max_spool_bytes - spool.spooled_bytes(spool.folder_of(settings)):
        yield warning("home", detail, "the spool could fill the disk; lower max_spool_bytes")
    else:
        yield ok("home", detail)


def of_spool(settings: DeliverySettings, now: float) -> Iterator[Finding]:
    """What waits in the spool, what cannot leave it, and what was set aside."""
    own = spool.folder_of(settings)
    yield _backlog(settings, now)
    if stuck := [path for path in spool.segment_paths(own) if _is_stuck(path)]:
        yield warning(
            "spool",
            f"segments in {own} that this user and release cannot deliver: {len(stuck)}",
            "run `runreel flush` as their owner, with the release and settings that wrote them",
        )
    for folder in sorted(own.parent.glob("*-*")):
        if folder != own and (waiting := _waiting(folder)[0]):
            yield warning(
                "spool",
                f"{size(waiting)} in {folder} are for another destination",
                f"only the settings that wrote them deliver them: {_delivery(folder)}",
            )
    if aside := list((own.parent / "dead").glob("*.bin")):
        yield warning(
            "spool",
            f"records that could not be read, set aside in {aside[0].parent}: {len(aside)}",
            "a crash in mid-write leaves one; if they keep coming, check the disk",
        )
    if (mark := own.parent / "dead" / spool_dead.OVERFLOWED).exists():
        yield warning(
            "spool",
            f"{mark.parent} has been full, and some of what was set aside is deleted",
            f"find what writes unreadable records, and then delete {mark}",
        )


def _backlog(settings: DeliverySettings, now: float) -> Finding:
    folder = spool.folder_of(settings)
    waiting, since = _waiting(folder)
    if not waiting:
        return ok("spool", "nothing is waiting")
    age = 0 if since is None else now - since
    detail = f"{size(waiting)} waiting, the oldest for {span(age)}"
    advice = "run `runreel flush`" + " once Kafka can be reached" * bool(settings.kafka)
    if spool.spooled_bytes(folder) >= _NEARLY_FULL * settings.max_spool_bytes:
        return fault("spool", f"{detail}; steps are dropped at max_spool_bytes", advice)
    if settings.kafka and age > _LATE_SECONDS:  # without Kafka it waits for the next reader
        return warning("spool", detail, advice)
    return ok("spool", detail)


def _waiting(folder: Path) -> tuple[int, float | None]:
    """The bytes not yet delivered, and when the first of them were written."""
    waiting, since = 0, None
    for path in spool.segment_paths(folder):
        if segment := spool.open_segment(path):
            with closing(segment), suppress(FileNotFoundError):
                waiting += path.stat().st_size - segment.position
                if since is None:
                    records = (item for item in segment.read() if isinstance(item, spool.Record))
                    since = next((record.written_at for record in records), None)
    return waiting, since


def _is_stuck(path: Path) -> bool:
    if segment := spool.open_segment(path):
        segment.close()
    return segment is None and path.exists()


def _delivery(folder: Path) -> str:
    return {
        "embedded": "`RUNREEL_KAFKA=embedded runreel flush`, with that warehouse and namespace",
        "stack": "`runreel up`, then `runreel flush`, with that topic_prefix",
    }.get(folder.name.partition("-")[0], "`runreel flush`, with that kafka and topic_prefix")
