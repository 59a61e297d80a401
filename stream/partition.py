"""One partition of the events topic, from raw messages in to raw messages out. Pure."""

import math
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, replace

from runreel.schemas import chunks, codec
from runreel.schemas.events import Heartbeat, Silence, Step
from runreel.schemas.messages import Alert, Batch, DeadLetter, Message
from runreel.schemas.trajectory import Trajectory
from runreel.settings import MIB, Settings
from runreel.stream import derive, rows_header
from runreel.stream.alerts.live_alerts import LiveAlerts
from runreel.stream.alerts.outcomes import OutcomeBatcher, Outcomes
from runreel.stream.assembler import Assembler, Piece

_TICK_SECONDS = 0.25
_EVENT_BYTES = 2000  # of memory, beside its content
_MAX_OUTAGE_GAP = 0.25  # of abandon_seconds: a longer jump in time may have been an outage


@dataclass(frozen=True)
class Outgoing:
    """A message to send. Until it is `delivered`, the safe offset stays at or before `offset`."""

    topic: str
    key: bytes | None
    values: list[bytes]
    offset: int
    message: Message | Outcomes
    """What `values` encode."""
    headers: rows_header.Headers = ()
    """A shortcut for the sink, only ever beside a single value. They may always be left out."""


class Partition:
    """Turns one partition's messages into runs, alerts and dead letters, and knows what to commit.

    Every method that returns `Outgoing`s leaves it to the caller to send them.
    """

    def __init__(
        self, number: int, settings: Settings, outcomes: OutcomeBatcher | None = None
    ) -> None:
        """With `outcomes`, it also puts out how each run ended, for the failure rates."""
        self._number, self._settings = number, settings
        self._joiner = chunks.Joiner()
        # A step's request and its response may each be as large as a payload.
        self._largest = 2 * settings.max_payload_bytes + settings.max_message_bytes + MIB
        share = settings.max_buffer_bytes // settings.partitions
        self._live_alerts, self._outcomes = LiveAlerts(settings, share), outcomes
        self._chunk_room = max(self._largest * 9 // 8, share)
        self._joined: deque[tuple[int, int, float]] = deque()  # of joined messages: offsets, time
        self.assembler = Assembler(settings, settings.max_steps)
        self._undelivered: Counter[int] = Counter()
        self._now = self._patient_until = self._ticked_at = 0.0
        self.next_offset: int | None = None
        """The reader may move it past offsets that it knows to hold no message."""
        self.doubt_until = -math.inf
        """A run that was last heard before this time may have moved, and waits in `doubted`."""
        self.doubted: list[tuple[Piece, float]] = []
        """Runs that seem silent, each with the time when it was last heard, until `settle`."""

    def add(self, key: bytes | None, value: bytes | None, offset: int, at: float) -> list[Outgoing]:
        """Take the next message. Whatever it holds, it ends in a run or in a dead letter.

        `at` is the broker's append time, so a backlog abandons nothing.
        """
        self.next_offset = offset + 1
        self._advance(at)
        out: list[Outgoing] = []
        began = offset
        try:
            if whole := self._joiner.add(key, value or b"", offset, self._now, self._largest):
                value, began = whole
                if began < offset:
                    self._joined.append((began, offset, self._now))
                out = self._take(key, value, began)
        except chunks.Mismatch as error:
            out = self._dead_chunks(str(error), error.partial)
        except codec.Undecodable as error:
            out = [self._dead_letter(str(error), key, value, began)]
        room = self._chunk_room
        for lost in self._joiner.give_up(-math.inf, room) if self._joiner.held_bytes else ():
            cause = f"unfinished messages fill the {room:,} bytes that max_buffer_bytes allows"
            out += self._dead_chunks(cause, lost)
        return out + self.tick(at) if self._now - self._ticked_at >= _TICK_SECONDS else out

    def tick(self, now: float) -> list[Outgoing]:
        """What is due by now. Give the wall clock only if the partition is read to its end."""
        self._advance(now)
        self._ticked_at = self._now
        judge = self._now >= self._patient_until
        out = []
        for piece in self.assembler.expire(self._now, self.next_offset or 0, judge):
            last = piece.events[-1]
            if isinstance(last, Silence) and last.at_us and last.at_us / 1e6 < self.doubt_until:
                self.doubted.append((piece, last.at_us / 1e6))
            else:
                out += self._publish([piece])
        out += [
            self._alert(each, self.next_offset or 0) for each in self._live_alerts.due(self._now)
        ]
        if self._outcomes and self._outcomes.is_due(self._now):
            out += self.send_outcomes()
        before = self._now - self._settings.abandon_seconds if judge else -math.inf
        for lost in self._joiner.give_up(before):
            cause = f"only {len(lost.parts)} of a message's {lost.count} chunks came"
            out += self._dead_chunks(cause, lost)
        # Or chunked messages that always overlap would hold the offset for ever.
        while self._joined and self._now - self._joined[0][2] > 2 * self._settings.fragment_seconds:
            self._joined.popleft()
        return out

    def settle(self, count: int, moved: Collection[str]) -> list[Outgoing]:
        """Let go of the first `count` doubted runs: as fragments if they `moved`, or as silent."""
        settled, self.doubted = self.doubted[:count], self.doubted[count:]
        pieces = []
        for piece, _ in settled:
            events = piece.events[:-1] if piece.run_id in moved else piece.events
            pieces += [replace(piece, events=events)] if events else []
            self._live_alerts.forget(piece.run_id)
        return self._publish(pieces)

    def finish(self, now: float) -> list[Outgoing]:
        """Let go of everything, for a reader that stops where the log ended at this time."""
        self._now, self._patient_until = max(self._now, now), 0.0
        return self.tick(now) + self.shed(0)

    def shed(self, keep_bytes: int) -> list[Outgoing]:
        """Let open runs leave as fragments, until no more than `keep_bytes` are held."""
        return self._publish(self.assembler.shed(keep_bytes))

    def send_outcomes(self) -> list[Outgoing]:
        """The outcomes that are waiting for their batch to fill."""
        if not self._outcomes or (offset := self._outcomes.offset) is None:
            return []
        topic, batches = self._settings.topic("outcomes"), self._outcomes.take()
        self._undelivered[offset] += len(batches)
        return [Outgoing(topic, b.service.encode(), [b.encode()], offset, b) for b in batches]

    def delivered(self, outgoing: Outgoing) -> None:
        """Note that the broker has confirmed it, which lets the safe offset move past it."""
        self._undelivered[outgoing.offset] -= 1
        if not self._undelivered[outgoing.offset]:
            del self._undelivered[outgoing.offset]

    def safe_offset(self) -> int | None:
        """Where a restart must begin to lose nothing. None before the first message."""
        held = [self.next_offset, self.assembler.oldest_offset(), *self._undelivered]
        held += [*self._joiner.held_offsets(), self._outcomes.offset if self._outcomes else None]
        held += [piece.offset for piece, _ in self.doubted]
        safe = min((offset for offset in held if offset is not None), default=None)
        # A restart in the middle of a chunked message would report its start as lost.
        for first, last, _ in reversed(self._joined):
            if safe is None or last < safe:
                break
            safe = min(safe, first)
        return safe

    def _take(self, key: bytes | None, value: bytes, offset: int) -> list[Outgoing]:
        batch, out = codec.decode(value, Batch), []
        self._check_requests(batch)
        if surplus := self.assembler.surplus(batch):
            cause = f"its run has more than max_steps ({self._settings.max_steps:,}) steps"
            out.append(
                self._dead_letter(cause, key, codec.encode(Batch(batch.run_id, surplus)), offset)
            )
            refused = {(step.source, step.seq) for step in surplus}
            kept = [e for e in batch.events if (e.source, e.seq) not in refused]
            batch = Batch(batch.run_id, kept or [Heartbeat()])  # it must stay open, and counted
        size = 2 * len(value) + _EVENT_BYTES * len(batch.events)  # each keeps its bytes too
        self._live_alerts.add(batch, size, self._now)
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
            out.append(
                self._with_rows(run, self._outgoing("runs", key, run.as_message(), piece.offset))
            )
            alerts = [
                Alert(run.run_id, run.service, version, flag)
                for flag in run.flags.values()
                if not run.forked_from and self._live_alerts.is_first(run.run_id, flag)
            ]
            out += [self._alert(alert, piece.offset) for alert in alerts]
            if self._outcomes:
                self._outcomes.add(run, piece.offset, self._now)
                out += self.send_outcomes() if self._outcomes.is_due(self._now) else []
            if run.fell_silent:
                self._live_alerts.forget(run.run_id)
        return out

    def _with_rows(self, run: Trajectory, outgoing: Outgoing) -> Outgoing:
        if len(outgoing.values) > 1:
            return outgoing
        prices, limit = self._settings.prices, self._settings.max_message_bytes
        return replace(outgoing, headers=rows_header.write(run, outgoing.values[0], prices, limit))

    def _alert(self, alert: Alert, offset: int) -> Outgoing:
        key = (alert.run_id or alert.service or "")[: codec.MAX_RUN_ID].encode()
        return self._outgoing("flags", key, alert, offset)

    def _dead_letter(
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
        """A dead letter for each chunk, so that they can be sent again and joined."""
        return [
            self._dead_letter(cause, lost.key, value, at, lost.offset)
            for at, value in lost.values()
        ]

    def _outgoing(self, topic: str, key: bytes | None, message: Message, offset: int) -> Outgoing:
        self._undelivered[offset] += 1
        values = chunks.split(message, self._settings.max_message_bytes)
        # Chunks must share a partition, which takes a key.
        return Outgoing(self._settings.topic(topic), key or b"", values, offset, message)
