"""The tools that read one run: its outline, one step, and the whole of any of their texts."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby

from runreel.cli.mcp_server import tools
from runreel.cli.mcp_server.paging import PAGE_BREAK
from runreel.cli.mcp_server.quoting import block, call, joined, own_frames, quoted, word
from runreel.cli.output.terminal import as_json, cell, counted
from runreel.errors import RunreelError
from runreel.schemas import values
from runreel.schemas.capture_kinds import is_background
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.sinks.rows import Row
from runreel.stream.trajectories.readings import MAX_TEXT
from runreel.viewer import images
from runreel.viewer.sources import Sources

_STEP_COLUMNS = (
    *("run_id", "source", "seq", "name", "duration_ms", "finish_reason"),
    *("input_tokens", "output_tokens", "input", "output", "error"),
)
_BODY_OF = {"input": "request", "output": "response", "error": "response"}
_STEPS_A_PAGE, _SHOWN, _FOLDED_FROM = 40, 8, 4
_PREVIEW, _RUN_PREVIEW, _STEP_PREVIEW, _TRACEBACK = 130, 500, 2000, 1500
Pointer = Callable[..., str]
"""Writes the call that gives a `part` from an `offset`."""


def run(sources: Sources, asked: tools.Run) -> Iterator[str]:
    """A run's outline, or the whole of one of its texts."""
    recorded, rows = _read(sources, asked.run_id, with_steps=asked.part is None)
    if asked.part:
        title = f"{asked.part} of run {word(recorded.run_id)}"
        return _whole(title, _texts_of_run(recorded)[asked.part], asked.offset)
    if asked.from_step:
        _step_numbered(recorded, asked.from_step)
    return _outline(recorded, rows, asked.from_step)


def step(sources: Sources, asked: tools.Step) -> Iterator[str]:
    """One step with the start of each of its texts, or the whole of one."""
    recorded, rows = _read(sources, asked.run_id, with_steps=True)
    chosen = _step_numbered(recorded, asked.number)
    row = rows[asked.number - 1]
    texts = {part: _uncut(chosen, part, row.get(part)) for part in _BODY_OF}
    texts["traceback"] = chosen.error.traceback if chosen.error else None
    pointer = partial(call, "step", run_id=recorded.run_id, number=asked.number)
    for part, body in _BODY_OF.items():
        if asked.part in (None, part) and texts[part] == row.get(part) and _is_cut(texts[part]):
            kept = f"Only {MAX_TEXT:,} characters of the {part} are kept as text"
            yield f"{kept}. All of it is in {pointer(part=body)}."
    if asked.part:
        text = texts[asked.part] if asked.part in texts else _body(chosen, asked.part)
        title = f"{asked.part} of step {asked.number} of run {word(recorded.run_id)}"
        yield from _whole(title, text, asked.offset)
        return
    yield f"run {word(recorded.run_id)}, of {counted(len(recorded.steps), 'step')}"
    yield f"step {_heading(chosen, row)}"
    if http := chosen.event.http:
        yield f"http {quoted(f'{http.method} {http.url}', 300)} → {http.status or 'no answer'}"
    yield from _flags(recorded, asked.number)
    for part, text in texts.items():
        yield from _excerpt(part, text, _STEP_PREVIEW, pointer)
    if chosen.kind == "model":
        yield f"The whole prompt, with the tools' schemas: {pointer(part='request')}"


def _read(sources: Sources, part: str, with_steps: bool) -> tuple[Trajectory, list[Row]]:
    """The run, and the row of each of its steps, which has its texts without reading prompts."""
    if not part:
        raise RunreelError("run_id is empty; clusters and search give ids")
    with sources.reading:
        recorded = sources.by_id.trajectory(part)
        wanted = [recorded.run_id] * with_steps
        stored = sources.by_id.stored("steps", wanted, _STEP_COLUMNS).get(recorded.run_id, [])
    rows = {(row["source"], row["seq"]): row for row in stored}
    return recorded, [rows.get((each.event.source, each.event.seq), {}) for each in recorded.steps]


def _step_numbered(recorded: Trajectory, number: int) -> RecordedStep:
    if number > len(recorded.steps):
        why = f" ({quoted(recorded.unreplayable, 200)})" if recorded.unreplayable else ""
        has = counted(len(recorded.steps), "step")
        raise RunreelError(f"there is no step {number}: the run has {has}{why}")
    return recorded.steps[number - 1]


def _texts_of_run(recorded: Trajectory) -> dict[str, str | None]:
    started, ended, error = recorded.started, recorded.ended, recorded.error
    details = [
        *(f"tag {name}: {value}" for name, value in recorded.tags.items()),
        *(f"label {name}: {value}" for name, value in recorded.labels.items()),
        *(f"flag {as_json(vars(flag))}" for flag in recorded.flags.values()),
        *(f"not captured: {each}" for each in recorded.uncaptured or ()),
        *([f"not exact: {recorded.unreplayable}"] if recorded.unreplayable else ()),
    ]
    return {
        "input": values.text(started.input if started else None),
        "output": values.text(ended.output if ended else None),
        "error": str(error) if error else None,
        "traceback": error.traceback if error else None,
        "details": "\n".join(details) or None,
    }


def _outline(recorded: Trajectory, rows: Sequence[Row], from_step: int | None) -> Iterator[str]:
    """What went wrong comes first, since the steps may fill many pages."""
    started = recorded.started
    yield joined(
        f"run {word(recorded.run_id)}",
        "failed" if recorded.failed else "not failed",
        f"status {recorded.status}",
        f"service {word(recorded.service)}",
        started and started.version and f"version {word(started.version)}",
        started and started.agent and f"agent {word(started.agent)}",
        started and started.parent_run_id and f"parent run {word(started.parent_run_id)}",
        recorded.forked_from and f"fork of {word(recorded.forked_from)}",
        counted(len(recorded.steps), "step"),
    )
    if from_step is None:
        yield from _summary(recorded, rows)
    if recorded.steps:
        yield "Steps, in previews. step(run_id, number) shows one; run(run_id, from_step) skips on."
    marked = {flag.step for flag in recorded.flags.values()}

    def may_fold(each: RecordedStep) -> bool:
        is_plain = each.number not in marked and not rows[each.number - 1].get("error")
        return is_plain and is_background(each.event)

    listed = 0
    for folds, group in groupby(recorded.steps[(from_step or 1) - 1 :], may_fold):
        steps = list(group)
        # A caller that starts among them wants to see them.
        if folds and len(steps) >= _FOLDED_FROM and steps[0].number != from_step:
            yield _fold(steps)
            continue
        for each in steps:
            yield from _previewed(each, rows[each.number - 1])
            listed += 1
            yield from [PAGE_BREAK] * (listed % _STEPS_A_PAGE == 0)


def _summary(recorded: Trajectory, rows: Sequence[Row]) -> Iterator[str]:
    pointer = partial(call, "run", run_id=recorded.run_id)
    texts = _texts_of_run(recorded)
    for part in ("input", "output", "error"):
        yield from _excerpt(part, texts[part], _RUN_PREVIEW, pointer)
    yield from _excerpt("traceback", texts["traceback"], _TRACEBACK, pointer)
    yield from _flags(recorded)
    for name, pairs in (("tags", recorded.tags), ("labels", recorded.labels)):
        yield from [f"{name} {_pairs(pairs)}"] if pairs else ()
    if missed := recorded.uncaptured:
        yield f"not captured: {_some([quoted(str(each), 120) for each in missed], 3)}"
    if recorded.imported:
        yield "It was imported, so a replay rebuilds its answers and is not exact."
    elif recorded.unreplayable:
        yield f"It cannot be replayed: {quoted(recorded.unreplayable, 300)}"
    if erring := [str(number) for number, row in enumerate(rows, 1) if row.get("error")]:
        yield f"steps with an error: {_some(erring, _SHOWN)}"


def _flags(recorded: Trajectory, of_step: int | None = None) -> Iterator[str]:
    for flag in recorded.flags.values():
        if of_step in (None, flag.step):
            place = f" at step {flag.step}" if flag.step else ""
            yield f"flag {word(flag.rule)} ({flag.severity}){place}: {quoted(flag.evidence, 300)}"


def _pairs(pairs: Mapping[str, str]) -> str:
    return _some([f"{word(name, 60)}={word(value, 100)}" for name, value in pairs.items()], _SHOWN)


def _some(items: Sequence[str], shown: int) -> str:
    more = f" and {len(items) - shown:,} more" if items[shown:] else ""
    return ", ".join(items[:shown]) + more


def _heading(each: RecordedStep, row: Row) -> str:
    event = each.event
    child = event.attributes.get("child_run_id")
    # SDKs hang up on a stream as soon as they see its last event.
    is_whole = event.ending == "finished" or row.get("finish_reason")
    usual = (None, "stop", "tool_calls", "end_turn", "tool_use", "STOP", "completed")
    return joined(
        f"{each.number} {each.kind} {word(row.get('name') or each.name, 80)}",
        (row.get("duration_ms") or 0) >= 1000 and f"{cell(round(row['duration_ms'] / 1000, 1))} s",
        event.parent_seq is not None and "inside a tool",
        not is_whole and event.ending.replace("_", " "),
        row.get("finish_reason") not in usual and f"finish {word(row['finish_reason'], 40)}",
        child and f"sub-agent run {word(child)}",
    )


def _previewed(each: RecordedStep, row: Row) -> Iterator[str]:
    yield _heading(each, row)
    for label, part in (("in", "input"), ("out", "output"), ("error", "error")):
        if text := row.get(part):
            # A prompt ends with its newest message, and a reply with its calls.
            tail = _PREVIEW // 2 if each.kind == "model" else 0
            yield f"  {label} {quoted(images.named(text), _PREVIEW - tail, tail)}"


def _fold(steps: Sequence[RecordedStep]) -> str:
    counts = Counter(each.name for each in steps).most_common()
    names = _some([f"{word(name, 40)} ×{count}" for name, count in counts], 3)
    first, last = steps[0].number, steps[-1].number
    return f"{first}-{last} background steps ({names}); from_step={first} lists them"


def _excerpt(part: str, text: str | None, limit: int, pointer: Pointer) -> Iterator[str]:
    """The start of a text, or the end of a traceback, and the call that gives the rest."""
    if text is None:
        return
    yield f"{part}:"
    if part == "traceback":
        short = own_frames(text[-MAX_TEXT:]).rstrip("\n")
        yield from block(short if len(short) <= limit else f"…{short[-limit:]}")
        if short[-limit:] != text.rstrip("\n"):
            yield f"(shortened; all {len(text):,} characters: {pointer(part=part)})"
    elif len(text) <= limit + _PREVIEW:  # a pointer to so little would be longer than it
        yield from block(text)
    else:
        yield from block(text[:limit])
        yield f"(cut; {len(text) - limit:,} more characters: {pointer(part=part, offset=limit)})"


def _is_cut(column: str | None) -> bool:
    return len(column or "") > MAX_TEXT


def _uncut(each: RecordedStep, part: str, column: str | None) -> str | None:
    """A column's text, or if that was cut, the whole of it where the event has it as one value."""
    if _is_cut(column) and part == "error" and each.error:
        return str(each.error)
    if _is_cut(column) and part != "error" and each.event.format == "value":
        return values.text(_bytes(each, _BODY_OF[part]))
    return column


def _whole(title: str, text: str | None, offset: int) -> Iterator[str]:
    if text is None:
        yield f"There is no {title}."
        return
    start = min(offset, len(text)) if offset >= 0 else max(len(text) + offset, 0)
    yield f"{title}: {counted(len(text), 'character')}" + f", from {start:,} on" * bool(start)
    yield from block(text[start:])


def _body(each: RecordedStep, part: str) -> str | None:
    body = _bytes(each, part)
    return None if body is None else body.decode(errors="backslashreplace")


def _bytes(each: RecordedStep, part: str) -> bytes | None:
    try:
        return each.request if part == "request" else each.response
    except BrokenDelta as error:
        raise RunreelError(f"the request cannot be rebuilt: {error}") from error
