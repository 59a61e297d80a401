"""The forms in which LangChain and OpenTelemetry's GenAI conventions write any model's messages."""

from typing import Any

from runreel.schemas.providers.provider import Block, Call, Json, Provider, Result, pick

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "function": "tool",
}


class Frameworks(Provider):
    """No server speaks these, so they are met only in spans and in imported files."""

    name = "chat"
    count_names = ("promptTokens", "completionTokens")

    def read_message(self, message: Any) -> Json | None:
        """LangChain gives the role as a `type`, which may be its class's name."""
        fields = unwrapped_message(message)
        named = str(pick(fields, "role", "type")).lower()
        role = _ROLES.get(named.removesuffix("chunk").removesuffix("message"))
        if role is None and "parts" in fields and "role" not in fields:
            role = "user"
        elif role is None or fields.keys().isdisjoint(("role", "content")):
            return None
        calls = fields.get("tool_calls") or pick(fields.get("additional_kwargs"), "tool_calls")
        content = fields.get("content", fields.get("parts"))
        return fields | {"role": role, "content": content, "tool_calls": calls}

    def read_block(self, block: Json) -> Block | None:
        """The conventions keep a text under `content`."""
        kind = block.get("type")
        if kind == "tool_call":
            return Call(block.get("id"), block.get("name"), pick(block, "arguments", "args"))
        if kind == "tool_call_response":
            content = pick(block, "content", "response", "result", "output")
            return Result(block.get("id"), block.get("name"), content)
        text = block.get("content")
        return text if kind == "text" and isinstance(text, str) else None


def unwrapped_message(raw: Any) -> Json:
    """A message's own fields, out of the wrappers in which LangChain serialises them."""
    if isinstance(raw, list) and len(raw) == 2 and isinstance(raw[0], str):
        return {"role": raw[0], "content": raw[1]}
    if not isinstance(raw, dict):
        return {}
    if raw.get("lc") and isinstance(raw.get("id"), list) and raw["id"]:
        kind, fields = raw["id"][-1], raw.get("kwargs")
    elif raw.keys() == {"type", "data"}:
        kind, fields = raw["type"], raw["data"]
    else:
        return raw
    return {"type": kind, **(fields if isinstance(fields, dict) else {})}
