"""Builds OTLP export requests by hand."""

import base64
import copy
import json

from runreel.producers.otlp import conversion, from_json
from runreel.schemas.events import Silence
from runreel.settings import Settings
from runreel.stream import derive

TRACE = "5b8efff798038103d269b633813fc60c"
_BEGAN_NS = 1_760_000_000_000_000_000


def span_id(number):
    return f"ab{number:014x}"


def value(plain):
    if isinstance(plain, list):
        return {"arrayValue": {"values": [value(item) for item in plain]}}
    if isinstance(plain, dict):
        return {"kvlistValue": {"values": pairs(plain)}}
    form = {bool: "bool", int: "int", float: "double", str: "string"}[type(plain)]
    return {f"{form}Value": plain}


def pairs(attributes):
    return [{"key": key, "value": value(plain)} for key, plain in attributes.items()]


def span(number, parent=None, attributes=None, name="work", during=None, **more):
    """`during` is its first and last second."""
    began, ended = during or (number, number + 0.5)
    return {
        "traceId": TRACE,
        "spanId": span_id(number),
        "parentSpanId": span_id(parent) if parent else "",
        "name": name,
        "startTimeUnixNano": _BEGAN_NS + int(began * 1e9),
        "endTimeUnixNano": _BEGAN_NS + int(ended * 1e9),
        "attributes": pairs(attributes or {}),
        **more,
    }


def tokens(given, produced=1):
    return {"gen_ai.usage.input_tokens": given, "gen_ai.usage.output_tokens": produced}


def chat(given=None, produced=1):
    said = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini"}
    return said | (tokens(given, produced) if given else {})


def tool(name="find", arguments='{"id": 1}', result="found"):
    said = {"name": name, "call.arguments": arguments, "call.result": result}
    named = {f"gen_ai.tool.{key}": text for key, text in said.items() if text is not None}
    return {"gen_ai.operation.name": "execute_tool", **named}


AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}


def raised(kind, message):
    said = {"exception.type": kind, "exception.message": message}
    return {"status": {"code": 2}, "events": [{"name": "exception", "attributes": pairs(said)}]}


def request(*spans, service="shop", **resource):
    attributes = pairs({"service.name": service, **resource})
    scoped = [{"scope": {"name": "kit"}, "spans": list(spans)}]
    return {"resourceSpans": [{"resource": {"attributes": attributes}, "scopeSpans": scoped}]}


def as_json(export):
    return json.dumps(export).encode()


def as_protobuf(export):
    """By protobuf's own parser, which refuses any field or value that OTLP does not have."""
    from google.protobuf.json_format import ParseDict
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    export = copy.deepcopy(export)
    for batch in export["resourceSpans"]:
        for each in (each for group in batch["scopeSpans"] for each in group["spans"]):
            for holder in (each, *each.get("links", ())):
                for key in {"traceId", "spanId", "parentSpanId"} & set(holder):
                    holder[key] = base64.b64encode(bytes.fromhex(holder[key])).decode()
    return ParseDict(export, ExportTraceServiceRequest()).SerializeToString()


def events_of(*exports):
    spans = [each for export in exports for each in from_json.spans(export)]
    return [event for _, event in conversion.events(spans)]


def run_of(*spans, silent=True):
    events = [*events_of(request(*spans)), *([Silence()] if silent else [])]
    return derive.flagged(derive.trajectory(TRACE, events), Settings())
