"""Langfuse: a downloaded trace, its API's answers, and exports of traces, observations and scores.

The API spells fields in camelCase, and the exports to blob storage in snake_case.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from runreel.producers.importers import model_calls, trees, usage
from runreel.producers.importers.building import Outline
from runreel.producers.importers.fields import (
    BadRecord,
    first,
    instant_us,
    objects,
    scalars,
    table,
    text,
    unwrapped,
)
from runreel.producers.importers.gathering import Piece
from runreel.producers.importers.trees import Node
from runreel.schemas.events import Error, Kind, Usage
from runreel.schemas.messages import Batch
from runreel.settings import CaptureSettings

_OF_A_TRACE = {"observations", "htmlPath", "html_path", "bookmarked", "projectId", "project_id"}


def recognises(record: dict[str, Any]) -> bool:
    """Whether it is a trace, an observation, a score, or a page of them."""
    if isinstance(page := record.get("data"), list) and page:
        record = table(page[0])
    return _kind(table(record.get("trace")) or record) is not None


def pieces(record: dict[str, Any], settings: CaptureSettings) -> Iterator[Piece]:
    """Each trace, observation and score in the record, under the id of its trace."""
    for item in objects(record["data"], "data") if _is_page(record) else [record]:
        trace = table(item.get("trace"))
        parts = [{k: v for k, v in (trace or item).items() if k not in ("observations", "scores")}]
        for holder in (trace, item):
            for name in ("observations", "scores"):  # a list of traces has only their ids
                if isinstance(listed := holder.get(name), list):
                    parts += [each for each in listed if isinstance(each, dict)]
        whole = (trace or item).get("id") if _kind(trace or item) == "trace" else None
        for at, part in enumerate(map(_snake_case, parts)):
            kind = "trace" if whole and not at else _kind({"trace_id": whole} | part)
            trace_id = text(first(part, "trace_id") or whole)
            if kind == "score" and trace_id is None:  # of a session or a dataset
                continue
            if kind is None or trace_id is None or not part.get("id"):
                raise BadRecord("it is no Langfuse trace, observation or score with its ids")
            if kind == "observation":
                _node(part)  # so that a fault names its line
            yield Piece([kind, part], trace_id)


def run(trace_id: str, records: Sequence[Any], settings: CaptureSettings) -> Batch:
    """One trace as a run. A later copy of a record updates an earlier one."""
    merged: dict[str, dict[str, dict[str, Any]]] = {"trace": {}, "observation": {}, "score": {}}
    for kind, record in records:
        known = {name: value for name, value in record.items() if value is not None}
        merged[kind].setdefault(str(record["id"]), {}).update(known)
    observations = list(merged["observation"].values())
    if not (merged["trace"] or observations):
        raise BadRecord(f"it scores the trace {trace_id:.60}, which is not in these files")
    trace = next(iter(merged["trace"].values()), {})
    # An enriched observation has its trace's fields.
    context = trace or next((o for o in observations if not o.get("parent_observation_id")), {})
    tags = scalars(context.get("metadata"))
    tags |= {name: first(context, name) for name in ("user_id", "environment")}
    listed = unwrapped(context.get("tags"))
    tags |= dict.fromkeys(map(str, listed if isinstance(listed, list) else ()), True)
    scores = [s for s in merged["score"].values() if first(s, "string_value", "value") is not None]
    scores.sort(key=lambda score: str(score.get("timestamp")))
    outline = Outline(
        agent=text(first(trace, "name") or first(context, "trace_name")),
        version=text(first(context, "release", "version")),
        conversation_id=text(context.get("session_id")),
        started_us=instant_us(trace.get("timestamp"), "timestamp"),
        input=unwrapped(trace.get("input")),
        output=unwrapped(trace.get("output")),
        tags=tags,
        labels={str(s.get("name")): _score(s) for s in scores if not s.get("observation_id")},
    )
    return trees.to_events("langfuse", trace_id, list(map(_node, observations)), outline, settings)


def _is_page(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), list)


def _kind(record: dict[str, Any]) -> str | None:
    keys = record.keys()
    if "id" not in keys:
        return None
    if keys & {"traceId", "trace_id"}:
        if "type" in keys and keys & {"startTime", "start_time"}:
            return "observation"
        if "name" in keys and keys & {"value", "stringValue", "string_value"}:
            return "score"
    return "trace" if "timestamp" in keys and keys & _OF_A_TRACE else None


def _snake_case(record: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("(?<=[a-z])(?=[A-Z])", "_", k).lower(): value for k, value in record.items()}


def _score(score: dict[str, Any]) -> object:
    if score.get("data_type") == "BOOLEAN":
        return str(first(score, "value", "string_value")).lower() in ("1", "1.0", "true")
    return text(first(score, "string_value", "value"))


def _node(record: dict[str, Any]) -> Node:
    asked, answered = unwrapped(record.get("input")), unwrapped(record.get("output"))
    kind: Kind = "value"
    result = model_calls.tool_message(answered)  # older handlers trace a tool as a plain span
    failed = record.get("level") == "ERROR"
    if record["type"] in ("GENERATION", "EMBEDDING"):
        kind = "model"
    elif record["type"] in ("TOOL", "RETRIEVER") or result:
        kind, asked = "tool", model_calls.tool_arguments(asked)
        answered = result.get("content") if result else answered
    said = text(record.get("status_message")) or ""
    node = Node(
        id=text(record["id"]) or "",
        parent=text(record.get("parent_observation_id")),
        kind=kind,
        name=text(first(record, "name", "type")) or "",
        started_us=instant_us(record.get("start_time"), "startTime"),
        ended_us=instant_us(record.get("end_time"), "endTime"),
        input=asked,
        output=answered,
        error=Error(type="Error", message=said) if failed else None,
        attributes={"langfuse.type": text(record["type"]) or ""},
    )
    if kind != "model":
        return node
    call = model_calls.read(asked, answered, first(record, "model", "provided_model_name"))
    return replace(node, call=call, usage=_usage(record) or model_calls.usage_in(answered))


def _usage(record: dict[str, Any]) -> Usage | None:
    """The details do not overlap: all that have "input" in their name add up to the input."""
    details = table(record.get("usage_details"))
    cost = first(table(record.get("cost_details")), "total")
    cost = cost or first(record, "total_cost", "calculated_total_cost")

    def added(*words: str) -> int | None:
        names = [name for name in details if any(word in name for word in words)]
        return usage.total(*(usage.count(details, name) for name in names))

    if added("input", "output") is not None:
        return Usage(
            input_tokens=added("input"),
            output_tokens=added("output"),
            cache_read_tokens=added("cache_read", "cached"),
            cache_write_tokens=added("cache_creation", "cache_write"),
            reasoning_tokens=added("reasoning"),
            cost_usd=usage.dollars(cost),
        )
    older = table(record.get("usage"))
    flat = record | details
    counts = {
        "input_tokens": older.get("input") or first(flat, "prompt_tokens", "input_usage"),
        "output_tokens": older.get("output") or first(flat, "completion_tokens", "output_usage"),
    }
    known = any(counts.values()) and older.get("unit") in (None, "TOKENS")
    return usage.read(counts, cost) if known else None
