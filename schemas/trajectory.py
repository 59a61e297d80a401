"""A trajectory: the set of one run's events, seen as ordered steps with an outcome."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from runreel.schemas import crossings, deltas, values
from runreel.schemas.crossings import Crossing
from runreel.schemas.events import (
    JUDGE_SOURCE,
    Error,
    Event,
    Heartbeat,
    Kind,
    Label,
    RunEnded,
    RunStarted,
    Silence,
    Step,
)
from runreel.schemas.messages import Assembled, Flag
from runreel.schemas.readings import Reading

IMPORTED = FROM_TRANSCRIPT, FROM_TRACE, FROM_SPANS = (
    "it was imported from a transcript, which lacks the requests as they were sent",
    "it was imported from a trace, which lacks the requests as they were sent",
    "it is a trace, which can be read but lacks the exact requests that replay needs",
)
"""The values of `unreplayable` that leave a rebuilt replay open. Stored runs hold these words."""
_KEPT_REQUESTS = 8
_KEPT_BYTES = 128 << 20
_FALSE = ("false", "0", "0.0")
_draw: "Callable[[Trajectory], str] | None" = None


class Requests:
    """Rebuilds a run's requests from their deltas when asked, and caches the last few.

    Keeping all would take the square of the run's length.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps = {(step.source, step.seq): step for step in steps}
        self._recent: OrderedDict[tuple[str, int], bytes] = OrderedDict()
        self._broken: dict[tuple[str, int], str] = {}

    def of(self, step: Step) -> bytes | None:
        """The step's whole request. Raises BrokenDelta if a base is lost or wrong."""
        if step.delta is None:
            return step.request
        chain: list[Step] = []
        try:
            request = self._walk_back(step, chain)
            while chain:
                link = chain[-1]
                assert link.delta
                request = deltas.rebuild(request, link.request or b"", link.delta)
                chain.pop()
        except deltas.BrokenDelta as error:
            self._broken.update({(link.source, link.seq): str(error) for link in chain})
            raise
        self._recent[step.source, step.seq] = request
        while len(self._recent) > _KEPT_REQUESTS or (
            len(self._recent) > 1 and sum(map(len, self._recent.values())) > _KEPT_BYTES
        ):
            self._recent.popitem(last=False)
        return request

    def _walk_back(self, step: Step, chain: list[Step]) -> bytes:
        """Fills `chain` with the deltas to apply, last first, to the bytes that it returns."""
        while step.delta:
            key = step.source, step.seq
            if (known := self._recent.get(key)) is not None:
                return known
            if key in self._broken:
                raise deltas.BrokenDelta(self._broken[key])
            if len(chain) > len(self._steps):
                raise deltas.BrokenDelta("its bases form a cycle")
            chain.append(step)
            base = self._steps.get((step.source, step.delta.base))
            if base is None:
                raise deltas.BrokenDelta(f"its base, seq {step.delta.base}, is missing")
            step = base
        return step.request or b""


@dataclass(frozen=True)
class RecordedStep:
    """One model call, tool call or other recorded exchange of a run."""

    number: int
    """Its place in the run, from 1."""
    kind: Kind | Literal["span"]
    """A span of a trace that is neither a model call nor a tool call is a `span`."""
    event: Step = field(repr=False)
    """The step as it was sent."""
    _requests: Requests = field(repr=False, compare=False)
    _read: Callable[[int], Reading] = field(repr=False, compare=False)

    def __repr__(self) -> str:
        return f"<step {self.number}: {self.kind} {self.name}>"

    @property
    def name(self) -> str:
        """The tool's, model's or value's name, or what was called."""
        return self.event.name

    @property
    def request(self) -> bytes | None:
        """The whole request, byte for byte. Raises BrokenDelta if part of it was lost."""
        return self._requests.of(self.event)

    @property
    def response(self) -> bytes | None:
        """The answer as it was recorded. None if there was none."""
        return self.event.response

    @property
    def error(self) -> Error | None:
        """What the step raised or failed with. None if it did not."""
        return self.event.error

    @cached_property
    def reading(self) -> Reading:
        """Its text, model, tool calls and tokens, whichever provider's format it is in."""
        return self._read(self.number)

    @property
    def arguments(self) -> Any:
        """A tool's arguments by name. None for a step that has no typed values."""
        return _value(self.request) if self.event.format in ("value", "values") else None

    @property
    def result(self) -> Any:
        """What a tool or value returned; for a generator, the list of what it yielded."""
        if self.event.format == "values":
            return [_value(piece) for piece in self.event.response_pieces()]
        return _value(self.response) if self.event.format == "value" else None


@dataclass(frozen=True, repr=False)
class Trajectory:
    """One run: its events, the steps that they make, and the flags that rules gave it."""

    run_id: str
    """The run's id."""
    events: Sequence[Event]
    """Each event once, in a fixed order."""
    steps: Sequence[RecordedStep]
    """Its steps, in order."""
    flags: Mapping[str, Flag]
    """By the name of their rule."""
    score: float | None = None
    """How likely the service's learned detector, if it has one, finds it that the run failed."""

    def __repr__(self) -> str:
        flags = ", ".join(self.flags) or "no flags"
        return f"<Trajectory {self.run_id}: {self.status}, {len(self.steps)} steps, {flags}>"

    def _repr_html_(self) -> str | None:
        """What a notebook shows. None, until `draw_with` is called, makes it show the repr."""
        return _draw(self) if _draw else None

    def as_message(self) -> Assembled:
        """The run as the runs topic carries it."""
        return Assembled(self.run_id, self.events, list(self.flags.values()), self.score)

    @cached_property
    def started(self) -> RunStarted | None:
        """The run's first event. None if it has not arrived."""
        return next((event for event in self.events if isinstance(event, RunStarted)), None)

    @cached_property
    def ended(self) -> RunEnded | None:
        """The run's last event. None if it has not arrived."""
        return next((event for event in self.events if isinstance(event, RunEnded)), None)

    @cached_property
    def labels(self) -> dict[str, str]:
        """The latest value of each label, by its name. A judge's counts only if there is no other.

        Where it does, `NAME.judged_by` is added, with the judge's model.
        """
        labels = [event for event in self.events if isinstance(event, Label)]
        labels.sort(key=lambda label: (label.at_us or 0, label.source, label.seq))
        latest = {label.name: label for label in labels}
        return {name: label.value for name, label in latest.items()} | {
            f"{name}.judged_by": model.value
            for name, label in latest.items()
            if label.source.startswith(JUDGE_SOURCE)
            and (model := latest.get(f"{name}.judge.model"))
        }

    @cached_property
    def complete(self) -> bool:
        """Whether its start, its end and every step are here. A trace ends by falling silent."""
        if self.started is None:
            return False
        if self.ended is None:
            return self.started.open_ended and self.fell_silent
        return has_all_steps(self.ended, Counter([step.event.source for step in self.steps]))

    @cached_property
    def fell_silent(self) -> bool:
        """Whether the pipeline stopped waiting for more of the run."""
        return Silence in map(type, self.events)

    @property
    def service(self) -> str | None:
        """The service that made the run. None if its start has not arrived."""
        return self.started.service if self.started else None

    @property
    def forked_from(self) -> str | None:
        """The id of the run that this is a fork of. None if it is no fork."""
        return self.started.attributes.get("forked_from") if self.started else None

    @property
    def tags(self) -> Mapping[str, str]:
        """The tags that the run began with."""
        return self.started.tags if self.started else {}

    @property
    def input(self) -> Any:
        """What the agent was called with. None if that was not recorded."""
        return _value(self.started.input if self.started else None)

    @property
    def output(self) -> Any:
        """What the agent returned. None also if it raised or has not ended."""
        return _value(self.ended.output if self.ended else None)

    @property
    def error(self) -> Error | None:
        """What the agent raised. None if it returned or has not ended."""
        return self.ended.error if self.ended else None

    @property
    def status(self) -> Literal["ok", "error", "incomplete"]:
        """How the run ended. An `ok` run may still have `failed`, by a flag or a label."""
        if not self.complete:
            return "incomplete"
        return "error" if self.error else "ok"

    @property
    def failures(self) -> list[Flag]:
        """The flags whose severity is `failure`."""
        return [flag for flag in self.flags.values() if flag.severity == "failure"]

    @property
    def labelled_bad(self) -> bool:
        """Whether its `success` label is false or 0."""
        return self.labels.get("success", "").lower() in _FALSE

    @property
    def failed(self) -> bool:
        """Whether a flag or a label says that the run failed."""
        return bool(self.failures) or self.labelled_bad

    @property
    def uncaptured(self) -> list[Crossing] | None:
        """What the run did to the world, or read from it, that the recording does not hold.

        None if it was not watched, as an imported run or one from an older release was not.
        """
        return crossings.found_in(self.ended.attributes) if self.ended else None

    @cached_property
    def unreplayable(self) -> str | None:
        """Why the recording is not enough for an exact replay, if it is not."""
        return (self.started and self.started.inexact) or self.gap

    @property
    def imported(self) -> bool:
        """Whether it is a trace or transcript, whose answers a replay has to rebuild."""
        return self.unreplayable in IMPORTED

    @cached_property
    def gap(self) -> str | None:
        """As `unreplayable`, for a caller that supplies the input itself."""
        if self.started is None:
            return "its first event has not arrived"
        if self.ended is None:
            return "the run has not ended"
        if not self.complete:
            sent = sum(self.ended.step_counts.values())
            return f"only {len(self.steps)} of its {sent} steps have arrived"
        for step in self.steps:
            # A step inside a tool is not needed: the tool is answered as a whole.
            if step.event.inexact and step.event.parent_seq is None:
                return f"step {step.number} ({step.kind} {step.name}): {step.event.inexact}"
        return self.ended.inexact


def draw_with(draw: Callable[[Trajectory], str]) -> None:
    """Sets the function that gives any trajectory's HTML in a notebook, for the whole process."""
    global _draw
    _draw = draw


def has_all_steps(ended: RunEnded, arrived: Mapping[str, int]) -> bool:
    """Whether each source has sent as many steps as the end of the run counts for it."""
    return all(arrived.get(source, 0) >= count for source, count in ended.step_counts.items())


def in_order(events: Iterable[Event]) -> list[Event]:
    """The events that a run keeps: the first of each identity, whatever order they came in."""
    unique: dict[tuple[str, int], Event] = {}
    for event in events:
        if not isinstance(event, Heartbeat):
            unique.setdefault((event.source, event.seq), event)
    kept = [unique[key] for key in sorted(unique)]
    if {RunEnded, Silence} <= set(map(type, kept)):
        kept = [event for event in kept if not isinstance(event, Silence)]
    if not kept or kept[0].source == kept[-1].source:
        return kept
    # Within a source seq is the order, since a clock can step back. Sources interleave by time.
    latest: dict[str, int] = {}

    def moment(event: Event) -> int:
        at = event.started_us if isinstance(event, Step) else event.at_us
        latest[event.source] = max(latest.get(event.source, 0), at or 0)
        return latest[event.source]

    return sorted(kept, key=moment)


def _value(data: bytes | None) -> Any:
    return None if data is None else values.decode(data, strict=False)
