"""Rewrites the messages and tools of any provider or framework in OpenAI's chat format."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from runreel.schemas.providers.formats import PROVIDERS
from runreel.schemas.providers.formats.openai_chat import listed_calls
from runreel.schemas.providers.provider import (
    UNREADABLE,
    Block,
    Call,
    Json,
    Reply,
    Result,
    Tool,
    Unspoken,
    as_json,
    pick,
)
from runreel.schemas.readings import ANY_TOOL, ChatMessage, ToolCall

Message = Json
"""A message in OpenAI's chat format."""
ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_NOT_PLAIN = ("parts", "additional_kwargs")  # Gemini's and LangChain's
_TEXT_KEYS = {"role", "content", "name", "tool_call_id", "tool_calls"}
_TEXT_ROLES = tuple(role for role in ROLES if role != "function")


def to_chat(raw: Any, as_sent: bool = False) -> list[Message] | None:
    """A message, after one more for each tool result in it. None unless `raw` is a message.

    `as_sent` takes any role, and leaves out arguments that were not recorded. Without it they
    become `{}`, so that the result is valid for OpenAI.
    """
    message = _with_role(raw)
    if message is None or not (as_sent or message["role"] in ROLES):
        return None
    role = "tool" if message["role"] == "function" else str(message["role"])
    content = message.get("content")
    blocks: list[Block] = []
    if isinstance(content, list):
        blocks = [_block(each) for each in content]
        content = _content([block for block in blocks if isinstance(block, str | dict)])
    # LangChain lists the calls again, beside the blocks.
    calls = [block for block in blocks if isinstance(block, Call)] or listed_calls(message)
    own: Message = {"role": role, "content": content}
    if calls:
        own["tool_calls"] = [_as_sent(call) if as_sent else tool_call(*call) for call in calls]
    if role == "tool":
        own |= {key: message[key] for key in ("tool_call_id", "name") if message.get(key)}
    elif message.get("refusal"):
        own["refusal"] = message["refusal"]
    results = [_result(block) for block in blocks if isinstance(block, Result)]
    spent = not (content or calls) and (results or "lone_block" in message)
    return results if spent else [*results, own]


def conversation(value: Any) -> list[Message] | None:
    """None unless the value is a message or a list of them."""
    converted = [to_chat(each) for each in (value if isinstance(value, list) else [value])]
    if not converted or None in converted:
        return None
    return [message for some in converted for message in some or ()]


def read_message(raw: Any) -> list[ChatMessage]:
    """What a message says, as text and calls. One in no known shape is shown as its JSON."""
    if _is_only_text(raw):
        return [ChatMessage(raw["role"], raw["content"])]
    converted = to_chat(raw, as_sent=True)
    if converted is None:
        return [ChatMessage("unknown", as_json(raw))]
    return [as_text(message) for message in converted]


def as_text(message: Message) -> ChatMessage:
    """A message that `to_chat` made, without its ids and with its images only named."""
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return ChatMessage(
        message["role"],
        content_text(message["content"] or message.get("refusal") or message["content"]),
        tuple([ToolCall(str(each["name"]), each.get("arguments", "")) for each in functions]),
    )


def reply_message(reply: Reply, as_sent: bool = False) -> Message | None:
    """The one message that a reply amounts to, or None if it has none."""
    said = [each for raw in reply.messages for each in to_chat(raw, as_sent) or ()]
    said = [each for each in said if each["role"] != "tool"]
    return joined(said) if said else None


def read_reply(reply: Reply) -> ChatMessage | None:
    """What a reply says, as text and calls. None if it has no message."""
    if len(reply.messages) == 1 and _is_only_text(raw := reply.messages[0]):
        return None if raw["role"] == "tool" else ChatMessage(raw["role"], raw["content"])
    said = reply_message(reply, as_sent=True)
    return as_text(said) if said else None


def joined(replies: Sequence[Message]) -> Message:
    """One reply that an API gave in several parts."""
    if len(replies) == 1:
        return replies[0]
    texts = [content_text(each["content"]) for each in replies if each.get("content")]
    calls = [call for each in replies for call in each.get("tool_calls") or ()]
    whole = {"role": "assistant", "content": "\n".join(texts) or None}
    return whole | ({"tool_calls": calls} if calls else {})


def tool_call(call_id: Any, name: Any, arguments: Any) -> Json:
    """An item of a message's `tool_calls`."""
    written = as_json({} if arguments is None else arguments)
    function = {"name": name or "unknown", "arguments": written}
    return {"id": call_id, "type": "function", "function": function}


def content_text(content: Any) -> str:
    """The text of a string or of a list of parts. An image or a file is only named."""
    if not isinstance(content, list):
        return "" if content is None else as_json(content)
    return "\n".join(map(_part_text, content))


def read_block(block: Any) -> Block | None:
    """What a block of content is, or None if it is in no provider's shape."""
    if not isinstance(block, dict):
        return None
    if block.get("type") == "text" and isinstance(text := block.get("text"), str):
        return text
    for provider in PROVIDERS:
        if (found := provider.read_block(block)) is not None:
            return found
    return None


def declared_tools(declarations: Any) -> list[Json]:
    """The tools that a model may call, as OpenAI's functions.

    A declaration that names no tool and is not known, such as that of a provider's computer tool,
    stays as it is, since it may stand for any.
    """
    declared: list[Json] = []
    for each in declarations if isinstance(declarations, list) else ():
        if isinstance(each, dict):
            tools = _tools(each)
            declared += [each] if tools is None else map(_function, tools)
    return declared


def schemas_by_name(declared: Iterable[Json]) -> dict[str, Any]:
    """The JSON Schema, or None, of each of `declared_tools`. ANY_TOOL stands for the unknown."""
    functions = [each.get("function") for each in declared]
    return {str(pick(f, "name") or ANY_TOOL): pick(f, "parameters") for f in functions}


def _is_only_text(raw: Any) -> bool:
    """Whether it is the usual message, which `to_chat` and `as_text` would leave as it is."""
    return (
        type(raw) is dict
        and raw.keys() <= _TEXT_KEYS
        and type(raw.get("content")) is str
        and raw.get("role") in _TEXT_ROLES
        and not raw.get("tool_calls")
    )


def _with_role(raw: Any) -> Json | None:
    if isinstance(raw, dict) and raw.get("role") in ROLES and raw.keys().isdisjoint(_NOT_PLAIN):
        return raw
    for provider in PROVIDERS:
        if (message := provider.read_message(raw)) is not None:
            return message
    if pick(raw, "role") is not None:
        return {"content": raw.get("parts"), **raw}
    if pick(raw, "type") and isinstance(read_block(raw), Call | Result | Unspoken):
        return {"role": "assistant", "content": [raw], "lone_block": True}
    return None


def _block(raw: Any) -> Block:
    if (block := read_block(raw)) is not None:
        return block
    return as_json(raw) if pick(raw, "type") in (None, "text") else dict(raw)


def _content(parts: list[str | Json]) -> str | list[Json] | None:
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return "\n".join(texts) or None
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _part_text(part: Any) -> str:
    if not isinstance(part, dict) or "type" not in part:
        return as_json(part.get("text", part) if isinstance(part, dict) else part)
    kind = "image" if part["type"] in ("image_url", "input_image") else part["type"]
    return as_json(part.get("text", part.get("refusal", f"[{kind}]")))


def _as_sent(call: Call) -> Json:
    made = tool_call(*call)
    if call.arguments is None:
        del made["function"]["arguments"]
    return made


def _result(result: Result) -> Message:
    content = result.content
    if isinstance(content, list) and content:
        texts = [text for text in map(read_block, content) if isinstance(text, str)]
        content = "\n".join(texts) if len(texts) == len(content) else content
    known = {"tool_call_id": result.id, "name": result.name, "is_error": result.failed}
    message = {"role": "tool", "content": "" if content is None else content}
    return message | {key: value for key, value in known.items() if value}


def _tools(declared: Json) -> list[Tool] | None:
    for provider in PROVIDERS:
        with suppress(*UNREADABLE):
            if (tools := provider.read_tool(declared)) is not None:
                return tools
    return None


def _function(tool: Tool) -> Json:
    function = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.schema or None,
    }
    return {"type": "function", "function": {k: v for k, v in function.items() if v is not None}}
