"""Amazon Bedrock's Converse API."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from runreel.schemas.events import Step, Usage
from runreel.schemas.providers.calls import (
    Reply,
    added,
    as_json,
    bodies,
    count,
    merged,
    model_in_url,
    turn,
)
from runreel.schemas.readings import ChatMessage, ToolCall


def recognises(path: str, request: Callable[[], bytes]) -> bool:
    return "/model/" in path and path.endswith(("/converse", "/converse-stream"))


def prompt(request: Any) -> list[Any]:
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    return [*system, *request.get("messages", ())]


def tools(request: Any) -> dict[str, Any]:
    declared = (request.get("toolConfig") or {}).get("tools") or ()
    specs = [tool["toolSpec"] for tool in declared if "toolSpec" in tool]
    return {spec["name"]: (spec.get("inputSchema") or {}).get("json") for spec in specs}


def read_message(message: Any) -> list[ChatMessage]:
    parts: list[str | ToolCall | ChatMessage] = []
    for block in message["content"]:
        if use := block.get("toolUse"):
            parts.append(ToolCall(str(use["name"]), as_json(use.get("input", {}))))
        elif result := block.get("toolResult"):
            texts = (as_json(each.get("text", each.get("json"))) for each in result["content"])
            parts.append(ChatMessage("tool", "\n".join(texts)))
        elif block.keys() - {"reasoningContent", "cachePoint"}:
            parts.append(block["text"] if "text" in block else f"[{next(iter(block))}]")
    return turn(message["role"], parts)


def read_reply(request: Any, step: Step) -> Reply:
    whole: dict[str, Any] = {}
    blocks: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for part in bodies(step):
        if "contentBlockIndex" not in part:
            whole |= part
            continue
        block, delta = blocks[part["contentBlockIndex"]], part.get("delta") or {}
        block |= part.get("start") or {}
        if "text" in delta:
            block["text"] = block.get("text", "") + delta["text"]
        elif "toolUse" in delta:
            block["toolUse"]["input"] = (
                block["toolUse"].get("input", "") + delta["toolUse"]["input"]
            )
    streamed = {"role": "assistant", "content": list(blocks.values())}
    usage = whole.get("usage")
    read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
    return Reply(
        message=merged(read_message(whole.get("output", {}).get("message") or streamed)),
        model=model_in_url(step, r"/model/(.+)/converse"),
        finish_reason=whole.get("stopReason"),
        usage=usage
        and Usage(
            input_tokens=added(count(usage, "inputTokens"), read, written),
            output_tokens=count(usage, "outputTokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
        ),
        error=as_json(whole["message"]) if whole.get("message") else None,
    )
