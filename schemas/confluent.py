"""Confluent's framing: a zero byte and a registry's id, where our own has a fingerprint. Pure."""

import json
from dataclasses import dataclass
from functools import cache

from fastavro.schema import fingerprint, to_parsing_canonical_form

from runreel.schemas import codec

ID_SIZE = 5
HEADER_SIZE = 10


@dataclass(frozen=True)
class Registrable:
    """One of our schemas, in the form that a schema registry takes."""

    name: str
    text: str
    """The schema in one piece."""

    def subject(self, topic: str) -> str:
        """The registry's subject for this schema on that topic.

        A subject holds the versions of one record, and any topic may also carry chunks.
        """
        return f"{topic}-runreel.Chunk" if self.name == "Chunk" else f"{topic}-value"


def schema_id(value: bytes) -> int | None:
    """The registry's id at the start of the value. None unless it has Confluent's framing."""
    if len(value) <= ID_SIZE or value[0]:
        return None
    number = int.from_bytes(value[1:ID_SIZE], "big", signed=True)
    return number if number > 0 else None


def with_id(value: bytes, number: int) -> bytes:
    """A value in our framing, changed to Confluent's with this schema id."""
    return b"\0" + number.to_bytes(4, "big") + value[HEADER_SIZE:]


def with_header(value: bytes, header: bytes) -> bytes:
    """A value in Confluent's framing, changed to ours with this header."""
    return header + value[ID_SIZE:]


def header_of(schema: str) -> bytes | None:
    """The single-object header of a schema's text. None unless it is Avro in one piece."""
    try:
        canonical = to_parsing_canonical_form(json.loads(schema))
    except Exception:  # fastavro has no one type for a bad schema
        return None
    return b"\xc3\x01" + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))


def registrable(value: bytes) -> Registrable | None:
    """The schema of an encoded message. None unless it is one that this release writes."""
    return _written().get(value[:HEADER_SIZE])


@cache
def _written() -> dict[bytes | None, Registrable]:
    return {header_of(text): Registrable(name, text) for name, text in codec.schemas().items()}
