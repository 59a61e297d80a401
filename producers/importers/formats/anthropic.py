"""Transcripts in the format of Anthropic's Messages API. A reply may be the API's whole answer."""

from typing import Any

from runreel.producers.importers import usage
from runreel.producers.importers.fields import BadRecord, instant_us, outcome_labels, table, text
from runreel.producers.importers.formats import chat
from runreel.producers.importers.messages import Message, as_string, declared_tools, to_chat
from runreel.producers.importers.transcript import Note, Transcript
from runreel.schemas.events import Error, clean

_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")


def recognises(record: Any) -> bool:
    messages = record.get("messages") if isinstance(record, dict) else record
    if not isinstance(messages, list):
        return False
    if isinstance(record, dict) and record.get("system"):
        return True
    for message in messages:
        if isinstance(message, dict):
            blocks = content if isinstance(content := message.get("content"), list) else ()
            if "stop_reason" in message or any(table(b).get("type") in _BLOCKS for b in blocks):
                return True
    return False


def transcript(record: dict[str, Any] | list[Any]) -> Transcript:
    if isinstance(record, list):
        record = {"messages": record}
    system = [{"role": "system", "content": record["system"]}] if record.get("system") else []
    messages: list[Message] = []
    notes = {}
    for number, raw in enumerate([*system, *record["messages"]], 1 - len(system)):
        if not isinstance(raw, dict) or (converted := to_chat(raw)) is None:
            raise BadRecord(f"message {number} needs a role (user, assistant)")
        for message in converted:
            notes[len(messages)] = _note(raw, message)
            messages.append(message)
    request = {"model": record.get("model"), "tools": declared_tools(record.get("tools"))}
    return Transcript(
        "anthropic",
        messages,
        {name: value for name, value in chat.tags(record).items() if name != "system"},
        outcome_labels(record),
        {name: value for name, value in request.items() if value},
        notes,
        usage.read(record.get("usage")),
    )


def _note(raw: dict[str, Any], message: Message) -> Note:
    at_us = instant_us(raw.get("timestamp"), "timestamp")
    if message["role"] == "assistant":
        return Note(
            at_us=at_us,
            model=text(raw.get("model")),
            finish_reason=text(raw.get("stop_reason")),
            usage=usage.read(raw.get("usage")),
        )
    if message.pop("is_error", False):
        said = clean(as_string(message["content"]))
        return Note(at_us=at_us, error=Error(type="ToolError", message=said))
    return Note(at_us=at_us)
