"""ATIF, Harbor's Agent Trajectory Interchange Format, version 1."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from runreel.producers.importers import usage
from runreel.producers.importers.building import Outline
from runreel.producers.importers.fields import (
    BadRecord,
    first,
    instant_us,
    objects,
    scalars,
    table,
    text,
)
from runreel.producers.importers.transcript import Note, Transcript, to_events
from runreel.schemas.events import Error, Usage
from runreel.schemas.messages import Batch
from runreel.schemas.providers.messages import Message, declared_tools, tool_call
from runreel.settings import CaptureSettings

_ROLES = {"system": "system", "user": "user", "agent": "assistant"}


def recognises(record: Any) -> bool:
    """Whether it says that it is ATIF, of any version."""
    return isinstance(record, dict) and str(record.get("schema_version")).startswith("ATIF-")


def runs(
    record: dict[str, Any], settings: CaptureSettings, parent: str | None = None
) -> list[Batch]:
    """The trajectory, and each that is embedded in it."""
    own = to_events(_transcript(record, parent), settings)
    inner = objects(record.get("subagent_trajectories"), "subagent_trajectories")
    return [*(run for each in inner for run in runs(each, settings, own.run_id)), own]


def _transcript(record: dict[str, Any], parent: str | None) -> Transcript:
    if not str(version := record.get("schema_version", "ATIF-v1.")).startswith("ATIF-v1."):
        raise BadRecord(f"it is {version!s:.20}, and this release reads ATIF-v1")
    steps, agent = objects(record.get("steps"), "steps"), table(record.get("agent"))
    turns = [turn for number, step in enumerate(steps, 1) for turn in _turns(number, step)]
    request = {
        "model": agent.get("model_name"),
        "tools": declared_tools(agent.get("tool_definitions")),
    }
    extra = table(record.get("extra"))
    ours = table(extra.get("runreel"))
    ids = {name: record.get(name) for name in ("session_id", "trajectory_id")}
    return Transcript(
        "atif",
        [message for message, _ in turns],
        scalars(extra, ours.get("tags"), ids),
        scalars(ours.get("labels")),
        {name: value for name, value in request.items() if value},
        {index: note for index, (_, note) in enumerate(turns)},
        _totals(record, steps),
        Outline(
            agent=text(agent.get("name")),
            version=text(agent.get("version")),
            parent_run_id=parent,
            error=_error(ours),
        ),
    )


def _totals(record: dict[str, Any], steps: list[dict[str, Any]]) -> Usage | None:
    """None if they may cover other trajectories too: one that this continues, or subagents."""
    results = (result for step in steps for result in _results(step))
    if (
        record.get("subagent_trajectories")
        or any(step.get("is_copied_context") for step in steps)
        or any(result.get("subagent_trajectory_ref") for result in results)
    ):
        return None
    totals = {k.removeprefix("total_"): v for k, v in table(record.get("final_metrics")).items()}
    return _usage(totals)


def _usage(metrics: dict[str, Any]) -> Usage | None:
    return usage.read(table(metrics.get("extra")) | metrics, metrics.get("cost_usd"))


def _error(extra: Any) -> Error | None:
    """As runreel exports one. ATIF has no field for it."""
    error = table(table(extra).get("error"))
    kind = text(error.get("type"))
    return Error(type=kind, message=text(error.get("message")) or "") if kind else None


def _results(step: dict[str, Any]) -> list[dict[str, Any]]:
    return objects(table(step.get("observation")).get("results"), "observation.results")


def _turns(number: int, step: dict[str, Any]) -> Iterator[tuple[Message, Note]]:
    role = _ROLES.get(str(step.get("source")))
    if role is None:
        raise BadRecord(f"the source of step {number} must be system, user or agent")
    note = Note(
        at_us=instant_us(step.get("timestamp"), f"the timestamp of step {number}"),
        context=bool(step.get("is_copied_context")),
    )
    calls = [
        tool_call(call.get("tool_call_id"), call.get("function_name"), call.get("arguments"))
        for call in objects(step.get("tool_calls"), f"the tool_calls of step {number}")
    ]
    words = step.get("message")
    message = {"role": role, "content": "" if words is None else words}
    if role != "assistant":
        yield message, note
    else:
        known = {"tool_calls": calls, "reasoning_content": step.get("reasoning_content")}
        message |= {name: value for name, value in known.items() if value}
        if note.context or step.get("llm_call_count") == 0:
            yield message, replace(note, context=True)
        else:
            yield (
                message,
                replace(
                    note,
                    model=text(step.get("model_name")),
                    finish_reason=text(first(step.get("extra"), "finish_reason", "stop_reason")),
                    usage=_usage(table(step.get("metrics"))),
                    error=_error(step.get("extra")),
                ),
            )
    yield from _observations(_results(step), [call["id"] for call in calls], note)


def _observations(
    results: list[dict[str, Any]], waiting: list[Any], note: Note
) -> Iterator[tuple[Message, Note]]:
    """A call with no result was still made. A result of no call is an observation."""
    for result in results:
        call_id, content = result.get("source_call_id"), result.get("content")
        if call_id is None and len(results) == len(waiting) == 1:
            call_id = waiting[0]
        if call_id in waiting:
            waiting.remove(call_id)
            message = {"role": "tool", "tool_call_id": call_id, "content": content}
            yield message, replace(note, error=_error(result.get("extra")))
        elif content is not None:
            yield {"role": "user", "content": content}, replace(note, name="observation")
    for call_id in waiting:
        yield {"role": "tool", "tool_call_id": call_id}, replace(note, unseen=True)
