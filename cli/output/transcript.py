"""Lays out one run for a terminal."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.text import Text

from runreel.cli.output.terminal import cell, counted, safe
from runreel.schemas.trajectory import IMPORTED

Row = Mapping[str, Any]
_LINES = 6
_LABEL = 9
_NAMES, _LONGEST_NAME = 3, 30
_CONSOLE = Console()  # rich asks for one to wrap text; nothing is printed through it


def lines(run: Row, steps: Sequence[Row], full: bool) -> Iterator[str]:
    """The lines that show a run and its steps.

    Unless `full`, a long text keeps only its ends, and background steps that went well are folded.
    """
    width = min(shutil.get_terminal_size().columns, 140)
    yield f"run {cell(run['run_id'])}: {run['status']}{', failed' if run['failed'] else ''}"
    took = run["ended_at"] - run["started_at"] if run["started_at"] and run["ended_at"] else None
    about = {
        "service": _joined(run["service"], run["version"], run["agent"]),
        "started": _joined(
            run["started_at"] and f"{cell(run['started_at'])} UTC",
            took is not None and _duration(took.total_seconds() * 1000),
            _usage(run),
        ),
        "parent": run["parent_run_id"],
        "fork of": run.get("forked_from"),
        "score": cell(run.get("score")),
        "chat": run["conversation_id"],
        "tags": cell(run["tags"]),
        "labels": cell(run["labels"]),
        "replay": _replay_of(run["unreplayable"]),
        "input": run["input"],
    }
    for label, text in about.items():
        yield from _field("", label, text or None, width, full)
    for crossing in run["uncaptured"] or ():
        yield from _field("", "missed", f"not captured: {crossing}", width, full)
    for flag in run["flag_details"]:
        place = f" at step {flag['step']}" if flag["step"] else ""
        text = f"{flag['rule']} ({flag['severity']}){place}: {flag['evidence']}"
        yield from _field("", "flag", text, width, full)

    flagged = {flag["step"] for flag in run["flag_details"]}
    for is_folded, group in groupby(steps, lambda s: not full and _may_fold(s, flagged)):
        if is_folded:
            yield from ("", _fold(list(group)))
            continue
        for step in group:
            yield from _step(run, step, width, full)
    yield ""
    yield from _field("", "output", run["output"], width, full)
    yield from _field("", "error", run["error"], width, full)
    yield from _field("", "", run["traceback"], width, full, from_end=True)


def _step(run: Row, step: Row, width: int, full: bool) -> Iterator[str]:
    flags = [flag["rule"] for flag in run["flag_details"] if flag["step"] == step["number"]]
    indent = "     " if step["parent_seq"] is None else "         "
    yield ""
    yield f"{step['number']:>{len(indent) - 2}}  " + cell(
        _joined(
            f"{step['kind']} {step['name']}",
            step["duration_ms"] is not None and _duration(step["duration_ms"]),
            _usage(step),
            step["lane"] != "0" and f"lane {step['lane']}",
            step["ending"] != "finished" and step["ending"].replace("_", " "),
            flags and f"⚑ {', '.join(flags)}",
        )
    )
    for label, column in (("in", "input"), ("out", "output"), ("error", "error")):
        yield from _field(indent, label, step[column], width, full)


def _may_fold(step: Row, flagged: Collection[int | None]) -> bool:
    return bool(step["background"]) and step["error"] is None and step["number"] not in flagged


def _fold(steps: Sequence[Row]) -> str:
    """One line for background steps that follow one another, with their commonest names."""
    counts = Counter(step["name"][:_LONGEST_NAME] for step in steps)
    named = [name if n == 1 else f"{name} ×{n}" for name, n in counts.most_common(_NAMES)]
    what = ", ".join([*named, "…"] if len(counts) > _NAMES else named)
    count = counted(len(steps), "background step")
    return f"{steps[0]['number']:>3}  {count}: {cell(what)} (--full lists them)"


def _field(
    indent: str, label: str, text: str | None, width: int, full: bool, from_end: bool = False
) -> Iterator[str]:
    if text is None:
        return
    margin = len(indent) + (_LABEL if not indent else _LABEL - 3)
    wrapped = [
        part
        for line in safe(text.replace("\r\n", "\n")).split("\n")
        if line.strip()
        for part in _wrapped(line, max(width - margin, 20))
    ] or ["(empty)"]
    if not full and len(wrapped) > _LINES:
        gap = f"… {len(wrapped) - _LINES + 1} more lines (--full shows them)"
        head = 0 if from_end else _LINES - 3
        wrapped = [*wrapped[:head], gap, *wrapped[head + 1 - _LINES :]]
    for number, line in enumerate(wrapped):
        yield (indent + ("" if number else label)).ljust(margin) + line


def _wrapped(line: str, width: int) -> list[str]:
    if line.isascii():  # textwrap is quicker, but counts characters and not the cells they take
        return textwrap.wrap(line, width)
    return [part.plain.rstrip() for part in Text(line).wrap(_CONSOLE, width)]


def _joined(*parts: object) -> str:
    return " · ".join(str(part) for part in parts if part)


def _duration(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def _dollars(cost: float) -> str:
    return "under $0.0001" if 0 < cost < 0.0001 else f"${cost:.4f}"


def _usage(row: Row) -> str:
    tokens = [
        f"{row[column]:,} {word}"
        for column, word in (("input_tokens", "in"), ("output_tokens", "out"))
        if row[column] is not None
    ]
    cost = row["cost_usd"] is not None and _dollars(row["cost_usd"])
    return _joined(tokens and f"tokens {', '.join(tokens)}", cost)


def _replay_of(unreplayable: str | None) -> str | None:
    if unreplayable in IMPORTED:
        return "not exact: it was imported, so its answers are rebuilt"
    return unreplayable and f"not possible: {unreplayable}"
