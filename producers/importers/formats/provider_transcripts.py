"""Transcripts in any provider's own format: a request whose messages run to the end.

A reply among them may be the API's whole answer, which then gives its model and tokens.
"""

from typing import Any

from runreel.producers.importers import usage
from runreel.producers.importers.fields import (
    BadRecord,
    first,
    instant_us,
    outcome_labels,
    table,
    text,
)
from runreel.producers.importers.formats import chat
from runreel.producers.importers.transcript import Note, Transcript
from runreel.schemas import providers
from runreel.schemas.events import Error, clean
from runreel.schemas.providers import messages
from runreel.schemas.providers.messages import Message
from runreel.schemas.providers.provider import as_json

_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_NO_TAGS = (*_SYSTEM, "modelId")


def recognises(record: Any) -> bool:
    """Whether this is a conversation that is not simply in OpenAI's chat format."""
    record = {"messages": record} if isinstance(record, list) else record
    provider = providers.provider_of_request(record)
    if provider is None:
        return False
    if "messages" not in record:  # a prompt alone, such as a dataset's `input`, is no run
        return any(isinstance(value, list) for value in record.values())
    return provider.name != "chat" or any(map(_is_foreign, record["messages"]))


def transcript(record: dict[str, Any] | list[Any]) -> Transcript:
    """The conversation in OpenAI's chat format. Raises BadRecord for what is no message."""
    record = {"messages": record} if isinstance(record, list) else record
    provider = providers.provider_of_request(record)
    if provider is None:
        raise BadRecord("the conversation must be a list of at least one message")
    sent = provider.prompt(record)
    has_system = any(map(record.get, _SYSTEM))
    turns = [
        turn for number, raw in enumerate(sent, 1 - has_system) for turn in _turns(number, raw)
    ]
    request = {
        "model": first(record, "model", "modelId"),
        "tools": messages.declared_tools(provider.tools(record)),
    }
    return Transcript(
        "anthropic" if provider.name == "chat" else provider.name,
        [message for message, _ in turns],
        {name: value for name, value in chat.tags(record).items() if name not in _NO_TAGS},
        outcome_labels(record),
        {name: value for name, value in request.items() if value},
        {index: note for index, (_, note) in enumerate(turns)},
        usage.read(record.get("usage")),
    )


def _is_foreign(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    blocks = content if isinstance(content := message.get("content"), list) else ()
    is_reply = "stop_reason" in message or ("role" not in message and providers.reply_in(message))
    return bool(is_reply) or any(map(_is_foreign_block, blocks))


def _is_foreign_block(block: Any) -> bool:
    read = messages.read_block(table(block))
    return read is not None and first(block, "type") not in ("text", "image_url", "input_audio")


def _turns(number: int, raw: Any) -> list[tuple[Message, Note]]:
    at_us = instant_us(first(raw, "timestamp"), "timestamp")
    if reply := providers.reply_in(raw):
        said = messages.reply_message(reply) or {"role": "assistant", "content": None}
        model, reason = text(reply.model), text(reply.finish_reason)
        used = usage.of_reply(reply)
        return [(said, Note(at_us=at_us, model=model, finish_reason=reason, usage=used))]
    if not isinstance(raw, dict) or (converted := messages.to_chat(raw)) is None:
        raise BadRecord(f"message {number} needs a role (user, assistant)")
    return [(message, _note(raw, message, at_us)) for message in converted]


def _note(raw: dict[str, Any], message: Message, at_us: int | None) -> Note:
    if message["role"] == "assistant":
        return Note(at_us=at_us, model=text(raw.get("model")), usage=usage.read(raw.get("usage")))
    if message.pop("is_error", False):
        said = clean(as_json(message["content"]))
        return Note(at_us=at_us, error=Error(type="ToolError", message=said))
    return Note(at_us=at_us)
