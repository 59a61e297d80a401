"""Anthropic's Messages API, also as Vertex AI serves it."""

from collections.abc import Callable
from typing import Any

from runreel.schemas.events import Step, Usage
from runreel.schemas.providers.calls import (
    Reply,
    added,
    as_json,
    bodies,
    content_text,
    count,
    error_text,
    merged,
    turn,
)
from runreel.schemas.readings import ChatMessage, ToolCall


def recognises(path: str, request: Callable[[], bytes]) -> bool:
    known = path.endswith(("/messages", ":rawPredict", ":streamRawPredict"))
    return known and b'"max_tokens"' in (body := request()) and b'"messages"' in body


def prompt(request: Any) -> list[Any]:
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    return [*system, *request["messages"]]


def tools(request: Any) -> dict[str, Any]:
    declared = request.get("tools") or ()
    return {tool["name"]: tool.get("input_schema") for tool in declared if "name" in tool}


def read_message(message: Any) -> list[ChatMessage]:
    content = message["content"]
    parts: list[str | ToolCall | ChatMessage] = []
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if block["type"] == "tool_use":
            parts.append(ToolCall(str(block["name"]), as_json(block.get("input", {}))))
        elif block["type"] == "tool_result":
            parts.append(ChatMessage("tool", content_text(block.get("content"))))
        elif not block["type"].endswith("thinking"):
            parts.append(content_text([block]))
    return turn(message["role"], parts)


def read_reply(request: Any, step: Step) -> Reply:
    message: dict[str, Any] = {}
    usage: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    parts = bodies(step)
    for part in parts:
        delta = part.get("delta") or {}
        if part.get("type") == "content_block_start":
            blocks[part["index"]] = part["content_block"]
        elif delta.get("partial_json"):
            block = blocks[part["index"]]
            block["input"] = (
                block["input"] if isinstance(block.get("input"), str) else ""
            ) + delta["partial_json"]
        elif "text" in delta:
            blocks[part["index"]]["text"] += delta["text"]
        elif part.get("type") != "content_block_delta":
            whole = part.get("message", part) | delta
            message |= {key: value for key, value in whole.items() if value}
            # A stream's later counts replace its earlier ones.
            usage |= {k: v for k, v in (whole.get("usage") or {}).items() if v is not None}
    read, written = (
        count(usage, "cache_read_input_tokens"),
        count(usage, "cache_creation_input_tokens"),
    )
    content = list(blocks.values()) or message.get("content") or []
    return Reply(
        message=merged(read_message({"role": "assistant", "content": content})),
        model=message.get("model") or request.get("model"),
        finish_reason=message.get("stop_reason"),
        usage=Usage(
            input_tokens=added(count(usage, "input_tokens"), read, written),
            output_tokens=count(usage, "output_tokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=count(usage, "output_tokens_details", "thinking_tokens"),
        )
        if usage
        else None,
        error=next(filter(None, map(error_text, parts)), None),
    )
