"""OpenAI's Chat Completions, which many other servers and most transcripts also use."""

import re
from typing import Any

from runreel.schemas.events import Http
from runreel.schemas.providers.provider import (
    Block,
    Call,
    Json,
    Provider,
    Reply,
    Tool,
    as_json,
    first_error,
    pick,
)


class ChatCompletions(Provider):
    """Its messages are the form that every other format is rewritten in."""

    name = "chat"
    path = re.compile(r"/chat/completions$")
    count_names = ("prompt_tokens", "completion_tokens")
    extractor = ("openai", "chat")

    def is_request(self, body: Json) -> bool:
        """Any list of `messages` that no other format has claimed."""
        return isinstance(body.get("messages"), list)

    def tools(self, request: Any) -> list[Any]:
        """`functions` is their older name."""
        return list(request.get("tools") or request.get("functions") or ())

    def read_tool(self, declared: Json) -> list[Tool] | None:
        """Also a declaration with no wrapper, as the Responses API and built-in tools have."""
        function = pick(declared, "function", "custom") or declared
        if not isinstance(function, dict) or "name" not in function or "tools" in function:
            return None
        schema = pick(function, "parameters", "input_schema")
        return [Tool(function["name"], schema, function.get("description"))]

    def read_block(self, block: Json) -> Block | None:
        """These are in the common form already."""
        return block if block.get("type") in ("image_url", "input_audio") else None

    def is_reply(self, body: Json) -> bool:
        """A legacy completion's choices have no message."""
        choices = body.get("choices")
        return isinstance(choices, list) and any(pick(each, "message") for each in choices)

    def read_reply(self, bodies: list[Json], http: Http | None) -> Reply:
        """Only the first choice is read."""
        choices = [c for body in bodies for c in body.get("choices") or () if not c.get("index")]
        deltas = [choice.get("message") or choice.get("delta") or {} for choice in choices]
        return Reply(
            messages=[_whole_message(deltas)] if choices else [],
            model=_first(bodies, "model"),
            finish_reason=_first(choices, "finish_reason"),
            counts=_first(bodies[::-1], "usage"),
            items={"service_tier": _first(bodies[::-1], "service_tier")},
            error=first_error(bodies),
            refused=bool(_first(deltas, "refusal")),
        )

    def extractor_for(self, counts: Json) -> tuple[str, str] | None:
        """xAI counts reasoning apart from the completion, which its total shows on any host."""
        reasoning = pick(counts.get("completion_tokens_details"), "reasoning_tokens")
        given, written = (counts.get(name) for name in self.count_names)
        if type(reasoning) is not int or type(given) is not int or type(written) is not int:
            return self.extractor
        apart = reasoning > written or counts.get("total_tokens") == given + written + reasoning
        return ("x-ai", "chat") if reasoning and apart else self.extractor


class StoredChat(ChatCompletions):
    """A step in the format "chat": its response is one message, with its model and reason."""

    def read_reply(self, bodies: list[Json], http: Http | None) -> Reply:
        """Its usage is a field of the step."""
        message = bodies[0]
        refused = bool(message.get("refusal"))
        return Reply([message], message.get("model"), message.get("finish_reason"), refused=refused)


def listed_calls(message: Json) -> list[Call]:
    """The calls that a message lists beside its content."""
    listed = message.get("tool_calls")
    calls = []
    for call in listed if listed and isinstance(listed, list) else [message.get("function_call")]:
        if isinstance(call, dict):
            function = pick(call, "function", "custom")
            function = function if isinstance(function, dict) else call
            arguments = pick(function, "arguments", "args", "input")
            calls.append(Call(pick(call, "call_id", "id"), function.get("name"), arguments))
    return calls


def _first(tables: list[Json], key: str) -> Any:
    for table in tables:
        if found := table.get(key):
            return found
    return None


def _whole_message(deltas: list[Json]) -> Json:
    """A streamed message made whole. A whole one is a stream of one."""
    blocks: list[Any] = [""]
    calls: list[Json] = []
    latest: dict[Any, Json] = {}
    for delta in deltas:
        said = pick(delta, "content", "refusal") or pick(delta.get("audio"), "transcript") or ""
        if isinstance(said, list):
            blocks += [*said, ""]
        else:
            blocks[-1] += as_json(said)
        listed = delta.get("tool_calls") or ()
        if not listed and "function_call" not in delta:
            continue
        indexes = [each.get("index") for each in listed if isinstance(each, dict)] or [None]
        for index, piece in zip(indexes, listed_calls(delta), strict=False):
            call = latest.get(index)
            if call is None or _starts_another(piece, index, call):
                calls.append(call := {"id": piece.id, "name": "", "arguments": ""})
                latest[index] = latest[None] = call
            if piece.name != call["name"]:  # some servers repeat it in every piece
                call["name"] += piece.name or ""
            call["arguments"] += "" if piece.arguments is None else as_json(piece.arguments)
    content = blocks[0] if len(blocks) == 1 else [block for block in blocks if block]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def _starts_another(piece: Call, index: Any, call: Json) -> bool:
    """Some servers send no `index`, or 0 for every call."""
    if not (piece.name and call["name"]):
        return False
    if piece.id and call["id"] and piece.id != call["id"]:
        return True
    if call["arguments"].rstrip().endswith("}") and as_json(piece.arguments).startswith("{"):
        return True
    return index is None and not piece.id and piece.name != call["name"]
