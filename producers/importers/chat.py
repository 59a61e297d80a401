"""Chat transcripts in OpenAI's format: an object with `messages`, or a bare list of messages."""

from typing import Any

from runreel.producers.importers import usage
from runreel.producers.importers.fields import outcome_labels, scalars
from runreel.producers.importers.transcript import Note, Transcript

_REQUEST = ("model", "tools", "functions")


def recognises(record: Any) -> bool:
    return isinstance(record, list) or (isinstance(record, dict) and "messages" in record)


def transcript(record: dict[str, Any] | list[Any]) -> Transcript:
    if isinstance(record, list):
        record = {"messages": record}
    messages = record["messages"]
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


def tags(record: dict[str, Any]) -> dict[str, Any]:
    found = scalars(record, record.get("metadata"), record.get("tags"))
    return {k: v for k, v in found.items() if k not in ("reward", "success", *_REQUEST)}
