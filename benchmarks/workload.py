"""τ-bench's airline conversations, and as many more as are wanted that share no text with them."""

import itertools
import json
import random
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Message = dict[str, Any]
Conversation = list[Message]
"""The policy, and then what the customer, the model and the tools said."""

_MARKS = ("###STOP###", "Error")  # the agent and the rules act on these
_ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase, string.digits)


def real(path: Path) -> list[Conversation]:
    return [record["traj"] for record in json.loads(path.read_text())]


def endless(conversations: list[Conversation]) -> Iterator[Conversation]:
    """The real ones, and then round after round of them, each in an alphabet of its own.

    A round is as repetitive as the real runs are, and has no word in common with another, not
    even in its policy. That is harder to store than a real fleet, whose prompts stay the same.
    """
    yield from conversations
    for number in itertools.count(1):
        table = cipher(number)
        for conversation in conversations:
            yield [_message(message, table) for message in conversation]


def cipher(number: int) -> dict[int, int]:
    chance = random.Random(number)
    shuffled = ["".join(chance.sample(letters, len(letters))) for letters in _ALPHABETS]
    return str.maketrans("".join(_ALPHABETS), "".join(shuffled))


def _message(message: Message, table: dict[int, int]) -> Message:
    varied = dict(message)
    for key in ("content", "tool_call_id"):
        if message.get(key):
            varied[key] = _text(message[key], table)
    if message.get("tool_calls"):
        varied["tool_calls"] = [
            call
            | {"id": _text(call["id"], table)}
            | {"function": asked | {"arguments": _text(asked["arguments"], table)}}
            for call in message["tool_calls"]
            for asked in [call["function"]]
        ]
    return varied


def _text(text: str, table: dict[int, int]) -> str:
    """JSON stays JSON, with its keys."""
    if text.startswith(("{", "[")):
        try:
            return json.dumps(_value(json.loads(text), table))
        except ValueError:
            pass
    for mark in _MARKS:
        if mark in text:
            return mark.join(_text(part, table) for part in text.split(mark))
    return text.translate(table)


def _value(value: Any, table: dict[int, int]) -> Any:
    if isinstance(value, dict):
        return {key: _value(item, table) for key, item in value.items()}
    if isinstance(value, list):
        return [_value(item, table) for item in value]
    return value.translate(table) if isinstance(value, str) else value


class Script:
    """Plays the customer, the tools and the model of one conversation, after its policy."""

    def __init__(self, conversation: Conversation) -> None:
        self.policy: str = conversation[0]["content"]
        self._messages = iter(conversation[1:])

    def customer_says(self) -> str:
        return str(next(self._messages)["content"])

    def call(self, tool: str, arguments: dict[str, Any]) -> str:
        return str(next(self._messages)["content"])

    def reply(self) -> Message:
        return next(self._messages)
