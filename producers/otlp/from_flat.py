"""Reads a span as the Python SDK's console exporter and evaluation tools save it."""

import datetime as dt
from typing import Any

from runreel.producers.otlp import from_json
from runreel.producers.otlp.from_json import KINDS, STATUSES, enum, integer, items, text
from runreel.producers.otlp.span import Attributes, BadSpan, Span, hex_id, parent_id, scope_of

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def recognises(record: dict[str, Any]) -> bool:
    """Whether it has a trace id and a span id, at its top or under `context`."""
    ids = record["context"] if isinstance(record.get("context"), dict) else record
    return "trace_id" in ids and "span_id" in ids


def span(raw: dict[str, Any]) -> Span:
    """The span that the record describes. Raises BadSpan."""
    ids, status, scope = _table(raw, "context") or raw, _table(raw, "status"), _table(raw, "scope")
    resource = _table(raw, "resource")
    return Span(
        trace_id=hex_id(_id(ids, "trace_id"), 16, "trace id"),
        span_id=hex_id(_id(ids, "span_id"), 8, "span id"),
        parent_id=parent_id(_id(raw, "parent_span_id") or _id(raw, "parent_id")),
        name=text(raw, "name"),
        started_us=_time(raw.get("start_time", raw.get("start_time_unix_nano"))),
        ended_us=_time(raw.get("end_time", raw.get("end_time_unix_nano"))),
        attributes=_attributes(raw),
        resource=_attributes(resource) if "attributes" in resource else resource,
        scope=scope_of(text(scope, "name"), text(scope, "version"), _attributes(scope)),
        kind=enum(raw.get("kind"), KINDS),
        status=enum(status.get("code", status.get("status_code")), STATUSES),
        status_message=text(status, "message") or text(status, "description"),
        events=[
            {
                "name": text(event, "name") or text(event, "event_name"),
                "at_us": _time(event.get("timestamp")),
                "attributes": _attributes(event),
            }
            for event in _tables(raw, "events", "span_events")
        ],
        links=[
            {
                **{
                    k: _id(_table(link, "context") or link, k).hex()
                    for k in ("trace_id", "span_id")
                },
                "attributes": _attributes(link),
            }
            for link in _tables(raw, "links")
        ],
        dropped_attributes=integer(raw.get("dropped_attributes_count")),
        dropped_events=integer(raw.get("dropped_events_count")),
    )


def _id(holder: dict[str, Any], key: str) -> bytes:
    return from_json.id_bytes(text(holder, key).removeprefix("0x"))


def _time(value: Any) -> int | None:
    """Nanoseconds, or ISO 8601, which is UTC unless it names a zone."""
    if not (isinstance(value, str) and ":" in value):
        return from_json.microseconds(value)
    try:
        moment = dt.datetime.fromisoformat(value)
    except ValueError:
        raise BadSpan(f"{value[:40]!r} is not a time") from None
    since = moment.replace(tzinfo=moment.tzinfo or dt.UTC) - _EPOCH
    return from_json.microseconds(since // dt.timedelta(microseconds=1) * 1000)


def _attributes(holder: dict[str, Any]) -> Attributes:
    plain = holder.get("attributes")
    return plain if isinstance(plain, dict) else from_json.attributes(holder)


def _table(holder: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(table := holder.get(key) or {}, dict):
        raise BadSpan(f"{key} is not an object")
    return table


def _tables(holder: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    if not all(isinstance(item, dict) for item in items(holder, *keys)):
        raise BadSpan(f"an item of {keys[0]} is not an object")
    return items(holder, *keys)
