"""Rewrites a message of any provider or framework in OpenAI's chat format. Pure."""

import json
from typing import Any

from runreel.producers.importers.fields import first, table

Message = dict[str, Any]
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "function": "tool",
}
_CALLS = ("tool_use", "tool_call", "function_call", "custom_tool_call")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output", "custom_tool_call_output")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_TEXTS = ("text", "input_text", "output_text")


def fields_of(raw: Any) -> dict[str, Any]:
    """A message's own fields, out of the wrappers in which LangChain serialises them."""
    if isinstance(raw, list) and len(raw) == 2 and isinstance(raw[0], str):
        return {"role": raw[0], "content": raw[1]}
    if not isinstance(raw, dict):
        return {}
    if raw.get("lc") and isinstance(raw.get("id"), list) and raw["id"]:
        return {"type": raw["id"][-1], **table(raw.get("kwargs"))}
    if raw.keys() == {"type", "data"}:
        return {"type": raw["type"], **table(raw["data"])}
    return raw


def to_chat(raw: Any) -> list[Message] | None:
    """None unless it is a message. The tool results in it become messages of their own."""
    message = fields_of(raw)
    named = str(first(message, "role", "type")).lower()
    role = _ROLES.get(named.removesuffix("chunk").removesuffix("message"))
    content = message.get("content", message.get("parts"))
    if role is None and named in (*_CALLS, *_RESULTS, *_THOUGHTS):  # an item of OpenAI's Responses
        role, content = "assistant", [message]
    elif role is None and "parts" in message and "role" not in message:
        role = "user"
    elif role is None or not (message.keys() & {"role", "content"}):
        return None

    results, calls, parts = [], [], []
    for block in content if isinstance(content, list) else ():
        if result := _result(block):
            results.append(result)
        elif call := _call_in(block):
            calls.append(call)
        elif part := _part(block):
            parts.append(part)
    if isinstance(content, list):
        plain = all(part["type"] == "text" for part in parts)
        content = ("\n".join(part["text"] for part in parts) or None) if plain else parts
    # LangChain lists the calls again, beside the blocks.
    listed = message.get("tool_calls") or table(message.get("additional_kwargs")).get("tool_calls")
    listed = listed if isinstance(listed, list) else [message.get("function_call")]
    calls = calls or [_call(each) for each in listed if isinstance(each, dict)]

    own: Message = {"role": role, "content": content}
    if calls:
        own["tool_calls"] = calls
    if role == "tool":
        own |= {key: message[key] for key in ("tool_call_id", "name") if message.get(key)}
    elif message.get("refusal"):
        own["refusal"] = message["refusal"]
    spent = not (content or calls) and (results or named in _THOUGHTS)
    return results if spent else [*results, own]


def conversation(value: Any) -> list[Message] | None:
    """None unless it is a message or a list of them."""
    converted = [to_chat(each) for each in (value if isinstance(value, list) else [value])]
    if not converted or None in converted:
        return None
    return [message for some in converted for message in some or ()]


def joined(replies: list[Message]) -> Message:
    """One reply that an API gave in several parts."""
    if len(replies) == 1:
        return replies[0]
    texts = [as_string(each["content"]) for each in replies if each.get("content")]
    calls = [call for each in replies for call in each.get("tool_calls") or ()]
    whole = {"role": "assistant", "content": "\n".join(texts) or None}
    return whole | ({"tool_calls": calls} if calls else {})


def declared_tools(tools: Any) -> list[dict[str, Any]]:
    """Anthropic's and the Responses API's declarations too."""
    declared = []
    for tool in tools if isinstance(tools, list) else ():
        function = table(table(tool).get("function") or tool)
        if "name" in function:
            kept: dict[str, Any] = {
                key: function[key] for key in ("name", "description") if key in function
            }
            if schema := first(function, "parameters", "input_schema"):
                kept["parameters"] = schema
            declared.append({"type": "function", "function": kept})
    return declared


def tool_call(call_id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    written = as_string({} if arguments is None else arguments)
    function = {"name": name or "unknown", "arguments": written}
    return {"id": call_id, "type": "function", "function": function}


def as_string(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _call(call: dict[str, Any]) -> dict[str, Any]:
    function = table(first(call, "function", "custom")) or call
    return tool_call(
        first(call, "call_id", "id", "toolUseId"),
        function.get("name"),
        first(function, "arguments", "args", "input"),
    )


def _call_in(block: Any) -> dict[str, Any] | None:
    if isinstance(block, dict) and block.get("type") in _CALLS:
        return _call(block)
    inner = first(block, "functionCall", "function_call", "toolUse")
    return _call(inner) if isinstance(inner, dict) else None


def _result(block: Any) -> Message | None:
    if not (isinstance(block, dict) and block.get("type") in _RESULTS):
        block = first(block, "functionResponse", "function_response", "toolResult")
    if not isinstance(block, dict):
        return None
    content = first(block, "content", "response", "result", "output")
    if isinstance(content, list) and content and all(_text(part) is not None for part in content):
        content = "\n".join(_text(part) or "" for part in content)
    known = {
        "tool_call_id": first(block, "tool_use_id", "call_id", "toolUseId", "id"),
        "name": block.get("name"),
        "is_error": block.get("is_error"),
    }
    result = {"role": "tool", "content": "" if content is None else content}
    return result | {key: value for key, value in known.items() if value}


def _text(block: Any) -> str | None:
    if not isinstance(block, dict) or block.get("type", "text") not in _TEXTS:
        return None
    found = block.get("text", block.get("content") if "type" in block else None)
    return found if isinstance(found, str) else None


def _part(block: Any) -> dict[str, Any] | None:
    if not isinstance(block, dict):
        return {"type": "text", "text": as_string(block)}
    if block.get("type") in _THOUGHTS or block.get("thought") or "reasoningContent" in block:
        return None
    if (words := _text(block)) is not None:
        return {"type": "text", "text": words}
    source = table(block.get("source"))
    if block.get("type") == "image" and source.get("type") in ("base64", "url"):
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
        return {"type": "image_url", "image_url": {"url": url}}
    if block.get("type", "text") == "text":
        return {"type": "text", "text": as_string(block)}
    return block
