"""Turns a run's events into messages: limits, redaction, deltas, batches and chunks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from runreel.errors import UnreadableSettings
from runreel.producers.delivery import content_encoding
from runreel.producers.redaction import event_redaction
from runreel.producers.redaction.redactor import Redactor
from runreel.schemas.deltas import DeltaWriter
from runreel.schemas.events import Event, Label, RunEnded, RunStarted, Step, clean
from runreel.settings import Limits, Settings

_LIMITS = ("max_payload_bytes", "max_depth", "max_buffer_bytes")


def payload_size(event: Event) -> int:
    """Estimate the bytes that an event takes in memory or in a message."""
    size = 400
    if isinstance(event, Step | RunEnded) and (error := event.error):
        size += len(error.message) + len(error.traceback or "") + len(error.value or b"")
    if isinstance(event, Step):
        size += 16 * len(event.pieces) + sum(map(len, event.attributes.values()))
        return size + len(event.request or b"") + len(event.response or b"")
    if isinstance(event, RunStarted):
        return size + len(event.input or b"") + sum(map(len, event.tags.values()))
    if isinstance(event, RunEnded):
        return size + len(event.output or b"") + len(event.notes or b"")
    return size + (len(event.value) if isinstance(event, Label) else 0)


def is_too_large(step: Step, settings: Limits) -> bool:
    """Whether a step's request or response is past `max_payload_bytes`."""
    return max(len(step.request or b""), len(step.response or b"")) > settings.max_payload_bytes


def is_refusal(reason: str | None) -> bool:
    """Whether this reason for being inexact is that a payload was past a limit."""
    return bool(reason) and any(f"{limit} (" in (reason or "") for limit in _LIMITS)


def without_payload(step: Step, reason: str) -> Step:
    """Strip a step of its request, response and error value, and mark it inexact."""
    error = step.error and replace(step.error, value=None)
    gone: dict[str, Any] = {"request": None, "response": None, "pieces": [], "piece_us": []}
    return replace(step, error=error, inexact=reason, **gone)


def too_large(settings: Limits) -> str:
    """Word the reason for dropping a payload that is past `max_payload_bytes`."""
    return f"its payload is larger than max_payload_bytes ({settings.max_payload_bytes:,})"


class Packer:
    """Packs the events of one run, remembering its recent requests."""

    def __init__(self, run_id: str, settings: Settings, secrets: Sequence[str] = ()) -> None:
        self.run_id, self._settings = run_id, settings
        self._deltas: defaultdict[str, DeltaWriter] = defaultdict(DeltaWriter)  # by source
        self.redactor = Redactor(settings, secrets)
        self.refusals: list[str] = []

    def pack(self, events: Iterable[Event]) -> list[tuple[bytes, bytes]]:
        """Prepare events and turn them into keys and values for the events topic."""
        return self.messages(self.prepared(events))

    def prepared(self, events: Iterable[Event]) -> list[Event]:
        """Hold events to the limits, and redact them.

        `refusals` gains each lost payload's reason.
        """
        events = [self._within_limit(event) for event in events]
        for event in events if self.redactor.learns else ():
            with suppress(Exception):  # so that a value is also hidden in the events before its own
                event_redaction.redact_event(event, self.redactor)
        known, refused = len(self.redactor.credentials), len(self.refusals)
        redacted = [self._redacted(event) for event in events]
        if len(self.redactor.credentials) == known:
            return redacted
        del self.refusals[refused:]  # again, since a credential may have come before its field
        return [self._redacted(event) for event in events]

    def forget_requests(self) -> None:
        """Start the deltas afresh after a drop, since one against a lost request is of no use."""
        self._deltas.clear()

    def messages(self, prepared: Iterable[Event]) -> list[tuple[bytes, bytes]]:
        """Turn prepared events into keys and values, each within `max_message_bytes`."""
        # Avro is slow to import, so the writing thread does it and not `init`.
        from runreel.schemas import chunks
        from runreel.schemas.messages import Batch

        limit = self._settings.max_message_bytes
        batches: list[list[Event]] = []
        room = 0
        for event in prepared:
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

    def _redacted(self, event: Event) -> Event:
        try:
            return event_redaction.redact_event(event, self.redactor)
        except Exception as error:  # the message of any but our own may quote the very data
            why = f": {error}" if isinstance(error, UnreadableSettings) else ""
            self.refusals.append(clean(f"redaction raised {type(error).__name__}{why}"))
            return event_redaction.without_user_data(event, self.refusals[-1])

    def _within_limit(self, event: Event) -> Event:
        if isinstance(event, Step):
            try:
                if is_too_large(event, self._settings):
                    raise content_encoding.TooLarge
                event = content_encoding.decoded(event, self._settings.max_payload_bytes)
            except content_encoding.TooLarge:
                event = without_payload(event, too_large(self._settings))
        if isinstance(event, Step | RunStarted) and event.inexact and is_refusal(event.inexact):
            self.refusals.append(event.inexact)
        return event
