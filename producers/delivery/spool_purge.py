"""Takes erased runs out of this machine's spool, beside processes that write and deliver it."""

import os
import time
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path

from runreel.errors import RunreelError
from runreel.producers.delivery import spool, spool_frames
from runreel.settings import Folders

_WRITE_SECONDS = 0.1


def purge(settings: Folders, run_ids: Collection[str]) -> int:
    """Remove these runs' bytes from the spool of every destination in this home.

    Returns how many records and set-aside files held them. Events that a process still has in
    memory are out of reach. Raises RunreelError, after doing the rest, if a file cannot be changed.
    """
    keys = {run_id.encode() for run_id in run_ids}
    root = settings.home / "spool"
    count, failures = 0, []
    # Segments first: a reader may move their bytes to dead/ until they are blank.
    for pattern, clear in (("*/*.spool", _from_segment), ("dead/*.bin", _from_dead)):
        for path in sorted(root.glob(pattern)) if keys else ():
            try:
                with suppress(FileNotFoundError):  # delivered meanwhile
                    count += clear(path, keys)
            except OSError as error:
                failures.append(f"{path}: {error.strerror or error}")
    if failures:
        raise RunreelError(f"cannot erase from the spool: {'; '.join(failures[:5])}")
    return count


def _from_segment(path: Path, keys: set[bytes]) -> int:
    """Blank the runs' records in place, so a writer's file and readers' positions stay good."""
    count = 0
    with closing(spool.Segment(path, claim=False)) as segment:
        if segment.newer:
            if _mentions(path.read_bytes(), keys):
                raise OSError("a newer release wrote it; erase with that release")
            return 0
        for item in segment.everything():
            if isinstance(item, spool_frames.Record):
                held = item.key in keys
            else:
                held = isinstance(item, spool_frames.Damage) and _mentions(item.data, keys)
                if held and _being_written(segment, item.start, item.end):
                    os.fsync(segment.fileno())
                    return count + _from_segment(path, keys)
            if held or isinstance(
                item, spool_frames.Blank
            ):  # an earlier purge may have been killed
                spool_frames.blank(segment.fileno(), item.start, item.end)
            count += held
        if count:
            os.fsync(segment.fileno())
    return count


def _being_written(segment: spool.Segment, start: int, end: int) -> bool:
    """Whether damage is only a record under way, told by waiting: a torn record stays torn.

    The lock cannot tell, since a sender takes it too.
    """
    if os.fstat(segment.fileno()).st_size == end:
        time.sleep(_WRITE_SECONDS)
    return isinstance(spool_frames.Reader(segment.fileno()).at(start), spool_frames.Record)


def _from_dead(path: Path, keys: set[bytes]) -> int:
    named = path.stem.rpartition("-")[2] in map(spool.key_tag, keys)
    if not (named or _mentions(path.read_bytes(), keys)):
        return 0
    path.unlink()
    return 1


def _mentions(data: bytes, keys: set[bytes]) -> bool:
    """Whether bytes hold any of the keys.

    It must have its length before it, as a key or in Avro: a short id alone would match anything.
    """
    for key in keys:
        doubled = 2 * len(key)
        in_avro = [doubled] if doubled < 128 else [doubled & 127 | 128, doubled >> 7 & 127]
        if len(key).to_bytes(2, "big") + key in data or bytes(in_avro) + key in data:
            return True
    return False
