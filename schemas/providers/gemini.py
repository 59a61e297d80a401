"""Gemini's generateContent, on Google's own API and on Vertex AI."""

from collections.abc import Callable
from typing import Any

from runreel.schemas.events import Step, Usage
from runreel.schemas.providers.calls import (
    Reply,
    added,
    as_json,
    bodies,
    count,
    error_text,
    merged,
    model_in_url,
    turn,
)
from runreel.schemas.readings import ChatMessage, ToolCall


def recognises(path: str, request: Callable[[], bytes]) -> bool:
    return path.endswith((":generateContent", ":streamGenerateContent"))


def prompt(request: Any) -> list[Any]:
    system = request.get("systemInstruction") or request.get("system_instruction")
    return [*([system | {"role": "system"}] if system else []), *request["contents"]]


def tools(request: Any) -> dict[str, Any]:
    return {
        function["name"]: function.get("parametersJsonSchema")
        or function.get("parameters_json_schema")
        or _json_schema(function.get("parameters"))
        for tool in request.get("tools") or ()
        for function in tool.get("functionDeclarations") or tool.get("function_declarations") or ()
    }


def _json_schema(schema: Any) -> Any:
    """Of Gemini's own kind of schema, the parts that mean the same in JSON Schema."""
    if not isinstance(schema, dict):
        return None
    made = {key: schema[key] for key in ("required", "minimum", "maximum") if key in schema}
    if kind := schema.get("type"):
        made["type"] = [kind.lower(), *(["null"] if schema.get("nullable") else [])]
        if kind.lower() == "string" and schema.get("enum") and not schema.get("nullable"):
            made["enum"] = schema["enum"]
    if "items" in schema:
        made["items"] = _json_schema(schema["items"])
    properties = schema.get("properties") or {}
    return made | {"properties": {name: _json_schema(each) for name, each in properties.items()}}


def read_message(content: Any) -> list[ChatMessage]:
    parts: list[str | ToolCall | ChatMessage] = []
    for part in content.get("parts") or ():
        if call := part.get("functionCall") or part.get("function_call"):
            parts.append(ToolCall(str(call.get("name")), as_json(call.get("args", {}))))
        elif result := part.get("functionResponse") or part.get("function_response"):
            parts.append(ChatMessage("tool", as_json(result.get("response"))))
        elif not part.get("thought"):
            parts.append(part["text"] if "text" in part else f"[{next(iter(part), 'part')}]")
    role = content.get("role") or "user"
    return turn("assistant" if role == "model" else role, parts, separator="")


def read_reply(request: Any, step: Step) -> Reply:
    parts = bodies(step)
    candidates = [c for part in parts for c in part.get("candidates") or () if not c.get("index")]
    pieces = [piece for c in candidates for piece in (c.get("content") or {}).get("parts") or ()]
    last = {key: value for part in parts for key, value in part.items()}  # later counts win
    usage, thoughts = last.get("usageMetadata"), count(last, "usageMetadata", "thoughtsTokenCount")
    reasons = [c["finishReason"] for c in candidates if c.get("finishReason")]
    return Reply(
        message=merged(read_message({"role": "model", "parts": pieces})),
        model=last.get("modelVersion") or model_in_url(step, r"/models/([^/:]+)"),
        finish_reason=reasons[-1]
        if reasons
        else (last.get("promptFeedback") or {}).get("blockReason"),
        usage=usage
        and Usage(
            input_tokens=added(
                count(usage, "promptTokenCount"), count(usage, "toolUsePromptTokenCount")
            ),
            output_tokens=added(count(usage, "candidatesTokenCount"), thoughts),
            cache_read_tokens=count(usage, "cachedContentTokenCount"),
            reasoning_tokens=thoughts,
        ),
        error=error_text(last),
    )
