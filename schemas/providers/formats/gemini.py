"""Gemini's generateContent, on Google's own API and on Vertex AI."""

import re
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
    image,
    pick,
)

_SERVER_TOOLS = {
    *("googleSearch", "googleSearchRetrieval", "googleMaps", "enterpriseWebSearch"),
    *("codeExecution", "urlContext", "retrieval", "fileSearch"),
}
_TIERS = {"ON_DEMAND": "standard", "ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}


class GenerateContent(Provider):
    """The wire spells names in camelCase, and the Python SDK's own dumps in snake_case."""

    name = "gemini"
    path = re.compile(r"(/models/(?P<model>[^/:]+))?:(generateContent|streamGenerateContent)$")
    count_names = ("promptTokenCount", "candidatesTokenCount")
    extractor = ("google", "default")

    def is_request(self, body: Json) -> bool:
        """The SDK also takes one text as the `contents`."""
        return isinstance(body.get("contents"), list | str | dict)

    def prompt(self, request: Any) -> list[Any]:
        """The SDK's arguments keep the system's instruction under `config`."""
        names = "systemInstruction", "system_instruction"
        system = pick(request, *names) or pick(request.get("config"), *names)
        given = request["contents"]
        contents = [_content(each) for each in (given if isinstance(given, list) else [given])]
        return [_content(system) | {"role": "system"}, *contents] if system else contents

    def tools(self, request: Any) -> list[Any]:
        """One object may hold functions beside built-in tools, so each is taken apart."""
        declared = request.get("tools") or pick(request.get("config"), "tools") or ()
        return [{k: v} for tool in declared for k, v in tool.items() if v is not None]

    def read_tool(self, declared: Json) -> list[Tool] | None:
        """The functions of `computerUse` are not listed anywhere, so it is left unread."""
        functions = pick(declared, "functionDeclarations", "function_declarations")
        if functions is None:
            return [] if declared and set(map(_camel_case, declared)) <= _SERVER_TOOLS else None
        return [
            Tool(
                function["name"],
                pick(function, "parametersJsonSchema", "parameters_json_schema")
                or _json_schema(function.get("parameters")),
                function.get("description"),
            )
            for function in functions
        ]

    def read_message(self, message: Any) -> Json | None:
        """Texts that follow each other are pieces of one, as a stream cut it."""
        given = pick(message, "parts")
        if not isinstance(given, list) or any(pick(part, "type") for part in given):
            return None
        blocks: list[Any] = []
        for part in given:
            text = self.read_block(part) if isinstance(part, dict) else part
            if isinstance(text, str) and blocks and isinstance(blocks[-1], str):
                blocks[-1] += text
            else:
                blocks.append(text if isinstance(text, str) else part)
        role = str(message.get("role") or "user").lower()
        return {**message, "role": "assistant" if role == "model" else role, "content": blocks}

    def read_block(self, block: Json) -> Block | None:
        """A part has no `type`: its one field that is set says what it is."""
        if "type" in block:
            return None
        if isinstance(call := pick(block, "functionCall", "function_call"), dict):
            return Call(call.get("id"), call.get("name"), pick(call, "args", "arguments") or {})
        if isinstance(result := pick(block, "functionResponse", "function_response"), dict):
            return Result(result.get("id"), result.get("name"), result.get("response"))
        if block.get("thought"):
            return Unspoken.BLOCK
        if isinstance(text := block.get("text"), str):
            return text
        if isinstance(file := pick(block, "inlineData", "inline_data"), dict):
            media_type = str(pick(file, "mimeType", "mime_type"))
            if media_type.startswith("image/"):
                return image(media_type, file.get("data"))
        if file or pick(block, "fileData", "file_data"):
            return {"type": "file", **block}
        return Unspoken.BLOCK if pick(block, "thoughtSignature", "thought_signature") else None

    def is_reply(self, body: Json) -> bool:
        """A prompt that was blocked gets no candidates."""
        return isinstance(body.get("candidates"), list) or "promptFeedback" in body

    def read_reply(self, bodies: list[Json], http: Http | None) -> Reply:
        """Each event of a stream has the counts so far."""
        found = [c for body in bodies for c in body.get("candidates") or () if not c.get("index")]
        parts = [part for c in found for part in pick(c.get("content"), "parts") or ()]
        last = {_camel_case(k): v for body in bodies for k, v in body.items() if v is not None}
        reasons = [pick(each, "finishReason", "finish_reason") for each in reversed(found)]
        reason = next(filter(None, reasons), pick(last.get("promptFeedback"), "blockReason"))
        counts = _in_camel_case(last.get("usageMetadata"))
        grounded = [pick(each, "groundingMetadata", "grounding_metadata") for each in found]
        queries = {
            query
            for each in grounded
            for query in pick(each, "webSearchQueries", "web_search_queries") or ()
        }
        # Until Gemini 3, a grounded prompt was billed as one search however many it made.
        once = str(last.get("modelVersion")).startswith(("gemini-1", "gemini-2"))
        return Reply(
            messages=[{"role": "model", "parts": parts}] if parts else [],
            model=last.get("modelVersion"),
            finish_reason=reason,
            counts=counts and {"candidatesTokenCount": 0} | counts,  # a count of 0 is left out
            items={"web_searches": min(len(queries), 1) if once else len(queries)},
            cut_short=bool(found) and not reason,
            error=first_error(bodies),
        )

    def usage_items(self, counts: Json) -> Json:
        """Vertex AI calls the tier a type of traffic."""
        traffic = counts.get("trafficType")
        return {"service_tier": counts.get("serviceTier") or _TIERS.get(str(traffic), traffic)}


def _content(given: Any) -> Json:
    return given if isinstance(given, dict) else {"parts": [given]}


def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name) if "_" in name else name


def _in_camel_case(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {_camel_case(k): _in_camel_case(v) for k, v in tree.items() if v is not None}
    return list(map(_in_camel_case, tree)) if isinstance(tree, list) else tree


def _json_schema(schema: Any) -> Any:
    """Of Gemini's own kind of schema, the parts that mean the same in JSON Schema."""
    if not isinstance(schema, dict):
        return None
    shared = ("description", "required", "minimum", "maximum")
    made = {key: schema[key] for key in shared if schema.get(key) is not None}
    if kind := schema.get("type"):
        made["type"] = [kind.lower(), "null"] if schema.get("nullable") else kind.lower()
        if made["type"] == "string" and schema.get("enum"):
            made["enum"] = schema["enum"]
    if schema.get("items"):
        made["items"] = _json_schema(schema["items"])
    if properties := schema.get("properties"):
        made["properties"] = {name: _json_schema(each) for name, each in properties.items()}
    return made
