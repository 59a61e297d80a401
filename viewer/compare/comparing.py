"""Aligns a run with another, or with its replay, and says where they differ. Pure."""

import itertools
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from runreel.replayer.matching import diffs
from runreel.schemas.events import clean
from runreel.schemas.providers.fast_json import parse
from runreel.viewer.drawing import Data, Drawing

_EXACT_STEPS = 400  # aligning more, with no shortcut, takes the cube of their number
_TEXT_A_RUN, _LEAST_TEXT, _MOST_TEXT = 1_000_000, 160, 20_000
_DIFFED_ROWS = 300


def with_run(a: Drawing, b: Drawing) -> Data:
    """Two runs side by side, a row for each pair of steps.

    A row's `change` is `same`, `text` if only values differ, or `path` if the course does.
    """
    left, right = a.summary(), b.summary()
    limit = _limit(max(len(a.readings), len(b.readings)))
    rows: list[Data] = [{"title": "input", "change": _change([left["input"]], [right["input"]])}]
    texts = [({"input": left["input"]}, {"input": right["input"]})]
    keys = _keys(a), _keys(b)
    for i, j in _aligned(*keys):
        sides = [d.step(n + 1, limit) if n is not None else None for d, n in ((a, i), (b, j))]
        old, new = _content(a, i), _content(b, j)
        paired = i is not None and j is not None and keys[0][i] == keys[1][j]
        change = _change(list(old.values()), list(new.values())) if paired else "path"
        rows.append({"a": sides[0], "b": sides[1], "change": change})
        texts.append((old, new) if paired else ({}, {}))
    old, new = ({"output": each["output"], "error": each["error"]} for each in (left, right))
    rows.append({"title": "outcome", "change": _change([*old.values()], [*new.values()])})
    texts.append((old, new))
    differing = (n for n, row in enumerate(rows) if row["change"] != "same")
    for n in itertools.islice(differing, _DIFFED_ROWS):
        rows[n] |= _differences(*texts[n])
    return {"a": left, "b": right, "rows": rows}


def with_replay(a: Drawing, replay: Mapping[str, Any]) -> Data:
    """A run beside its replay, which keeps only where it diverged and how it ended."""
    left, limit = a.summary(), _limit(len(a.readings))
    diverged, count = replay["divergence"], len(a.readings)
    at = replay["divergence_step"] if 0 < (replay["divergence_step"] or 0) <= count else count + 1
    played = replay["verdict"] not in ("unreplayable", "hung", "crashed")
    rows: list[Data] = [{"title": "input", "change": "same"}]
    is_exact = not (replay.get("assumed") or replay.get("rebuilt"))
    note = "No call differed here" if is_exact else "Nothing that was compared differed here"
    for number in range(1, count + 1):
        row: Data = {"a": a.step(number, limit), "change": "same", "note": note}
        if not played:
            row |= {"change": "unknown", "note": "Not known"}
        elif diverged and number == at:
            row |= {"change": "path", "note": None, "divergence": diverged}
        elif diverged and number > at:
            row |= {"change": "unknown", "note": "After the divergence"}
        rows.append(row)
    if diverged and at > count:
        rows.append({"change": "path", "divergence": diverged})
    old, new = ({"output": each["output"], "error": each["error"]} for each in (left, replay))
    if played and not (diverged or replay.get("rebuilt")):
        change = _change([*old.values()], [*new.values()])
        rows.append({"title": "outcome", "change": change} | _differences(old, new))
    else:
        rows.append({"title": "outcome", "change": "unknown"})
    return {"a": left, "replay": dict(replay), "rows": rows}


def _limit(steps: int) -> int:
    return min(max(_TEXT_A_RUN // (2 * steps + 1), _LEAST_TEXT), _MOST_TEXT)


def _keys(drawing: Drawing) -> list[Hashable]:
    """A model is known by the tools that it calls, so that a fork on a new model lines up."""
    return [
        (step.kind, *(call.name for call in reading.tool_calls))
        if step.kind == "model"
        else (step.kind, step.name)
        for step, reading in zip(drawing.run.steps, drawing.readings, strict=True)
    ]


def _aligned(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[tuple[int | None, ...]]:
    shared = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, a, b)))
    yield from ((index, index) for index in range(shared))
    long = max(len(a), len(b)) - shared > _EXACT_STEPS
    if long and len(b) - shared < 200:  # below which difflib takes no shortcut
        blocks = [("replace", 0, len(a) - shared, 0, len(b) - shared)]
    else:
        blocks = [*SequenceMatcher(None, a[shared:], b[shared:], autojunk=long).get_opcodes()]
    for _, i, i_end, j, j_end in blocks:
        yield from itertools.zip_longest(
            range(shared + i, shared + i_end), range(shared + j, shared + j_end)
        )


def _content(drawing: Drawing, index: int | None) -> dict[str, str | None]:
    if index is None:
        return {}
    reading = drawing.readings[index]
    return {name: getattr(reading, name) for name in ("model", "input", "output", "error")}


def _change(old: Sequence[str | None], new: Sequence[str | None]) -> str:
    if old == new:
        return "same"
    pairs = ((_shape(x), _shape(y)) for x, y in zip(old, new, strict=True) if x != y)
    return "text" if all(x == y for x, y in pairs) else "path"


def _shape(text: str | None) -> object:
    """Enough to tell a missing field or an empty answer from a different value."""
    value = _value(text)
    if isinstance(value, dict):
        return frozenset(key for key, item in value.items() if item is not None)
    return type(value), bool(value) if isinstance(value, list | str) else None


def _value(text: str | None) -> Any:
    parsed = parse(text) if text and text[0] in "[{" else None
    return text if parsed is None else parsed


def _differences(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> Data:
    """`diff` has the first few of any kind, and `lone` those of fields that one side lacks."""
    a, b = ({k: _value(v) for k, v in side.items() if v is not None} for side in (old, new))
    records = [k for k in a if isinstance(a[k], dict) and isinstance(b.get(k), dict)]

    def lone(own: Data, other: Data) -> Data:
        return {
            k: {f: v for f, v in own[k].items() if v is not None and other[k].get(f) is None}
            for k in records
        }

    return {"diff": _lines(a, b), "lone": _lines(lone(a, b), lone(b, a))}


def _lines(old: Data, new: Data) -> list[str]:
    try:
        return [clean(line) for line in diffs.lines(old, new)]
    except RecursionError:
        return []
