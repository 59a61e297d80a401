"""Reads, out of each step's raw bytes, its usage and the text that it added to the run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from runreel.producers.otlp import roles
from runreel.schemas import providers, values
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Step, clean
from runreel.schemas.providers import messages, usage
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.prices import cost_usd
from runreel.schemas.providers.provider import UNREADABLE, Provider, Reply, pick
from runreel.schemas.readings import ChatMessage, Reading
from runreel.schemas.trajectory import Requests, Trajectory
from runreel.stream.trajectories import span_usage
from runreel.stream.trajectories.prompts import Conversation
from runreel.stream.trajectories.tool_errors import is_pause, returned_error

T = TypeVar("T")
MAX_TEXT = 100_000  # characters; longer text is cut and says so, and the event keeps it all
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
        """The reading of the step with this number, from 1. It has no cost yet."""
        return self._all[number - 1]

    @cached_property
    def _all(self) -> list[Reading]:
        conversation, polls = Conversation(self._requests), _Polls(self._steps)
        read = [_read(step, self._requests, conversation, polls) for step in self._steps]
        if holder := _holder_of_totals(self._steps):
            pairs = zip(read, self._steps, strict=True)
            return [_changed(r, {"unmetered": False, "is_total": s is holder}) for r, s in pairs]
        return read


class _Polls:
    """Finds the requests that fetched a reply which the server made in the background."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._by_id: dict[Provider, defaultdict[str, list[Step]]] = {}

    def of(self, provider: Provider, reply_id: str) -> list[Step]:
        """Those that were answered, in their order."""
        if provider not in self._by_id:
            by_id = self._by_id[provider] = defaultdict(list)
            for step in self._steps:
                if not (provider.polling_path and step.http and step.http.status == 200):
                    continue
                if found := provider.polling_path.search(providers.path_of(step.http.url)):
                    by_id[found["id"]].append(step)
        return self._by_id[provider][reply_id]


def read_steps(run: Trajectory, prices: Mapping[str, str] | None = None) -> list[Reading]:
    """A reading for each step, with its cost. `prices` are the user's own."""
    return [_priced(step.reading, step.event, prices or {}) for step in run.steps]


def total(readings: Iterable[Reading], field: str) -> Any:
    """The sum of a field of Usage over the steps that know it, or None if none does.

    A partial sum is no total, so it is also None if a model call did not report its tokens, or for
    a cost, if a step that used tokens has no price.
    """
    known = []
    for reading in readings:
        if (number := getattr(reading.usage, field, None)) is not None:
            known.append(number)
        elif reading.unmetered or (reading.usage and field == "cost_usd"):
            return None
    return sum(known) if known else None


def shortened(text: str | None) -> str | None:
    """The text as a column holds it: valid UTF-8, and cut at MAX_TEXT."""
    if text is not None and len(text) > MAX_TEXT:
        text = f"{text[:MAX_TEXT]}… [{len(text) - MAX_TEXT:,} more characters]"
    return text and clean(text)


def _priced(reading: Reading, step: Step, prices: Mapping[str, str]) -> Reading:
    used = reading.usage
    if not (used and reading.model) or used.cost_usd is not None:
        return reading
    cost = cost_usd(used, reading.model, step, prices)
    return _changed(reading, {"usage": _changed(used, {"cost_usd": cost})})


def _changed(original: T, changes: dict[str, Any]) -> T:
    """As dataclasses.replace, which would take a quarter of the time that a step is read in."""
    copy = object.__new__(type(original))
    object.__setattr__(copy, "__dict__", vars(original) | changes)
    return copy


def _read(event: Step, requests: Requests, conversation: Conversation, polls: _Polls) -> Reading:
    fields: dict[str, Any]
    provider = None
    try:
        provider = providers.provider_of(event, lambda: requests.of(event) or b"")
        fields = (provider and _model_call(provider, event, conversation, polls)) or {}
        if not fields:
            fields["input"], fields["output"] = plain_texts(event, requests.of(event))
        if event.format == "value" and fields["output"] is not None:
            conversation.shown(fields["output"])
    except BrokenDelta as error:
        fields = {"input": f"[the request cannot be rebuilt: {error}]"}
        fields["output"] = _body_text(event.response)
    if event.usage:
        fields["usage"] = usage.restored(event.usage, event.attributes)
    if event.kind == "model" and event.attributes:
        fields["model"] = fields.get("model") or roles.model(event.attributes)
        fields["usage"] = fields.get("usage") or span_usage.read(event.attributes)
    fields["input"], fields["output"] = shortened(fields["input"]), shortened(fields["output"])
    failure = _error(event, fields.get("error"))
    fields["error"] = failure and shortened(failure)
    if provider or event.kind == "model":
        # A span or a file keeps a request for embeddings as it does any other.
        if (provider and provider.embeds) or "embed" in (fields.get("model") or ""):
            fields["embedding"] = True
            if (used := fields.get("usage")) and used.output_tokens is None:
                fields["usage"] = _changed(used, {"output_tokens": 0})
        fields["unmetered"] = _is_unmetered(event, fields)
    return _changed(_BLANK, fields)


def _is_unmetered(event: Step, fields: Mapping[str, Any]) -> bool:
    """A call that failed before any answer is free, unless the client only gave up waiting."""
    if used := fields.get("usage"):
        return used.input_tokens is None or used.output_tokens is None
    if event.http and event.http.status:
        return event.http.status < 400
    kind = event.error.type if event.error else ""
    gave_up = "Timeout" in kind and "Connect" not in kind
    return gave_up or not fields["error"] or bool(fields.get("answer"))


def _holder_of_totals(steps: Sequence[Step]) -> Step | None:
    """The last reply of a transcript, if the only counts are there and so are of the whole run."""
    replies = [step for step in steps if step.kind == "model"]
    if len(replies) < 2 or not replies[-1].usage or any(step.usage for step in replies[:-1]):
        return None
    last = replies[-1]
    return last if last.source == "import" or usage.IS_TOTAL in last.attributes else None


def _error(event: Step, in_reply: str | None) -> str | None:
    if event.error and not is_pause(event.error):
        return str(event.error)
    error = returned_error(event) if event.kind == "tool" else in_reply
    if event.http and (event.http.status or 0) >= 400:
        return f"HTTP {event.http.status}" + (f": {error}" if error else "")
    return error or None


def plain_texts(event: Step, request: bytes | None) -> tuple[str | None, str | None]:
    """The request and the response as text, uncut, and not read as any provider's messages."""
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


def _reply(provider: Provider, event: Step, polls: _Polls) -> Reply:
    reply = provider.read_reply(providers.bodies(event, parse), event.http)
    if reply.pending_id and (later := polls.of(provider, reply.pending_id)):
        every = [body for step in (event, *later) for body in providers.bodies(step, parse)]
        return provider.read_reply(every, event.http)
    return reply


def _model_call(
    provider: Provider, event: Step, conversation: Conversation, polls: _Polls
) -> dict[str, Any] | None:
    """None if the bodies are not in the provider's shape. They are then shown as they are."""
    try:
        prompt, new = conversation.prompt(event, provider)
        reply = _reply(provider, event, polls)
        message = messages.read_reply(reply)
        used = usage.of_reply(reply)
        added = [m for raw in new for m in messages.read_message(raw) if not conversation.echoes(m)]
    except BrokenDelta:
        raise
    except UNREADABLE:
        return None
    model = reply.model or (event.http and provider.model_in(providers.path_of(event.http.url)))
    model = model or pick(prompt.request, "model")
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
        "output": _text(message) if message else _unread(provider, event),
        "error": reply.error,
        "model": clean(str(model)) if model else None,
        "finish_reason": clean(str(reply.finish_reason)) if reply.finish_reason else None,
        "tool_calls": calls,
        "usage": used,
        "added": tuple(added),
        "answer": message.text if message else "" if reply.finish_reason else None,
        "refused": reply.refused or reply.finish_reason in _FILTERED,
        "offered": conversation.offered(prompt) if calls else None,
    }


def _unread(provider: Provider, event: Step) -> str | None:
    """The response as it is, but for vectors, which nobody reads."""
    if provider.embeds and event.http and event.http.status == 200:
        return f"[embeddings, {len(event.response or b''):,} bytes]"
    return _body_text(event.response)


def _text(message: ChatMessage) -> str:
    if not message.tool_calls:
        return message.text
    calls = [f"→ {call.name}({call.arguments})" for call in message.tool_calls]
    return "\n".join(filter(None, [message.text, *calls]))
