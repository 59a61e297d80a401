"""A fork's events: held until it ends, then put on one timeline and recorded like any run."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from runreel.producers.crossings import run_end
from runreel.producers.crossings.uncaptured import Uncaptured
from runreel.producers.delivery import content_encoding
from runreel.producers.delivery.backlog import PackedEvents
from runreel.producers.delivery.packing import Packer
from runreel.producers.origins.code import Entry
from runreel.producers.redaction import credentials
from runreel.producers.sdk import process
from runreel.producers.sdk.calls import Call, Opening
from runreel.producers.sdk.recording import Recording
from runreel.producers.sdk.scope import Scope
from runreel.replayer.matching.alignment import PLAYED_FROM
from runreel.schemas import reuse
from runreel.schemas.capture_kinds import captured_in
from runreel.schemas.events import Event, RunEnded, RunStarted, Step
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.settings import Limits, Settings

E = TypeVar("E", bound=Event)


class ForkLog:
    """Collects a fork's events, as the Destination of its recording.

    What was played bears the recorded run's times.
    """

    def __init__(
        self,
        origin: Trajectory,
        entry: Entry,
        settings: Settings,
        parent_run_id: str | None,
        on_step: Callable[[Step], None],
    ) -> None:
        assert origin.started
        self.settings, self._origin, self._on_step = settings, origin, on_step
        self._events: list[Event] = []
        self._played: list[Step] = []
        self._recalled: list[list[Any]] = []
        opening = Opening(Call("tool", "", None), {}, None, block=False, entry=entry)
        self.recording = Recording(self, opening, parent_run_id)
        self.recording.captured = captured_in(origin.started)
        if "stores" in self.recording.captured:  # whose set-up it does not record again
            earlier = [origin.run_id, *reuse.earlier_ids(origin.events)]
            self.recording.attributes[reuse.EARLIER] = ",".join(earlier)

    def put(self, run_id: str, event: Event) -> None:
        """Keep a live event in memory, and tell `on_step` if it is a step."""
        self._events.append(event)
        if isinstance(event, Step):
            self._on_step(event)

    def put_later(self, run_id: str, step: Callable[[], Step], size: int) -> None:
        """Make the step and keep it at once, since a fork has no writing thread."""
        self.put(run_id, step())

    def put_ended(self, run_id: str, ended: RunEnded, uncaptured: Uncaptured) -> None:
        """Keep the run's end. `packed` adds its crossings and code."""
        self.put(run_id, ended)

    def packed(self, shift_us: int) -> tuple[PackedEvents, list[Event]]:
        """Give the fork's messages, and the events in them.

        Both are redacted, by rules and secrets that only this process knows.
        """
        packer = Packer(self.recording.run_id, self.settings, credentials.in_environment())
        events = [
            run_end.completed(event, self.recording.uncaptured, packer.redactor)
            if isinstance(event, RunEnded)
            else event
            for event in packer.prepared(self.events(shift_us))
        ]
        return PackedEvents(packer.messages(events), len(events)), events

    def fault(self, what: str, events: int = 0, payloads: int = 0) -> None:
        """Report a fault of recording through the process's outbox."""
        process.outbox().fault(what, events, payloads)

    def played(self, step: RecordedStep, event: Step, scope: Scope) -> None:
        """Keep a step that the recording answered. `event` is the step as the code got it."""
        place = self.recording.begin(Call(event.kind, event.name, None), scope)
        if self.recording.claim(place):
            own = {"source": self.recording.source, "seq": place.seq, "lane": scope.lane.name}
            attributes = {k: v for k, v in event.attributes.items() if k != PLAYED_FROM}
            if step.number:  # or else it is another run's
                attributes[PLAYED_FROM] = str(step.number)
            event = replace(event, request=step.request, delta=None, attributes=attributes)
            self._played.append(replace(event, **own))  # type: ignore[arg-type]

    def recalled(self, scope: Scope, what: str, caller: str, value: Any) -> None:
        """Keep a note that the recording answered, so that the fork can be replayed too."""
        self._recalled.append([scope.lane.name, scope.lane.calls, what, caller, value])

    def events(self, shift_us: int) -> Iterator[Event]:
        """Yield the played and the live events on one timeline.

        `shift_us` moves the recorded past to just before the fork went live.
        """
        old = self._origin.started
        assert old
        for step in self._played:
            began, ended = (at and at + shift_us for at in (step.started_us, step.ended_us))
            yield replace(step, started_us=began, ended_us=ended)
        for event in self._events:
            if isinstance(event, RunStarted):
                yield replace(
                    old,
                    source=event.source,
                    at_us=old.at_us and old.at_us + shift_us,
                    version=event.version,
                    parent_run_id=event.parent_run_id,
                    conversation_id=None,
                    attributes={**old.attributes, "forked_from": self._origin.run_id},
                )
            elif isinstance(event, RunEnded) and self._recalled:
                notes = json.loads(event.notes or b"{}")
                past = [[*key, _shifted(key[2], noted, shift_us)] for *key, noted in self._recalled]
                notes["reads"] = [*past, *notes.get("reads", ())]
                yield replace(event, notes=json.dumps(notes, separators=(",", ":")).encode())
            else:
                yield event


def readable(event: E, limits: Limits) -> E | Step:
    """Undo the compression of a step's response, unless it would then be too large."""
    if not isinstance(event, Step):
        return event
    try:
        return content_encoding.decoded(event, limits.max_payload_bytes)
    except content_encoding.TooLarge:
        return event


def _shifted(what: str, noted: Any, shift_us: int) -> Any:
    """Move the moments in a race's or timer's note.

    A reading of the clock is a value, and stays.
    """
    if isinstance(noted, dict) and "done" in noted:
        done = [[lane, at + shift_us] for lane, at in noted["done"]]
        return noted | {"done": done} | ({"at": noted["at"] + shift_us} if "at" in noted else {})
    if what.rpartition(":")[2] in ("sleep", "timeout"):
        return [noted[0], noted[1] and noted[1] + shift_us]
    return [noted[0] + shift_us, noted[1]] if what == "overtaken" else noted
