"""Reads, out of each step's raw bytes, its usage and the text that it added to the run."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from runreel.producers.otlp import roles
from runreel.schemas import values
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Step, Usage, clean
from runreel.schemas.providers import dialect_of
from runreel.schemas.providers.calls import Dialect, parse
from runreel.schemas.providers.prices import cost_usd
from runreel.schemas.readings import ChatMessage, Reading
from runreel.schemas.trajectory import Requests, Trajectory
from runreel.stream.spans import conventions
from runreel.stream.trajectories.prompts import UNREADABLE, Conversation
from runreel.stream.trajectories.tool_errors import is_pause, returned_error

T = TypeVar("T")
MAX_TEXT = 100_000  # characters; longer text is cut and says so, and the event keeps it all
_MAX_USAGE = 1 << 40
_BLANK = Reading()
_FILTERED = (
    *("content_filter", "content_filtered", "guardrail_intervened", "refusal"),
    *("SAFETY", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII", "IMAGE_SAFETY", "RECITATION"),
)


class Readings:
    """Reads a run's steps when one is first asked for. No content can make that raise."""

    def __init__(self, steps: Sequence[Step], requests: Requests) -> None:
        self._steps, self._requests = steps, requests

    def of(self, number: int) -> Reading:
        return self._all[number - 1]

    @cached_property
    def _all(self) -> list[Reading]:
        conversation = Conversation(self._requests)
        return [_read(step, self._requests, conversation) for step in self._steps]


def read_steps(run: Trajectory, prices: Mapping[str, str] | None = None) -> list[Reading]:
    """One for each step, with its cost."""
    return [_priced(step.reading, step.event, prices or {}) for step in run.steps]


def total(readings: Iterable[Reading], field: str) -> Any:
    """The sum of a field of Usage over the steps that know it, or None if none does.

    A cost is unknown as soon as one step that used tokens has no price.
    """
    known = [getattr(reading.usage, field) for reading in readings if reading.usage]
    if field == "cost_usd" and None in known:
        return None
    known = [number for number in known if number is not None]
    return sum(known) if known else None


def shortened(text: str | None) -> str | None:
    if text is not None and len(text) > MAX_TEXT:
        text = f"{text[:MAX_TEXT]}… [{len(text) - MAX_TEXT:,} more characters]"
    return text and clean(text)


def _priced(reading: Reading, step: Step, prices: Mapping[str, str]) -> Reading:
    usage = reading.usage
    if not (usage and reading.model) or usage.cost_usd is not None:
        return reading
    cost = cost_usd(usage, reading.model, step, prices)
    return _like(reading, {"usage": _like(usage, {"cost_usd": cost})})


def _like(original: T, changes: dict[str, Any]) -> T:
    """As dataclasses.replace, which would take a quarter of the time that a step is read in."""
    copy = object.__new__(type(original))
    object.__setattr__(copy, "__dict__", vars(original) | changes)
    return copy


def _read(event: Step, requests: Requests, conversation: Conversation) -> Reading:
    fields: dict[str, Any]
    try:
        dialect = dialect_of(event, lambda: requests.of(event) or b"")
        fields = (dialect and _model_call(dialect, event, conversation)) or {}
        if not fields:
            fields["input"], fields["output"] = _plain(event, requests.of(event))
        if event.format == "value" and fields["output"] is not None:
            conversation.shown(fields["output"])
    except BrokenDelta as error:
        fields = {"input": f"[the request cannot be rebuilt: {error}]"}
        fields["output"] = _body_text(event.response)
    if event.usage:
        fields["usage"] = _plausible(event.usage)
    if event.kind == "model" and event.attributes:
        fields["model"] = fields.get("model") or roles.model(event.attributes)
        fields["usage"] = fields.get("usage") or conventions.usage(event.attributes)
    fields["input"], fields["output"] = shortened(fields["input"]), shortened(fields["output"])
    fields["error"] = shortened(_error(event, fields.get("error")))
    return _like(_BLANK, fields)


def _error(event: Step, in_reply: str | None) -> str | None:
    if event.error and not is_pause(event.error):
        return str(event.error)
    error = returned_error(event) if event.kind == "tool" else in_reply
    if event.http and (event.http.status or 0) >= 400:
        return f"HTTP {event.http.status}" + (f": {error}" if error else "")
    return error or None


def _plausible(usage: Usage) -> Usage:
    """A negative, endless or absurd number is unknown, or it would spoil or overflow every sum."""
    known = {name: n for name, n in vars(usage).items() if n is not None and 0 <= n < _MAX_USAGE}
    return Usage(**known)


def _plain(event: Step, request: bytes | None) -> tuple[str | None, str | None]:
    if event.format == "values":
        return values.text(request), values.text(b"[%b]" % b",".join(event.response_pieces()))
    if event.format == "value":
        return _value_text(request), _value_text(event.response)
    return _body_text(request), _body_text(event.response)


def _value_text(data: bytes | None) -> str | None:
    text = parse(data) if data and data.startswith(b'"') else None
    return clean(text) if text else values.text(data)


def _body_text(body: bytes | None) -> str | None:
    try:
        return None if body is None else body.decode()
    except UnicodeDecodeError:
        return f"[{len(body or b''):,} bytes]"


def _model_call(dialect: Dialect, event: Step, conversation: Conversation) -> dict[str, Any] | None:
    try:
        prompt, new = conversation.prompt(event, dialect)
        reply = dialect.read_reply(prompt.request, event)
        added = [m for raw in new for m in dialect.read_message(raw) if not conversation.echoes(m)]
    except BrokenDelta:
        raise
    except UNREADABLE:
        return None
    message = reply.message
    calls = message.tool_calls if message else ()
    if message:
        conversation.shown(message)
        if calls and (message.text or calls[1:]):  # some APIs take a reply back in its parts
            for call in calls:
                conversation.shown(ChatMessage("assistant", "", (call,)))
        if calls:
            conversation.shown(ChatMessage("assistant", message.text))
    return {
        "input": "\n".join([f"{each.role}: {_text(each)}" for each in added]) or None,
        "output": _text(message) if message else _body_text(event.response),
        "error": reply.error,
        "model": clean(str(reply.model)) if reply.model else None,
        "finish_reason": clean(str(reply.finish_reason)) if reply.finish_reason else None,
        "tool_calls": calls,
        "usage": reply.usage or None,
        "added": tuple(added),
        "answer": message.text if message else "" if reply.finish_reason else None,
        "refused": reply.refused or reply.finish_reason in _FILTERED,
        "offered": conversation.offered(prompt) if calls else None,
    }


def _text(message: ChatMessage) -> str:
    if not message.tool_calls:
        return message.text
    calls = [f"→ {call.name}({call.arguments})" for call in message.tool_calls]
    return "\n".join(filter(None, [message.text, *calls]))
