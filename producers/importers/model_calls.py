"""Finds the conversation in what a tracing product kept of a model or tool call. Pure."""

import ast
from dataclasses import dataclass
from typing import Any

from runreel.producers.importers import usage
from runreel.producers.importers.fields import first, table, text, unwrapped
from runreel.schemas import providers
from runreel.schemas.events import Usage
from runreel.schemas.providers.formats.frameworks import unwrapped_message
from runreel.schemas.providers.messages import (
    Message,
    conversation,
    declared_tools,
    joined,
    reply_message,
)
from runreel.schemas.providers.provider import Reply, as_json

_LONGEST_LITERAL = 100_000


@dataclass(frozen=True)
class ModelCall:
    """A prompt and its reply, in OpenAI's chat format."""

    messages: list[Message]
    tools: list[dict[str, Any]]
    reply: Message | None
    model: str | None
    finish_reason: str | None


def read(asked: Any, answered: Any, model: Any, tools: Any = None) -> ModelCall:
    """The call that an input and an output describe. What has no known shape becomes text."""
    provider, kept = providers.provider_of_request(asked), providers.reply_in(answered) or Reply()
    given = (
        provider.prompt(asked)
        if provider
        else first(asked, "messages", "input", "prompts", "prompt") or asked
    )
    if isinstance(given, list) and len(given) == 1 and isinstance(given[0], list | str):
        given = given[0]  # LangChain's batch of one
    messages = conversation(given)
    if messages is None:
        messages = [] if given is None else [{"role": "user", "content": as_json(given)}]
    instructions = None if provider else first(asked, "system", "instructions")
    system = conversation({"role": "system", "content": instructions})
    # Langfuse's LangChain handler lists the declared tools as messages.
    listed = [m for m in messages if m["role"] == "tool" and _is_declaration(m)]
    declared = tools or (provider.tools(asked) if provider else first(asked, "tools"))
    declared = declared or [message["content"] for message in listed]
    layers = _layers(answered)
    return ModelCall(
        [*(m for m in system or () if m["content"]), *(m for m in messages if m not in listed)],
        declared_tools(declared),
        reply_message(kept) or _reply(answered, layers),
        text(
            _find(layers, "model_name", "model")
            or kept.model
            or model
            or first(asked, "model", "modelId")
        ),
        text(_find(layers, "finish_reason", "stop_reason") or kept.finish_reason),
    )


def usage_in(answered: Any, cost: Any = None) -> Usage | None:
    """The tokens that an output reports. They stand in several places, of which this takes one."""
    counts = _find(_layers(answered), "usage_metadata", "usage", "token_usage", "tokenUsage")
    if (reply := providers.reply_in(answered)) and (found := usage.of_reply(reply, cost)):
        return found
    return usage.read(counts, cost) if counts else None


def tool_arguments(asked: Any) -> Any:
    """A tool's arguments, which LangChain traces as a Python literal in a string."""
    inner = unwrapped(asked["input"] if table(asked).keys() == {"input"} else asked)
    if isinstance(inner, str) and inner.startswith("{'") and len(inner) < _LONGEST_LITERAL:
        try:
            inner = unwrapped(as_json(ast.literal_eval(inner)))
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return asked
    return inner if isinstance(inner, dict) else asked


def tool_message(answered: Any) -> dict[str, Any] | None:
    """LangChain's ToolMessage, if that is what was returned."""
    message = unwrapped_message(answered)
    is_one = message.get("type") in ("tool", "ToolMessage") and "tool_call_id" in message
    return message if is_one else None


def _is_declaration(message: Message) -> bool:
    content = message["content"]
    if "tool_call_id" in message or not isinstance(content, dict):
        return False
    return content.get("type") == "function" or "input_schema" in content


def _layers(answered: Any) -> list[dict[str, Any]]:
    """The objects that may say something of the reply, the most exact first."""
    whole = table(answered)
    choice = first(whole, "generations", "choices") or answered
    while isinstance(choice, list) and choice:
        choice = choice[0]
    message = unwrapped_message(first(choice, "message", "output") or choice)
    around = (message.get("response_metadata"), choice, first(choice, "generation_info"))
    return [message, *map(table, around), whole, table(first(whole, "llm_output", "llmOutput"))]


def _find(layers: list[dict[str, Any]], *names: str) -> Any:
    return next(filter(None, (first(layer, *names) for layer in layers)), None)


def _reply(answered: Any, layers: list[dict[str, Any]]) -> Message | None:
    if answered is None or answered == {}:
        return None
    for candidate in (answered, first(answered, "output", "messages"), layers[0]):
        if said := [m for m in conversation(candidate) or () if m["role"] == "assistant"]:
            return joined(said)
    words = _find(layers, "text", "content", "output", "completion")
    return {"role": "assistant", "content": as_json(answered if words is None else words)}
