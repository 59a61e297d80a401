"""One run as plain data for the page that draws it. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from runreel.schemas import values
from runreel.schemas.capture_kinds import is_background
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Error, RunStarted, clean
from runreel.schemas.readings import ChatMessage, Reading
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.stream.spans.steps import SpanStep
from runreel.stream.trajectories.readings import MAX_TEXT, plain_texts, total
from runreel.viewer import background, images

Data = dict[str, Any]
_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "reasoning_tokens", "cost_usd")
_TEXT_A_RUN, _LEAST_TEXT, _RAW_BYTES = 3_000_000, 240, 2 << 20
_BRIEF_STEPS, _BRIEF_BYTES, _NEW_IMAGE_BYTES = 1000, 48 << 20, 1024
_WHOLE_TEXT, _STEPS_AT_ONCE, _LATER_TEXT = 2_000_000, 100, 3000
_TOO_SHORT_TO_CUT = 40  # and to hold an image
_SAYS_CUT = re.compile(r"… \[[\d,]+ more [\w, ]+\]$|^\[[\d,]+ earlier characters\] …")
_CUT = re.compile(
    r"… \[(?:(?P<characters>[\d,]{1,20}) more characters|(?P<rows>[\d,]+ more rows?))\]$"
)


def is_brief(run: Trajectory) -> bool:
    """Whether every prompt can be read while someone waits. Each repeats those before it."""
    events = [step.event for step in run.steps]
    size = sum(e.delta.size if e.delta else len(e.request or b"") for e in events)
    return len(events) <= _BRIEF_STEPS and size <= _BRIEF_BYTES


@dataclass(frozen=True)
class Drawing:
    """A run with a reading of each step, which gives the data that its page draws."""

    run: Trajectory
    readings: Sequence[Reading]
    known: Mapping[str, Any] = field(default_factory=dict)
    """What only the warehouse knows. It overrides what the events say."""
    inner: Mapping[str, list[Data]] = field(default_factory=dict)
    """The first steps of sub-agents, by their run's id."""
    inner_counts: Mapping[str, int] = field(default_factory=dict)
    """How many steps each stored sub-agent has, by its run's id."""

    def summary(self) -> Data:
        """The run without its steps. Times are microseconds since 1970."""
        run, ended = self.run, self.run.ended
        crossings = run.uncaptured or ()
        started = run.started or RunStarted(source="", service="")
        return {
            "run_id": run.run_id,
            "service": run.service,
            "version": started.version,
            "agent": started.agent,
            "conversation_id": started.conversation_id,
            "parent_run_id": started.parent_run_id,
            "forked_from": run.forked_from,
            "started": started.at_us,
            "ended": ended.at_us if ended else None,
            "status": run.status,
            "failed": run.failed,
            "flag_details": [vars(flag) for flag in run.flags.values()],
            "score": run.score,
            "tags": dict(run.tags),
            "labels": run.labels,
            "step_count": len(run.steps),
            "unreplayable": run.unreplayable,
            "uncaptured": [str(crossing) for crossing in crossings],
            "remedies": [crossing.remedy for crossing in crossings],
            **self.ends(MAX_TEXT),
            **{name: total(self.readings, name) for name in _USAGE},
            **self.known,
        }

    def ends(self, limit: int = _WHOLE_TEXT) -> Data:
        """What the run was given and what came of it, with each text cut at `limit`."""
        started, ended, error = self.run.started, self.run.ended, self.run.error
        return {
            "input": clipped(values.text(started.input if started else None), limit),
            "output": clipped(values.text(ended.output if ended else None), limit),
            "error": clipped(str(error), limit) if error else None,
            "traceback": _traceback(error, limit),
        }

    def whole(self, background_later: bool = False) -> Data:
        """The run and its steps. The longer the run, the less of each text; `detail` has more.

        With `background_later`, background steps have no `parts`, which `parts` then gives.
        """
        limit = min(max(_TEXT_A_RUN // (2 * len(self.readings) + 1), _LEAST_TEXT), MAX_TEXT)
        output = self.run.ended.output if self.run.ended else None
        return self.summary() | {
            "steps": [self.step(step.number, limit, background_later) for step in self.run.steps],
            "input_images": list(self._input_images.values()),
            "output_images": list(images.find(output).values()),
        }

    def parts(self, first: int) -> list[list[Data]]:
        """The `parts` of each of a hundred steps, from this number on."""
        steps = self.run.steps[first - 1 : first - 1 + _STEPS_AT_ONCE]
        return [self.step(step.number, _LATER_TEXT)["parts"] for step in steps]

    def step(self, number: int, limit: int, background_later: bool = False) -> Data:
        """One step, with its texts cut at `limit`. What is unknown or usual is left out."""
        step, reading = self.run.steps[number - 1], self.readings[number - 1]
        event, in_background = step.event, is_background(step.event)
        if limit > MAX_TEXT:  # where a reading is cut
            reading = _uncut(step, reading)
        is_later, told = in_background and background_later, None
        if in_background:
            told = background.described(step, self._commands.get(number), 0 if is_later else limit)
        child = event.attributes.get("child_run_id")
        # SDKs hang up on a stream as soon as they see its last event.
        finished = event.ending == "finished" or (
            event.ending == "cut_short" and reading.finish_reason
        )
        data = {
            "number": number,
            "kind": step.kind,
            "name": clipped(reading.model or step.name, 200),
            "background": in_background or None,
            "title": told and told.title and clean(told.title),
            "trouble": told and clipped(told.trouble, 200),
            "lane": event.lane,
            "parent": self._numbers.get((event.parent_source or event.source, event.parent_seq)),
            "started": event.started_us,
            "ended": event.ended_us,
            "ending": None if finished else event.ending.replace("_", " "),
            "finish_reason": clipped(reading.finish_reason, 40),
            "error": clipped(reading.error, limit),
            "inexact": clipped(event.inexact, 400),
            "parts": None
            if is_later
            else [_part(*each, limit) for each in _parts(step, reading, told)],
            "images": self._new_images.get(number),
        }
        if child:
            inner, count = self.inner.get(child), self.inner_counts.get(child)
            data |= {"child": child, "inner": inner, "inner_count": count}
        if reading.usage:
            data |= {name: getattr(reading.usage, name) for name in _USAGE}
        return {key: value for key, value in data.items() if value is not None}

    def detail(self, number: int) -> Data:
        """The step with far more of its text, its images, and its raw request and response."""
        step = self.run.steps[number - 1]
        http, request = step.event.http, _request(step)
        attributes = step.attributes if isinstance(step, SpanStep) else step.event.attributes
        return {
            "step": self.step(number, _WHOLE_TEXT),
            "request": _raw(request),
            "response": _raw(step.response),
            "http": http and f"{http.method} {http.url} → {http.status or 'no answer'}",
            "headers": http.header_pairs if http else [],
            "attributes": [[clean(k), clipped(str(v), MAX_TEXT)] for k, v in attributes.items()],
            "traceback": _traceback(step.error, _WHOLE_TEXT),
            "images": self.images(number),
        }

    def images(self, number: int) -> list[str]:
        """Those that first appear in this step."""
        step, keys = self.run.steps[number - 1], self._new_images.get(number, ())
        found = images.find(_request(step)) | images.find(step.response) if keys else {}
        return [found[key] for key in keys]

    @cached_property
    def _commands(self) -> dict[int, str]:
        return background.commands_of(self.run.steps)

    @cached_property
    def _numbers(self) -> dict[tuple[str, int | None], int]:
        return {(step.event.source, step.event.seq): step.number for step in self.run.steps}

    @cached_property
    def _input_images(self) -> dict[str, str]:
        return images.find(self.run.started.input if self.run.started else None)

    @cached_property
    def _new_images(self) -> dict[int, list[str]]:
        brief, new = is_brief(self.run), {}
        seen = set(self._input_images)
        for step in self.run.steps:
            event = step.event
            # A request that adds little to an earlier one is not worth rebuilding.
            worth = brief or not event.delta or len(event.request or b"") >= _NEW_IMAGE_BYTES
            found = images.find(_request(step) if worth else None) | images.find(step.response)
            if keys := [key for key in found if key not in seen]:
                new[step.number] = keys
                seen.update(keys)
        return new


def clipped(text: str | None, limit: int) -> str | None:
    """The text with its images only named, cut at `limit` with a count of what is left out."""
    if text is None or (len(text) < _TOO_SHORT_TO_CUT <= limit and text.isascii()):
        return text
    text = images.named(text)
    if len(text) <= limit:
        return clean(text)
    more, rows = len(text) - limit, ""
    if earlier := _earlier_cut(text):
        more = earlier.start() - limit
        if more <= 0:
            return clean(text)
        more += int((earlier["characters"] or "0").replace(",", "") or 0)
        rows = f", and {earlier['rows']}" if earlier["rows"] else ""
    return clean(f"{text[:limit]}… [{more:,} more characters{rows}]")


def is_cut(text: str | None) -> bool:
    """Whether a text of a drawing says that some of it was left out."""
    return bool(text and (_SAYS_CUT.search(text[-80:]) or _SAYS_CUT.match(text)))


def _earlier_cut(text: str | None) -> re.Match[str] | None:
    """What ends a text that a reading or a table has cut already."""
    return _CUT.search(text, max(len(text) - 50, 0)) if text and text[-1] == "]" else None


def _uncut(step: RecordedStep, reading: Reading) -> Reading:
    """The reading with what it cut off, as far as the step holds that as plain text."""
    if step.error and _earlier_cut(reading.error):
        reading = replace(reading, error=str(step.error))
    if step.kind == "model" or not (_earlier_cut(reading.input) or _earlier_cut(reading.output)):
        return reading
    given, answered = plain_texts(step.event, _request(step))
    return replace(reading, input=given, output=answered)


def _part(role: str, name: str | None, text: str, limit: int) -> Data:
    part = {"role": clipped(role, 40), "text": clipped(text, limit)}
    return part if name is None else part | {"name": clipped(name, 200)}


def _parts(
    step: RecordedStep, reading: Reading, told: background.Described | None
) -> list[tuple[str, str | None, str]]:
    """Who said what, in order: the role, a tool's name, and the text."""
    if told:
        return [(role, None, text) for role, text in told.parts]
    if reading.added or reading.answer is not None:
        reply = ChatMessage("assistant", reading.answer or "", reading.tool_calls)
        parts: list[tuple[str, str | None, str]] = []
        for message in (*reading.added, reply):
            parts += [(message.role, None, message.text)] if message.text else []
            parts += [("calls", call.name, call.arguments) for call in message.tool_calls]
        unread = reading.answer is None and reading.output
        return [*parts, ("response", None, unread)] if unread else parts
    roles = {
        "model": ("prompt", "assistant"),
        "tool": ("arguments", "result"),
        "http": ("request", "response"),
        "value": ("input", "user" if step.name == "user" else "value"),
    }.get(step.kind, ("input", "output"))
    texts = zip(roles, (reading.input or None, reading.output), strict=True)
    return [(role, None, text) for role, text in texts if text is not None]


def _request(step: RecordedStep) -> bytes | None:
    try:
        return step.request
    except BrokenDelta as error:
        return f"[the request cannot be rebuilt: {error}]".encode()


def _raw(body: bytes | None) -> Data | None:
    if body is None:
        return None
    text = body[:_RAW_BYTES].decode(errors="backslashreplace")
    return {"text": text, "bytes": len(body), "cut": len(body) > _RAW_BYTES}


def _traceback(error: Error | None, limit: int) -> str | None:
    """Its end says the most, so its beginning is what is cut."""
    if not (error and error.traceback):
        return None
    more = len(error.traceback) - limit
    return (f"[{more:,} earlier characters] …" if more > 0 else "") + error.traceback[-limit:]
