"""OpenAI's Chat Completions, which many other servers and most transcripts also use."""

from collections.abc import Callable, Iterable
from typing import Any

from runreel.schemas.events import Step, Usage
from runreel.schemas.providers.calls import Reply, as_json, bodies, content_text, count, error_text
from runreel.schemas.readings import ChatMessage, ToolCall


def recognises(path: str, request: Callable[[], bytes]) -> bool:
    return path.endswith("/chat/completions")


def prompt(request: Any) -> list[Any]:
    return list(request["messages"])


def tools(request: Any) -> dict[str, Any]:
    declared = request.get("tools") or request.get("functions") or ()
    functions = [tool.get("function") or tool.get("custom") or tool for tool in declared]
    return {each["name"]: each.get("parameters") for each in functions if "name" in each}


def read_message(message: Any) -> list[ChatMessage]:
    calls = message.get("tool_calls") or [message.get("function_call")]
    functions = [call.get("function") or call.get("custom") or call for call in calls if call]
    return [
        ChatMessage(
            "tool" if message["role"] == "function" else str(message["role"]),
            content_text(message.get("content") or message.get("refusal")),
            tuple(
                ToolCall(
                    str(each.get("name")), as_json(each.get("arguments", each.get("input", "")))
                )
                for each in functions
            ),
        )
    ]


def read_reply(request: Any, step: Step) -> Reply:
    parts = bodies(step)
    model = next((part["model"] for part in (*parts, request) if part.get("model")), None)
    if step.format == "chat":
        message, reason = read_message(parts[0])[0], parts[0].get("finish_reason")
        return Reply(message, model, reason, refused=bool(parts[0].get("refusal")))
    choices = [c for part in parts for c in part.get("choices") or () if not c.get("index")]
    usage = next((part["usage"] for part in reversed(parts) if part.get("usage")), None)
    deltas = [choice.get("message") or choice.get("delta") or {} for choice in choices]
    return Reply(
        message=read_message(_joined(deltas))[0] if choices else None,
        model=model,
        finish_reason=next((c["finish_reason"] for c in choices if c.get("finish_reason")), None),
        usage=usage
        and Usage(
            input_tokens=count(usage, "prompt_tokens"),
            output_tokens=count(usage, "completion_tokens"),
            cache_read_tokens=count(usage, "prompt_tokens_details", "cached_tokens"),
            cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
            reasoning_tokens=count(usage, "completion_tokens_details", "reasoning_tokens"),
        ),
        error=next(filter(None, map(error_text, parts)), None),
        refused=any(delta.get("refusal") for delta in deltas),
    )


def _joined(deltas: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """A streamed message made whole. A whole one is a stream of one."""
    text = []
    calls: dict[int, dict[str, str]] = {}
    for delta in deltas:
        spoken = (delta.get("audio") or {}).get("transcript")
        text.append(content_text(delta.get("content") or delta.get("refusal") or spoken))
        for position, call in enumerate(delta.get("tool_calls") or [delta.get("function_call")]):
            if call:
                part = call.get("function") or call.get("custom") or call
                whole = calls.setdefault(call.get("index", position), {"name": "", "arguments": ""})
                whole["name"] += part.get("name") or ""
                whole["arguments"] += as_json(part.get("arguments") or part.get("input") or "")
    return {"role": "assistant", "content": "".join(text), "tool_calls": list(calls.values())}
