"""OpenAI's Responses API."""

from collections.abc import Callable
from typing import Any

from runreel.schemas.events import Step, Usage
from runreel.schemas.providers.calls import (
    Reply,
    as_json,
    bodies,
    content_text,
    count,
    error_text,
    merged,
)
from runreel.schemas.readings import ChatMessage, ToolCall


def recognises(path: str, request: Callable[[], bytes]) -> bool:
    return path.endswith("/responses") and any(key in request() for key in (b'"model"', b'"input"'))


def prompt(request: Any) -> list[Any]:
    given = request.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
    system = request.get("instructions")
    return [{"role": "system", "content": system}, *items] if system else items


def tools(request: Any) -> dict[str, Any]:
    declared = request.get("tools") or ()
    if request.get("prompt") or any(tool.get("type") == "tool_search" for tool in declared):
        return {}  # the server knows of more
    flat = [each for tool in declared for each in tool.get("tools") or [tool]]
    return {tool["name"]: tool.get("parameters") for tool in flat if "name" in tool}


def read_message(item: Any) -> list[ChatMessage]:
    kind = item.get("type", "message")
    if kind in ("function_call", "custom_tool_call"):
        call = ToolCall(
            str(item.get("name")), as_json(item.get("arguments", item.get("input", "")))
        )
        return [ChatMessage("assistant", "", (call,))]
    if kind.endswith("_output"):
        return [ChatMessage("tool", content_text(item.get("output")))]
    return (
        [ChatMessage(item["role"], content_text(item.get("content")))] if kind == "message" else []
    )


def read_reply(request: Any, step: Step) -> Reply:
    parts = bodies(step)
    whole = [part.get("response", part) for part in parts if "response" in part or "output" in part]
    response = whole[-1] if whole else {}
    items = response.get("output") or [
        part["item"] for part in parts if part.get("type") == "response.output_item.done"
    ]
    message = merged(each for item in items for each in read_message(item))
    if message is None:  # a stream that was left early
        text = [p["delta"] for p in parts if p.get("type") == "response.output_text.delta"]
        message = ChatMessage("assistant", "".join(text)) if text else None
    if message is None:  # the server's own tools, such as a computer action or an image
        actions = [f"[{item['type']}]" for item in items if item.get("type") != "reasoning"]
        message = ChatMessage("assistant", " ".join(a for a in actions if a != "[message]"))
    usage, status = response.get("usage"), response.get("status")
    errors = [
        {"error": part} if part.get("type") == "error" and "error" not in part else part
        for part in parts
    ]
    return Reply(
        message=message if message.text or message.tool_calls else None,
        model=response.get("model") or request.get("model"),
        finish_reason=(response.get("incomplete_details") or {}).get("reason")
        or (None if status in ("in_progress", "queued") else status),
        usage=usage
        and Usage(
            input_tokens=count(usage, "input_tokens"),
            output_tokens=count(usage, "output_tokens"),
            cache_read_tokens=count(usage, "input_tokens_details", "cached_tokens"),
            cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
            reasoning_tokens=count(usage, "output_tokens_details", "reasoning_tokens"),
        ),
        error=next(filter(None, map(error_text, [*errors, response])), None),
        refused=any(
            isinstance(part, dict) and part.get("type") == "refusal"
            for item in items
            for part in item.get("content") or ()
        ),
    )
