"""Reads a background step as what it was: a query, a file, a variable or a command. Pure.

What only replay needs, such as a cursor's state or a file's inode, is left to the raw step.
"""

import json
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from runreel.schemas import values
from runreel.schemas.capture_kinds import BACKGROUND
from runreel.schemas.events import Step
from runreel.schemas.trajectory import RecordedStep

Part = tuple[str, str]
"""What a text is, such as `SQL` or `stdout`, and the text."""
_Fields = dict[str, Any]

_ROLES = {"cwd": "folder", "env": "variables", "input": "stdin", "args": "arguments"}
_PLUMBING = ("process", "pipe", "all", "text", "shell", "stdin", "stdout", "stderr")
_MODES = {"w": "writing", "a": "appending", "x": "creating"}
_KINDS_OF_FILE = {"-": "a file", "d": "a folder", "l": "a link"}
_PIPES = {1: "stdout", 2: "stderr"}
_WRAPPERS = ("$bytes", "$byte_keys", "$record", "$set", "$adapted", "$asyncpg_uuid")
_PLACES = "Notes this machine's folders, so that paths match in a replay on another."
_NUMBERS = (int, float)
_TITLE, _COLUMN = 80, 40
_UNEXPECTED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_written = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True)
class Described:
    """A background step in its own terms.

    Attributes:
        title: What it was about, in one short line. None if its name says as much.
        parts: What was asked, and then what came of it.
        trouble: How it went wrong without raising, such as "exit 3".
    """

    title: str | None
    parts: Sequence[Part]
    trouble: str | None = None


def commands_of(steps: Iterable[RecordedStep]) -> dict[int, str]:
    """The command line behind each step of a child process, by the step's number."""
    by_process: dict[object, str] = {}
    lines = {}
    for step in steps:
        event = step.event
        if event.attributes.get(BACKGROUND) != "processes":
            continue
        try:
            asked = _value(step.request) or {}
            if "command" in asked:
                lines[step.number] = line = _command_line(asked["command"])
                by_process[(_value(event.response) or {}).get("process")] = line
            elif (process := asked.get("process")) and process in by_process:
                lines[step.number] = by_process[process]
        except _UNEXPECTED:
            continue
    return lines


def described(step: RecordedStep, command: str | None, limit: int) -> Described | None:
    """None for a step of any other kind or shape, which is then shown as it was recorded.

    `command` is its entry in `commands_of`. A table holds about `limit` characters, and counts the
    rows that it leaves out. With a `limit` of 0 a store's answer is not read.
    """
    event = step.event
    try:
        match event.attributes.get(BACKGROUND):
            case "stores" if event.format == "values":
                return _store(_value(step.request), _pieces(event) if limit else [], limit)
            case "files" | "processes" | "variables" if step.name == "runreel.places":
                return Described(None, [("note", _PLACES)])
            case "files":
                return _file(step.name, _value(step.request), _value(event.response) or {})
            case "variables":
                return _variable(_value(step.request)["name"], _value(event.response))
            case "processes" if command is not None:
                return _process(event, command, _value(step.request))
    except _UNEXPECTED:  # any producer may have written it
        return None
    return None


def _store(asked: Any, pieces: list[_Fields], limit: int) -> Described:
    rest = dict(asked) if isinstance(asked, dict) else {"request": asked}
    parts: list[Part] = []
    if "sql" in rest:
        parts.append(("SQL", _text(rest.pop("sql"))))
    elif commands := rest.pop("commands", None) or ("command" in rest and [rest.pop("command")]):
        parts.append(("command", "\n".join(map(_command_line, commands))))
    title = _title(parts[0][1]) if parts else None
    return Described(title, [*parts, *_others(rest), *_answered(pieces, limit)])


def _answered(pieces: list[_Fields], limit: int) -> Iterator[Part]:
    first = pieces[0] if pieces else {}
    result, state = first.get("result"), first.get("state")
    state = state if isinstance(state, dict) else {}
    if isinstance(result, dict) and list(result) == ["value"]:
        result = result["value"]
    elif isinstance(held := state.get("result"), dict):  # PyMySQL reads all rows with the query
        state = {"rowcount": state["affected_rows"]}
        pieces = [{"rows": held["rows"] or [], "ends": True}] if held["fields"] else []
    if read := [piece for piece in pieces if "rows" in piece]:
        rows = [row for piece in read for row in piece["rows"]]
        yield "rows", _table(rows, limit) if rows else "none"
        if not read[-1].get("ends"):
            yield "note", "The run read no further rows."
    elif isinstance(result, list) and result and all(isinstance(row, dict) for row in result):
        yield "rows", _table(result, limit)
    elif result is not None:
        yield "result", _text(result)
    elif state.get("columns"):
        yield "note", "The run read none of its rows."
    elif isinstance(changed := state.get("rowcount"), int) and changed >= 0:
        yield "note", f"{_counted(changed, 'row')} changed."


def _table(rows: list[Any], limit: int) -> str:
    names = list(rows[0]) if isinstance(rows[0], dict) else []
    cells: list[list[str]] = []
    for row in rows:
        if names and not (isinstance(row, dict) and list(row) == names):
            return _text(rows)
        given = row.values() if names else [row]
        cells.append([str(v) if type(v) in _NUMBERS else _cell(v) for v in given])
        if (limit := limit - 2 * len(cells[-1]) - sum(map(len, cells[-1]))) < 0:
            break
    more = len(rows) - len(cells)
    if names:
        widths = [min(max(map(len, column)), _COLUMN) for column in zip(names, *cells, strict=True)]
        cells[:0] = names, ["-" * width for width in widths]
        widths[-1] = 0
        lines = ["  ".join(map(str.ljust, line, widths)) for line in cells]
    else:
        lines = [cell for (cell,) in cells]
    return "\n".join(lines) + (f"\n… [{_counted(more, 'more row')}]" if more else "")


def _cell(value: Any) -> str:
    if value is None:
        return "NULL"
    return value.replace("\n", "↵") if isinstance(value, str) else _written(value)


def _file(name: str, asked: _Fields, answer: _Fields) -> Described:
    rest, trouble = dict(asked), None
    parts = [("path", path := _text(rest.pop("path")))]
    if "content" in rest:
        parts.append(("written", _content(rest.pop("content"))))
    elif "left_out" in rest and rest.pop("digest", None):
        parts.append(("note", f"{_counted(rest.pop('left_out'), 'byte')} written, and not kept."))
    elif name == "io.open" and rest.get("mode") in _MODES:
        parts.append(("note", f"Opened for {_MODES[rest.pop('mode')]}."))
    parts += _others(rest)
    value = answer.get("value")
    if "error" in answer:
        parts.append(("result", problem := _text(answer["error"][1])))
        trouble = problem if name == "io.open" else None  # a test of a path often finds nothing
    elif "left_out" in answer:
        parts.append(("note", f"Not kept: {answer['left_out']}."))
    elif name == "io.open" and value is not None:
        parts.append(("content", _content(value)))
    elif name in ("os.listdir", "os.scandir") and value is not None:
        parts.append(("entries", "\n".join(value) or "none"))
    elif isinstance(value, dict) and value.get("kind") in _KINDS_OF_FILE:
        size = f" of {_counted(value['size'], 'byte')}" if "size" in value else ""
        parts.append(("result", _KINDS_OF_FILE[value["kind"]] + size))
    elif value is not None:
        parts.append(("result", _text(value)))
    return Described(_title(path), parts, trouble)


def _variable(name: str, answer: _Fields) -> Described:
    value = answer["value"]
    found = ("note", "It was not set.") if value is None else ("set to", _text(value))
    return Described(_title(f"${name}"), [("variable", _text(name)), found])


def _process(event: Step, command: str, asked: _Fields) -> Described:
    # A pipe is how the code talks to the child, but a file or another child is part of the command.
    rest = {k: v for k, v in asked.items() if k not in _PLUMBING or isinstance(v, dict)}
    rest.pop("command", None)
    parts = [("command", command), *_others(rest)]
    answer = _outcome(event, asked)
    parts += [(pipe, _content(answer[pipe])) for pipe in _PIPES.values() if answer.get(pipe)]
    trouble = None
    if "timed_out" in answer:
        parts.append(("result", trouble := f"timed out after {answer['timed_out']:g} s"))
    elif (code := answer.get("returncode")) is not None:
        parts.append(("result", ending := f"exit {code}" if code >= 0 else f"signal {-code}"))
        trouble = ending if code else None
    return Described(_title(command), parts, trouble)


def _outcome(event: Step, asked: _Fields) -> _Fields:
    """What any way of running a child gave, in the fields that `communicate` has."""
    if event.format == "values":
        found: _Fields = {}
        for piece in _pieces(event):
            if pipe := _PIPES.get(piece.get("index", 0)):
                found.setdefault(pipe, []).append(piece["content"])
            elif "returncode" in piece:
                found["returncode"] = piece["returncode"]
        return {k: "".join(v) if isinstance(v, list) else v for k, v in found.items()}
    answer = _value(event.response)
    if "pipe" in asked:
        return {asked["pipe"]: answer}
    if event.name == "asyncio.subprocess.wait":
        return {"returncode": answer}
    if event.name == "os.system" and answer:
        return {"returncode": os.waitstatus_to_exitcode(answer["status"])}
    return answer if isinstance(answer, dict) else {}


def _others(fields: Mapping[str, Any]) -> list[Part]:
    given = ((k, v) for k, v in fields.items() if v not in (None, [], {}))
    return [(_ROLES.get(name, name), _text(value)) for name, value in given]


def _command_line(command: Any) -> str:
    return command if isinstance(command, str) else shlex.join(map(_text, command))


def _content(text: str) -> str:
    if "\0" not in text:
        return text
    return f"[{_counted(len(text.encode(errors='surrogateescape')), 'byte')} of binary data]"


def _title(text: str) -> str:
    line = " ".join(text[: 4 * _TITLE].split())
    return line if len(line) <= _TITLE and len(text) <= 4 * _TITLE else f"{line[:_TITLE]}…"


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _text(value: Any) -> str:
    return value if isinstance(value, str) else _written(value)


def _pieces(event: Step) -> list[_Fields]:
    return [_value(piece) for piece in event.response_pieces()]


def _value(data: bytes | None) -> Any:
    """A typed value without its types."""
    if data is None:
        return None
    if b'"$' in data:
        return _unwrapped(values.plain(data))
    try:
        return orjson.loads(data)
    except ValueError:  # a lone surrogate stands for a byte
        return values.plain(data)


def _unwrapped(value: Any) -> Any:
    """Without what marks a driver's own values, such as Redis's bytes and asyncpg's records."""
    if isinstance(value, list):
        return [_unwrapped(each) for each in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (key := next(iter(value))) in _WRAPPERS:
        return _unwrapped(value[key])
    return {key: _unwrapped(each) for key, each in value.items()}
