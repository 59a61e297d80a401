"""Amazon Bedrock's Converse API."""

import re
from collections import defaultdict
from typing import Any

from runreel.schemas.events import Http
from runreel.schemas.providers.provider import (
    Block,
    Call,
    Json,
    Provider,
    Reply,
    Result,
    Tool,
    Unspoken,
    as_json,
    image,
    pick,
)

_OWN_FIELDS = {"modelId", "toolConfig", "inferenceConfig", "additionalModelRequestFields"}


class Converse(Provider):
    """A block is an object with one key, which says what it is."""

    name = "bedrock"
    path = re.compile(r"/model/(?P<model>.+)/converse(-stream)?$")
    signed = True
    count_names = ("inputTokens", "outputTokens")
    extractor = ("aws", "default")

    def is_request(self, body: Json) -> bool:
        """Without these fields it reads the same as Anthropic's."""
        return isinstance(body.get("messages"), list) and not _OWN_FIELDS.isdisjoint(body)

    def prompt(self, request: Any) -> list[Any]:
        """A stored prompt is called with no messages."""
        return super().prompt({"messages": []} | request)

    def tools(self, request: Any) -> list[Any]:
        """A model's built-in tools are declared apart, in its maker's format."""
        holders = request.get("toolConfig"), request.get("additionalModelRequestFields")
        return [tool for holder in holders for tool in pick(holder, "tools") or ()]

    def read_tool(self, declared: Json) -> list[Tool] | None:
        """A cache marker may stand among the tools."""
        if spec := pick(declared, "toolSpec", "systemTool"):
            schema = pick(spec.get("inputSchema"), "json")
            return [Tool(spec["name"], schema, spec.get("description"))]
        return [] if "cachePoint" in declared else None

    def read_block(self, block: Json) -> Block | None:
        """Plain text is `{"text": …}`, as in Gemini's format."""
        if "type" in block:
            return None
        if isinstance(use := block.get("toolUse"), dict):
            if use.get("type") == "server_tool_use":
                return {"type": "server_tool_use", **block}
            return Call(use.get("toolUseId"), use.get("name"), use.get("input", {}))
        if isinstance(result := block.get("toolResult"), dict):
            failed = result.get("status") == "error"
            return Result(result.get("toolUseId"), None, _result(result.get("content")), failed)
        if "reasoningContent" in block or "cachePoint" in block:
            return Unspoken.BLOCK
        if data := pick(pick(block.get("image"), "source"), "bytes"):
            return image(f"image/{block['image'].get('format')}", data)
        kind = next((key for key in ("image", "document", "video", "audio") if key in block), None)
        return {"type": kind, **block} if kind and pick(block[kind], "source") else None

    def is_reply(self, body: Json) -> bool:
        """Anthropic spells it `stop_reason`."""
        return "stopReason" in body and isinstance(body.get("output"), dict)

    def read_reply(self, bodies: list[Json], http: Http | None) -> Reply:
        """An error is a body with only a `message`."""
        whole: Json = {}
        blocks: defaultdict[int, Json] = defaultdict(dict)
        for body in bodies:
            if body.keys().isdisjoint(("start", "delta")):
                whole |= body
                continue
            block, delta = blocks[body.get("contentBlockIndex", 0)], body.get("delta") or {}
            block |= body.get("start") or {}
            if "text" in delta:
                block["text"] = block.get("text", "") + delta["text"]
            elif "toolUse" in delta:
                use = block["toolUse"]
                use["input"] = use.get("input", "") + delta["toolUse"]["input"]
        content = pick(pick(whole.get("output"), "message"), "content")
        content = content or [block for block in blocks.values() if block]
        return Reply(
            messages=[{"role": "assistant", "content": content}] if content else [],
            finish_reason=whole.get("stopReason"),
            counts=whole.get("usage"),
            items={"service_tier": pick(whole.get("serviceTier"), "type")},
            error=as_json(whole["message"]) if whole.get("message") else None,
        )

    def usage_items(self, counts: Json) -> Json:
        """AWS has its own prices for other makers' models."""
        return {"seller": "aws"}


def _result(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return "\n".join(
        as_json(part.get("text", part.get("json", f"[{next(iter(part), 'part')}]")))
        for part in content
    )
