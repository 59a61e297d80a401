"""What a step says, in terms that no provider owns. It is derived, and never sent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runreel.schemas.events import Usage


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """As the model wrote them, which need not be valid JSON."""


@dataclass(frozen=True)
class ChatMessage:
    role: str
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True)
class Reading:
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
