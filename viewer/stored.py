"""Reads a run's drawing out of the warehouse."""

from dataclasses import fields, replace

from runreel.schemas.events import Usage
from runreel.schemas.readings import Reading, ToolCall
from runreel.sinks.rows import Row
from runreel.viewer.drawing import Data, Drawing, clipped, is_brief
from runreel.warehouse.reader import Warehouse

_USAGE = [each.name for each in fields(Usage)]
_READ = ["input", "output", "error", "model", "finish_reason"]
_OUTLINE = ["run_id", "number", "kind", "name", "started_at", "duration_ms", "error"]
_SUB_AGENTS, _INNER_STEPS = 50, 200


def drawing(warehouse: Warehouse, part: str) -> Drawing:
    """The drawing of the run whose id has this part. Raises UnknownRun.

    Tokens and costs are the tables', so that every page agrees with SQL.
    """
    run = warehouse.trajectory(part)
    run_id, brief = run.run_id, is_brief(run)
    columns = ["run_id", "source", "seq", *_USAGE, *([] if brief else [*_READ, "tool_calls"])]
    rows = warehouse.stored("steps", [run_id], columns).get(run_id, ())
    by_identity = {(row["source"], row["seq"]): row for row in rows}
    readings = []
    for step in run.steps:
        row = by_identity.get((step.event.source, step.event.seq), {})
        reading = step.reading if brief else _reading(row)
        used = {name: row[name] for name in _USAGE if row.get(name) is not None}
        readings.append(replace(reading, usage=Usage(**used)) if used else reading)
    own = ["run_id", "signature", "step_count", *_USAGE]
    known = warehouse.stored("runs", [run_id], own).get(run_id, [{}])[0]
    children = [i for step in run.steps if (i := step.event.attributes.get("child_run_id"))]
    inner = {
        child: [_outline(row) for row in sorted(rows, key=lambda r: r["number"])[:_INNER_STEPS]]
        for child, rows in warehouse.stored("steps", children[:_SUB_AGENTS], _OUTLINE).items()
    }
    counted = warehouse.stored("runs", children, ["run_id", "step_count"])
    counts = {child: rows[0]["step_count"] for child, rows in counted.items()}
    return Drawing(run, readings, known, inner, counts)


def _reading(row: Row) -> Reading:
    """The calls' arguments are in the output's text."""
    texts: Row = {name: row.get(name) for name in _READ}
    return Reading(**texts, tool_calls=tuple(ToolCall(n, "") for n in row.get("tool_calls") or ()))


def _outline(row: Row) -> Data:
    started = row["started_at"] and row["started_at"].timestamp() * 1e6
    timed = started is not None and row["duration_ms"] is not None
    return {
        "number": row["number"],
        "kind": row["kind"],
        "name": clipped(row["name"], 200),
        "started": started,
        "ended": started + row["duration_ms"] * 1000 if timed else None,
        "error": clipped(row["error"], 200),
    }
