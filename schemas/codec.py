"""Avro single-object encoding of messages and events.

Each folder in avro/ holds the schemas that one format version added or changed. The newest
version is written; all are read.
"""

import io
import json
from dataclasses import dataclass
from functools import cache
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


class Undecodable(ValueError):
    """The bytes are not the message that was expected. The text is the cause."""


@dataclass(frozen=True)
class _Schema:
    parsed: Any
    header: bytes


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
def _headers(name: str) -> tuple[bytes, ...]:
    return tuple(_schema(name, version).header for version in range(1, _NEWEST + 1))


def _written_with(name: str, data: bytes) -> _Schema | None:
    for version in range(_NEWEST, 0, -1):
        if data.startswith((schema := _schema(name, version)).header):
            return schema
    return None


def encode(message: Message) -> bytes:
    """The message as bytes in the newest format, after a header that names its schema."""
    record = dict(vars(message))
    if "events" in record:
        record["events"] = [_event_record(event) for event in record["events"]]
    if "flags" in record:
        record["flags"] = [vars(flag) for flag in record["flags"]]
    if "flag" in record:
        record["flag"] = vars(record["flag"])
    return _write(_MESSAGES[type(message)], record)


def decode(data: bytes, kind: type[M]) -> M:
    """Read a message in any format. Raises Undecodable, and nothing else, for any other bytes."""
    record = _read(_MESSAGES[kind], data)
    if "events" in record:
        record["events"] = [_event(event) for event in record["events"]]
        check_run_id(record["run_id"])
    if "flags" in record:
        record["flags"] = [Flag(**flag) for flag in record["flags"]]
    if "flag" in record:
        record["flag"] = Flag(**record["flag"])
    message: Any = kind(**record)
    return message  # type: ignore[no-any-return]


def schemas() -> dict[str, str]:
    """By name, the schema that each message is written with, in one piece."""
    parsed = {name: _schema(name, _NEWEST).parsed for name in _MESSAGES.values()}
    return {
        name: json.dumps({key: part for key, part in schema.items() if not key.startswith("__")})
        for name, schema in parsed.items()
    }


def is_chunk(data: bytes) -> bool:
    """Whether the bytes have a chunk's header. The rest is not checked."""
    return data.startswith(_headers("Chunk"))


def encode_event(event: Event) -> bytes:
    """One event with a header of its own, as the tables store it."""
    return _write("Event", _event_record(event))


def decode_event(data: bytes) -> Event:
    """Read what `encode_event` wrote, in any release. Raises Undecodable and nothing else."""
    return _event(_read("Event", data))


def check_run_id(run_id: str) -> None:
    """Raises Undecodable unless the id is printable, and short enough for a Kafka key."""
    if not (0 < len(run_id) <= MAX_RUN_ID and run_id.isprintable()):
        raise Undecodable(f"a run id is 1 to {MAX_RUN_ID} printable characters: {run_id[:60]!r}")


def _write(name: str, record: dict[str, Any]) -> bytes:
    schema = _schema(name, _NEWEST)
    out = io.BytesIO()
    out.write(schema.header)
    fastavro.schemaless_writer(out, schema.parsed, record)
    return out.getvalue()


def _read(name: str, data: bytes) -> dict[str, Any]:
    if not data.startswith(_MARKER):
        cause = f"not Avro single-object encoding: it starts with {data[:8]!r}"
        if data.startswith(b"\0"):
            cause += "; if that is a schema's id, is schema_registry set to the one that has it?"
        raise Undecodable(cause)
    writer, newest = _written_with(name, data), _schema(name, _NEWEST)
    if writer is None:
        raise Undecodable(
            f"schema fingerprint {data[2:_HEADER_SIZE].hex()} is not that of a {name} in any "
            "format this release knows; was it written by a newer one?"
        )
    limited = name == "Batch" and len(data) > _MAX_BATCH_READS
    stream = _FieldLimitedStream(data) if limited else io.BytesIO(data)
    stream.seek(_HEADER_SIZE)
    try:
        record: Any = fastavro.schemaless_reader(
            stream,
            writer.parsed,
            None if writer is newest else newest.parsed,
            return_record_name=True,
            return_record_name_override=True,
        )
    except Exception as error:  # fastavro has no one type for damaged input
        raise Undecodable(f"damaged {name}: {type(error).__name__}: {error}") from error
    if extra := len(data) - stream.tell():
        raise Undecodable(f"damaged {name}: {extra} bytes follow its end")
    return record  # type: ignore[no-any-return]


def _event_record(event: Event) -> dict[str, Any]:
    body = dict(vars(event))
    for name, kind in _NESTED.items():
        if body.get(name) is not None:
            # Naming the union's branch spares fastavro from validating the record to find it.
            body[name] = (f"runreel.{kind.__name__}", vars(body[name]))
    return {"body": (f"runreel.{type(event).__name__}", body)}


def _event(record: dict[str, Any]) -> Event:
    name, body = record["body"]
    for field, kind in _NESTED.items():
        if body.get(field) is not None:
            body[field] = _built(kind, body[field])
    status = body.get("http") and body["http"].status
    if status and not -(1 << 31) <= status < 1 << 31:  # which fastavro reads, but will not write
        raise Undecodable(f"an HTTP status is {status}, which is no Avro int")
    return _with_valid_times(_built(_EVENTS[name], body))


def _built(kind: Any, fields: dict[str, Any]) -> Any:
    """As `kind(**fields)`, which for a frozen dataclass takes twice as long as the decoding."""
    built = object.__new__(kind)
    vars(built).update(fields)
    return built


def _with_valid_times(event: Event) -> Event:
    for at in (event.started_us, event.ended_us) if isinstance(event, Step) else (event.at_us,):
        if at and not 0 <= at < _YEAR_10000_US:
            raise Undecodable(f"a time is {at}, which is not microseconds since 1970")
    return event
