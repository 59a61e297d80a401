"""Claude Code's session logs: Anthropic's messages, one content block a line."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from runreel.producers.importers.building import Outline
from runreel.producers.importers.fields import BadRecord, first, table, text
from runreel.producers.importers.formats import provider_transcripts
from runreel.producers.importers.gathering import Piece
from runreel.producers.importers.transcript import to_events
from runreel.schemas.messages import Batch
from runreel.settings import Settings

_BOOKKEEPING = ("summary", "file-history-snapshot")


def recognises(record: dict[str, Any]) -> bool:
    """Whether it is a line of a session log."""
    if record.get("type") in _BOOKKEEPING:
        return bool(record.keys() & {"leafUuid", "messageId"})
    return "sessionId" in record and isinstance(record.get("type"), str)


def pieces(record: dict[str, Any], settings: Settings) -> Iterator[Piece]:
    """The line as part of its session's run or its subagent's. Nothing for bookkeeping."""
    session, own = record.get("sessionId"), text(record.get("uuid"))
    if record.get("isSidechain") and own and not record.get("agentId"):
        # Claude Code 1.0 names no subagent, so each is a chain of lines, bookkeeping among them.
        parent = text(first(record, "parentUuid", "logicalParentUuid"))
        line_id = f"{session}/{own}"
        yield Piece(record, None, line_id, parent and f"{session}/{parent}", begins=line_id)
    elif _has_message(record):
        agent = f"/{record.get('agentId')}" if record.get("isSidechain") else ""
        yield Piece(record, f"{session}{agent}")


def run(run_id: str, records: Sequence[dict[str, Any]], settings: Settings) -> Batch:
    """One session or subagent. The lines of one reply share its id, and each repeats its usage."""
    if not (records := list(filter(_has_message, records))):
        raise BadRecord("the lines of this subagent hold no message")
    lines = {text(record.get("uuid")) or at: record for at, record in enumerate(records)}
    messages: dict[object, dict[str, Any]] = {}
    for key, record in lines.items():
        message = table(record.get("message")) | {"timestamp": record.get("timestamp")}
        key = text(message.get("id")) or key
        if earlier := messages.get(key):
            content = [*_blocks(earlier), *_blocks(message)]
            message |= {"content": content, "timestamp": earlier["timestamp"]}
        messages[key] = message
    head, session = records[0], text(records[0]["sessionId"])
    outline = Outline(
        agent="claude-code",
        version=text(head.get("version")),
        parent_run_id=None if run_id == session else session,
    )
    own_id = session if run_id == session else text(first(head, "uuid"))
    read = provider_transcripts.transcript(list(messages.values()))
    return to_events(replace(read, format="claude-code", outline=outline, own_id=own_id), settings)


def _has_message(record: dict[str, Any]) -> bool:
    return isinstance(record.get("message"), dict)


def _blocks(message: dict[str, Any]) -> list[Any]:
    content = message.get("content") or []
    return content if isinstance(content, list) else [content]
