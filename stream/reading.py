"""Reads, out of each step's raw bytes, its usage and the text that it added to the run."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from runreel.schemas import values
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Step, Usage, clean
from runreel.schemas.readings import ChatMessage, Reading
from runreel.schemas.trajectory import Requests, Trajectory
from runreel.stream import spans
from runreel.stream.dialects import dialect_of
from runreel.stream.dialects.calls import Dialect, parse
from runreel.stream.prices import cost_usd
from runreel.stream.tool_errors import is_pause, returned_error

MAX_TEXT = 100_000  # characters; longer text is cut and says so, and the event keeps it all
_MAX_USAGE = 1 << 40
_UNREADABLE = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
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
        conversation = _Conversation()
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
    return replace(reading, usage=replace(usage, cost_usd=cost))


def _read(event: Step, requests: Requests, conversation: "_Conversation") -> Reading:
    try:
        request = requests.of(event)
    except BrokenDelta as error:
        reading = Reading(f"[the request cannot be rebuilt: {error}]", _body_text(event.response))
    else:
        dialect = dialect_of(event, lambda: request or b"")
        reading = (dialect and _model_call(dialect, event, request, conversation)) or _plain(
            event, request
        )
        if event.format == "value" and reading.output is not None:
            conversation.shown(reading.output)
    if event.kind == "model" and event.attributes and not reading.usage:
        reading = replace(
            reading, model=reading.model or spans.model(event), usage=spans.usage(event)
        )
    status = event.http.status if event.http else None
    http_error = f"HTTP {status}" if status and status >= 400 else None
    errors = [http_error, returned_error(event) if event.kind == "tool" else reading.error]
    if event.error and not is_pause(event.error):
        errors = [str(event.error)]
    return replace(
        reading,
        input=shortened(reading.input),
        output=shortened(reading.output),
        error=shortened(": ".join(filter(None, errors)) or None),
        usage=_plausible(event.usage) if event.usage else reading.usage,
    )


def _plausible(usage: Usage) -> Usage:
    """A negative, endless or absurd number is unknown, or it would spoil or overflow every sum."""
    known = {name: n for name, n in vars(usage).items() if n is not None and 0 <= n < _MAX_USAGE}
    return Usage(**known)


def _plain(event: Step, request: bytes | None) -> Reading:
    if event.format == "values":
        items = b"[" + b",".join(event.response_pieces()) + b"]"
        return Reading(values.text(request), values.text(items))
    if event.format == "value":
        return Reading(values.text(request), values.text(event.response))
    return Reading(_body_text(request), _body_text(event.response))


def _body_text(body: bytes | None) -> str | None:
    try:
        return None if body is None else body.decode()
    except UnicodeDecodeError:
        return f"[{len(body or b''):,} bytes]"


def _model_call(
    dialect: Dialect, event: Step, body: bytes | None, conversation: "_Conversation"
) -> Reading | None:
    request = parse(body)
    try:
        reply = dialect.read_reply(request, event)
        added = [
            message
            for raw in conversation.new(dialect.prompt(request))
            for message in dialect.read_message(raw)
            if not conversation.echoes(message)
        ]
    except _UNREADABLE:
        return None
    calls = reply.message.tool_calls if reply.message else ()
    if reply.message:
        conversation.shown(reply.message)
        if reply.message.tool_calls:  # some APIs take a reply back in its parts
            conversation.shown(ChatMessage("assistant", reply.message.text))
            for call in reply.message.tool_calls:
                conversation.shown(ChatMessage("assistant", "", (call,)))
    return Reading(
        input="\n".join(f"{message.role}: {_text(message)}" for message in added) or None,
        output=_text(reply.message) if reply.message else _body_text(event.response),
        error=reply.error,
        model=clean(str(reply.model)) if reply.model else None,
        finish_reason=clean(str(reply.finish_reason)) if reply.finish_reason else None,
        tool_calls=calls,
        usage=reply.usage or None,
        added=tuple(added),
        answer=reply.message.text if reply.message else "" if reply.finish_reason else None,
        refused=reply.refused or reply.finish_reason in _FILTERED,
        offered=conversation.offered(dialect, request) if calls else None,
    )


def _text(message: ChatMessage) -> str:
    calls = [f"→ {call.name}({call.arguments})" for call in message.tool_calls]
    return "\n".join(filter(None, [message.text, *calls]))


class _Conversation:
    """Knows what earlier steps have shown, since every prompt repeats it."""

    def __init__(self) -> None:
        self._previous: list[Any] = []
        self._sent: set[int] = set()
        self._shown: Counter[Hashable] = Counter()
        self._tools: dict[str, Any] = {}

    def offered(self, dialect: Dialect, request: Any) -> dict[str, Any] | None:
        """One copy serves every step that declares the same tools."""
        try:
            if (tools := dialect.tools(request)) != self._tools:
                self._tools = tools
        except _UNREADABLE:
            return None
        return self._tools or None

    def new(self, messages: list[Any]) -> Iterator[Any]:
        previous, self._previous = self._previous, messages
        continues = messages[: len(previous)] == previous
        for message in messages[len(previous) :] if continues else messages:
            key = hash(json.dumps(message))
            if continues or key not in self._sent:
                yield message
            self._sent.add(key)

    def shown(self, output: str | ChatMessage) -> None:
        self._shown[_gist(output)] += 1

    def echoes(self, message: ChatMessage) -> bool:
        """Whether the message only hands the model an earlier step's output."""
        key = _gist(message if message.role == "assistant" else message.text)
        if self._shown[key] == 0:
            return False
        self._shown[key] -= 1
        return True


def _gist(content: str | ChatMessage) -> Hashable:
    if isinstance(content, ChatMessage):
        return content.text, tuple((c.name, _gist(c.arguments)) for c in content.tool_calls)
    parsed = parse(content) if content[:1] in "[{" else None
    return content if parsed is None else repr(parsed)
