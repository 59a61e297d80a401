"""Reads an export request in OTLP's protobuf."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from runreel.producers.otlp.span import Attributes, BadSpan, Span, hex_id, parent_id, scope_of


def spans(data: bytes) -> Iterator[Span | BadSpan]:
    """A bad span is a BadSpan in its place. Raises one if the bytes are no export request."""
    try:
        request = ExportTraceServiceRequest.FromString(data)
    except DecodeError as error:
        raise BadSpan(f"it is not an OTLP export request in protobuf: {error}") from None
    for batch in request.resource_spans:
        resource = _attributes(batch.resource.attributes)
        for group in batch.scope_spans:
            named = group.scope
            scope = scope_of(named.name, named.version, _attributes(named.attributes))
            for raw in group.spans:
                try:
                    yield _span(raw, resource, scope)
                except BadSpan as error:
                    yield error


def _span(raw: trace_pb2.Span, resource: Attributes, scope: Attributes) -> Span:
    return Span(
        trace_id=hex_id(raw.trace_id, 16, "trace id"),
        span_id=hex_id(raw.span_id, 8, "span id"),
        parent_id=parent_id(raw.parent_span_id),
        name=raw.name,
        started_us=raw.start_time_unix_nano // 1000 or None,
        ended_us=raw.end_time_unix_nano // 1000 or None,
        attributes=_attributes(raw.attributes),
        resource=resource,
        scope=scope,
        kind=raw.kind,
        status=raw.status.code,
        status_message=raw.status.message,
        events=[
            {
                "name": event.name,
                "at_us": event.time_unix_nano // 1000 or None,
                "attributes": _attributes(event.attributes),
            }
            for event in raw.events
        ],
        links=[
            {
                "trace_id": link.trace_id.hex(),
                "span_id": link.span_id.hex(),
                "attributes": _attributes(link.attributes),
            }
            for link in raw.links
        ],
        trace_state=raw.trace_state,
        flags=raw.flags,
        dropped_attributes=raw.dropped_attributes_count,
        dropped_events=raw.dropped_events_count,
        dropped_links=raw.dropped_links_count,
    )


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(raw: AnyValue) -> Any:
    form = raw.WhichOneof("value")
    if form == "array_value":
        return [_value(item) for item in raw.array_value.values]
    if form == "kvlist_value":
        return _attributes(raw.kvlist_value.values)
    return form and getattr(raw, form)
