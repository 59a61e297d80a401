"""Turns a conversation in OpenAI's chat format into the events of one run."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runreel.producers.ids import content_run_id
from runreel.producers.importers import building
from runreel.producers.importers.building import Outline, dump
from runreel.producers.importers.fields import BadRecord, is_unique, parsed
from runreel.producers.sdk.recording import encode
from runreel.schemas.deltas import DeltaWriter
from runreel.schemas.events import Error, Step, Usage, as_text
from runreel.schemas.messages import Batch
from runreel.schemas.providers.messages import ROLES
from runreel.schemas.providers.usage import without_items
from runreel.settings import CaptureSettings


@dataclass(frozen=True, kw_only=True)
class Note:
    """What a format knows about a message that the chat format has no place for."""

    at_us: int | None = None
    model: str | None = None
    finish_reason: str | None = None
    usage: Usage | None = None
    error: Error | None = None
    context: bool = False
    """It is in later prompts, but is no step of this run."""
    unseen: bool = False
    """It is a step, but is in no prompt."""
    name: str | None = None
    """Of the step that a user message becomes."""
    arguments: Any = None
    """With them, a user message is the result of the tool `name`."""


@dataclass(frozen=True)
class Transcript:
    """A conversation as a format's reader hands it over."""

    format: str
    messages: Any
    tags: Mapping[str, object] = field(default_factory=dict)
    labels: Mapping[str, object] = field(default_factory=dict)
    request: Mapping[str, object] = field(default_factory=dict)
    """What went with the messages in every request, such as the model and the tools."""
    notes: Mapping[int, Note] = field(default_factory=dict)
    """By the message's index."""
    totals: Usage | None = None
    """Of the whole run. Counted, on the last model step, only if no message has its own."""
    outline: Outline = field(default_factory=Outline)
    own_id: str | None = None


_NOTHING = Note()


def to_events(transcript: Transcript, settings: CaptureSettings) -> Batch:
    """The run's events. The same transcript and service always give the same, id and all."""
    messages, notes = _checked(transcript.messages, settings), _with_totals(transcript)
    outline = replace(transcript.outline, tags=transcript.tags, labels=transcript.labels)
    run_id = transcript.own_id
    if not (run_id and is_unique(run_id)):
        content: list[object] = [settings.service, messages, *building.tables(outline)]
        content += [transcript.request]
        if notes or transcript.outline != Outline():
            content += [{index: _identifying(note) for index, note in notes.items()}]
            content += [vars(transcript.outline)]
        written = json.dumps(content, sort_keys=True, default=repr)
        run_id = content_run_id(hashlib.sha256(written.encode()).digest())

    # Before the deltas are made, since redaction cannot see into them.
    beside = [outline.input, outline.output, *(note.arguments for note in notes.values())]
    request, said, answered, *arguments = building.redacted(
        [{**transcript.request, "messages": messages}, *beside], settings
    )
    messages = request.pop("messages")
    notes = {i: replace(notes[i], arguments=each) for i, each in zip(notes, arguments, strict=True)}
    times = [note.at_us for note in notes.values() if note.at_us is not None]
    outline = replace(
        outline,
        input=_said("user", messages) if said is None else said,
        output=_said("assistant", messages[::-1]) if answered is None else answered,
        started_us=min(times, default=None),
        ended_us=max(times, default=None),
    )
    counted = any(note.usage for note in transcript.notes.values())
    steps = list(_steps(messages, notes, request, counted, settings))
    return building.batch(run_id, transcript.format, outline, steps, settings)


def _identifying(note: Note) -> dict[str, Any]:
    """What a run's id hashes of a note. It must not change, or a file would be imported twice."""
    used = note.usage and without_items(note.usage)
    used = used and replace(used, cache_write_tokens=used.cache_write_tokens or None)
    return vars(note) | {"usage": used}


def _said(role: str, among: Sequence[Any]) -> Any:
    return next((m["content"] for m in among if m["role"] == role and m.get("content")), None)


def _with_totals(transcript: Transcript) -> dict[int, Note]:
    notes = {index: note for index, note in transcript.notes.items() if note != _NOTHING}
    if transcript.totals and not any(note.usage for note in notes.values()):
        for index, message in reversed(list(enumerate(transcript.messages))):
            note = notes.get(index, _NOTHING)
            if message["role"] == "assistant" and not note.context:
                return notes | {index: replace(note, usage=transcript.totals)}
    return notes


def _checked(messages: Any, settings: CaptureSettings) -> list[dict[str, Any]]:
    if not isinstance(messages, list) or not messages:
        raise BadRecord("the conversation must be a list of at least one message")
    building.check_length(messages, "messages", settings)
    if problem := encode(messages, settings).inexact:
        raise BadRecord(problem)
    for number, message in enumerate(messages, 1):
        role = message.get("role") if isinstance(message, dict) else None
        if role not in ROLES:
            raise BadRecord(f"message {number} needs a role ({', '.join(ROLES)}), not {role!r:.60}")
        calls = message.get("tool_calls") or []
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            raise BadRecord(f"the tool_calls of message {number} must be a list of objects")
    return messages


def _steps(
    messages: list[dict[str, Any]],
    notes: Mapping[int, Note],
    request: Mapping[str, object],
    counted: bool,
    settings: CaptureSettings,
) -> Iterator[Step]:
    deltas = DeltaWriter()
    opening = dump({**request, "messages": []})[:-2]
    history = bytearray()
    unanswered: list[dict[str, Any]] = []
    # Tells a reply that lacks its count from those that a total on the last reply covers.
    unknown = Usage() if counted else None
    seq = 0
    for index, message in enumerate(messages):
        role, written, note = message["role"], dump(message), notes.get(index, _NOTHING)
        name, arguments = note.name or "user", note.arguments
        if role == "assistant":
            calls = message.get("tool_calls") or [message.get("function_call")]
            unanswered = [*(call for call in calls if isinstance(call, dict)), *unanswered]
        elif role in ("tool", "function"):
            name, arguments = _take_call(message, unanswered)
        if not (note.context or role in ("system", "developer")):
            seq += 1
            shared: dict[str, Any] = {"source": building.SOURCE, "seq": seq}
            shared |= {"started_us": note.at_us, "error": note.error}
            shared |= building.usage_fields(
                note.usage or (unknown if role == "assistant" else None)
            )
            if role == "assistant":
                step = Step(
                    kind="model",
                    name=as_text(note.model or request.get("model") or "assistant"),
                    format="chat",
                    request=b"".join([opening, history, b"]}"]),
                    response=building.reply(message, note.model, note.finish_reason),
                    **shared,
                )
                yield deltas.shorten(step)
            else:
                yield Step(
                    kind="value" if role == "user" and arguments is None else "tool",
                    name=name,
                    request=building.payload(arguments, settings),
                    response=None if note.unseen else encode(message.get("content"), settings).data,
                    **shared,
                )
        if not note.unseen:
            history += b"," + written if history else written


def _take_call(result: dict[str, Any], unanswered: list[dict[str, Any]]) -> tuple[str, Any]:
    """The name and arguments of the call that a result answers.

    Real transcripts repeat call ids and leave them out, so each call is answered once, the latest
    assistant message's first.
    """
    call_id, name = result.get("tool_call_id"), result.get("name")
    for index, call in enumerate(unanswered):
        function = call["function"] if isinstance(call.get("function"), dict) else call
        same_id = not call_id or not call.get("id") or call["id"] == call_id
        if same_id and (not name or function.get("name") == name):
            del unanswered[index]
            arguments = function.get("arguments", function.get("args"))
            return as_text(function.get("name") or "unknown"), parsed(arguments)
    return as_text(name or "unknown"), None
