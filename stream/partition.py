"""One partition of the events topic, from raw messages in to raw messages out. Pure."""

import math
from collections import Counter, deque
from dataclasses import dataclass

from runreel.schemas import chunks, codec
from runreel.schemas.events import Heartbeat, Step
from runreel.schemas.messages import Alert, Batch, DeadLetter, Message
from runreel.settings import MIB, Settings
from runreel.stream import derive
from runreel.stream.alerts.failure_rates import Spikes
from runreel.stream.alerts.live_alerts import Lookout
from runreel.stream.assembler import Assembler, Piece

_TICK_SECONDS = 0.25
_EVENT_BYTES = 2000  # of memory, beside its content
_MAX_OUTAGE_GAP = 0.25  # of abandon_seconds: a longer jump in time may have been an outage


@dataclass(frozen=True)
class Outgoing:
    """Until it is `delivered`, the partition's safe offset stays at or before `offset`."""

    topic: str
    key: bytes | None
    values: list[bytes]
    offset: int
    message: Message
    """What `values` encode."""


class Partition:
    def __init__(self, number: int, settings: Settings, spikes: Spikes | None = None) -> None:
        """A worker's partitions share `spikes`."""
        self._number, self._settings = number, settings
        self._lookout, self._spikes = Lookout(settings), spikes or Spikes(settings)
        self._joiner = chunks.Joiner()
        # A step's request and its response may each be as large as a payload.
        self._largest = 2 * settings.max_payload_bytes + settings.max_message_bytes + MIB
        share = settings.max_buffer_bytes // settings.partitions
        self._chunk_room = max(self._largest * 9 // 8, share)
        self._spans: deque[tuple[int, int, float]] = deque()  # of joined messages: offsets, time
        self.assembler = Assembler(settings)
        self._undelivered: Counter[int] = Counter()
        self._now = self._patient_until = self._ticked_at = 0.0
        self.next_offset: int | None = None

    def add(self, key: bytes | None, value: bytes | None, offset: int, at: float) -> list[Outgoing]:
        """`at` is the broker's append time, so a backlog abandons nothing.

        Whatever the message holds, it ends in a run or in a dead letter.
        """
        self.next_offset = offset + 1
        self._advance(at)
        out: list[Outgoing] = []
        began = offset
        try:
            if whole := self._joiner.add(key, value or b"", offset, self._now, self._largest):
                value, began = whole
                if began < offset:
                    self._spans.append((began, offset, self._now))
                out = self._take(key, value, began)
        except chunks.Mismatch as error:
            out = self._dead_chunks(str(error), error.partial)
        except codec.Undecodable as error:
            out = [self._dead(str(error), key, value, began)]
        room = self._chunk_room
        for lost in self._joiner.give_up(-math.inf, room) if self._joiner.held_bytes else ():
            cause = f"unfinished messages fill the {room:,} bytes that max_buffer_bytes allows"
            out += self._dead_chunks(cause, lost)
        return out + self.tick(at) if self._now - self._ticked_at >= _TICK_SECONDS else out

    def tick(self, now: float) -> list[Outgoing]:
        """Call it with the wall clock only while the partition is known to be read to its end."""
        self._advance(now)
        self._ticked_at = self._now
        judge = self._now >= self._patient_until
        out = self._publish(self.assembler.expire(self._now, self.next_offset or 0, judge))
        out += [self._alert(each, self.next_offset or 0) for each in self._lookout.look(self._now)]
        before = self._now - self._settings.abandon_seconds if judge else -math.inf
        for lost in self._joiner.give_up(before):
            cause = f"only {len(lost.parts)} of a message's {lost.count} chunks came"
            out += self._dead_chunks(cause, lost)
        # Or chunked messages that always overlap would hold the offset for ever.
        while self._spans and self._now - self._spans[0][2] > 2 * self._settings.fragment_seconds:
            self._spans.popleft()
        return out

    def finish(self, now: float) -> list[Outgoing]:
        """Let go of everything, for a reader that stops where the log ended at this time."""
        self._now, self._patient_until = max(self._now, now), 0.0
        return self.tick(now) + self.shed(0)

    def shed(self, keep_bytes: int) -> list[Outgoing]:
        return self._publish(self.assembler.shed(keep_bytes))

    def delivered(self, outgoing: Outgoing) -> None:
        self._undelivered[outgoing.offset] -= 1
        if not self._undelivered[outgoing.offset]:
            del self._undelivered[outgoing.offset]

    def safe_offset(self) -> int | None:
        """Where a restart must begin to lose nothing."""
        held = [self.next_offset, self.assembler.oldest_offset(), *self._undelivered]
        held += self._joiner.held_offsets()
        safe = min((offset for offset in held if offset is not None), default=None)
        # A restart in the middle of a chunked message would report its start as lost.
        for first, last, _ in reversed(self._spans):
            if safe is None or last < safe:
                break
            safe = min(safe, first)
        return safe

    def _take(self, key: bytes | None, value: bytes, offset: int) -> list[Outgoing]:
        batch, out = codec.decode(value, Batch), []
        self._check_requests(batch)
        if surplus := self.assembler.surplus(batch):
            cause = f"its run has more than max_steps ({self._settings.max_steps:,}) steps"
            out.append(self._dead(cause, key, codec.encode(Batch(batch.run_id, surplus)), offset))
            refused = {(step.source, step.seq) for step in surplus}
            kept = [e for e in batch.events if (e.source, e.seq) not in refused]
            batch = Batch(batch.run_id, kept or [Heartbeat()])  # it must stay open, and counted
        size = 2 * len(value) + _EVENT_BYTES * len(batch.events)  # each keeps its bytes too
        self._lookout.add(batch, size, self._now)
        pieces = self.assembler.add(batch, offset, size, self._now)
        return out + self._publish(pieces) if pieces else out

    def _check_requests(self, batch: Batch) -> None:
        """A small delta can describe a huge request. Redaction may add a little to any."""
        limit = self._settings.max_payload_bytes
        for event in batch.events:
            if isinstance(event, Step) and event.delta and event.delta.size > limit + MIB:
                raise codec.Undecodable(f"a request is larger than max_payload_bytes ({limit:,})")

    def _advance(self, now: float) -> None:
        patience = self._settings.abandon_seconds
        if self._now and now - self._now > max(patience * _MAX_OUTAGE_GAP, 3):
            self._patient_until = now + patience  # agents need time to deliver their spools
        self._now = max(self._now, now)

    def _publish(self, pieces: list[Piece]) -> list[Outgoing]:
        out = []
        for piece in pieces:
            run = derive.judged(piece.run_id, piece.events, self._settings)
            key, version = run.run_id.encode(), run.started.version if run.started else None
            out.append(self._outgoing("runs", key, run.as_message(), piece.offset))
            alerts = [
                Alert(run.run_id, run.service, version, flag)
                for flag in run.flags.values()
                if not run.forked_from and self._lookout.is_news(run.run_id, flag)
            ]
            spike = self._spikes.add(run, self._now)
            out += [self._alert(alert, piece.offset) for alert in (*alerts, spike) if alert]
            if run.fell_silent:
                self._lookout.forget(run.run_id)
        return out

    def _alert(self, alert: Alert, offset: int) -> Outgoing:
        key = (alert.run_id or alert.service or "")[: codec.MAX_RUN_ID].encode()
        return self._outgoing("flags", key, alert, offset)

    def _dead(
        self,
        cause: str,
        key: bytes | None,
        value: bytes | None,
        offset: int,
        held: int | None = None,
    ) -> Outgoing:
        letter = DeadLetter(self._settings.topic("events"), self._number, offset, cause, key, value)
        return self._outgoing(
            "dead", key and key[: codec.MAX_RUN_ID], letter, offset if held is None else held
        )

    def _dead_chunks(self, cause: str, lost: chunks.Partial) -> list[Outgoing]:
        """A letter for each, so that they can be sent again and joined."""
        return [self._dead(cause, lost.key, value, at, lost.offset) for at, value in lost.values()]

    def _outgoing(self, topic: str, key: bytes | None, message: Message, offset: int) -> Outgoing:
        self._undelivered[offset] += 1
        values = chunks.split(message, self._settings.max_message_bytes)
        # Chunks must share a partition, which takes a key.
        return Outgoing(self._settings.topic(topic), key or b"", values, offset, message)
