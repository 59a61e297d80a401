"""What `runreel runs`, `show` and `failures` report."""

import re
from collections.abc import Sequence

from runreel.errors import RunreelError
from runreel.schemas.capture_kinds import BACKGROUND
from runreel.sinks.rows import Row, events_of
from runreel.sinks.tables import SCHEMAS
from runreel.stream import derive
from runreel.warehouse.reader import Warehouse, condition
from runreel.warehouse.sql.statements import literal

_LISTS = {"flag": "flags", "model": "models", "tool": "tools"}
_TIMES = {
    "hour": "date_trunc('hour', runs.started_at)",
    "day": "runs.started_at::DATE",
    "week": "date_trunc('week', runs.started_at)::DATE",
    "month": "date_trunc('month', runs.started_at)::DATE",
}


def runs(where: str | None, limit: int | None) -> str:
    """SQL that lists runs, newest first, without the columns that only runreel reads."""
    return f"""
        SELECT * EXCLUDE (events, flag_details, shard) FROM runs WHERE {condition(where)}
        ORDER BY coalesce(started_at, stored_at) DESC, run_id DESC
        LIMIT {"ALL" if limit is None else limit}
    """


def one_run(warehouse: Warehouse, part: str) -> tuple[Row, list[Row]]:
    """The run's row and its steps' rows, without the columns that only runreel reads."""
    run_id = warehouse.resolve(part)
    run = warehouse.stored("runs", [run_id])[run_id][0]
    ends = derive.trajectory(run_id, events_of(run, ()))
    error, run["uncaptured"] = ends.error, ends.uncaptured and list(map(str, ends.uncaptured))
    del run["events"], run["shard"]
    run |= {"tags": dict(run["tags"]), "labels": dict(run["labels"])}
    columns = [name for name in SCHEMAS["steps"].names if name not in ("event", "shard")]
    steps = warehouse.stored("steps", [run_id], columns).get(run_id, [])
    steps.sort(key=lambda step: step["number"])
    has_values = any(step["kind"] == "value" for step in steps)  # as every background step is
    events = [each.event for each in warehouse.fetch(run_id).opened().steps] if has_values else []
    kinds = {(event.source, event.seq): event.attributes.get(BACKGROUND) for event in events}
    steps = [step | {BACKGROUND: kinds.get((step["source"], step["seq"]))} for step in steps]
    return run | {"traceback": error.traceback if error else None}, steps


def failures(by: Sequence[str], where: str | None) -> str:
    """SQL for each group's failure rate, without forks.

    A run counts once under each of its flags, models and tools.
    """
    groups = "".join(f"{_expression(name)} AS {_quoted(name)}, " for name in by)
    names = "".join(f"{_quoted(name)}, " for name in by)
    # Joined, since two lists unnested side by side would be zipped.
    lists = "".join(
        f", unnest(CASE WHEN len({column}) > 0 THEN {column} ELSE [NULL] END) AS _{name}(item)"
        for name, column in _LISTS.items()
        if name in by
    )
    order = "" if _TIMES.keys() & set(by) else "failure_rate DESC, "
    return f"""
        SELECT {names}count(*) AS runs, count(*) FILTER (_failed) AS failures,
               failures / count(*) AS failure_rate
        FROM (
            SELECT {groups}failed AS _failed
            FROM (FROM runs WHERE forked_from IS NULL AND {condition(where)}) AS runs{lists}
        )
        GROUP BY ALL HAVING count(*) > 0 ORDER BY {order}{names}runs
    """


def _expression(name: str) -> str:
    if match := re.fullmatch(r"(tags|labels)\.(.+)", name):
        return f"{match[1]}[{literal(match[2])}]"
    if name in _LISTS:
        return f"_{name}.item"
    if name not in _TIMES and name.lower() not in SCHEMAS["runs"].names:
        others = ", ".join([*_LISTS, *_TIMES, "tags.NAME", "labels.NAME"])
        raise RunreelError(f"cannot group by {name!r}: use a column of runs, or one of {others}")
    return _TIMES.get(name, f"runs.{_quoted(name)}")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
