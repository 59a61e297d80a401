"""Reads traces in the JSON that Jaeger's page downloads and its query API returns.

Jaeger keeps a span's kind, status and scope as tags, and they are put back in their places.
"""

from collections.abc import Iterator
from typing import Any

from runreel.producers.otlp import from_json
from runreel.producers.otlp.from_json import KINDS, STATUSES, enum, integer, items, text
from runreel.producers.otlp.span import ERROR, BadSpan, Span, hex_id, parent_id, scope_of

_FORMS = {"int64": "intValue", "float64": "doubleValue", "binary": "bytesValue"}
_PLACED_TAGS = (
    *("span.kind", "error", "otel.status_code", "otel.status_description", "w3c.tracestate"),
    *("otel.scope.name", "otel.scope.version", "otel.library.name", "otel.library.version"),
)


def recognises(record: dict[str, Any]) -> bool:
    """Whether it is one trace, or has traces under `data`."""
    return any(map(_is_trace, _traces(record)))


def spans(record: dict[str, Any]) -> Iterator[Span | BadSpan]:
    """The spans of every trace. A bad span or trace is a BadSpan in its place."""
    for trace in _traces(record):
        if not _is_trace(trace):
            yield BadSpan("an item of data is not a trace with a list of spans")
            continue
        for raw in trace["spans"]:
            try:
                yield _span(_object(raw, "a span"), trace)
            except BadSpan as error:
                yield error


def _traces(record: dict[str, Any]) -> list[Any]:
    return record["data"] if isinstance(record.get("data"), list) else [record]


def _is_trace(value: Any) -> bool:
    is_listed = isinstance(value, dict) and isinstance(value.get("spans"), list)
    return is_listed and bool(value.keys() & {"traceID", "processes"})


def _span(raw: dict[str, Any], trace: dict[str, Any]) -> Span:
    trace_id, tags = _id(raw, "traceID", 16), _pairs(raw, "tags")
    references = [_object(each, "a reference") for each in items(raw, "references")]
    within = [each for each in references if _id(each, "traceID", 16) == trace_id]
    # As in Jaeger, a span that is no one's child hangs from the span that it follows.
    parent = min(within, key=lambda each: each.get("refType") != "CHILD_OF", default=None)
    started = _time(raw.get("startTime"))
    has_failed = tags.get("error") in (True, "true")
    return Span(
        trace_id=hex_id(trace_id, 16, "trace id"),
        span_id=hex_id(_id(raw, "spanID", 8), 8, "span id"),
        parent_id=parent_id(_id(parent, "spanID", 8) if parent else _id(raw, "parentSpanID", 8)),
        name=text(raw, "operationName"),
        started_us=started,
        ended_us=started and _time(started + integer(raw.get("duration"))),
        attributes={key: value for key, value in tags.items() if not _is_placed(key, value)},
        resource=_resource(raw, trace),
        scope=scope_of(
            text(tags, "otel.scope.name") or text(tags, "otel.library.name"),
            text(tags, "otel.scope.version") or text(tags, "otel.library.version"),
            {},
        ),
        kind=enum(tags.get("span.kind"), KINDS),
        status=ERROR if has_failed else enum(tags.get("otel.status_code"), STATUSES),
        status_message=text(tags, "otel.status_description"),
        events=[_event(_object(log, "a log")) for log in items(raw, "logs")],
        links=[
            {
                "trace_id": _id(each, "traceID", 16).hex(),
                "span_id": _id(each, "spanID", 8).hex(),
                "attributes": {},
            }
            for each in references
            if each is not parent
        ],
        trace_state=text(tags, "w3c.tracestate"),
    )


def _is_placed(key: str, value: Any) -> bool:
    """An `error` that is no truth value is the program's own attribute."""
    return key in _PLACED_TAGS and (key != "error" or value in (True, False, "true", "false"))


def _resource(raw: dict[str, Any], trace: dict[str, Any]) -> dict[str, Any]:
    listed = _object(trace.get("processes") or {}, "processes").get(text(raw, "processID"))
    process = _object(raw.get("process") or listed or {}, "a process")
    service = text(process, "serviceName")
    return _pairs(process, "tags") | ({"service.name": service} if service else {})


def _event(log: dict[str, Any]) -> dict[str, Any]:
    fields = _pairs(log, "fields")
    name = fields.pop("event") if isinstance(fields.get("event"), str) else ""
    return {"name": name, "at_us": _time(log.get("timestamp")), "attributes": fields}


def _pairs(holder: dict[str, Any], key: str) -> dict[str, Any]:
    pairs = (_object(pair, f"an item of {key}") for pair in items(holder, key))
    return {text(pair, "key"): _value(pair) for pair in pairs}


def _value(pair: dict[str, Any]) -> Any:
    """Bytes are in base64, and a number that JavaScript cannot hold is in quotes."""
    form = _FORMS.get(text(pair, "type").lower())
    return from_json.any_value({form: pair.get("value")}) if form else pair.get("value")


def _id(holder: dict[str, Any], key: str, size: int) -> bytes:
    """Jaeger leaves out leading zeros."""
    return from_json.id_bytes(text(holder, key).zfill(2 * size))


def _time(microseconds: Any) -> int | None:
    return from_json.microseconds(integer(microseconds) * 1000)


def _object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadSpan(f"{what} is not an object")
    return value
