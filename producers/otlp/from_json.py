"""Reads an export request in OTLP's JSON, and the variants that stores and older tools write."""

import base64
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from runreel.producers.otlp.span import (
    MAX_DEPTH,
    Attributes,
    BadSpan,
    Span,
    hex_id,
    parent_id,
    scope_of,
)

RESOURCES = ("resourceSpans", "resource_spans", "batches")
KINDS = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
STATUSES = ("UNSET", "OK", "ERROR")
_SCOPES = ("scopeSpans", "instrumentationLibrarySpans")
_HEX = re.compile(r"[0-9a-fA-F]*")
_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,20})?([eE]\+?\d{1,2})?", re.ASCII)
_SNAKE = re.compile(r"_([a-z])")


def spans(request: Any) -> Iterator[Span | BadSpan]:
    """A bad span is a BadSpan in its place. Raises one if the request has the wrong shape."""
    request = _fields(request, "the request")
    trimmed = "batches" in request  # Tempo leaves out an id's leading zeros
    for batch in _objects(request, *RESOURCES):
        resource = attributes(_fields(batch.get("resource"), "resource"))
        for group in _objects(batch, *_SCOPES):
            named = _fields(group.get("scope") or group.get("instrumentationLibrary"), "scope")
            scope = scope_of(text(named, "name"), text(named, "version"), attributes(named))
            for raw in items(group, "spans"):
                try:
                    yield _span(_fields(raw, "a span"), resource, scope, trimmed)
                except BadSpan as error:
                    yield error


def _span(raw: dict[str, Any], resource: Attributes, scope: Attributes, trimmed: bool) -> Span:
    def identity(of: dict[str, Any], key: str, size: int) -> bytes:
        written = text(of, key)
        return id_bytes(written.zfill(2 * size) if trimmed and _HEX.fullmatch(written) else written)

    status = _fields(raw.get("status"), "status")
    return Span(
        trace_id=hex_id(identity(raw, "traceId", 16), 16, "trace id"),
        span_id=hex_id(identity(raw, "spanId", 8), 8, "span id"),
        parent_id=parent_id(identity(raw, "parentSpanId", 8)),
        name=text(raw, "name"),
        started_us=microseconds(raw.get("startTimeUnixNano")),
        ended_us=microseconds(raw.get("endTimeUnixNano")),
        attributes=attributes(raw),
        resource=resource,
        scope=scope,
        kind=enum(raw.get("kind"), KINDS),
        status=enum(status.get("code"), STATUSES),
        status_message=text(status, "message"),
        events=[
            {
                "name": text(event, "name"),
                "at_us": microseconds(event.get("timeUnixNano")),
                "attributes": attributes(event),
            }
            for event in _objects(raw, "events")
        ],
        links=[
            {
                "trace_id": identity(link, "traceId", 16).hex(),
                "span_id": identity(link, "spanId", 8).hex(),
                "attributes": attributes(link),
            }
            for link in _objects(raw, "links")
        ],
        trace_state=text(raw, "traceState"),
        flags=integer(raw.get("flags")),
        dropped_attributes=integer(raw.get("droppedAttributesCount")),
        dropped_events=integer(raw.get("droppedEventsCount")),
        dropped_links=integer(raw.get("droppedLinksCount")),
    )


def id_bytes(written: str) -> bytes:
    """An id from hex, or from the base64 of protobuf's JSON writers, which ends in "="."""
    try:
        return _base64(written) if written.endswith("=") else bytes.fromhex(written)
    except ValueError:
        raise BadSpan(f"the id {written[:40]!r} is not hexadecimal") from None


def integer(value: Any) -> int:
    """A whole number, bare or quoted. Absent is 0, as in protobuf. Raises BadSpan."""
    if value is None or type(value) is int:
        number = value or 0
    elif isinstance(value, str | float) and _NUMBER.fullmatch(str(value)):
        number = int(Decimal(str(value)))
    else:
        raise BadSpan(f"{str(value)[:40]!r} is not a whole number")
    if not -(1 << 63) <= number < 1 << 64:
        raise BadSpan("a number does not fit in 64 bits")
    return number


def microseconds(nanoseconds: Any) -> int | None:
    """A time since 1970, from nanoseconds. None for 0, which means that it was not set."""
    if (number := integer(nanoseconds)) < 0:
        raise BadSpan(f"the time {number} is before 1970")
    return number // 1000 or None


def enum(value: Any, names: tuple[str, ...]) -> int:
    """An enum's number, from that or its name with any prefix. An unknown one is 0."""
    if not isinstance(value, str) or value.isdigit():
        return number if 0 <= (number := integer(value)) < len(names) else 0
    name = re.split(r"[_.]", value.upper())[-1]
    return names.index(name) if name in names else 0


def text(holder: dict[str, Any], key: str) -> str:
    """A field that must be text, or "" if it is absent. Raises BadSpan."""
    if not isinstance(value := holder.get(key), str | None):
        raise BadSpan(f"{key} is not text")
    return value or ""


def items(holder: dict[str, Any], *keys: str) -> list[Any]:
    """The first of these fields that is set, which must be a list. Raises BadSpan."""
    key = next((key for key in keys if holder.get(key) is not None), None)
    if key and not isinstance(holder[key], list):
        raise BadSpan(f"{key} is not a list")
    return holder[key] if key else []


def attributes(holder: dict[str, Any], key: str = "attributes", depth: int = 0) -> Attributes:
    """OTLP's list of keys and values as a dict. Raises BadSpan."""
    return {
        text(pair, "key"): any_value(pair.get("value"), depth) for pair in _objects(holder, key)
    }


def any_value(raw: Any, depth: int = 0) -> Any:
    """The plain value in one of OTLP's typed wrappers. None if it is empty. Raises BadSpan."""
    if depth > MAX_DEPTH:
        raise BadSpan(f"an attribute is nested more than {MAX_DEPTH} deep")
    for form, value in _fields(raw, "an attribute's value").items():
        match form, value:
            case ("stringValue", str()) | ("boolValue", bool()):
                return value
            case "intValue", int() | str() | float():
                return integer(value)
            case "arrayValue", dict():
                return [any_value(item, depth + 1) for item in items(value, "values")]
            case "kvlistValue", dict():
                return attributes(value, "values", depth + 1)
            case ("doubleValue", int() | float() | str()) | ("bytesValue", str()):
                try:
                    return float(value) if form == "doubleValue" else _base64(value)
                except (ValueError, OverflowError):
                    raise BadSpan(f"{str(value)[:40]!r} is no {form}") from None
            case _ if value is not None and form.endswith("Value"):
                raise BadSpan(f"{str(value)[:40]!r} is no {form[:40]}")
    return None


def _base64(written: str) -> bytes:
    bare = written.rstrip("=")
    return base64.b64decode(bare + "=" * (-len(bare) % 4), b"-_", validate=True)


def _objects(holder: dict[str, Any], *keys: str) -> Iterator[dict[str, Any]]:
    return (_fields(item, f"an item of {keys[0]}") for item in items(holder, *keys))


def _fields(raw: Any, what: str) -> dict[str, Any]:
    """With protobuf's own field names turned into JSON's."""
    if not isinstance(raw, dict | None):
        raise BadSpan(f"{what} is not an object")
    if not raw or "_" not in "".join(raw):
        return raw or {}
    return {_SNAKE.sub(lambda found: found[1].upper(), key): value for key, value in raw.items()}
