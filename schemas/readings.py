"""What a step says, in terms that no provider owns. It is derived, and never sent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runreel.schemas.events import Usage

ANY_TOOL = "*"
"""Among the offered tools, stands for built-in ones whose names the request does not give."""


@dataclass(frozen=True)
class ToolCall:
    """A model's request that a tool be run."""

    name: str
    arguments: str
    """As the model wrote them, which need not be valid JSON."""


@dataclass(frozen=True)
class ChatMessage:
    """One message as text. An image or a file in it is only named."""

    role: str
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True)
class Reading:
    """What was read out of one step's bytes. A field that does not apply is None or empty."""

    input: str | None = None
    """Text of what the step added. A prompt leaves out what earlier steps show."""
    output: str | None = None
    error: str | None = None
    """What it raised, its HTTP status, or the error that it returned as data."""
    model: str | None = None
    finish_reason: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    added: tuple[ChatMessage, ...] = field(default=(), repr=False)
    """The messages behind a model step's `input`."""
    answer: str | None = field(default=None, repr=False)
    """The model's own words, without its tool calls. None unless a reply could be read."""
    refused: bool = False
    """The provider marked the reply as a refusal, or filtered it."""
    offered: Mapping[str, Any] | None = field(default=None, repr=False)
    """With tool calls: the JSON Schema, or None, of each tool that the request declared."""
    embedding: bool = False
    """The model was asked for vectors, so the step is no turn of a conversation."""
    unmetered: bool = False
    """A model call that may be billed for tokens which nothing in the run counts."""
    is_total: bool = False
    """Its usage is that of all the run's model calls, since a transcript gave no more."""
