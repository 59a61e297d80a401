"""A run as an OTLP request in JSON: a trace as it came, any other by the GenAI conventions."""

import base64
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import xxhash

from runreel.producers.otlp.conversion import span_of
from runreel.producers.otlp.span import ERROR, Attributes, Span
from runreel.schemas import values
from runreel.schemas.events import Error, RunStarted, clean
from runreel.schemas.providers import usage
from runreel.schemas.readings import ChatMessage
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.stream.spans.conventions import structured
from runreel.stream.spans.steps import SpanStep
from runreel.stream.spans.traces import Trace

_INTERNAL, _CLIENT = 1, 3
_USAGE = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_creation.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
    "cost_usd": "cost",
}


def exported(run: Trajectory) -> dict[str, Any]:
    """The run as the body of one export request."""
    grouped: defaultdict[str, defaultdict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for span in _as_sent(run) if isinstance(run, Trace) else _described(run):
        grouped[repr(span.resource)][repr(span.scope)].append(span)
    return {"resourceSpans": [_of_resource(list(scopes.values())) for scopes in grouped.values()]}


def _as_sent(run: Trace) -> Iterator[Span]:
    for step in run.steps:
        if isinstance(step, SpanStep):
            resource = run.resources.get(step.event.attributes.get("resource", ""))
            yield span_of(run.run_id, step.event, resource)


def _described(run: Trajectory) -> Iterator[Span]:
    started, ended = run.started or RunStarted(source="", service=""), run.ended
    times = [at for s in run.steps for at in (s.event.started_us, s.event.ended_us) if at]
    resource = {**run.tags, "service.name": run.service, "service.version": started.version}
    root = Span(
        trace_id=run.run_id,
        span_id="run",
        name=f"invoke_agent {started.agent or run.service}",
        started_us=started.at_us or min(times, default=None),
        ended_us=(ended and ended.at_us) or max(times, default=started.at_us),
        resource=_known(resource),
        scope={"name": "runreel"},
        kind=_INTERNAL,
    )
    about = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": started.agent,
        "gen_ai.conversation.id": started.conversation_id,
        "input.value": values.text(started.input),
        "output.value": values.text(ended.output if ended else None),
        "runreel.run_id": run.run_id,
        "runreel.parent_run_id": started.parent_run_id,
        "runreel.status": run.status,
        "runreel.flags": list(run.flags) or None,
        **{f"runreel.label.{name}": value for name, value in run.labels.items()},
    }
    yield _ending(replace(root, attributes=_known(about)), run.error)
    sent = {(step.event.source, step.event.seq) for step in run.steps}
    for step in run.steps:
        event, said = step.event, step.reading.error
        parent = event.parent_source or event.source, event.parent_seq
        name, kind, attributes = _of_step(step)
        span = replace(
            root,
            span_id=repr((event.source, event.seq)),
            parent_id=repr(parent) if parent in sent else root.span_id,
            name=name,
            kind=kind,
            started_us=event.started_us or root.started_us,
            ended_us=event.ended_us or event.started_us or root.started_us,
            attributes=_known(attributes | {"runreel.step": step.number}),
        )
        yield _ending(span, step.error or (Error(type="Error", message=said) if said else None))


def _of_step(step: RecordedStep) -> tuple[str, int, dict[str, Any]]:
    reading, http = step.reading, step.event.http
    said: dict[str, Any] = {}
    if http:
        said |= {"http.request.method": http.method, "url.full": http.url}
        said["http.response.status_code"] = http.status
    if reading.usage:
        said |= {f"gen_ai.usage.{key}": getattr(reading.usage, of) for of, key in _USAGE.items()}
        said |= usage.as_attributes(reading.usage) | {usage.IS_TOTAL: reading.is_total or None}
    if step.kind == "model":
        reply = _message(ChatMessage("assistant", reading.answer or "", reading.tool_calls))
        reply["finish_reason"] = reading.finish_reason or ""
        operation = "embeddings" if reading.embedding else "chat"
        said |= {
            "gen_ai.operation.name": operation,
            "gen_ai.request.model": reading.model,
            "gen_ai.response.finish_reasons": reading.finish_reason and [reading.finish_reason],
            "gen_ai.input.messages": _json([_message(each) for each in reading.added]),
            "gen_ai.output.messages": None if reading.answer is None else _json([reply]),
        }
        return f"{operation} {reading.model or ''}".strip(), _CLIENT, said
    if step.kind == "tool":
        said |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": step.name}
        said |= {"gen_ai.tool.call.arguments": reading.input}
        said |= {"gen_ai.tool.call.result": reading.output}
        return f"execute_tool {step.name}", _INTERNAL, said
    said |= {"input.value": reading.input, "output.value": reading.output}
    return step.name, _CLIENT if http else _INTERNAL, said


def _message(message: ChatMessage) -> dict[str, Any]:
    if message.role == "tool":
        return {"role": "tool", "parts": [{"type": "tool_call_response", "response": message.text}]}
    parts = [{"type": "text", "content": message.text}] if message.text else []
    for call in message.tool_calls:
        parts.append(
            {"type": "tool_call", "name": call.name, "arguments": structured(call.arguments)}
        )
    return {"role": message.role, "parts": parts}


def _ending(span: Span, error: Error | None) -> Span:
    if error is None:
        return span
    said = {"type": error.type, "message": error.message, "stacktrace": error.traceback}
    attributes = _known({f"exception.{key}": value for key, value in said.items()})
    raised = {"name": "exception", "at_us": span.ended_us, "attributes": attributes}
    return replace(span, status=ERROR, status_message=str(error), events=[raised])


def _of_resource(scopes: list[list[Span]]) -> dict[str, Any]:
    def scope(of: Attributes) -> dict[str, Any]:
        named = {key: clean(of[key]) for key in ("name", "version") if key in of}
        return named | {"attributes": _pairs(of.get("attributes", {}))}

    return {
        "resource": {"attributes": _pairs(scopes[0][0].resource)},
        "scopeSpans": [
            {"scope": scope(spans[0].scope), "spans": list(map(_span, spans))} for spans in scopes
        ],
    }


def _span(span: Span) -> dict[str, Any]:
    written = {
        "traceId": _id(span.trace_id.replace("-", ""), 32),
        "spanId": _id(span.span_id, 16),
        "parentSpanId": span.parent_id and _id(span.parent_id, 16),
        "traceState": clean(span.trace_state),
        "flags": span.flags,
        "name": clean(span.name),
        "kind": span.kind,
        "startTimeUnixNano": _nanoseconds(span.started_us),
        "endTimeUnixNano": _nanoseconds(span.ended_us),
        "attributes": _pairs(span.attributes),
        "events": [
            {
                "timeUnixNano": _nanoseconds(event.get("at_us")),
                "name": clean(event["name"]),
                "attributes": _pairs(event["attributes"]),
            }
            for event in span.events
        ],
        "links": [
            {
                "traceId": _id(link["trace_id"], 32),
                "spanId": _id(link["span_id"], 16),
                "attributes": _pairs(link["attributes"]),
            }
            for link in span.links
        ],
        "status": span.status and {"code": span.status, "message": clean(span.status_message)},
        "droppedAttributesCount": span.dropped_attributes,
        "droppedEventsCount": span.dropped_events,
        "droppedLinksCount": span.dropped_links,
    }
    return {key: value for key, value in written.items() if value}


def _id(name: str, digits: int) -> str:
    """Itself if it is an id of that size, or else its hash."""
    fits = re.fullmatch(f"[0-9a-f]{{{digits}}}", name)
    return name if fits else xxhash.xxh3_128_hexdigest(clean(name).encode())[:digits]


def _nanoseconds(microseconds: int | None) -> str:
    return str(min((microseconds or 0) * 1000, (1 << 64) - 1))


def _pairs(attributes: Attributes) -> list[dict[str, Any]]:
    return [{"key": clean(str(key)), "value": _value(value)} for key, value in attributes.items()]


def _value(value: Any) -> dict[str, Any]:
    match value:
        case None:
            return {}
        case bool():
            return {"boolValue": value}
        case int() if -(1 << 63) <= value < 1 << 63:
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value if math.isfinite(value) else json.dumps(value)}
        case bytes():
            return {"bytesValue": base64.b64encode(value).decode()}
        case list():
            return {"arrayValue": {"values": list(map(_value, value))}}
        case dict():
            return {"kvlistValue": {"values": _pairs(value)}}
    return {"stringValue": clean(str(value))}


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if value is not None}


def _json(messages: Iterable[Any]) -> str:
    return json.dumps(messages, ensure_ascii=False)
