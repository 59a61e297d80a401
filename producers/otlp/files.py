"""Reads the records of a file of spans: export requests, Tempo's, Jaeger's and flat spans."""

from collections.abc import Iterable, Iterator
from typing import Any

from runreel.producers.otlp import conversion, from_flat, from_jaeger, from_json
from runreel.producers.otlp.span import BadSpan, Span
from runreel.schemas.events import Event, Silence


def recognises(record: Any) -> bool:
    """Whether the record holds spans, in any of these shapes."""
    if not isinstance(record, dict):
        return False
    return bool(from_flat.recognises(record) or _request(record) or from_jaeger.recognises(record))


def events(record: Any, service: str | None = None) -> Iterator[tuple[str, list[Event]]]:
    """Each trace's id and events. Other records may hold more of the same trace.

    If some spans are bad, raises BadSpan after yielding the rest.
    """
    read = list(_spans(record))
    yield from closed((each for each in read if isinstance(each, Span)), service)
    if bad := [(n, each) for n, each in enumerate(read, 1) if isinstance(each, BadSpan)]:
        more = f" (and {len(bad) - 1} more spans cannot be read)" if bad[1:] else ""
        raise BadSpan(f"span {bad[0][0]} of {len(read)}: {bad[0][1]}{more}")


def closed(spans: Iterable[Span], service: str | None = None) -> Iterator[tuple[str, list[Event]]]:
    """Each trace's id and events, marked as over, so that it is stored even with no root."""
    for trace_id, found in conversion.runs(spans, service).items():
        yield trace_id, [*found, Silence()]


def _spans(record: dict[str, Any]) -> Iterable[Span | BadSpan]:
    if request := _request(record):
        return from_json.spans(request)
    return [from_flat.span(record)] if from_flat.recognises(record) else from_jaeger.spans(record)


def _request(record: dict[str, Any]) -> dict[str, Any] | None:
    """Tempo's second API wraps it in `trace`, and Jaeger's third in `result`."""
    for each in (record, record.get("trace"), record.get("result")):
        if isinstance(each, dict) and any(key in each for key in from_json.RESOURCES):
            return each
    return None
