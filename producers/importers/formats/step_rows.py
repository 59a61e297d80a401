"""One record a step: `run_id, step, prompt, response, tool, args, tool_out`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from runreel.producers.importers import usage
from runreel.producers.importers.building import check_length
from runreel.producers.importers.fields import (
    BadRecord,
    first,
    instant_us,
    is_missing,
    is_unique,
    outcome_labels,
    scalars,
    text,
    unwrapped,
)
from runreel.producers.importers.gathering import Piece
from runreel.producers.importers.transcript import Note, Transcript, to_events
from runreel.schemas.events import Error
from runreel.schemas.messages import Batch
from runreel.schemas.providers.messages import Message, conversation, joined, tool_call
from runreel.schemas.providers.provider import as_json
from runreel.settings import CaptureSettings

_CONTENT = ("prompt", "response", "tool", "args", "tool_out")
_READ = (
    *("step", *_CONTENT, "model", "error", "timestamp", "reward", "success", "cost_usd"),
    *("input_tokens", "output_tokens", "prompt_tokens", "completion_tokens"),
)


def recognises(record: dict[str, Any]) -> bool:
    """Whether it names a run or a step, and has some of a step's content."""
    return bool(record.keys() & {"run_id", "step"} and record.keys() & set(_CONTENT))


def pieces(record: dict[str, Any], settings: CaptureSettings) -> Iterator[Piece]:
    """The row under the id of its run. Raises BadRecord for a field that cannot be read."""
    run_id = text(record.get("run_id"))
    if run_id is None or isinstance(record["run_id"], dict | list):
        raise BadRecord("a step needs a run_id")
    given = (unwrapped(first(record, name)) for name in ("args", "tool_out"))
    if first(record, "tool") is None and any(each not in (None, {}, []) for each in given):
        raise BadRecord("it has args or tool_out, but names no tool")
    _number(record), _model_note(record), outcome_labels(record)  # so that a fault names its line
    yield Piece(record, run_id.strip(), local=not is_unique(run_id))


def run(run_id: str, records: Sequence[dict[str, Any]], settings: CaptureSettings) -> Batch:
    """The rows as a run, by `step` and then by place. A repeated numbered row counts once."""
    rows = {
        at if _number(row) is None else repr(sorted(row.items())): row
        for at, row in enumerate(records)
    }
    check_length(rows, "steps", settings)
    ordered = list(rows.values())
    if None not in map(_number, ordered):
        ordered.sort(key=lambda row: _number(row) or 0)
    messages: list[Message] = []
    notes: dict[int, Note] = {}
    labels: dict[str, object] = {}
    for row in ordered:
        for message, note in list(_turns(row, messages if _is_chat(row) else [], len(messages))):
            notes[len(messages)] = note
            messages.append(message)
        labels |= outcome_labels(row)
    seen: dict[str, set[str | None]] = {}
    for row in ordered:
        for name, value in scalars(row).items():
            if name not in _READ and not is_missing(value):
                seen.setdefault(name, set()).add(text(value))
    tags = {name: values.pop() for name, values in seen.items() if len(values) == 1}
    read = Transcript(
        "steps", messages, tags | {"run_id": run_id}, labels, {}, notes, own_id=run_id
    )
    return to_events(read, settings)


def _number(row: dict[str, Any]) -> float | None:
    if (step := first(row, "step")) is None:
        return None
    try:
        if math.isfinite(number := float(step)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadRecord(f"step must be a number, not {step!r:.60}")


def _is_chat(row: dict[str, Any]) -> bool:
    return isinstance(row.get("prompt"), list)


def _model_note(row: dict[str, Any]) -> Note:
    return Note(
        at_us=instant_us(row.get("timestamp"), "timestamp"),
        model=text(row.get("model")),
        usage=usage.read(row.get("usage") or row, first(row, "cost_usd")),
        error=None if first(row, "tool") else _error(row),
    )


def _error(row: dict[str, Any]) -> Error | None:
    said = first(row, "error")
    return Error(type="Error", message=text(said) or "") if said else None


def _turns(
    row: dict[str, Any], earlier: list[Message], place: int
) -> Iterator[tuple[Message, Note]]:
    prompt, response, tool = first(row, "prompt"), first(row, "response"), text(row.get("tool"))
    note = _model_note(row)
    if whole := conversation(prompt):
        for message in _new(whole, earlier):
            yield message, Note(at_us=note.at_us, context=message["role"] != "user")
    elif prompt is not None:
        yield {"role": "user", "content": as_json(prompt)}, Note(at_us=note.at_us)

    spoke = prompt is not None or response is not None or bool(note.usage or note.error)
    said = conversation(response)
    words = None if response is None else as_json(response)
    reply: Message = (joined(said) if said else {"content": words}) | {"role": "assistant"}
    if tool and not reply.get("tool_calls"):
        reply["tool_calls"] = [tool_call(f"call_{place}", tool, first(row, "args"))]
    if spoke or tool:
        yield reply, note if spoke else Note(context=True)
    if tool:
        result = row.get("tool_out")
        result = None if result != "" and is_missing(result) else result
        outcome = Note(at_us=note.at_us, error=_error(row), unseen=result is None)
        yield {"role": "tool", "name": tool, "content": result}, outcome


def _new(prompt: list[Message], earlier: list[Message]) -> list[Message]:
    """A prompt that is a whole conversation repeats the earlier steps."""
    if not earlier:
        return prompt
    start = max(
        (at + 1 for at, m in enumerate(prompt) if m["role"] in ("assistant", "tool")), default=0
    )
    return [m for m in prompt[start:] if m["role"] == "user" or m not in earlier]
