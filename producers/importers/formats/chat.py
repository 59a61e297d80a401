"""Chat transcripts in OpenAI's format: an object with `messages`, or a bare list of messages."""

from typing import Any

from runreel.producers.importers import usage
from runreel.producers.importers.fields import first, outcome_labels, scalars
from runreel.producers.importers.transcript import Note, Transcript
from runreel.schemas.providers.formats.frameworks import unwrapped_message
from runreel.schemas.providers.messages import ROLES, to_chat

_REQUEST = ("model", "tools", "functions")


def recognises(record: Any) -> bool:
    """Whether it is a list, or has `messages`. This is the last format to be tried."""
    return isinstance(record, list) or (isinstance(record, dict) and "messages" in record)


def transcript(record: dict[str, Any] | list[Any]) -> Transcript:
    """The conversation, with any of a framework's messages rewritten in the chat format."""
    if isinstance(record, list):
        record = {"messages": record}
    messages = record["messages"]
    if isinstance(messages, list):
        messages = [each for message in messages for each in _in_chat_format(message)]
    notes = {
        index: Note(usage=usage.read(message["usage"]))
        for index, message in enumerate(messages if isinstance(messages, list) else ())
        if isinstance(message, dict) and message.get("usage")
    }
    request = {name: record[name] for name in _REQUEST if record.get(name)}
    totals = usage.read(record.get("usage"))
    return Transcript(
        "chat", messages, tags(record), outcome_labels(record), request, notes, totals
    )


def _in_chat_format(message: Any) -> list[Any]:
    """As it is if it has one of OpenAI's roles, or if nothing can be made of it."""
    if isinstance(message, dict) and message.get("role") in ROLES and "parts" not in message:
        return [message]
    converted = to_chat(message)
    if not converted:
        return [message] if converted is None else []
    counts = first(unwrapped_message(message), "usage", "usage_metadata")
    return [*converted[:-1], converted[-1] | ({"usage": counts} if counts else {})]


def tags(record: dict[str, Any]) -> dict[str, Any]:
    """The record's plain fields, metadata and tags, less those that mean something else."""
    found = scalars(record, record.get("metadata"), record.get("tags"))
    return {k: v for k, v in found.items() if k not in ("reward", "success", *_REQUEST)}
