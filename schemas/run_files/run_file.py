"""The run file: a run and its nested runs as JSON, with nothing lost. Pure.

Records are written field for field from their dataclasses, less the fields that have their
defaults, and are checked against the same types on the way back. docs/formats.md has the format.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints
from urllib.parse import quote

from runreel.schemas import codec
from runreel.schemas.events import Event, Step
from runreel.schemas.messages import Assembled
from runreel.schemas.run_files import bodies
from runreel.schemas.run_files.json_layout import format_json

SUFFIX = ".run.json"
FORMAT = "runreel.run"
VERSION = 1

_EVENTS = {kind.__name__: kind for kind in get_args(Event)}
_OWN_KEYS = ("format", "version", "nested", "checksum")
_EXPECTED = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
_LONGEST_STEM = 100
_AMBIGUOUS = re.compile(r".*[A-Z].*|con|prn|aux|nul|(com|lpt)\d")  # on macOS or Windows


class BadRunFile(ValueError):
    """The data is not a run file that this release can read. The message says why."""


@dataclass(frozen=True)
class RunFile:
    """What one file holds: a run, and the runs that a replay of it enters."""

    run: Assembled
    nested: Sequence[Assembled] = ()


def file_name(run_id: str) -> str:
    """The name of a run's file.

    It is safe on any system, and differs for different ids even where case does not count.
    """
    stem = re.sub(r"^-|[.~]", lambda found: f"%{ord(found[0]):02X}", quote(run_id, safe=""))
    if len(stem) > _LONGEST_STEM or _AMBIGUOUS.fullmatch(run_id):
        stem = f"{stem[:_LONGEST_STEM]}~{hashlib.sha256(run_id.encode()).hexdigest()[:16]}"
    return stem + SUFFIX


def nested_ids(events: Iterable[Event]) -> list[str]:
    """The runs that a replay of this one enters. One inside a tool is answered with the tool."""
    steps = (event for event in events if isinstance(event, Step) and event.parent_seq is None)
    return [step.attributes["child_run_id"] for step in steps if "child_run_id" in step.attributes]


def encode(file: RunFile) -> bytes:
    """The file's content, with its checksum. The same run always gives the same bytes."""
    document = {"format": FORMAT, "version": VERSION, **_run(file.run)}
    if file.nested:
        document["nested"] = [_run(run) for run in file.nested]
    return format_json(document | {"checksum": checksum(document)})


def recognises(document: Any) -> bool:
    """Whether parsed JSON claims to be a run file. It may still be a damaged one."""
    return isinstance(document, dict) and document.get("format") == FORMAT


def decode(data: bytes) -> RunFile:
    """Read and check a file's content. Raises BadRunFile, and nothing else."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadRunFile(_not_json(data, error)) from None
    return from_document(document)


def from_document(document: Any) -> RunFile:
    """As `decode`, for JSON that is already parsed. Raises BadRunFile, and nothing else."""
    if not recognises(document):
        raise BadRunFile(f'it is not an exported run, which has "format": "{FORMAT}"')
    version = _from_json(int, document.get("version"), "version")
    if version != VERSION:
        advice = "; upgrade runreel" * (version > VERSION)
        raise BadRunFile(f"it has version {version}, and this release reads {VERSION}{advice}")
    run = _from_json(Assembled, {k: v for k, v in document.items() if k not in _OWN_KEYS}, "")
    nested = _from_json(Sequence[Assembled], document.get("nested", []), "nested")
    if _from_json(str, document.get("checksum"), "checksum") != checksum(document):
        raise BadRunFile(
            "its checksum does not match, so it was edited, or a tool reordered its keys or "
            "respelled its numbers; restore it or export the run again"
        )
    return RunFile(_storable(run), [_storable(each) for each in nested])


def checksum(document: Mapping[str, Any]) -> str:
    """A hash of the parsed content, so that line ends, indentation and encoding may change."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, separators=(",", ":")).encode()).hexdigest()


def _run(run: Assembled) -> dict[str, Any]:
    events, number = [], 0
    for event in run.events:
        heading: dict[str, Any] = {"event": type(event).__name__}
        if isinstance(event, Step):  # for the reader, since reports name steps by it
            heading["number"] = number = number + 1
        events.append(heading | _to_json(event))
    score = {} if run.score is None else {"score": run.score}
    return {"run_id": run.run_id, "flags": _to_json(run.flags), **score, "events": events}


def _to_json(value: Any, name: str = "") -> Any:
    if is_dataclass(value):
        kind: Any = type(value)
        held = ((key, getattr(value, key), field) for key, field in _fields(kind).items())
        return {key: _to_json(item, key) for key, item, field in held if item != field.default}
    if isinstance(value, bytes):
        return bodies.to_json(value)
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if name == "digest":  # tools that hold numbers as doubles would round it
        return value.to_bytes(8, "big", signed=True).hex()
    if name == "traceback":
        return bodies.lines(value)
    return dict(value) if isinstance(value, Mapping) else value


@dataclass(frozen=True)
class _Field:
    kind: Any
    default: Any


@cache
def _fields(record: Any) -> dict[str, _Field]:
    hints = get_type_hints(record)
    return {
        each.name: _Field(
            hints[each.name],
            each.default if each.default_factory is MISSING else each.default_factory(),
        )
        for each in fields(record)
    }


def _from_json(kind: Any, value: Any, where: str) -> Any:
    """The value as a `kind`, which is a type annotation from our own records."""

    def require(holds: object, expected: str) -> None:
        if not holds:
            raise BadRunFile(f"{where} must be {expected}, not {_shown(value)}")

    origin, arguments = get_origin(kind), get_args(kind)
    if kind == Event:
        require(isinstance(value, dict), "an object")
        name = _from_json(Literal[*_EVENTS], value.get("event"), f"{where}.event")
        _from_json(int, value.get("number", 0), f"{where}.number")
        content = {key: item for key, item in value.items() if key not in ("event", "number")}
        return _record(_EVENTS[name], content, where)
    if origin is UnionType:
        return None if value is None else _from_json(arguments[0], value, where)
    if origin is Literal:
        require(value in arguments, f"one of {', '.join(arguments)}")
    elif origin is Sequence:
        require(isinstance(value, list), "a list")
        return [_from_json(arguments[0], item, f"{where}[{at}]") for at, item in enumerate(value)]
    elif origin is Mapping:
        require(isinstance(value, dict), "an object")
        return {
            key: _from_json(arguments[1], v, f"{where}[{key!r:.40}]") for key, v in value.items()
        }
    elif is_dataclass(kind):
        require(isinstance(value, dict), "an object")
        return _record(kind, value, where)
    elif kind is bytes:
        try:
            return bodies.from_json(value)
        except ValueError as error:
            raise BadRunFile(f"{where} is not a body: {error}") from None
    elif where.endswith(".digest"):
        require(isinstance(value, str) and re.fullmatch("[0-9a-f]{16}", value), "16 hex digits")
        return int.from_bytes(bytes.fromhex(value), "big", signed=True)
    elif where.endswith(".traceback") and isinstance(value, list):
        return "".join(_from_json(str, line, f"{where}[{at}]") for at, line in enumerate(value))
    else:
        require(type(value) is kind or (kind is float and type(value) is int), _EXPECTED[kind])
    return value


def _record(kind: Any, content: dict[str, Any], where: str) -> Any:
    known, prefix = _fields(kind), f"{where}." if where else ""
    for key in content:
        if key not in known:
            raise BadRunFile(f"{where or 'it'} has the unknown key {key!r:.60}")
    for key, field in known.items():
        if field.default is MISSING and key not in content:
            raise BadRunFile(f"{prefix}{key} is missing")
    return kind(**{key: _from_json(known[key].kind, v, prefix + key) for key, v in content.items()})


def _storable(run: Assembled) -> Assembled:
    """The codec knows the remaining rules: ids, times, and the range of a number."""
    try:
        return codec.decode(codec.encode(run), Assembled)
    except (ValueError, OverflowError) as error:
        raise BadRunFile(f"it holds a value that no run can: {error!s:.200}") from None


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return f"{json.dumps(value):.60}"


def _not_json(data: bytes, error: Exception) -> str:
    if not data.strip():
        return "it is empty"
    if data.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    if b"\n<<<<<<< " in data:
        return "it holds a merge conflict; take one side whole"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, UnicodeError):
        return f"it is not UTF-8 (at byte {getattr(error, 'start', 0):,})"
    if isinstance(error, json.JSONDecodeError):
        if "Unterminated" in error.msg or not error.doc[error.pos :].strip():
            return f"it is cut short at line {error.lineno}"
        return f"line {error.lineno} is not valid JSON: {error.msg.removesuffix(' at')}"
    return f"it is not readable as JSON: {error}"
