"""One run being recorded: numbers its steps, and sends each as it ends."""

import itertools
import json
import os
import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from runreel.producers import ids, native_threads
from runreel.producers.crossings.uncaptured import Uncaptured
from runreel.producers.delivery import packing
from runreel.producers.delivery.outbox import Outbox
from runreel.producers.origins.stack import Origin
from runreel.producers.patching import libraries, watched_libraries
from runreel.producers.sdk import reuse
from runreel.producers.sdk.calls import Call, Opening
from runreel.producers.sdk.lanes import Lane
from runreel.producers.shutdown import open_runs
from runreel.schemas import values
from runreel.schemas.capture_kinds import CAPTURED
from runreel.schemas.crossings import Crossing
from runreel.schemas.events import (
    SHUTDOWN,
    Ending,
    Error,
    Event,
    Http,
    RunEnded,
    RunStarted,
    Step,
    as_text,
    clean,
)
from runreel.schemas.reuse import EARLIER, REUSABLE
from runreel.settings import CaptureSettings, Limits

_MAX_MESSAGE = 100_000  # characters; the exception's typed value still holds it all
_STEP_BYTES = 1500  # a finished step in the queue, less its payloads
Headers = Sequence[str] | Callable[[], Sequence[str]]
"""Names and values in turn, or what makes them once the agent has moved on."""
_process = object()  # stands for this process, without the system call that its id would take


def _forked() -> None:
    global _process
    _process = object()


os.register_at_fork(after_in_child=_forked)


def encode(value: object, limits: Limits) -> values.Encoded:
    """A value as typed JSON, within the user's limits. Never raises."""
    return values.encode(value, max_depth=limits.max_depth, max_bytes=limits.max_payload_bytes)


def describe(error: BaseException, limits: Limits) -> Error:
    """An exception as it is stored: its type, message, traceback and typed value."""
    try:
        message = str(error)
        trace = "".join(traceback.format_exception(error))
    except Exception:
        message, trace = "<its __str__ raised>", ""
    return Error(
        type=clean(type(error).__qualname__),
        message=clean(message[:_MAX_MESSAGE]),
        traceback=clean(trace[-_MAX_MESSAGE:]),
        value=encode(error, limits).data,
    )


def ending_of(error: BaseException) -> Ending:
    """Whether this error finished a call, closed it early or cancelled it."""
    if isinstance(error, GeneratorExit):
        return "cut_short"
    # By name, since importing asyncio would triple the SDK's start-up time.
    cancelled = type(error).__name__ == "CancelledError" and not isinstance(error, Exception)
    return "cancelled" if cancelled else "finished"


def is_clean_exit(error: BaseException) -> bool:
    """Whether this is `sys.exit()` with no error, which fails no run."""
    return isinstance(error, SystemExit) and not error.code


class Place(Protocol):
    """Where in a run a call is made: the part of a scope that a recording needs."""

    @property
    def lane(self) -> Lane:
        """The task or thread that makes the call."""

    @property
    def parent_seq(self) -> int | None:
        """The tool step inside which it is made, if any."""

    def origin(self) -> Origin:
        """The user's line behind the call."""


class Destination(Protocol):
    """Takes a recording's events: the process's outbox, or a fork, which holds them to its end."""

    @property
    def settings(self) -> CaptureSettings:
        """What is to be recorded, and within which limits."""

    def put(self, run_id: str, event: Event) -> None:
        """Take an event. Never raises, and does not wait for the disk or Kafka."""

    def put_later(self, run_id: str, step: Callable[[], Step], size: int) -> None:
        """Take a step that any thread may build later. `size` is about what it keeps alive."""

    def put_ended(self, run_id: str, ended: RunEnded, uncaptured: Uncaptured) -> None:
        """Take a run's last event, and complete it with the run's crossings and code."""

    def fault(self, what: str, events: int = 0, payloads: int = 0) -> None:
        """Count and log what went wrong, with the events and payloads that it cost."""


class Recording:
    """One run being recorded. Making it sends the first event. Any thread may call any method."""

    def __init__(self, outbox: Destination, opening: Opening, parent_run_id: str | None) -> None:
        self.run_id = ids.new_run_id()
        self.outbox, self.started_us = outbox, ids.now_us()
        self.settings = settings = outbox.settings
        self.source = ids.new_source()
        self.conversation = opening.conversation
        self._process = _process
        self._lock = native_threads.RLock()
        self._seqs = itertools.count(1)
        self._count = 0
        self._open: dict[int, OpenStep] = {}
        self._ended = False
        self._inexact: str | None = None
        self._reads: list[tuple[str, int, str, str, object]] = []
        self._objects: dict[int, tuple[Callable[[], object], int]] = {}
        self._numbers = itertools.count(1)
        self.unfinished: set[str] = set()
        """The lanes that have not run to their end."""
        self.attributes: dict[str, str] = {}
        self.at_end: list[Callable[[], object]] = []
        self.captured = libraries.captured_kinds(settings.skip_capture)
        """The kinds of capture that are on for this run."""
        is_watched = settings.watch and watched_libraries.is_installed()
        self.package = opening.entry.package
        self.uncaptured = Uncaptured(opening.entry, outbox.fault, is_watched)
        if opening.call.inexact:
            self.unreplayable(f"the input of {opening.call.name}", opening.call.inexact)
        started = RunStarted(
            source=self.source,
            at_us=self.started_us,
            service=clean(settings.service),
            version=settings.version and clean(settings.version),
            agent=clean(opening.call.name),
            input=opening.call.request,
            tags={as_text(name): as_text(value) for name, value in opening.tags.items()},
            parent_run_id=parent_run_id,
            conversation_id=opening.conversation,
            inexact=opening.call.inexact and f"its input: {opening.call.inexact}",
            attributes={"entry": "block" if opening.block else "function"}
            | ({CAPTURED: ",".join(sorted(self.captured))} if self.captured else {})
            | ({} if libraries.captures_calls() else {"http": "not captured"}),
        )
        self._handling = id(sys.exception())  # a run may be part of the clean-up after one
        self._is_live = isinstance(outbox, Outbox)  # a fork's run is stored whole or not at all
        outbox.put(self.run_id, started)
        if self._is_live:
            open_runs.add(self)

    @property
    def over(self) -> bool:
        """Whether it has ended, or this is a forked child, which must not number steps."""
        return self._ended or self._process is not _process

    def begin(self, call: Call, place: Place, form: str = "value") -> "OpenStep":
        """Number a call, and give the step to finish. `form` becomes the step's `format`."""
        is_outermost = place.parent_seq is None
        reusable = reuse.reuse_of(call, self.uncaptured.entry.code) if is_outermost else None
        with self._lock:
            step = OpenStep(self, next(self._seqs), call, place, form)
            if reusable:  # a replay may not make it, so the lane's notes must not count on it
                step.attributes[REUSABLE] = reusable
                self._remember(call, replaces=reusable == "cached")
            else:
                place.lane.calls += 1
            if self._count >= self.settings.max_steps:
                self.mark_unreplayable(
                    f"it has more than max_steps ({self.settings.max_steps:,}) steps", events=1
                )
            elif not self._ended:
                self._count += 1
                self._open[step.seq] = step
            return step

    def adopt(self, step: Step) -> None:
        """Make a step that was recorded before the run one of its own, and reusable."""
        now, attributes = ids.now_us(), {**step.attributes, REUSABLE: "start-up"}
        moved = {"started_us": now, "ended_us": now, "piece_us": [0] * len(step.piece_us)}
        with self._lock:
            self._count += 1
            own = {"source": self.source, "seq": next(self._seqs), "attributes": attributes}
        self.outbox.put(self.run_id, replace(step, **own, **moved))  # type: ignore[arg-type]
        self._remember(Call(step.kind, step.name, step.request), replaces=False)

    def _remember(self, call: Call, replaces: bool) -> None:
        if self._is_live:
            content = None if call.http else hash(call.request)  # a token's request is never equal
            reuse.remember((call.name, content), self.run_id, replaces)

    def note(self, lane: Lane, what: str, caller: str, value: object) -> None:
        """Keep a small read. `value` is plain JSON, and may be filled in until the run ends."""
        if len(self._reads) < self.settings.max_steps:
            self._reads.append((lane.name, lane.calls, what, caller, value))
        elif not self._inexact:
            limit = f"max_steps ({self.settings.max_steps:,})"
            self.mark_unreplayable(f"it read the clock or randomness more than {limit} times")

    def number_of(self, thing: object) -> int:
        """Number an object, to tell apart calls whose recorded arguments are equal."""
        known = self._objects.get(id(thing))
        if known is None or known[0]() is not thing:
            try:
                known = weakref.ref(thing), next(self._numbers)
            except TypeError:
                known = (lambda: thing), next(self._numbers)
            self._objects[id(thing)] = known
        return known[1]

    def mark_unreplayable(self, reason: str, events: int = 0) -> None:
        """Mark the run as one that cannot be replayed exactly, and say so as a fault."""
        self._inexact = self._inexact or reason
        self.outbox.fault(f"a run cannot be replayed exactly: {reason}", events)

    def unreplayable(self, what: str, reason: str, site: str | None = None, lost: int = 0) -> None:
        """Name a value that could not be kept, and its line, which by default is the agent's."""
        site = site or self.uncaptured.entry.site
        self.uncaptured.keep(Crossing("value", f"{what} ({reason})", site))
        self.outbox.fault(f"{what} cannot be replayed exactly: {reason} ({site})", 0, lost)

    def claim(self, step: "OpenStep") -> bool:
        """Ask to be the one who sends a step. True only once for each."""
        return self._open.pop(step.seq, None) is not None and self._process is _process

    def end(self, output: values.Encoded | None, error: Error | None, ending: Ending) -> None:
        """Finish the open steps, and send the last event. Only the first call counts."""
        if self._take_end():
            raised = sys.exception()
            if id(raised) != self._handling and (cause := open_runs.interruption(self, raised)):
                self._send_cut_off(cause, output, error.traceback if error else None)
            else:
                self._send_end(output, error, ending)

    def cut_off(self, cause: str, again: bool = False) -> None:
        """End it from any thread, as the process ends. `again` is for an end left half done."""
        if self._take_end() or again:
            self._send_cut_off(cause, None, None)

    def _take_end(self) -> bool:
        """True once, for whoever is to send the end."""
        with self._lock:
            was_over, self._ended = self.over, True
        return not was_over

    def _send_cut_off(self, cause: str, output: values.Encoded | None, trace: str | None) -> None:
        """With an error too, so that a reader that knows no shutdowns takes it for no good run."""
        self.attributes[SHUTDOWN] = cause
        self._inexact = f"a shutdown cut it off: {cause}"
        error = Error(type="Shutdown", message=f"{cause} before the run ended", traceback=trace)
        self._send_end(output, error, "cancelled")

    def _send_end(self, output: values.Encoded | None, error: Error | None, ending: Ending) -> None:
        for step in list(self._open.values()):  # a dropped stream, a thread left running
            left: Ending = "finished" if step.ends_with_run else "cut_short"
            step.finish(ending=left if step.answered else "cancelled")
        for tidy in self.at_end:
            tidy()
        if self._is_live and (earlier := reuse.earlier_runs(self.run_id)):
            self.attributes[EARLIER] = earlier
        if output and output.inexact:
            self._inexact = self._inexact or f"its output: {output.inexact}"
            self.unreplayable("its output", output.inexact, lost=packing.is_refusal(output.inexact))
        ended = RunEnded(
            source=self.source,
            seq=next(self._seqs),
            at_us=ids.now_us(),
            output=output.data if output else None,
            error=error,
            step_counts={self.source: self._count},
            notes=self._notes(),
            ending=ending,
            inexact=self._inexact,
            attributes=self.attributes.copy(),
        )
        self.outbox.put_ended(self.run_id, ended, self.uncaptured)
        open_runs.discard(self)
        self._reads, self._objects = [], {}

    def _notes(self) -> bytes | None:
        if not (self._reads or self.unfinished):
            return None
        notes = {"reads": list(self._reads), "unfinished": sorted(set(self.unfinished))}
        return json.dumps(notes, separators=(",", ":"), default=str).encode()


class OpenStep:
    """A call under way. It keeps references only; the outbox's thread does the rest."""

    def __init__(self, recording: Recording, seq: int, call: Call, place: Place, form: str) -> None:
        self.recording, self.seq, self.form = recording, seq, form
        self.attributes: dict[str, str] = {}
        self.inexact = call.inexact
        self.request = call.request
        self.answered = False
        self.ends_with_run = False
        """It is whole as it is, and stays open only in case more is read."""
        self._call, self._place = call, place
        self._status: int | None = None
        self._headers: Headers = ()
        self._pieces: list[bytes] = []
        self._piece_us: list[int] = []
        self._size = 0
        self._started_us = ids.now_ns() // 1000
        self._head_us: int | None = None

    def respond(self, status: int, headers: Headers, reason: str | None = None) -> None:
        """Keep the status and headers of an HTTP response, and when they came."""
        self._head_us = ids.now_ns() // 1000 - self._started_us
        if reason and reason != "OK":
            self.attributes["reason"] = clean(reason)
        self._status, self._headers, self.answered = status, headers, True

    def add(self, piece: bytes) -> None:
        """Keep the next piece of a streamed response, and when it came."""
        self._size += len(piece)
        if self._size > self.recording.settings.max_payload_bytes:
            self.inexact = packing.too_large(self.recording.settings)
            self._pieces, self._piece_us = [], []
        else:
            self._pieces.append(piece)
            self._piece_us.append(ids.now_ns() // 1000 - self._started_us)

    def fail(self, error: BaseException) -> None:
        """Finish with an error, or as closed or cancelled if that is what the error means."""
        ending = ending_of(error)
        described = describe(error, self.recording.settings) if ending == "finished" else None
        self.finish(error=described, ending=ending)

    def finish(
        self, response: bytes | None = None, error: Error | None = None, ending: Ending = "finished"
    ) -> None:
        """Queue the step to be sent. Only the first call counts."""
        recording = self.recording
        if not recording.claim(self):
            return
        ended_us, pieces, inexact = ids.now_ns() // 1000, self._pieces[:], self.inexact
        if inexact and self._place.parent_seq is None:
            recording.unreplayable(self._call.name, inexact, self._place.origin().site)
        elif inexact:
            recording.outbox.fault(f"{self._call.name} cannot be replayed exactly: {inexact}")
        step = partial(self._step, ended_us, pieces, response, error, ending, inexact)
        if error:
            recording.outbox.put(recording.run_id, step())
            return
        size = len(self.request or b"") + len(response or b"") + self._size + 100 * len(pieces)
        if self.attributes:
            size += sum(map(len, self.attributes.values()))
        recording.outbox.put_later(recording.run_id, step, _STEP_BYTES + size)

    def _step(
        self,
        ended_us: int,
        pieces: list[bytes],
        response: bytes | None,
        error: Error | None,
        ending: Ending,
        inexact: str | None,
    ) -> Step:
        call, asked, headers = self._call, self._call.http, self._headers
        whole = self.form == "http" and len(pieces) == 1 and ending == "finished" and not error
        timing = {} if call.timeout is None else {"timeout": str(call.timeout)}
        if self._head_us is not None:
            timing["head_us"] = str(self._head_us)
        http = asked and Http(
            method=asked.method,
            url=asked.url,
            content_type=asked.content_type,
            status=self._status,
            headers=list(headers() if callable(headers) else headers),
        )
        return Step(
            source=self.recording.source,
            seq=self.seq,
            kind=call.kind,
            name=clean(call.name),
            format=self.form,
            lane=self._place.lane.name,
            parent_seq=self._place.parent_seq,
            started_us=self._started_us,
            ended_us=ended_us,
            request=self.request,
            response=b"".join(pieces) if pieces else response,
            pieces=[] if whole else [len(piece) for piece in pieces],
            piece_us=[] if whole else self._piece_us[: len(pieces)],
            http=http,
            error=error,
            ending=ending,
            inexact=inexact and clean(inexact),
            attributes=timing | self.attributes,
        )
