"""A model span's messages and tools, from any convention, in the shape of OpenAI's chat API.

These functions may raise on attributes of the wrong shape.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from runreel.producers.otlp.span import Attributes
from runreel.schemas.providers.calls import as_json
from runreel.stream.spans import conventions
from runreel.stream.spans.conventions import structured

Message = dict[str, Any]
_INDEX = re.compile(r"(\d{1,9})\.(.+)", re.ASCII | re.DOTALL)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_NUMBERED_PROMPTS = ("llm.input_messages.", "gen_ai.prompt.")
_PARTS_KEPT_APART = ("reasoning", "thinking")


def prompt(attributes: Attributes, events: Sequence[Attributes]) -> list[Message]:
    system = structured(attributes.get("gen_ai.system_instructions"))
    first = list(_messages({"parts": system}, "system")) if system else []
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
    choices = (raw.get("choices") if isinstance(raw, dict) else None) or []
    whole = attributes.get("gen_ai.output.messages") or attributes.get("gen_ai.completion")
    found = (
        _listed(whole)[:1]
        # OpenInference gives each item of a reply of the Responses API its own number.
        or _numbered_messages(attributes, "llm.output_messages.")[: 1 if choices else None]
        or _numbered_messages(attributes, "gen_ai.completion.")[:1]
        or [_choice(_body(event)) for event in events if event["name"] == "gen_ai.choice"][:1]
        or [_choice(choice) for choice in choices[:1]]
        or ([] if raw is None else [{"content": as_json(raw)}])
    )
    if not found:
        return None
    parts = [message for each in found for message in _messages(each, "assistant")]
    reasons = [*found, *choices[:1], *([raw] if isinstance(raw, dict) else [])]
    joined = {
        "role": "assistant",
        "tool_calls": [call for part in parts for call in part["tool_calls"]],
        "finish_reason": next(
            filter(None, (r.get("finish_reason") or r.get("stop_reason") for r in reasons)), None
        ),
    }
    texts = [part["content"] for part in parts if part["content"] is not None]
    return joined | ({"content": "\n".join(filter(None, texts))} if texts else {})


def tools(attributes: Attributes) -> list[dict[str, Any]]:
    declared = (
        structured(attributes.get("gen_ai.tool.definitions"))
        or [structured(each["tool.json_schema"]) for each in _numbered(attributes, "llm.tools.")]
        or _numbered(attributes, "llm.request.functions.")
    )
    named = [tool.get("function") or tool for tool in declared]
    schemas = [structured(each.get("parameters") or each.get("input_schema")) for each in named]
    return [
        {"name": each["name"], "parameters": schema if isinstance(schema, dict) else None}
        for each, schema in zip(named, schemas, strict=True)
        if "name" in each
    ]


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
        fields = _shorn(fields, "message.")
        parts = [_shorn(part, "message_content.") for part in _numbered(fields, "contents.")]
        calls = [
            _shorn(call, "tool_call.", "function.") for call in _numbered(fields, "tool_calls.")
        ]
        if older := _shorn(
            {k: v for k, v in fields.items() if "function_call" in k}, "function_call."
        ):
            name = older.get("name") or older.get("function_call_name")
            arguments = older.get("arguments") or older.get("function_call_arguments_json")
            calls.append({"name": name, "arguments": arguments})
        messages.append(fields | {"tool_calls": calls} | ({"parts": parts} if parts else {}))
    return messages


def _shorn(fields: dict[str, Any], *prefixes: str) -> dict[str, Any]:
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
    messages = request.get("messages") if isinstance(request, dict) else None
    if isinstance(messages, list) and all(isinstance(each, dict) for each in messages):
        return messages
    return [] if request is None else [{"role": "user", "content": as_json(request)}]


def _body(event: Attributes) -> dict[str, Any]:
    body = structured(event["attributes"].get("gen_ai.event.content"))
    return body if isinstance(body, dict) else dict(event["attributes"])


def _choice(choice: dict[str, Any]) -> Message:
    message = structured(choice.get("message"))
    said = message if isinstance(message, dict) else {"content": message}
    return {"finish_reason": choice.get("finish_reason"), **said}


def _messages(raw: Message, role: str) -> Iterator[Message]:
    """One message, after a message of its own for each tool result in it."""
    content = raw.get("parts", raw.get("content"))
    listed = structured(content)
    # OpenLLMetry writes a list of content parts as JSON, which a text may also be.
    if isinstance(listed, list) and listed and all(_is_part(part) for part in listed):
        content = listed
    texts, calls, results = [], [], 0
    for call in structured(raw.get("tool_calls")) or ():
        calls.append(_call(call.get("function") or call))
    parts: list[Any] = content if isinstance(content, list) else [content]
    for part in filter(conventions.is_sent, parts):
        form = part.get("type", "text") if isinstance(part, dict) else None
        if form in ("tool_call", "tool_use"):
            calls.append(_call(part))
        elif form in ("tool_call_response", "tool_result"):
            result = next((part[k] for k in ("response", "result", "content") if k in part), "")
            results += 1
            yield {"role": "tool", "content": as_json(result), "tool_calls": []}
        elif form not in _PARTS_KEPT_APART:
            text = part.get("content", part.get("text")) if form and "text" in str(form) else None
            texts.append(as_json(part if form is None else f"[{form}]" if text is None else text))
    if texts or calls or not results:
        spoken = "\n".join(texts) if texts or content == [] else None
        yield {"role": str(raw.get("role") or role), "content": spoken, "tool_calls": calls}


def _is_part(part: Any) -> bool:
    forms = ("text", "image", "image_url", "tool_use", "tool_result", *_PARTS_KEPT_APART)
    return isinstance(part, dict) and part.get("type") in forms


def _call(raw: dict[str, Any]) -> dict[str, Any]:
    arguments = raw.get("arguments", raw.get("input"))
    sent = {"arguments": as_json(arguments)} if conventions.is_sent(arguments) else {}
    return {"function": {"name": str(raw.get("name")), **sent}}
