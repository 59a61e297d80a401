"""A model span's messages and tools, from any convention, in the shape of OpenAI's chat API.

These functions may raise on attributes of the wrong shape.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from runreel.producers.otlp.span import Attributes
from runreel.schemas import providers
from runreel.schemas.providers import messages as chat
from runreel.schemas.providers.messages import Message
from runreel.schemas.providers.provider import as_json, pick
from runreel.stream.spans import conventions
from runreel.stream.spans.conventions import structured

_INDEX = re.compile(r"(\d{1,9})\.(.+)", re.ASCII | re.DOTALL)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_NUMBERED_PROMPTS = ("llm.input_messages.", "gen_ai.prompt.")


def prompt(attributes: Attributes, events: Sequence[Attributes]) -> list[Message]:
    """The messages that the model was sent, the system's first."""
    system = structured(attributes.get("gen_ai.system_instructions"))
    first = _messages({"content": system}, "system") if system else []
    whole = attributes.get("gen_ai.input.messages") or attributes.get("gen_ai.prompt")
    found = (
        _listed(whole)
        or [m for prefix in _NUMBERED_PROMPTS for m in _numbered_messages(attributes, prefix)]
        or [
            {"role": named[1], **_body(event)}
            for event in events
            if (named := _MESSAGE_EVENT.fullmatch(event["name"]))
        ]
        or _raw_prompt(conventions.given(attributes))
    )
    return first + [message for each in found for message in _messages(each, "unknown")]


def reply(attributes: Attributes, events: Sequence[Attributes]) -> Message | None:
    """The first choice, with any `finish_reason`. It has no `content` if that was not sent."""
    raw = conventions.returned(attributes)
    choices, kept = pick(raw, "choices") or [], providers.reply_in(raw)
    whole = attributes.get("gen_ai.output.messages") or attributes.get("gen_ai.completion")
    found = (
        _listed(whole)[:1]
        # OpenInference gives each item of a reply of the Responses API its own number.
        or _numbered_messages(attributes, "llm.output_messages.")[: 1 if choices else None]
        or _numbered_messages(attributes, "gen_ai.completion.")[:1]
        or [_choice(_body(event)) for event in events if event["name"] == "gen_ai.choice"][:1]
        or (list(kept.messages) if kept else [])
        or ([] if raw is None else [{"content": as_json(raw)}])
    )
    if not found:
        return None
    parts = [message for each in found for message in _messages(each, "assistant")]
    parts = [part for part in parts if part["role"] != "tool"]
    reasons = [pick(each, "finish_reason", "stop_reason") for each in (*found, *choices[:1], raw)]
    joined = {
        "role": "assistant",
        "tool_calls": [call for part in parts for call in part.get("tool_calls", ())],
        "finish_reason": next(filter(None, reasons), kept and kept.finish_reason),
    }
    texts = [chat.as_text(part).text for part in parts if part["content"] is not None]
    return joined | ({"content": "\n".join(filter(None, texts))} if texts else {})


def tools(attributes: Attributes) -> list[dict[str, Any]]:
    """The tools that the model was offered."""
    request = conventions.given(attributes)
    provider = providers.provider_of_request(request)
    declared = (
        structured(attributes.get("gen_ai.tool.definitions"))
        or [structured(each["tool.json_schema"]) for each in _numbered(attributes, "llm.tools.")]
        or _numbered(attributes, "llm.request.functions.")
        or (provider.tools(request) if provider else [])
    )
    found = chat.declared_tools(declared)
    for function in (tool["function"] for tool in found if "function" in tool):
        schema = structured(function.get("parameters"))
        function["parameters"] = schema if isinstance(schema, dict) else None
    return found


def lacks_messages(attributes: Attributes) -> bool:
    """Whether the numbers of its messages have a gap, as when a limit drops attributes."""
    places = (_places(attributes, prefix) for prefix in _NUMBERED_PROMPTS)
    return any(found and max(found) >= len(found) for found in places)


def _places(attributes: Attributes, prefix: str) -> dict[int, dict[str, Any]]:
    places: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for key, value in attributes.items():
        if key.startswith(prefix) and (found := _INDEX.fullmatch(key, len(prefix))):
            places[int(found[1])][found[2]] = value
    return places


def _numbered(attributes: Attributes, prefix: str) -> list[dict[str, Any]]:
    """The list that was flattened into `prefix` + N + "." + field, by N as a number."""
    return [fields for _, fields in sorted(_places(attributes, prefix).items())]


def _numbered_messages(attributes: Attributes, prefix: str) -> list[Message]:
    messages = []
    for fields in _numbered(attributes, prefix):
        fields = _without_prefixes(fields, "message.")
        parts = [
            _without_prefixes(part, "message_content.") for part in _numbered(fields, "contents.")
        ]
        calls = [
            _without_prefixes(call, "tool_call.", "function.")
            for call in _numbered(fields, "tool_calls.")
        ]
        if older := _without_prefixes(
            {k: v for k, v in fields.items() if "function_call" in k}, "function_call."
        ):
            name = older.get("name") or older.get("function_call_name")
            arguments = older.get("arguments") or older.get("function_call_arguments_json")
            calls.append({"name": name, "arguments": arguments})
        messages.append(fields | {"tool_calls": calls} | ({"parts": parts} if parts else {}))
    return messages


def _without_prefixes(fields: dict[str, Any], *prefixes: str) -> dict[str, Any]:
    for prefix in prefixes:
        fields = {key.removeprefix(prefix): value for key, value in fields.items()}
    return fields


def _listed(value: Any) -> list[Any]:
    if not conventions.is_sent(value):
        return []
    found = structured(value)
    items = found if isinstance(found, list) else [found]
    return [
        item if isinstance(item, dict) else {"content": item} for item in map(structured, items)
    ]


def _raw_prompt(request: Any) -> list[Any]:
    provider = providers.provider_of_request(request)
    messages = provider.prompt(request) if provider else None
    if messages is not None and all(isinstance(each, dict) for each in messages):
        return messages
    return [] if request is None else [{"role": "user", "content": as_json(request)}]


def _body(event: Attributes) -> dict[str, Any]:
    body = structured(event["attributes"].get("gen_ai.event.content"))
    return body if isinstance(body, dict) else dict(event["attributes"])


def _choice(choice: dict[str, Any]) -> Message:
    message = structured(choice.get("message"))
    said = message if isinstance(message, dict) else {"content": message}
    return {"finish_reason": choice.get("finish_reason"), **said}


def _messages(raw: Message, role: str) -> list[Message]:
    """The message as `to_chat` gives it, less what the sender hid. `role` is the default."""
    key = "parts" if "parts" in raw else "content"
    content = raw.get(key)
    # OpenLLMetry writes a list of blocks as JSON, which a text may also be.
    if isinstance(listed := structured(content), list) and listed and all(map(_is_block, listed)):
        content = listed
    if isinstance(content, list):
        content = list(filter(conventions.is_sent, content))
    elif not conventions.is_sent(content):
        content = None
    known = raw | {"tool_calls": structured(raw.get("tool_calls"))}
    if key in raw:
        known |= {"content": content, key: content}
    lacks_role = key in raw and not pick(raw, "role", "type")
    found = None if lacks_role else chat.to_chat(known, as_sent=True)
    if found is None:
        found = chat.to_chat(known | {"role": role}, as_sent=True) or []
    for message in found:
        if message["content"] is None and raw.get(key) == []:
            message["content"] = ""
        for call in message.get("tool_calls", ()):
            if not conventions.is_sent(call["function"].get("arguments")):
                call["function"].pop("arguments", None)
    return found


def _is_block(part: Any) -> bool:
    """A record that has a `text` among other fields is data."""
    block = chat.read_block(part)
    if isinstance(block, str) and "type" not in part:
        return sum(value is not None for value in part.values()) == 1
    return block is not None
