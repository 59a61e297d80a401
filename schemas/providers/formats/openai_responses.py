"""OpenAI's Responses API."""

import re
from collections import Counter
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
    first_error,
    pick,
)

_CLIENT_TOOLS = ("apply_patch", "computer", "local_shell", "shell")
"""Tools that the API defines and the client runs."""
_SERVER_TOOLS = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
_BILLED = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "generated_images",
}
_BOOKKEEPING = ("reasoning", "item_reference", "compaction")


class Responses(Provider):
    """A call, a result and a thought are items beside the messages, and are read as blocks."""

    name = "responses"
    path = re.compile(r"/responses$")
    polling_path = re.compile(r"/responses/(?P<id>[^/]+)(/cancel)?$")
    # A reply repeats the tools on offer. A call that is laid out otherwise gives b"".
    tool_names = re.compile(rb'call_id":\s*"[^"]*"(?:,\s*"name":\s*"([^"]{1,200})")?')
    request_marks = (b'"model"|"input"',)
    count_names = ("input_tokens", "output_tokens")
    extractor = ("openai", "responses")

    def is_request(self, body: Json) -> bool:
        """Much else has an `input`."""
        given = body.get("input")
        if isinstance(given, list):
            return bool(given) and pick(given[0], "role", "type") is not None
        return isinstance(given, str) and ("model" in body or "instructions" in body)

    def prompt(self, request: Any) -> list[Any]:
        """The `instructions` are the system's message."""
        given = request.get("input") or []
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        return super().prompt({"system": request.get("instructions"), "messages": items})

    def tools(self, request: Any) -> list[Any]:
        """A stored prompt may declare more, and a namespace holds several."""
        declared = [each for tool in super().tools(request) for each in tool.get("tools") or [tool]]
        return [*declared, {"type": "prompt"}] if pick(request.get("prompt"), "id") else declared

    def read_tool(self, declared: Json) -> list[Tool] | None:
        """A built-in tool has a type and no name."""
        kind = str(declared.get("type")).removesuffix("_use_preview")
        if kind in _CLIENT_TOOLS:
            return [Tool(kind)]
        return [] if kind.startswith(_SERVER_TOOLS) else None

    def read_block(self, block: Json) -> Block | None:
        """A built-in tool's call is named for the tool, and its action is its arguments."""
        kind, call_id = str(block.get("type")), pick(block, "call_id", "id")
        if kind in ("input_text", "output_text") and isinstance(block.get("text"), str):
            return str(block["text"])
        if kind in ("function_call", "custom_tool_call"):
            return Call(call_id, block.get("name"), pick(block, "arguments", "input"))
        if kind.endswith("_call_output"):
            return Result(call_id, block.get("name"), block.get("output"))
        if kind.endswith("_call") and (name := kind.removesuffix("_call")) in _CLIENT_TOOLS:
            return Call(call_id, name, pick(block, "action", "actions", "operation") or {})
        by_server = kind in _BILLED or kind.startswith("tool_search_")
        by_server |= kind in ("mcp_call", "mcp_list_tools") or kind.startswith("mcp_approval_")
        return Unspoken.BLOCK if by_server or kind in _BOOKKEEPING else None

    def is_reply(self, body: Json) -> bool:
        """Much else has an `output`."""
        named = body.get("object") == "response" or "status" in body
        return named and isinstance(body.get("output"), list) and "model" in body

    def read_reply(self, bodies: list[Json], http: Http | None) -> Reply:
        """The last whole response counts, whether a stream or a poll brought it."""
        whole = [b.get("response", b) for b in bodies if "response" in b or "output" in b]
        response = whole[-1] if whole else {}
        items = response.get("output") or [
            body["item"] for body in bodies if body.get("type") == "response.output_item.done"
        ]
        said = [item for item in items if self.read_block(item) is not Unspoken.BLOCK]
        if not said:  # a stream that was left early, or only the server's own tools
            text = "".join(
                body["delta"] for body in bodies if body.get("type") == "response.output_text.delta"
            ) or " ".join(f"[{item['type']}]" for item in items if item["type"] != "reasoning")
            said = [{"role": "assistant", "content": text}] if text else []
        status = response.get("status")
        pending = status in ("in_progress", "queued")
        errors = [{"error": b} if b.get("type") == "error" else b for b in bodies]
        billed = Counter(
            _BILLED[item["type"]]
            for item in items
            if item.get("type") in _BILLED
            if pick(item.get("action"), "type") in (None, "search")  # opening a page is free
        )
        return Reply(
            messages=said,
            model=response.get("model"),
            finish_reason=pick(response.get("incomplete_details"), "reason")
            or (None if pending else status),
            counts=None if pending else response.get("usage"),
            items={**billed, "service_tier": response.get("service_tier")},
            error=first_error([*bodies, *errors, response])
            or ("the response failed" if status == "failed" else None),
            refused=any(
                pick(part, "type") == "refusal"
                for item in items
                for part in item.get("content") or ()
            ),
            pending_id=response.get("id") if pending else None,
        )
