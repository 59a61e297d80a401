"""What a conversation says, apart from any provider's format. Pure.

Ids, spacing, the spelling of JSON and the grouping of messages are left out. A tool's result stands
with the call that it answers, since that is all that an id says.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from runreel.replayer.matching.tolerance import is_system
from runreel.schemas.providers import messages
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.messages import Message
from runreel.schemas.providers.provider import Json, as_json, pick

_LONGEST_LITERAL = 100_000


class Gist(NamedTuple):
    """A prompt's system text, and its other messages as plain JSON."""

    system: str
    turns: list[Json]


def of(prompt: Iterable[Any], is_traced: bool = False) -> Gist:
    """Reduce a prompt in any provider's format. `is_traced` is as for `answers`."""
    said = in_chat_format(prompt)
    # An agent that is handed the recorded messages may put its own system prompt before them.
    system = dict.fromkeys(_words(each["content"]) for each in said if is_system(each))
    results = answers(said, is_traced)
    answering = set(map(id, results.values()))
    turns: list[Json] = []
    for message in said:
        if is_system(message) or id(message) in answering:
            continue
        role, words = message["role"], _words(message["content"] or message.get("refusal"))
        role = "result of no call" if role == "tool" else role
        if words and turns and role in turns[-1]:
            turns[-1][role] += f" {words}"
        elif words:
            turns.append({role: words})
        turns += [{"image": url} for url in _images(message["content"])]
        for call in message.get("tool_calls", ()):
            turns.append({"tool": call["function"]["name"], "arguments": arguments_of(call)})
            if result := results.get(id(call)):
                turns[-1]["result"] = _result(result["content"])
    return Gist(" ".join(filter(None, system)), turns)


def in_chat_format(prompt: Iterable[Any]) -> list[Message]:
    """Rewrite messages in OpenAI's chat format. One in no known shape is kept as its JSON."""
    said: list[Message] = []
    for raw in prompt:
        known = messages.to_chat(raw, as_sent=True)
        said += [{"role": "unknown", "content": as_json(raw)}] if known is None else known
    return said


def answers(said: Sequence[Message], is_traced: bool) -> dict[int, Message]:
    """Find the message that answers each tool call, by the `id()` of that call.

    Ids may be repeated or absent, so a result answers the first open call of the latest reply
    that it does not contradict. Some tracers give a call another id than its result, so in a
    traced prompt an id that fits no call is overlooked. In the agent's own it is a fault.
    """
    found: dict[int, Message] = {}
    waiting: list[Json] = []
    role = None
    for message in said:
        if message["role"] == "assistant":
            waiting = [*(waiting if role == "assistant" else ()), *message.get("tool_calls", ())]
        elif message["role"] == "tool":
            at = _answered(message, waiting)
            if at is None and is_traced:
                at = _answered({**message, "tool_call_id": None}, waiting)
            if at is not None:
                found[id(waiting.pop(at))] = message
        role = message["role"]
    return found


def arguments_of(call: Json) -> Any:
    """Give a tool call's arguments as they are compared. None of them is `{}`."""
    return comparable(data_in(call["function"].get("arguments") or {}))


def data_in(value: Any) -> Any:
    """Read text that is JSON or a printed Python value. Anything else comes back as it is."""
    if not isinstance(value, str):
        return value
    if (parsed := parse(value)) is not None or value.strip() in ("null", "None"):
        return parsed
    if value.startswith(("{", "[", "True", "False")) and len(value) < _LONGEST_LITERAL:
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return parse(as_json(ast.literal_eval(value)))
    return value


def comparable(data: Any) -> Any:
    """Drop what validation changes in data: a field that is null, and the `.0` of a number."""
    if isinstance(data, dict):
        return {key: comparable(value) for key, value in data.items() if value is not None}
    if isinstance(data, list):
        return list(map(comparable, data))
    return int(data) if isinstance(data, float) and data.is_integer() else data


def _answered(result: Message, calls: Sequence[Json]) -> int | None:
    return next((at for at, call in enumerate(calls) if _may_answer(result, call)), None)


def _may_answer(result: Message, call: Json) -> bool:
    if result.get("tool_call_id") and call["id"]:
        return bool(result["tool_call_id"] == call["id"])
    return result.get("name") in (None, call["function"]["name"])


def _result(content: Any) -> Any:
    is_blocks = isinstance(content, list) and all(pick(part, "type") for part in content)
    text = messages.content_text(content) if content is None or (is_blocks and content) else content
    data = data_in(data_in(text))  # twice, for a loop that writes every result as JSON, text too
    return _words(data) if isinstance(data, str) else comparable(data)


def _words(content: Any) -> str:
    return " ".join(messages.content_text(content).split())


def _images(content: Any) -> Iterator[Any]:
    for part in content if isinstance(content, list) else ():
        if url := pick(pick(part, "image_url"), "url"):
            yield url
