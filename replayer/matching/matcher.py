"""Finds the recorded step that answers a call: by content, then by lane and order. Pure."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from urllib.parse import urlsplit

import xxhash

from runreel.producers.redaction import credentials, event_redaction
from runreel.producers.redaction.redactor import Redactor
from runreel.producers.sdk.calls import Call
from runreel.replayer.matching import diffs, equality, meaning, tolerance
from runreel.replayer.results import Divergence
from runreel.schemas import deltas
from runreel.schemas.capture_kinds import is_read
from runreel.schemas.events import REDACTED
from runreel.schemas.trajectory import RecordedStep

DIFFERS = "the call differs from the recorded one"
_Index = defaultdict[Hashable, dict[int, RecordedStep]]
_HIDDEN = REDACTED.encode()
_TIMES = {1: "once", 2: "twice"}
_ORDINALS = {2: "second", 3: "third"}


class Matcher:
    """Gives each call the unused recorded step that equals it. Not thread-safe.

    It compares by bytes, then by meaning, and last with allowance for redaction and for edits to
    the `tolerated` parts of a model's request.
    """

    def __init__(
        self, steps: Iterable[RecordedStep], redactor: Redactor, tolerated: Collection[str] = ()
    ) -> None:
        self._redactor, self._tolerated = redactor, tolerated
        self.assumed: dict[int, list[str]] = {}
        """By number, what was overlooked so that a used step could answer."""
        # A step inside a tool is never asked for, because the tool does not run.
        # Reads of files and variables are found by `replayer/readings.py`.
        self.steps = [
            step for step in steps if step.event.parent_seq is None and not is_read(step.event)
        ]
        self.used: dict[int, RecordedStep] = {}
        """By number, in the order of use."""
        self._by_bytes: _Index = defaultdict(dict)
        self._by_meaning: dict[int, _Index] = {}
        for step in self.steps:
            # A delta carries its request's hash, so unchanged code needs no request rebuilt.
            delta = step.event.delta
            digest = delta.digest if delta else deltas.digest(step.event.request or b"")
            self._by_bytes[_target(step), digest][step.number] = step

    def take(self, call: Call, lane: str) -> RecordedStep | None:
        """Use up the first step that equals the call, preferring its lane. None if none does."""
        for equal in self._equal(call, lane):
            while equal and next(iter(equal)) in self.used:
                del equal[next(iter(equal))]
            free = (step for step in equal.values() if step.number not in self.used)
            first = next(free, None)
            if first is not None:
                if first.event.lane != lane:
                    first = next((step for step in free if step.event.lane == lane), first)
                self.used[first.number] = first
                return first
        return None

    def unused(self) -> list[RecordedStep]:
        """List the steps that no call has taken.

        The fetching of credentials does not count, since an agent with placeholder keys leaves it
        out.
        """
        return [step for step in self._left() if not _fetches_credentials(step)]

    def _left(self) -> list[RecordedStep]:
        return [step for step in self.steps if step.number not in self.used]

    def explain(self, call: Call, lane: str, site: str | None) -> Divergence:
        """Say why `take` found nothing, against the recorded step that comes nearest."""
        call = self._redacted(call)  # a diff is stored too
        name = f"{call.kind} {call.name}"
        unused = sorted(self._left(), key=lambda s: (_fetches_credentials(s), s.event.lane != lane))
        wanted = set(_meanings(call))
        similar = self._by_outline[meaning.outline(call)]
        spent = [s for s in self.used.values() if s.number in similar and _meaning(s) in wanted]
        if spent:
            times, use = len(spent), len(spent) + 1
            reason = (
                f"this call was recorded {_TIMES.get(times, f'{times} times')}, and this is "
                + (f"the {_ORDINALS[use]} use" if use in _ORDINALS else f"use number {use}")
            )
            return Divergence(spent[-1].number, f"{spent[-1].kind} {call.name}", site, reason)
        callees = [step for step in unused if _same_callee(step, call)]
        if alike := next(
            (s for s in callees if s.name == call.name), callees[0] if callees else None
        ):
            if self._tolerated and (untolerated := self._untolerated(alike, call, site)):
                return untolerated
            recorded = _call(alike)
            diff = diffs.lines(
                *(meaning.readable(each, alike.kind == "model") for each in (recorded, call))
            ) or diffs.lines(
                *((each.request or b"").decode(errors="replace") for each in (recorded, call))
            )
            return Divergence(alike.number, f"{alike.kind} {call.name}", site, DIFFERS, diff)
        if unused:
            diff = (f"- {unused[0].kind} {unused[0].name}", f"+ {name}")
            return Divergence(unused[0].number, name, site, "another call was recorded here", diff)
        return Divergence(None, name, site, "the recording ends before this call")

    def _equal(self, call: Call, lane: str) -> Iterator[dict[int, RecordedStep]]:
        digest = deltas.digest(call.request or b"")
        for target in _targets(call):
            yield self._by_bytes.get((target, digest), {})
        by_meaning = self._meanings_with(meaning.outline(call))
        for key in _meanings(call):
            yield by_meaning.get(key, {})
        calls = call, self._redacted(call)
        if self._tolerated:
            yield from self._tolerable(calls, lane)
        as_made, redacted = map(meaning.comparable, calls)
        outlines = set(map(meaning.outline, calls))
        # Each comparison rebuilds and parses a request, so the search ends at the first that fits.
        for step in self._free(lane):
            if _same_callee(step, call) and _same_host(step, call):
                asked = _call(step)
                if meaning.outline(asked) not in outlines and _HIDDEN not in (asked.request or b""):
                    continue
                recorded = meaning.comparable(asked)
                if equality.fits_either(recorded, as_made, redacted):
                    yield {step.number: step}

    def _tolerable(self, calls: tuple[Call, Call], lane: str) -> Iterator[dict[int, RecordedStep]]:
        """Yield the unused model steps that differ only in tolerated parts, noting in which.

        `calls` are the call as it was made, and redacted.
        """
        as_made, redacted = map(tolerance.split, calls)
        if not (as_made and redacted):
            return
        kept = as_made.without(self._tolerated), redacted.without(self._tolerated)
        for step in self._free(lane):
            old = tolerance.split(_call(step)) if step.kind == "model" else None
            if not (old and equality.fits_either(old.without(self._tolerated), *kept)):
                continue
            if not tolerance.withdrawn(step.reading.tool_calls, old, as_made):
                self.assumed[step.number] = list(_edits(old, as_made, redacted))
                yield {step.number: step}

    def _untolerated(self, step: RecordedStep, call: Call, site: str | None) -> Divergence | None:
        """Explain a model call without its tolerated edits, which would crowd out the cause."""
        old, new = (tolerance.split(each) for each in (_call(step), call))
        if not (old and new):
            return None
        diff = diffs.lines(old.without(self._tolerated), new.without(self._tolerated))
        reason = DIFFERS
        if name := tolerance.withdrawn(step.reading.tool_calls, old, new):
            reason = f"the recorded answer calls {name}, which is no longer offered"
        return Divergence(step.number, f"{step.kind} {call.name}", site, reason, diff)

    def _free(self, lane: str) -> Iterator[RecordedStep]:
        """The unused steps, the lane's own first."""
        yield from self._unused_of(self._by_lane[lane])
        yield from (step for step in self._unused_of(self._in_order) if step.event.lane != lane)

    def _unused_of(self, steps: OrderedDict[int, RecordedStep]) -> Iterator[RecordedStep]:
        """Yield the unused steps, first dropping the used ones in front, to pass each only once."""
        while steps and next(iter(steps)) in self.used:
            steps.popitem(last=False)
        return (step for step in steps.values() if step.number not in self.used)

    @cached_property
    def _in_order(self) -> OrderedDict[int, RecordedStep]:
        return OrderedDict((step.number, step) for step in self.steps)

    @cached_property
    def _by_lane(self) -> defaultdict[str, OrderedDict[int, RecordedStep]]:
        index = defaultdict[str, OrderedDict[int, RecordedStep]](OrderedDict)
        for step in self.steps:
            index[step.event.lane][step.number] = step
        return index

    def _redacted(self, call: Call) -> Call:
        """Redact a call as it would have been when recorded."""
        try:
            http = call.http and replace(call.http, url=self._redactor.url(call.http.url))
            return call._replace(
                request=event_redaction.body(call.request, self._redactor), http=http
            )
        except Exception:  # the user's own function
            return call

    def _meanings_with(self, outline: int) -> _Index:
        """Index by meaning only the steps that have this outline.

        Parsing every request of a growing conversation would take the square of its length.
        """
        if outline not in self._by_meaning:
            index: _Index = defaultdict(dict)
            for step in self._by_outline[outline].values():
                index[_meaning(step)][step.number] = step
            self._by_meaning[outline] = index
        return self._by_meaning[outline]

    @cached_property
    def _by_outline(self) -> _Index:
        index: _Index = defaultdict(dict)
        for step in self.steps:
            index[meaning.outline(_call(step))][step.number] = step
        return index


def _call(step: RecordedStep) -> Call:
    return Call(step.event.kind, step.name, step.request, step.event.http)


def _edits(old: tolerance.Request, *new: tolerance.Request) -> Iterator[str]:
    """Say which parts of a request have changed. `new` is as it was made, and redacted."""
    for part in tolerance.PARTS:
        sides = [each.parts[part] for each in (old, *new)]
        fields = [
            field
            for field in sorted(sides[0] | sides[-1])
            if not equality.fits_either(*([side[field]] if field in side else [] for side in sides))
        ]
        if fields:
            yield f"{part} changed" + f" ({', '.join(fields)})" * (part == tolerance.PARAMETERS)


def _fetches_credentials(step: RecordedStep) -> bool:
    http = step.event.http
    return bool(
        http
        and _HIDDEN in (step.event.response or b"")
        and credentials.issues_credentials(urlsplit(http.url).hostname or "")
    )


def _target(step: RecordedStep) -> Hashable:
    call = Call(step.event.kind, step.name, None, step.event.http)
    return meaning.target(call, any_host=step.kind == "model")


def _targets(call: Call) -> Iterator[Hashable]:
    yield meaning.target(call, any_host=call.http is not None)
    if call.http:
        yield meaning.target(call, any_host=False)


def _meaning(step: RecordedStep) -> Hashable:
    return _target(step), _digest(meaning.content(_call(step)))


def _meanings(call: Call) -> list[Hashable]:
    digest = _digest(meaning.content(call))
    return [(target, digest) for target in _targets(call)]


def _digest(content: Hashable) -> bytes:
    """Hash a call's content, since keeping the contents would take the square of a run's length."""
    return xxhash.xxh3_128_digest(content if isinstance(content, bytes) else str(content).encode())


def _same_host(step: RecordedStep, call: Call) -> bool:
    if not (call.http and step.event.http) or step.kind == "model":
        return True
    return meaning.host(step.event.http.url) == meaning.host(call.http.url)


def _same_callee(step: RecordedStep, call: Call) -> bool:
    if call.http and step.event.http:
        same_path = step.name.partition("/")[2] == call.name.partition("/")[2]
        return same_path or step.name.partition("/")[0] == call.name.partition("/")[0]
    return (step.event.kind, step.name) == (call.kind, call.name)
