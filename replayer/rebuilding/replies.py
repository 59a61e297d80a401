"""Writes an imported reply as OpenAI's Chat or Anthropic's Messages would have sent it. Pure."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from runreel.replayer.rebuilding import Lacking
from runreel.replayer.rebuilding.script import reply_of
from runreel.schemas.events import Http, Step, Usage
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.formats.anthropic import Messages
from runreel.schemas.providers.formats.openai_chat import ChatCompletions
from runreel.schemas.providers.messages import content_text, tool_call
from runreel.schemas.providers.provider import Json, Provider
from runreel.schemas.trajectory import RecordedStep
from runreel.stream.rules.models import is_cut_off

_End = Literal["stop", "tool_calls", "length", "content_filter"]
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}


@dataclass(frozen=True)
class _Reply:
    number: int
    model: str
    text: str
    calls: list[Json]
    end: _End
    tokens: tuple[int, int]
    """In and out. Clients need numbers, so one that is unknown is 0."""


def can_write(provider: Provider | None) -> bool:
    """Whether a reply can be written in this provider's format."""
    return type(provider) in _WRITERS


def step_for(step: RecordedStep, provider: Provider, request: Json, http: Http) -> Step:
    """Make the HTTP step that answers a request, streamed if it asks for that. Raises Lacking."""
    whole, streamed = _WRITERS[type(provider)]
    body = whole(_reply(step, request), request)
    if request.get("stream"):
        kind, pieces = "text/event-stream", [each.encode() for each in streamed(body, request)]
    else:
        kind, pieces = "application/json", [json.dumps(body).encode()]
    return replace(
        step.event,
        format="http",
        http=replace(http, status=200, headers=["content-type", kind]),
        response=b"".join(pieces),
        pieces=list(map(len, pieces)),
    )


def _reply(step: RecordedStep, request: Json) -> _Reply:
    message, reading = reply_of(step), step.reading
    calls = [
        tool_call(
            str(call["id"] or f"call_{step.number}_{at}"),
            call["function"]["name"],
            call["function"].get("arguments"),
        )
        for at, call in enumerate(message.get("tool_calls", ()))
    ]
    end: _End = "tool_calls" if calls else "stop"
    if is_cut_off(step):
        end = "length"
    elif reading.refused:
        end = "content_filter"
    used = reading.usage or Usage()
    return _Reply(
        step.number,
        reading.model or str(request.get("model")),
        content_text(message["content"] or message.get("refusal")),
        calls,
        end,
        (used.input_tokens or 0, used.output_tokens or 0),
    )


def _completion(reply: _Reply, request: Json) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
    end: str = reply.end
    if reply.calls and "functions" in request:
        message["function_call"] = reply.calls[0]["function"]
        end = end.replace("tool_calls", "function_call")
    elif reply.calls:
        message["tool_calls"] = reply.calls
    names = ("prompt_tokens", "completion_tokens", "total_tokens")
    return {
        "id": f"chatcmpl-rebuilt-{reply.number}",
        "object": "chat.completion",
        "created": 0,
        "model": reply.model,
        "choices": [{"index": 0, "message": message, "finish_reason": end}],
        "usage": dict(zip(names, (*reply.tokens, sum(reply.tokens)), strict=True)),
    }


def _chunks(completion: Json, request: Json) -> Iterator[str]:
    (choice,) = completion["choices"]
    head = completion | {"object": "chat.completion.chunk", "usage": None}
    said = dict(choice["message"])
    calls = [
        {"tool_calls": [{"index": at, **c}]} for at, c in enumerate(said.pop("tool_calls", ()))
    ]
    for delta in (said, *calls, {}):
        end = None if delta else choice["finish_reason"]
        yield _data(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": end}]})
    if (request.get("stream_options") or {}).get("include_usage"):
        yield _data(head | {"choices": [], "usage": completion["usage"]})
    yield "data: [DONE]\n\n"


def _message(reply: _Reply, request: Json) -> Json:
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    for call in reply.calls:
        name, arguments = call["function"]["name"], parse(call["function"]["arguments"])
        if not isinstance(arguments, dict):
            raise Lacking(
                f"in step {reply.number} the model's arguments for {name} are no JSON object, "
                "which Anthropic's format cannot say"
            )
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {
        "id": f"msg_rebuilt_{reply.number}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": blocks,
        "stop_reason": _STOP_REASONS[reply.end],
        "stop_sequence": None,
        "usage": {"input_tokens": reply.tokens[0], "output_tokens": reply.tokens[1]},
    }


def _events(message: Json, request: Json) -> Iterator[str]:
    def event(kind: str, **fields: object) -> str:
        return f"event: {kind}\n{_data({'type': kind, **fields})}"

    yield event("message_start", message=message | {"content": [], "stop_reason": None})
    for at, block in enumerate(message["content"]):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield event("content_block_start", index=at, content_block=start)
        yield event("content_block_delta", index=at, delta=delta)
        yield event("content_block_stop", index=at)
    ending = {name: message[name] for name in ("stop_reason", "stop_sequence")}
    yield event("message_delta", delta=ending, usage=message["usage"])
    yield event("message_stop")


def _data(body: Json) -> str:
    return f"data: {json.dumps(body)}\n\n"


_WRITERS: dict[
    type, tuple[Callable[[_Reply, Json], Json], Callable[[Json, Json], Iterator[str]]]
] = {ChatCompletions: (_completion, _chunks), Messages: (_message, _events)}
"""For each format: what writes a whole reply, and what makes a stream of that."""
