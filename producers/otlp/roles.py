"""What a span is, by its own attributes. Only the whole trace says whether it wraps another."""

import re
from typing import Literal

from runreel.producers.otlp.span import Attributes

Role = Literal["model", "tool", "agent", "other"]

# The first attribute that a span has decides.
_DECLARED: dict[str, dict[str, Role]] = {
    "openinference.span.kind": {
        "llm": "model",
        "embedding": "model",
        "tool": "tool",
        "agent": "agent",
        **dict.fromkeys(("chain", "retriever", "reranker", "guardrail", "evaluator"), "other"),
    },
    "gen_ai.operation.name": {
        **dict.fromkeys(("chat", "text_completion", "generate_content", "embeddings"), "model"),
        **dict.fromkeys(("create_agent", "invoke_workflow", "retrieval"), "other"),
        "execute_tool": "tool",
        "invoke_agent": "agent",
    },
    "traceloop.span.kind": {"tool": "tool", "agent": "agent", "workflow": "other", "task": "other"},
    "llm.request.type": dict.fromkeys(("chat", "completion", "embedding"), "model"),
}
_MODEL_NAMES = (
    *("gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "embedding.model_name"),
)
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
_MESSAGE = re.compile(r"(llm\.(in|out)put_messages|gen_ai\.(prompt|completion))\.\d")
_PROVIDERS = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")


def role(attributes: Attributes) -> Role:
    """The role that the span declares, or else the one that its attributes suggest."""
    for key, roles in _DECLARED.items():
        if isinstance(said := attributes.get(key), str) and said.lower() in roles:
            return roles[said.lower()]
    if "gen_ai.tool.name" in attributes:
        return "tool"
    counted = text(attributes, *_PROVIDERS) and any(".usage." in key for key in attributes)
    # A limit on attributes drops the first that were set, which name the kind of span.
    speaks = any(map(_MESSAGE.match, attributes))
    return "model" if model(attributes) or counted or speaks else "other"


def model(attributes: Attributes) -> str | None:
    """The model's name, preferring the one that answered. None if the span names none."""
    return text(attributes, *_MODEL_NAMES)


def tool(attributes: Attributes) -> str | None:
    """The tool's name. None if the span names none."""
    return text(attributes, *_TOOL_NAMES)


def text(attributes: Attributes, *keys: str) -> str | None:
    """The first of these attributes that holds any text."""
    found = map(attributes.get, keys)
    return next((value for value in found if value and isinstance(value, str)), None)
