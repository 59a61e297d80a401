"""Anthropic's Messages API, also as Vertex AI serves it."""

import re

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
    first_error,
    image,
    pick,
)

_OWN_COUNTS = {"cache_read_input_tokens", "cache_creation_input_tokens", "server_tool_use"}


class Messages(Provider):
    """Content is a list of typed blocks, and cached tokens are counted apart from the input."""

    name = "anthropic"
    path = re.compile(r"(/messages|:rawPredict|:streamRawPredict)$")
    request_marks = (b'"max_tokens"', b'"messages"')
    count_names = ("input_tokens", "output_tokens")
    extractor = ("anthropic", "default")

    def is_request(self, body: Json) -> bool:
        """Without a system prompt it reads the same as a chat completion's."""
        return isinstance(body.get("messages"), list) and bool(body.get("system"))

    def read_tool(self, declared: Json) -> list[Tool] | None:
        """The server calls an MCP server's tools itself."""
        if declared.get("input_schema") and "name" in declared:
            return [Tool(declared["name"], declared["input_schema"], declared.get("description"))]
        return [] if declared.get("type") == "mcp_toolset" else None

    def read_block(self, block: Json) -> Block | None:
        """The blocks of the server's own tools are left as they are."""
        kind, source = block.get("type"), block.get("source")
        if kind == "tool_use":
            return Call(block.get("id"), block.get("name"), block.get("input"))
        if kind == "tool_result":
            call_id, failed = block.get("tool_use_id"), block.get("is_error")
            return Result(call_id, block.get("name"), block.get("content"), failed)
        if kind in ("thinking", "redacted_thinking"):
            return Unspoken.BLOCK
        if kind == "image" and isinstance(source, dict):
            if source.get("type") == "url":
                return {"type": "image_url", "image_url": {"url": source.get("url")}}
            if source.get("type") == "base64":
                return image(source.get("media_type"), source.get("data"))
        return block if kind in ("image", "document") else None

    def is_reply(self, body: Json) -> bool:
        """A reply is a message with more fields."""
        return "stop_reason" in body and "content" in body

    def read_reply(self, bodies: list[Json], http: Http | None) -> Reply:
        """A stream's later counts replace its earlier ones."""
        message: Json = {}
        counts: Json = {}
        blocks: dict[int, Json] = {}
        for body in bodies:
            delta = body.get("delta") or {}
            if body.get("type") == "content_block_start":
                blocks[body["index"]] = body["content_block"]
            elif delta.get("partial_json"):
                block = blocks[body["index"]]
                so_far = block["input"] if isinstance(block.get("input"), str) else ""
                block["input"] = so_far + delta["partial_json"]
            elif "text" in delta:
                blocks[body["index"]]["text"] += delta["text"]
            elif body.get("type") != "content_block_delta":
                whole = body.get("message", body) if "type" in body else body
                whole = whole | delta
                message |= {key: value for key, value in whole.items() if value}
                counts |= {k: v for k, v in (whole.get("usage") or {}).items() if v is not None}
        content = list(blocks.values()) or message.get("content")
        streamed = bool(bodies) and bodies[0].get("type") == "message_start"
        return Reply(
            messages=[{"role": "assistant", "content": content}] if content else [],
            model=message.get("model"),
            finish_reason=message.get("stop_reason"),
            counts=counts,
            cut_short=streamed and "stop_reason" not in message,
            error=first_error(bodies),
        )

    def is_usage(self, counts: Json) -> bool:
        """LiteLLM keeps these names beside OpenAI's, and has added them into the input."""
        return not _OWN_COUNTS.isdisjoint(counts) and "prompt_tokens" not in counts

    def usage_items(self, counts: Json) -> Json:
        """The tier and the speed are among the counts."""
        tier = pick(counts, "service_tier")
        return {"processing" if tier == "batch" else "service_tier": tier} | {
            "speed": counts.get("speed")
        }
