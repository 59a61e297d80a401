"""Avro single-object encoding of messages and events.

Each folder in avro/ holds the schemas that one format version added or changed. The newest
version is written; all are read.

fastavro reads a message's events one at a time, so each event can keep the bytes that it came in.
Writing it again, on the runs topic or into a table, is then a copy.
"""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, TypeVar, get_args

import fastavro
from fastavro.repository.base import AbstractSchemaRepository
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form

from runreel.schemas.events import Delta, Error, Event, Http, Step, Usage
from runreel.schemas.messages import Alert, Assembled, Batch, Chunk, DeadLetter, Flag, Message

M = TypeVar("M", bound=Message)

MAX_RUN_ID = 200
_AVRO = Path(__file__).parent / "avro"
_NEWEST = max(int(folder.name[1:]) for folder in _AVRO.glob("v*"))
_MARKER = b"\xc3\x01"
_HEADER_SIZE = 10
_MAX_BATCH_READS = 2_000_000
_YEAR_10000_US = 253_402_300_800_000_000
_MESSAGES: dict[type, str] = {
    Batch: "Batch",
    Chunk: "Chunk",
    Assembled: "Trajectory",
    Alert: "Alert",
    DeadLetter: "DeadLetter",
}
_EVENTS = {f"runreel.{kind.__name__}": kind for kind in get_args(Event)}
_NESTED = {"delta": Delta, "http": Http, "error": Error, "usage": Usage}
_INTS = {Chunk: ("index", "count"), DeadLetter: ("partition",)}
# In Avro an array is blocks of items, each after its count, and then a count of 0.
_COUNT = {"name": "count", "type": "long"}
_END = b"\0"


class Undecodable(ValueError):
    """The bytes are not the message that was expected. The text is the cause."""


@dataclass(frozen=True)
class _Schema:
    parsed: Any
    header: bytes


@dataclass(frozen=True)
class _Parts:
    """The schema of a message with events, as the records that are read one after another."""

    header: bytes
    head: Any
    """The run id, and the count of the first block of events."""
    event: Any
    kinds: dict[int, Any]
    """An event's class by its first byte, which is its branch of the union."""
    tail: Any
    """The fields after the events. None if there are none."""


class _FieldLimitedStream(io.BytesIO):
    """Refuses a message with too many fields, which bounds the memory that decoding takes.

    A field can take a hundred times more room in memory than in a message.
    """

    left = _MAX_BATCH_READS

    def read(self, size: int | None = -1) -> bytes:
        self.left -= 1
        if self.left < 0:
            raise ValueError(f"more than {_MAX_BATCH_READS:,} fields; send fewer events at a time")
        return super().read(size)


class _SchemasOfVersion(AbstractSchemaRepository):
    """The schemas as they stood in one format version."""

    def __init__(self, version: int) -> None:
        self._version = version

    def load(self, name: str) -> Any:
        paths = (_AVRO / f"v{version}" / f"{name}.avsc" for version in range(self._version, 0, -1))
        return json.loads(next(path for path in paths if path.exists()).read_bytes())


@cache
def _schema(name: str, version: int) -> _Schema:
    parsed = load_schema(f"runreel.{name}", repo=_SchemasOfVersion(version))
    crc = fingerprint(to_parsing_canonical_form(parsed), "CRC-64-AVRO")
    return _Schema(parsed, _MARKER + bytes.fromhex(crc))


@cache
def _parts(name: str, version: int) -> _Parts:
    whole, event = _schema(name, version), _schema("Event", version).parsed
    run_id, _, *rest = whole.parsed["fields"]
    branches = [each["name"] for each in event["fields"][0]["type"]]
    kinds = {2 * index: _EVENTS[branch] for index, branch in enumerate(branches)}
    tail = _record(*rest) if rest else None
    return _Parts(whole.header, _record(run_id, _COUNT), event, kinds, tail)


def _record(*fields: Any) -> Any:
    return fastavro.parse_schema({"type": "record", "name": "Part", "fields": list(fields)})


@cache
def _versions(name: str) -> dict[bytes, int]:
    """By each header that the record has had, the last version in which it had it."""
    return {_schema(name, version).header: version for version in range(1, _NEWEST + 1)}


def encode(message: Message) -> bytes:
    """The message as bytes in the newest format, after a header that names its schema."""
    name, record = _MESSAGES[type(message)], dict(vars(message))
    if "flags" in record:
        record["flags"] = [vars(flag) for flag in record["flags"]]
    if "flag" in record:
        record["flag"] = vars(record["flag"])
    if not isinstance(message, Batch | Assembled):
        schema = _schema(name, _NEWEST)
        return schema.header + _write(schema.parsed, record)
    events, tail = message.events, _parts(name, _NEWEST).tail
    end = (_END if events else b"") + (_write(tail, record) if tail else b"")
    return b"".join([_head(message), *map(_body, events), end])


def decode(data: bytes, kind: type[M]) -> M:
    """Read a message in any format. Raises Undecodable, and nothing else, for any other bytes."""
    read = _read_with_events if kind is Batch or kind is Assembled else _read_whole
    record = _read(_MESSAGES[kind], data, read)
    if "events" in record:
        check_run_id(record["run_id"])
    if "flags" in record:
        record["flags"] = [Flag(**flag) for flag in record["flags"]]
    if "flag" in record:
        record["flag"] = Flag(**record["flag"])
    for field in _INTS.get(kind, ()):
        _check_int(f"a {kind.__name__}'s {field}", record[field])
    message: M = kind(**record)
    return message


def event_bounds(message: Assembled) -> list[int]:
    """Where each event begins in `encode(message)`, and then where the last one ends."""
    sizes = [len(_body(event)) for event in message.events]
    return list(accumulate(sizes, initial=len(_head(message))))


def cut_events(data: bytes, bounds: Sequence[int]) -> list[bytes]:
    """What `encode_event` gives for each event of an encoded message, without decoding any."""
    header = _schema("Event", _NEWEST).header
    return [header + data[start:end] for start, end in pairwise(bounds)]


def schemas() -> dict[str, str]:
    """By name, the schema that each message is written with, in one piece."""
    parsed = {name: _schema(name, _NEWEST).parsed for name in _MESSAGES.values()}
    return {
        name: json.dumps({key: part for key, part in schema.items() if not key.startswith("__")})
        for name, schema in parsed.items()
    }


def is_chunk(data: bytes) -> bool:
    """Whether the bytes have a chunk's header. The rest is not checked."""
    return data[:_HEADER_SIZE] in _versions("Chunk")


def encode_event(event: Event) -> bytes:
    """One event with a header of its own, as the tables store it."""
    return _schema("Event", _NEWEST).header + _body(event)


def decode_event(data: bytes) -> Event:
    """Read what `encode_event` wrote, in any release. Raises Undecodable and nothing else."""
    event: Event = _read("Event", data, _read_one_event)
    return event


def check_run_id(run_id: str) -> None:
    """Raises Undecodable unless the id is printable, and short enough for a Kafka key."""
    if not (0 < len(run_id) <= MAX_RUN_ID and run_id.isprintable()):
        raise Undecodable(f"a run id is 1 to {MAX_RUN_ID} printable characters: {run_id[:60]!r}")


def _write(schema: Any, record: dict[str, Any]) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, record)
    return out.getvalue()


def _head(message: Batch | Assembled) -> bytes:
    parts = _parts(_MESSAGES[type(message)], _NEWEST)
    head = {"run_id": message.run_id, "count": len(message.events)}
    return parts.header + _write(parts.head, head)


def _body(event: Event) -> bytes:
    kept: bytes | None = getattr(event, "_avro", None)
    if kept:
        return kept
    body = dict(vars(event))
    for name, kind in _NESTED.items():
        if body.get(name) is not None:
            # Naming the union's branch spares fastavro from validating the record to find it.
            body[name] = (f"runreel.{kind.__name__}", vars(body[name]))
    record = {"body": (f"runreel.{type(event).__name__}", body)}
    return _write(_schema("Event", _NEWEST).parsed, record)


def _read(name: str, data: bytes, read: Callable[[str, int, bytes, io.BytesIO], Any]) -> Any:
    """Checks the header, has `read` take the rest, and turns any fault into Undecodable."""
    if (version := _versions(name).get(data[:_HEADER_SIZE])) is None:
        raise Undecodable(_why_unknown(name, data))
    limited = name == "Batch" and len(data) > _MAX_BATCH_READS
    stream = _FieldLimitedStream(data) if limited else io.BytesIO(data)
    stream.seek(_HEADER_SIZE)
    try:
        found = read(name, version, data, stream)
    except Undecodable:
        raise
    except Exception as error:  # fastavro has no one type for damaged input
        raise Undecodable(f"damaged {name}: {type(error).__name__}: {error}") from error
    if extra := len(data) - stream.tell():
        raise Undecodable(f"damaged {name}: {extra} bytes follow its end")
    return found


def _why_unknown(name: str, data: bytes) -> str:
    if data.startswith(_MARKER):
        return (
            f"schema fingerprint {data[2:_HEADER_SIZE].hex()} is not that of a {name} in any "
            "format this release knows; was it written by a newer one?"
        )
    cause = f"not Avro single-object encoding: it starts with {data[:8]!r}"
    if data.startswith(b"\0"):
        cause += "; if that is a schema's id, is schema_registry set to the one that has it?"
    return cause


def _read_whole(name: str, version: int, _: bytes, stream: io.BytesIO) -> Any:
    newest = None if version == _NEWEST else _schema(name, _NEWEST).parsed
    return fastavro.schemaless_reader(stream, _schema(name, version).parsed, newest)


def _read_with_events(name: str, version: int, data: bytes, stream: io.BytesIO) -> Any:
    parts, newest = _parts(name, version), _parts(name, _NEWEST)
    record: Any = fastavro.schemaless_reader(stream, parts.head, None)
    count, events = record.pop("count"), []
    while count:
        if count < 0:  # then the block's size in bytes comes first
            fastavro.schemaless_reader(stream, "long", None)
        for _ in range(abs(count)):
            events.append(_read_event(parts, newest, data, stream))
        if data.startswith(_END, stream.tell()):
            stream.read(1)
            break
        count = fastavro.schemaless_reader(stream, "long", None)
    if parts.tail:
        resolved = None if parts is newest else newest.tail
        record.update(fastavro.schemaless_reader(stream, parts.tail, resolved))
    record["events"] = events
    return record


def _read_one_event(_: str, version: int, data: bytes, stream: io.BytesIO) -> Event:
    return _read_event(_parts("Batch", version), _parts("Batch", _NEWEST), data, stream)


def _read_event(parts: _Parts, newest: _Parts, data: bytes, stream: io.BytesIO) -> Event:
    start = stream.tell()
    resolved = None if parts is newest or parts.event == newest.event else newest.event
    record: Any = fastavro.schemaless_reader(stream, parts.event, resolved)
    kind, fields = parts.kinds[data[start]], record["body"]
    for field, nested in _NESTED.items():
        if fields.get(field) is not None:
            fields[field] = _built(nested, fields[field])
    if kind is Step:
        times = fields["started_us"], fields["ended_us"]
        if fields["http"]:
            _check_int("an HTTP status", fields["http"].status or 0)
    else:
        times = fields["at_us"], None
    for at in times:
        if at and not 0 <= at < _YEAR_10000_US:
            raise Undecodable(f"a time is {at}, which is not microseconds since 1970")
    event: Event = _built(kind, fields)
    if resolved is None:
        object.__setattr__(event, "_avro", data[start : stream.tell()])
    return event


def _check_int(what: str, number: int) -> None:
    """fastavro reads an int of any size, but will not write it again."""
    if not -(1 << 31) <= number < 1 << 31:
        raise Undecodable(f"{what} is {number}, which is no Avro int")


def _built(kind: Any, fields: dict[str, Any]) -> Any:
    """As `kind(**fields)`, which for a frozen dataclass takes twice as long as the decoding."""
    built = object.__new__(kind)
    object.__setattr__(built, "__dict__", fields)
    return built
