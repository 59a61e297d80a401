"""Reads a span's attributes: OpenTelemetry's GenAI conventions, OpenInference and OpenLLMetry."""

from typing import Any

from runreel.producers.otlp import roles
from runreel.producers.otlp.span import Attributes
from runreel.schemas import providers
from runreel.schemas.events import Usage
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.usage import of_reply
from runreel.stream.trajectories import span_usage

_INPUTS = (
    *("gen_ai.tool.call.arguments", "input.value", "traceloop.entity.input"),
    *("gcp.vertex.agent.tool_call_args", "tool_arguments"),
)
_OUTPUTS = (
    *("gen_ai.tool.call.result", "output.value", "traceloop.entity.output"),
    *("gcp.vertex.agent.tool_response", "tool_response", "final_result"),
)
_HIDDEN = "__REDACTED__"  # OpenInference's mark for what it was told not to send


def usage(attributes: Attributes, is_call: bool) -> Usage | None:
    """The span's tokens. A model call's output may be the provider's reply, which says more."""
    reply = providers.reply_in(returned(attributes)) if is_call else None
    return span_usage.read(attributes, of_reply(reply) if reply else None)


def finish_reason(attributes: Attributes) -> str | None:
    """Why the first choice ended, if an attribute says."""
    for key in (
        "gen_ai.response.finish_reasons",
        "llm.finish_reason",
        "llm.response.finish_reason",
    ):
        said = structured(attributes.get(key))
        if (first := said[0] if said and isinstance(said, list) else said) and type(first) is str:
            return first
    return None


def given(attributes: Attributes) -> Any:
    """A tool's arguments, or any other span's input. None if it was not sent."""
    return _first(attributes, _INPUTS)


def returned(attributes: Attributes) -> Any:
    """A tool's result, or any other span's output. None if it was not sent."""
    return _first(attributes, _OUTPUTS)


def conversation(attributes: Attributes) -> str | None:
    """The id of the conversation or session that the span belongs to."""
    keys = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
    return roles.text(attributes, *keys)


def agent(attributes: Attributes) -> str | None:
    """The name of the agent that the span runs."""
    return roles.text(attributes, "gen_ai.agent.name", "agent.name")


def tags(attributes: Attributes) -> dict[str, str]:
    """Who and what the run was for."""
    prefix = "traceloop.association.properties."
    found = {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}
    found |= {key: attributes[key] for key in ("user.id", "enduser.id") if key in attributes}
    return {key: str(value) for key, value in found.items() if isinstance(value, str | int)}


def structured(value: Any) -> Any:
    """The value, parsed if it is JSON. Few SDKs can send a map as an attribute."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        parsed = parse(value)
        return value if parsed is None else parsed
    return value


def is_sent(value: Any) -> bool:
    """False for a value that is absent, or that the sender hid."""
    return value is not None and value != _HIDDEN


def _first(attributes: Attributes, keys: tuple[str, ...]) -> Any:
    return next(map(structured, filter(is_sent, map(attributes.get, keys))), None)
