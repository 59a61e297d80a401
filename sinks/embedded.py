"""With no Kafka: takes the spool through the same assembler, rules and writer, in this process."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from runreel.errors import first_line
from runreel.locks import locked
from runreel.producers.delivery import spool
from runreel.schemas import chunks, codec
from runreel.schemas.events import Heartbeat
from runreel.schemas.messages import Batch
from runreel.settings import DeliverySettings, Settings
from runreel.sinks import prepared
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.maintenance.one_pass import maintain
from runreel.sinks.writer import Writer
from runreel.stream import derive
from runreel.stream.assembler import Assembler, Piece

log = logging.getLogger("runreel")
_OPEN_SEGMENTS = 200
_MAINTAIN_FOR_SECONDS = 2.0


def ingest(settings: Settings, writer: Writer) -> int:
    """Store what the spool holds. Returns how many runs are new or changed."""
    folder = spool.folder_of(settings)
    if not spool.segment_paths(folder):
        return 0
    with locked(folder / "ingest.lock"):
        waiting, stored = spool.segment_paths(folder), 0
        assembler = Assembler(settings)
        while waiting:
            stored += _round(waiting, assembler, writer, settings)
        if stored:
            _maintain_now_and_then(settings, writer.lake)
        return stored


def _maintain_now_and_then(settings: Settings, lake: Lake) -> None:
    """Do a sink's maintenance. Someone is waiting, so it is brief, and fails no command."""
    stamp = settings.home / f"{settings.destination}.maintained"
    try:
        if not stamp.exists():
            stamp.touch()
        if not settings.sink_maintains or (
            abs(time.time() - stamp.stat().st_mtime) < settings.maintain_seconds
        ):
            return
        stamp.touch()
        deadline = time.monotonic() + _MAINTAIN_FOR_SECONDS
        maintain(lake, settings, scheduled=True, stopped=lambda: time.monotonic() > deadline)
    except Exception as error:
        log.warning("runreel: maintenance failed: %s", first_line(error))


def _round(waiting: list[Path], assembler: Assembler, writer: Writer, settings: Settings) -> int:
    """Commit as many of the waiting segments as fit in memory, and only then let go of them."""
    with ExitStack() as opened:
        pieces: list[Piece] = []
        reached: dict[spool.Segment, int] = {}
        room = settings.max_buffer_bytes // 8
        while waiting and room > 0 and len(reached) < _OPEN_SEGMENTS:
            if segment := spool.open_segment(waiting.pop(0)):
                opened.enter_context(closing(segment))
                reached[segment] = segment.position
                for batch, size, at in _batches(segment, reached, settings):
                    pieces += assembler.add(batch, 0, size, at)
                    room -= size
        if not waiting:
            pieces += assembler.expire(time.time(), 0)
        pieces += assembler.shed(0)

        runs = (derive.judged(p.run_id, p.events, settings) for p in pieces)
        arrived = [prepared.of(run, settings.prices) for run in runs]
        stored = writer.commit(arrived) if arrived else 0
        if not waiting:
            _carry_over(assembler.unfinished(), settings)
        for segment, position in reached.items():
            segment.delivered(position)
        return stored


def _batches(
    segment: spool.Segment, reached: dict[spool.Segment, int], settings: DeliverySettings
) -> Iterator[tuple[Batch, int, float]]:
    joiner = chunks.Joiner()

    def set_aside(data: bytes, position: int, cause: str) -> None:
        kept = segment.set_aside(data, position, settings.max_spool_bytes)
        log.warning("runreel: a spool record is unreadable (%s); it is kept in %s", cause, kept)

    for item in segment.read():
        reached[segment] = item.end
        if isinstance(item, spool.Damage):
            set_aside(item.data, item.start, "torn")
            continue
        try:
            if whole := joiner.add(item.key, item.value, item.start, 0):
                yield codec.decode(whole[0], Batch), len(whole[0]), item.written_at
        except codec.Undecodable as error:
            set_aside(item.value, item.start, str(error))
    for lost in joiner.give_up(1) if segment.finished else ():
        set_aside(b"".join(lost.parts.values()), lost.offset, "chunks are missing")
    reached[segment] = min([reached[segment], *joiner.held_offsets()])


def _carry_over(unfinished: dict[str, float], settings: DeliverySettings) -> None:
    """Leave a heartbeat for each open run, so that a later reader can find it abandoned."""
    with closing(spool.SpoolWriter(settings)) as carried:
        for run_id, heard_at in unfinished.items():
            try:
                carried.append(
                    [(run_id.encode(), codec.encode(Batch(run_id, [Heartbeat()])))], heard_at
                )
            except spool.SpoolFull:  # the segments that are about to be deleted fill it
                return
