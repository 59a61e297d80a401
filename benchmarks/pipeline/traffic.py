"""The messages that the SDK would send for the workload, made without the cost of an agent."""

import itertools
import json
import os
from collections.abc import Callable, Iterator

from benchmarks import workload
from benchmarks.workload import Conversation, Message
from runreel.examples.airline import TOOL_NAMES
from runreel.producers.ids import new_run_id, new_source, now_us
from runreel.schemas import codec, values
from runreel.schemas.deltas import DeltaWriter
from runreel.schemas.events import Event, Http, RunEnded, RunStarted, Step
from runreel.schemas.messages import Batch

Messages = list[tuple[bytes, bytes]]
IDS: dict[str, Callable[[], str]] = {
    "time-ordered": new_run_id,
    "random": lambda: os.urandom(16).hex(),
}
_TOOLS = [{"type": "function", "function": {"name": name}} for name in TOOL_NAMES]
_HTTP = Http(
    method="POST",
    url="https://api.openai.com/v1/chat/completions",
    content_type="application/json",
    status=200,
    headers=["content-type", "application/json"],
)


def runs(conversations: list[Conversation], count: int) -> list[list[Event]]:
    """The events of `count` runs, as the SDK would record these conversations."""
    chosen = itertools.islice(workload.endless(conversations), count)
    return [list(_events(each)) for each in chosen]


def messages(events: list[list[Event]], new_id: Callable[[], str], size: int) -> Messages:
    """Each run under a new id, `size` events a message, with twenty runs going at once."""
    sent: Messages = []
    for first in range(0, len(events), 20):
        lanes = [
            [Batch(run_id, run[at : at + size]) for at in range(0, len(run), size)]
            for run in events[first : first + 20]
            for run_id in [new_id()]
        ]
        turns = filter(None, itertools.chain(*itertools.zip_longest(*lanes)))
        sent += [(batch.run_id.encode(), codec.encode(batch)) for batch in turns]
    return sent


def _events(conversation: Conversation) -> Iterator[Event]:
    source, deltas, began = new_source(), DeltaWriter(), now_us()
    policy = values.encode({"policy": conversation[0]["content"]}).data
    yield RunStarted(source=source, at_us=began, service="airline", agent="converse", input=policy)
    asked: dict[str, Message] = {}
    for seq, message in enumerate(conversation[1:], 1):
        said = values.encode(message["content"]).data
        if message["role"] == "assistant":
            asked |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
            request = _json({"messages": conversation[:seq], "model": "gpt-4o", "tools": _TOOLS})
            content = {"kind": "http", "name": "POST api.openai.com/v1/chat/completions"}
            content |= {"format": "http", "http": _HTTP, "attributes": {"head_us": "900"}}
            content |= {"request": request, "response": _completion(message, len(request))}
        elif message["role"] == "tool":
            call = asked[message["tool_call_id"]]
            arguments = values.encode(json.loads(call["arguments"])).data
            content = {"kind": "tool", "name": call["name"], "request": arguments, "response": said}
        else:
            content = {"kind": "value", "name": "customer", "response": said}
        times = {"started_us": began + seq * 1000, "ended_us": began + seq * 1000 + 950}
        yield deltas.shorten(Step(source=source, seq=seq, **times, **content))
    count = len(conversation) - 1
    yield RunEnded(
        source=source,
        seq=count + 1,
        at_us=began + count * 1000 + 990,
        output=b'"the customer left"',
        step_counts={source: count},
    )


def _completion(message: Message, request_bytes: int) -> bytes:
    reason = "tool_calls" if message.get("tool_calls") else "stop"
    usage = {"prompt_tokens": request_bytes // 4, "completion_tokens": len(str(message)) // 4}
    choice = {"index": 0, "message": message, "finish_reason": reason}
    head = {"id": f"chatcmpl-{os.urandom(12).hex()}", "object": "chat.completion"}
    return _json(head | {"model": "gpt-4o", "choices": [choice], "usage": usage})


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
