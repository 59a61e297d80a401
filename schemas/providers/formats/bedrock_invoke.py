"""Amazon Bedrock's InvokeModel, whose bodies are in the format of the model's maker."""

import base64
import json
import re
from typing import Any

from runreel.schemas.events import Http
from runreel.schemas.providers.formats.anthropic import Messages
from runreel.schemas.providers.formats.bedrock import Converse
from runreel.schemas.providers.formats.openai_chat import ChatCompletions
from runreel.schemas.providers.provider import Json, Provider, Reply, as_json, pick

_NOVA_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "messageStop", "metadata")
_METERED = {
    "inputTokens": ("input-token-count", "inputTokenCount"),
    "outputTokens": ("output-token-count", "outputTokenCount"),
    "cacheReadInputTokens": ("cache-read-input-token-count", "cacheReadInputTokenCount"),
    "cacheWriteInputTokens": ("cache-write-input-token-count", "cacheWriteInputTokenCount"),
}


class InvokeModel(Provider):
    """Hands each body to its maker's reader. Llama, Mistral and Titan complete plain text."""

    name = "bedrock"
    path = re.compile(r"/model/(?P<model>.+)/invoke(-with-response-stream)?$")
    signed = True

    def prompt(self, request: Any) -> list[Any]:
        """A request for an image or a ranking is shown whole."""
        if "messages" in request:
            return super().prompt(request)
        said = pick(request, "prompt", "inputText", "message") or request
        return [{"role": "user", "content": as_json(said)}]

    def tools(self, request: Any) -> list[Any]:
        """Nova declares them as Converse does."""
        return super().tools(request) + Converse().tools(request)

    def read_reply(self, bodies: list[Json], http: Http | None) -> Reply:
        """Each event of a stream holds one of the maker's, in base64."""
        inner = [json.loads(base64.b64decode(b["bytes"])) if "bytes" in b else b for b in bodies]
        failures = [body for body in inner if "message" in body and "type" not in body]
        inner = [body for body in inner if body not in failures]
        first = inner[0] if inner else {}
        if first.get("type") in ("message", "message_start"):
            reply = Messages().read_reply(inner, http)
        elif "output" in first or pick(first, *_NOVA_EVENTS) is not None:
            events = [pick(body, *_NOVA_EVENTS) or body for body in inner]
            reply = Converse().read_reply(events, http)
            reply.counts = _metered(inner, http) or reply.counts  # Nova renames the cached ones
        elif "choices" in first:
            reply = ChatCompletions().read_reply(inner, http)
        else:
            reply = _completion(inner)
        reply.counts = reply.counts or _metered(inner, http)
        reply.model = None  # the address has the name that AWS bills
        tier = http.header("x-amzn-bedrock-service-tier") if http else None
        reply.items = {**reply.items, "seller": "aws", "service_tier": tier}
        reply.error = reply.error or (as_json(failures[0]["message"]) if failures else None)
        return reply


def _metered(bodies: list[Json], http: Http | None) -> Json:
    """Bedrock's own counts under Converse's names: from the headers, or a stream's last event."""
    last = pick(bodies[-1], "amazon-bedrock-invocationMetrics") if bodies else None
    counts = {}
    for name, (header, metric) in _METERED.items():
        sent = (http and http.header(f"x-amzn-bedrock-{header}")) or ""
        if (count := int(sent) if sent.isdecimal() else pick(last, metric)) is not None:
            counts[name] = count
    return counts


def _completion(bodies: list[Json]) -> Reply:
    pieces = [(pick(body, "results", "outputs", "generations") or [body])[0] for body in bodies]
    texts = [pick(piece, "generation", "outputText", "text") for piece in pieces]
    reasons = [pick(p, "stop_reason", "completionReason", "finish_reason") for p in pieces]
    text = "".join(filter(None, texts))
    return Reply(
        messages=[{"role": "assistant", "content": text}] if text else [],
        finish_reason=next(filter(None, reasons), None),
    )
