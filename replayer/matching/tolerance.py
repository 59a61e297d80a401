"""Takes a model's request apart, so that a replay can overlook edits to some of its parts. Pure.

Every format keeps its parts in top-level fields, and no name means one part in one format and
another in the next. So one table serves them all, and a field that it does not list is a parameter.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from runreel.errors import RunreelError
from runreel.producers.sdk.calls import Call
from runreel.replayer.matching import meaning
from runreel.schemas.providers import messages, provider_at
from runreel.schemas.providers.provider import UNREADABLE, Json, pick
from runreel.schemas.readings import ANY_TOOL, ToolCall

PARTS = SYSTEM, TOOLS, PARAMETERS = "system", "tools", "parameters"
_FIXED = "fixed"
_SAID = ("messages", "input", "contents", "prompt", "inputText", "message", "promptVariables")
_FIELDS = {
    SYSTEM: ("system", "instructions", "systemInstruction", "system_instruction", "preamble"),
    TOOLS: (
        *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
        *("toolConfig", "tool_config", "mcp_servers"),
    ),
    _FIXED: (
        *_SAID,
        # The rest of the conversation, which may be kept on the server.
        *("previous_response_id", "conversation", "cachedContent", "cached_content", "context"),
        *("chat_history", "tool_results", "documents", "images", "suffix"),
        # The form of the reply, which a recorded one cannot change.
        *("stream", "n", "background"),
    ),
}
_PART_OF = {field: part for part, fields in _FIELDS.items() for field in fields}
_AZURE_MODEL = re.compile(r"/deployments/(?P<model>[^/]+)/")
_SHOWN_STEPS = 5


class Request(NamedTuple):
    """A model's request in its parts, each of which holds its fields by name."""

    parts: dict[str, Json]
    offered: Collection[str]
    """The names of the tools that it declares."""

    def without(self, tolerated: Collection[str]) -> Json:
        """The fields that must be equal."""
        kept = (fields for part, fields in self.parts.items() if part not in tolerated)
        return {name: value for fields in kept for name, value in fields.items()}


def parts_named(given: str | Iterable[str]) -> tuple[str, ...]:
    """Read the user's choice of parts, in which commas may separate. Raises RunreelError."""
    texts = [given] if isinstance(given, str) else list(map(str, given))
    names = [name for text in texts for name in re.split(r"[,\s]+", text) if name]
    if unknown := [name for name in names if name not in PARTS]:
        raise RunreelError(f"cannot tolerate {unknown[0]!r}; the parts are {', '.join(PARTS)}")
    return tuple(part for part in PARTS if part in names)


def split(call: Call) -> Request | None:
    """Take a call apart. None unless it is a conversation with a model, in a known format."""
    provider = provider_at(call.http.url) if call.http else None
    if provider is None or provider.embeds:
        return None
    method, path, query, body = meaning.comparable(call)
    if not isinstance(body, dict) or body.keys().isdisjoint(_SAID):
        return None
    parts: dict[str, Json] = {part: {} for part in (_FIXED, *PARTS)}
    for field, value in body.items():
        parts[_PART_OF.get(field, PARAMETERS)][field] = value
    for field in ("messages", "input"):
        if isinstance(listed := body.get(field), list):
            parts[_FIXED][field] = [each for each in listed if not is_system(each)]
            parts[SYSTEM][f"system {field}"] = [
                {"at": at, **each} for at, each in enumerate(listed) if is_system(each)
            ]
    for pattern in filter(None, (provider.path, _AZURE_MODEL)):
        if (found := pattern.search(path)) and found.groupdict().get("model"):
            parts[PARAMETERS]["model"] = [found["model"], body.get("model")]
            path = path[: found.start("model")] + path[found.end("model") :]
    parts[_FIXED]["the URL"] = [method, path, query]
    offered: Collection[str] = ()
    with suppress(*UNREADABLE):
        offered = messages.schemas_by_name(messages.declared_tools(provider.tools(body)))
    return Request(parts, offered)


def is_system(message: Any) -> bool:
    """Whether a message is part of the system prompt."""
    return pick(message, "role") in ("system", "developer")


def withdrawn(calls: Iterable[ToolCall], old: Request, new: Request) -> str | None:
    """Name a tool that a recorded answer calls and that is no longer offered, if there is one."""
    gone = () if ANY_TOOL in new.offered else set(old.offered) - set(new.offered)
    return next((call.name for call in calls if call.name in gone), None)


def described(assumed: Mapping[int, Sequence[str]]) -> list[str]:
    """Turn each step's assumptions into one line for each, with the steps that rest on it."""
    steps: dict[str, list[int]] = {}
    for number, assumptions in sorted(assumed.items()):
        for each in assumptions:
            steps.setdefault(each, []).append(number)
    return [
        f"{what} at step{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_SHOWN_STEPS]))}"
        + f" and {len(numbers) - _SHOWN_STEPS} more" * (len(numbers) > _SHOWN_STEPS)
        for what, numbers in steps.items()
    ]
