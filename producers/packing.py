"""Turns a run's events into messages: limits, redaction, deltas, batches and chunks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from runreel.producers import bodies, scrubbing
from runreel.producers.redaction import Redactor
from runreel.schemas import chunks
from runreel.schemas.deltas import DeltaWriter
from runreel.schemas.events import Event, Step
from runreel.schemas.messages import Batch
from runreel.settings import Settings


def payload_size(event: Event) -> int:
    """Roughly what the event takes in memory or in a message."""
    if isinstance(event, Step):
        return 400 + len(event.request or b"") + len(event.response or b"")
    return 400 + len(getattr(event, "input", None) or getattr(event, "output", None) or b"")


def without_payload(step: Step, reason: str) -> Step:
    return replace(step, request=None, response=None, pieces=[], piece_us=[], inexact=reason)


def too_large(settings: Settings) -> str:
    return f"its payload is larger than max_payload_bytes ({settings.max_payload_bytes:,})"


class Packer:
    """Packs the events of one run, remembering its recent requests."""

    def __init__(self, run_id: str, settings: Settings, secrets: Sequence[str] = ()) -> None:
        self.run_id, self._settings = run_id, settings
        self._deltas: defaultdict[str, DeltaWriter] = defaultdict(DeltaWriter)  # by source
        self._redactor = Redactor(settings, secrets)
        self.refusals: list[str] = []

    def pack(self, events: Iterable[Event]) -> list[tuple[bytes, bytes]]:
        """Keys and values for the events topic."""
        limit = self._settings.max_message_bytes
        batches: list[list[Event]] = []
        room = 0
        events = [self._within_limit(e) if isinstance(e, Step) else e for e in events]
        for event in events if self._redactor.learns else ():
            self._scrubbed(event)  # so that a value is also hidden in the events before its own
        for event in map(self._scrubbed, events):
            if isinstance(event, Step) and event.delta is None:
                event = self._deltas[event.source].shorten(event)
            size = payload_size(event)
            if size > room:
                batches.append([])
                room = limit // 2
            batches[-1].append(event)
            room -= size
        key = self.run_id.encode()
        return [
            (key, value)
            for batch in batches
            for value in chunks.split(Batch(self.run_id, batch), limit)
        ]

    def _scrubbed(self, event: Event) -> Event:
        try:
            return scrubbing.scrubbed(event, self._redactor)
        except Exception as error:  # its message may quote the very data
            self.refusals.append(f"redaction raised {type(error).__name__}")
            return scrubbing.emptied(event, self.refusals[-1])

    def _within_limit(self, step: Step) -> Step:
        limit = self._settings.max_payload_bytes
        try:
            if max(len(step.request or b""), len(step.response or b"")) > limit:
                raise bodies.TooLarge
            return bodies.decoded(step, limit)
        except bodies.TooLarge:
            self.refusals.append(too_large(self._settings))
            return without_payload(step, self.refusals[-1])
