"""A run's conversations in OpenAI's chat format, as fine-tuning takes them. Pure."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from runreel.schemas.events import Step
from runreel.schemas.providers import chat_provider_of
from runreel.schemas.providers.messages import Message, declared_tools, to_chat, tool_call
from runreel.schemas.providers.provider import UNREADABLE, as_json
from runreel.schemas.trajectory import RecordedStep, Requests, Trajectory
from runreel.stream.spans.steps import SpanStep
from runreel.stream.trajectories.prompts import Conversation, Prompt


@dataclass
class _Thread:
    prompt: list[Message]
    reply: Message
    tools: list[dict[str, Any]]


def examples(run: Trajectory) -> list[dict[str, Any]]:
    """What a model was sent and what it answered. A call is left to any that repeats it."""
    threads: list[_Thread] = []
    for latest in _calls(run):
        prompt = latest.prompt
        if threads and prompt and prompt[0]["role"] == "tool":  # the server held the rest
            last = threads.pop()
            latest.prompt = [*last.prompt, last.reply, *prompt]
        else:
            threads = [each for each in threads if not _continues(prompt, each)]
        threads.append(latest)
    return [
        {"messages": _paired([*each.prompt, each.reply])}
        | ({"tools": each.tools} if each.tools else {})
        for each in threads
    ]


def _calls(run: Trajectory) -> Iterator[_Thread]:
    """Those that were answered, and whose prompt was recorded."""
    conversation = Conversation(Requests(map(_sent, run.steps)))
    raw: list[Any] = []
    done, messages = 0, list[Message]()
    for step in run.steps:
        if step.kind != "model" or (prompt := _prompt(step, conversation)) is None:
            continue
        if prompt.messages is not raw:  # or else it is the last one, grown
            raw, done, messages = prompt.messages, 0, []
        messages = messages + [m for each in raw[done:] for m in to_chat(each) or ()]
        done, reading = len(raw), step.reading
        if messages and not reading.error and (reading.answer or reading.tool_calls):
            reply: Message = {"role": "assistant", "content": reading.answer or None}
            if reading.tool_calls:
                calls = reading.tool_calls
                reply["tool_calls"] = [tool_call(None, c.name, c.arguments) for c in calls]
            yield _Thread(messages, reply, _functions(prompt))


def _sent(step: RecordedStep) -> Step:
    return step.call if isinstance(step, SpanStep) and step.kind == "model" else step.event


def _prompt(step: RecordedStep, conversation: Conversation) -> Prompt | None:
    try:
        provider = chat_provider_of(_sent(step), lambda: step.request or b"")
        return conversation.prompt(_sent(step), provider)[0] if provider else None
    except UNREADABLE:
        return None


def _functions(prompt: Prompt) -> list[dict[str, Any]]:
    try:
        declared = declared_tools(prompt.provider.tools(prompt.request))
    except UNREADABLE:
        return []
    return [tool for tool in declared if "function" in tool]


def _continues(prompt: list[Message], earlier: _Thread) -> bool:
    """Whether the prompt holds the earlier call, reply and all."""
    size = len(earlier.prompt)
    if prompt[:size] != earlier.prompt:
        return False
    replies = list(itertools.takewhile(lambda m: m["role"] == "assistant", prompt[size:]))
    return _words_and_calls(replies) == _words_and_calls([earlier.reply])


def _words_and_calls(replies: list[Message]) -> tuple[str, list[Any]]:
    words = "".join(as_json(each["content"] or "") for each in replies)
    calls = [call for each in replies for call in each.get("tool_calls", ())]
    return "".join(words.split()), [call["function"]["name"] for call in calls]


def _paired(messages: list[Message]) -> list[Message]:
    """Every call gets an id of its own, and every result that of its call."""
    paired: list[Message] = []
    waiting: list[tuple[dict[str, Any], str]] = []
    ids = (f"call_{number}" for number in itertools.count(1))
    for message in messages:
        role, content = message["role"], message["content"]
        if role == "tool":
            found = _answered(message, waiting)
            said = {"content": as_json("" if content is None else content)}
            paired.append(
                {"role": "tool", "tool_call_id": found, **said}
                if found
                else {"role": "user", **said}
            )
            continue
        if not isinstance(content, str | list | None):
            content = as_json(content)
        calls = [(call, next(ids)) for call in message.get("tool_calls", ())]
        renamed = [call | {"id": new} for call, new in calls]
        if calls and not content and paired and paired[-1]["role"] == "assistant":
            paired[-1].setdefault("tool_calls", []).extend(renamed)  # one reply, sent in its parts
            waiting += calls
        elif calls:
            paired.append({"role": role, "content": content or None, "tool_calls": renamed})
            waiting = calls
        else:
            paired.append({"role": role, "content": content or message.get("refusal") or ""})
    return paired


def _answered(result: Message, waiting: list[tuple[dict[str, Any], str]]) -> str | None:
    by_id = [each for each in waiting if each[0]["id"] == result.get("tool_call_id", "")]
    by_name = [each for each in waiting if each[0]["function"]["name"] == result.get("name")]
    if not (found := by_id or by_name or waiting):
        return None
    chosen = found[0]
    waiting.remove(chosen)
    return chosen[1]
