"""Turns a trace, as a tree of calls, into the events of one run. Pure."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runreel.producers.ids import content_run_id
from runreel.producers.importers import building
from runreel.producers.importers.building import Outline
from runreel.producers.importers.fields import BadRecord, is_unique
from runreel.producers.importers.model_calls import ModelCall
from runreel.schemas.events import Error, Kind, Step, Usage
from runreel.schemas.messages import Batch
from runreel.settings import CaptureSettings

_SOURCE_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class Node:
    """One call of a trace, as a tracing product kept it."""

    id: str
    parent: str | None
    kind: Kind
    name: str
    started_us: int | None
    ended_us: int | None
    input: Any
    output: Any
    error: Error | None
    call: ModelCall | None = None
    usage: Usage | None = None
    """Of a model call only: what encloses one repeats its counts."""
    attributes: Mapping[str, str] = field(default_factory=dict)


def to_events(
    format: str, trace_id: str, nodes: Sequence[Node], outline: Outline, settings: CaptureSettings
) -> Batch:
    """The trace as one run. The root supplies whatever the outline lacks."""
    nodes = sorted(_counted_once(nodes), key=lambda node: (node.started_us or 0, node.id))
    roots = [node for node in nodes if node.parent is None]
    if len(roots) == 1:
        root = roots[0]
        own = {"agent": root.name, "input": root.input, "output": root.output, "error": root.error}
        if root.call:
            asked = [m["content"] for m in root.call.messages if m["role"] == "user"]
            own["input"] = asked[-1] if asked else root.input
            own["output"] = (root.call.reply or {}).get("content") or root.output
        lacking: dict[str, Any] = {k: v for k, v in own.items() if getattr(outline, k) is None}
        outline = replace(outline, **lacking)
    starts = [outline.started_us, *(node.started_us for node in nodes)]
    outline = replace(
        outline,
        started_us=min((at for at in starts if at is not None), default=None),
        ended_us=max((n.ended_us for n in nodes if n.ended_us is not None), default=None),
    )
    # A root that only encloses the rest is the run itself.
    whole = roots[0].id if len(roots) == 1 and roots[0].kind == "value" else None
    steps = [_step(node, whole, settings) for node in nodes if node.id != whole]
    if not is_unique(trace_id):
        outline = replace(outline, tags={**outline.tags, "trace_id": trace_id})
        named = building.dump([settings.service, format, trace_id])
        trace_id = content_run_id(hashlib.sha256(named).digest())
    return building.batch(trace_id, format, outline, steps, settings)


def _counted_once(nodes: Sequence[Node]) -> list[Node]:
    """A framework's model call may enclose its client's. The inner one is the call."""
    parents = {node.id: node.parent for node in nodes}
    enclosing: set[str] = set()
    for node in nodes:
        above = node.parent if node.kind == "model" and node.usage else None
        while above is not None and above not in enclosing:
            enclosing.add(above)
            above = parents.get(above)
    return [
        replace(node, kind="value", call=None, usage=None)
        if node.kind == "model" and node.id in enclosing and node.parent != node.id
        else node
        for node in nodes
    ]


def _step(node: Node, whole: str | None, settings: CaptureSettings) -> Step:
    if len(node.id) > _SOURCE_LENGTH or node.id == building.SOURCE:
        raise BadRecord(f"{node.id!r:.60} cannot be the id of a step")
    parent = None if node.parent == whole else node.parent
    request, response = (building.payload(each, settings) for each in (node.input, node.output))
    if call := node.call:
        asked = {"model": call.model, "tools": call.tools}
        request = building.dump({k: v for k, v in asked.items() if v} | {"messages": call.messages})
        reply = call.reply or {"role": "assistant", "content": None}
        response = building.reply(reply, call.model, call.finish_reason)
    return Step(
        source=node.id,
        seq=1,
        kind=node.kind,
        name=node.name,
        format="chat" if node.call else "value",
        parent_source=parent,
        parent_seq=None if parent is None else 1,
        started_us=node.started_us,
        ended_us=node.ended_us,
        request=request,
        response=response,
        error=node.error,
        **building.usage_fields(node.usage, node.attributes),
    )
