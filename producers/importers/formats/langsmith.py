"""LangSmith: runs as `list_runs`, its API and its bulk export give them, or as its SDK sends them.

What LangSmith calls a run is a step here, and its trace is the run.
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

_LISTS = ("post", "patch", "runs")
_KINDS: dict[str, Kind] = {
    "llm": "model",
    "embedding": "model",
    "tool": "tool",
    "retriever": "tool",
}
_RAISED = re.compile(r"([A-Za-z_][\w.]*)(?:\((.*)\)|: (.*))", re.DOTALL)


def recognises(record: dict[str, Any]) -> bool:
    """Whether it is one of LangSmith's runs, or a batch of them."""
    lists = [record[name] for name in _LISTS if isinstance(record.get(name), list)]
    return _is_run(record) or any(some and _is_run(table(some[0])) for some in lists)


def pieces(record: dict[str, Any], settings: CaptureSettings) -> Iterator[Piece]:
    """Each run in the record, nested ones too, under the id of its trace if that is known."""
    listed = (run for name in _LISTS for run in objects(record.get(name), name))
    waiting = [record] if _is_run(record) else list(listed)
    for each in waiting:  # which grows meanwhile
        own, parent = text(first(each, "id", "run_id")), text(each.get("parent_run_id"))
        if own is None:
            raise BadRecord("a LangSmith run needs an id")
        # The first part of the dotted order is the root's start, then its id.
        root = str(each.get("dotted_order") or "").partition(".")[0].partition("Z")[2]
        alone = own if parent is None and "run_type" in each else None
        waiting += [
            {"parent_run_id": own} | c for c in objects(each.get("child_runs"), "child_runs")
        ]
        kept = {k: v for k, v in each.items() if k not in ("child_runs", "serialized")} | {
            "id": own
        }
        _node(kept)  # so that a fault names its line
        yield Piece(kept, text(each.get("trace_id")) or text(root) or alone, own, parent)


def run(trace_id: str, records: Sequence[dict[str, Any]], settings: CaptureSettings) -> Batch:
    """One trace as a run. A `post` and its `patch` are halves of one step, in either order."""
    merged: dict[str, dict[str, Any]] = {}
    for record in sorted(records, key=lambda record: record.get("end_time") is not None):
        whole = merged.setdefault(record["id"], {})
        extra = table(whole.get("extra")) | table(record.get("extra"))
        whole |= {k: v for k, v in record.items() if v not in (None, {}, [])} | {"extra": extra}
    root = next((each for each in merged.values() if not each.get("parent_run_id")), {})
    metadata = scalars(table(root.get("extra")).get("metadata"))
    # The SDK adds its environment variables and its own bookkeeping.
    tags = {
        k: v for k, v in metadata.items() if not k.startswith(("ls_", "LANGSMITH", "LANGCHAIN"))
    }
    listed = unwrapped(root.get("tags"))
    tags |= dict.fromkeys(map(str, listed if isinstance(listed, list) else ()), True)
    feedback = {k: first(v, "avg") for k, v in table(root.get("feedback_stats")).items()}
    outline = Outline(
        version=text(metadata.get("revision_id")),
        conversation_id=text(first(metadata, "thread_id", "session_id", "conversation_id")),
        tags=tags | {"project": root.get("session_name")},
        labels={name: text(score) for name, score in feedback.items() if score is not None},
    )
    nodes = [_node(each) for each in merged.values()]
    return trees.to_events("langsmith", trace_id, nodes, outline, settings)


def _is_run(record: dict[str, Any]) -> bool:
    marked = record.keys() & {"run_type", "dotted_order"} or record.get("operation") in _LISTS
    return bool(marked and record.keys() & {"id", "run_id"})


def _node(record: dict[str, Any]) -> Node:
    kind = _KINDS.get(str(record.get("run_type")), "value")
    asked, answered = unwrapped(record.get("inputs")), unwrapped(record.get("outputs"))
    error = _error(text(record.get("error")))
    if kind != "model" and table(answered).keys() == {"output"}:
        answered = answered["output"]
    if kind == "tool":
        asked = model_calls.tool_arguments(asked)
        if result := model_calls.tool_message(answered):
            answered = result.get("content")
            if result.get("status") == "error":
                error = error or Error(type="ToolError", message=text(answered) or "")
    node = Node(
        id=record["id"],
        parent=text(record.get("parent_run_id")),
        kind=kind,
        name=text(first(record, "name", "run_type")) or "unknown",
        started_us=instant_us(record.get("start_time"), "start_time"),
        ended_us=instant_us(record.get("end_time"), "end_time"),
        input=asked,
        output=answered,
        error=error,
        attributes={"langsmith.run_type": text(record.get("run_type")) or "unknown"},
    )
    if kind != "model":
        return node
    extra = table(record.get("extra"))
    parameters, metadata = table(extra.get("invocation_params")), table(extra.get("metadata"))
    model = first(metadata, "ls_model_name") or first(parameters, "model", "model_name")
    call = model_calls.read(asked, answered, model, parameters.get("tools"))
    return replace(node, call=call, usage=_usage(record, answered, metadata))


def _usage(record: dict[str, Any], answered: Any, metadata: dict[str, Any]) -> Usage | None:
    cost = first(record, "total_cost")
    if own := model_calls.usage_in(answered, cost) or model_calls.usage_in(metadata, cost):
        return own
    counts = {
        **{name: record.get(name) for name in ("prompt_tokens", "completion_tokens")},
        "input_token_details": record.get("prompt_token_details"),
        "output_token_details": record.get("completion_token_details"),
    }
    known = record.get("prompt_tokens") or record.get("completion_tokens")  # 0 if it never knew
    return usage.read(counts, cost) if known else None


def _error(said: str | None) -> Error | None:
    """The SDK writes the exception's repr, and then its traceback."""
    if said is None:
        return None
    summary, mark, rest = said.partition("Traceback (most recent call last)")
    summary = summary.strip() or rest.strip().rpartition("\n")[2]
    raised = _RAISED.fullmatch(summary)
    kind, message = (raised[1], raised[2] or raised[3] or "") if raised else ("Error", summary)
    if (quote := message[:1]) in ("'", '"') and message.endswith(quote):
        message = message[1:-1]
    return Error(type=kind, message=message, traceback=mark + rest or None)
