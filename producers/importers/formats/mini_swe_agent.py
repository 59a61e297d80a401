"""mini-swe-agent's `.traj.json` files: messages, each with the agent's own notes under `extra`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from runreel.producers.importers import usage
from runreel.producers.importers.building import Outline
from runreel.producers.importers.fields import BadRecord, first, instant_us, objects, table, text
from runreel.producers.importers.transcript import Note, Transcript
from runreel.schemas import providers
from runreel.schemas.events import Error
from runreel.schemas.providers import messages
from runreel.schemas.providers.messages import Message

_Turn = tuple[Message, Note]
_TOOL = "bash"  # its only one
_UNFINISHED = Error(type="Unfinished", message="the file was saved before the agent ended")


def recognises(record: Any) -> bool:
    """Whether the file names this format, in any version."""
    return str(first(record, "trajectory_format")).startswith("mini-swe-agent")


def transcript(record: dict[str, Any]) -> Transcript:
    """The run. Its last message, whose role is `exit`, is its outcome and no step."""
    listed = objects(record.get("messages"), "messages")
    info = table(record.get("info"))
    exits = [table(raw.get("extra")) for raw in listed if raw.get("role") == "exit"]
    ending = info | (exits[-1] if exits else {})
    status = text(first(info, "exit_status") or ending.get("exit_status"))
    model = first(table(info.get("config")).get("model"), "model_name")
    turns = list(_turns(listed))
    return Transcript(
        "mini-swe-agent",
        [message for message, _ in turns],
        {"exit_status": status, "instance_id": record.get("instance_id")},
        request={"model": model} if model else {},
        notes={index: note for index, (_, note) in enumerate(turns)},
        totals=usage.read(None, first(info.get("model_stats"), "instance_cost")),
        outline=Outline(
            agent="mini-swe-agent",
            version=text(info.get("mini_version")),
            output=first(ending, "submission"),
            error=_error(status, ending),
        ),
    )


def _turns(listed: list[dict[str, Any]]) -> Iterator[_Turn]:
    waiting: list[dict[str, Any]] = []  # the last reply's actions that have no result yet
    for number, raw in enumerate(listed, 1):
        extra = table(raw.get("extra"))
        if raw.get("role") == "exit":
            continue
        at_us = instant_us(extra.get("timestamp"), "timestamp")
        if raw.get("role") == "assistant" or raw.get("object") == "response":
            waiting = list(objects(extra.get("actions"), "actions"))
            said, note = _reply(extra.get("response", raw), extra, at_us)
            yield _converted(raw, number)[-1] if "role" in raw else said, note
            continue
        if extra.get("interrupt_type") == "FormatError":
            # The reply that could not be parsed was paid for, but the model never sees it again.
            said, note = _reply(extra.get("response"), extra, at_us)
            yield said, replace(note, unseen=True)
        for message in _converted(raw, number):
            is_result = message["role"] == "tool" or "returncode" in extra
            action = waiting.pop(0) if waiting and is_result else None
            yield message, _result_note(action, at_us)
    for action in waiting:  # such as the command that submits, which ends the run
        yield {"role": "user", "content": None}, replace(_result_note(action, None), unseen=True)


def _converted(raw: dict[str, Any], number: int) -> list[Message]:
    if not (converted := messages.to_chat({k: v for k, v in raw.items() if k != "extra"})):
        raise BadRecord(f"message {number} needs a role (system, user, assistant, tool, exit)")
    return converted


def _reply(response: Any, extra: dict[str, Any], at_us: int | None) -> _Turn:
    """From the API's whole answer, which an older file may lack."""
    bare = {"role": "assistant", "content": extra.get("model_response")}
    if (reply := providers.reply_in(response)) is None:
        return bare, Note(at_us=at_us, usage=usage.read(None, extra.get("cost")))
    return messages.reply_message(reply) or bare, Note(
        at_us=at_us,
        model=text(reply.model),
        finish_reason=text(reply.finish_reason),
        usage=usage.of_reply(reply, extra.get("cost")),
    )


def _result_note(action: dict[str, Any] | None, at_us: int | None) -> Note:
    if action is None:
        return Note(at_us=at_us)
    return Note(at_us=at_us, name=_TOOL, arguments={"command": action.get("command")})


def _error(status: str | None, ending: dict[str, Any]) -> Error | None:
    if status is None:
        return _UNFINISHED
    if status == "Submitted":
        return None
    message = text(ending.get("exception_str")) or ""
    return Error(type=status, message=message, traceback=text(ending.get("traceback")))
