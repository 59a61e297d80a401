import json

import pytest

from runreel.producers.otlp import files, from_jaeger
from runreel.producers.otlp.span import ERROR, BadSpan, Span
from runreel.stream import derive

TRACE = "abc".zfill(32)


def tag(key, value, kind="string"):
    return {"key": key, "type": kind, "value": value}


def reference(kind, span_id, trace_id="abc"):
    return {"refType": kind, "traceID": trace_id, "spanID": span_id}


def trace(*spans):
    usual = {"traceID": "abc", "spanID": "2", "processID": "p1", "startTime": 5, "duration": 2}
    processes = {"p1": {"serviceName": "shop", "tags": [tag("host", "a")]}}
    return {"traceID": "abc", "spans": [usual | each for each in spans], "processes": processes}


def test_the_real_download_has_its_known_counts(shared_data):
    record = json.loads((shared_data / "agentevals/jaeger.json").read_text())
    ((run_id, events),) = files.events(record)
    run = derive.trajectory(run_id, events)
    calls = [step.reading.usage for step in run.steps if step.kind == "model"]
    assert (len(run.steps), len(calls), run.service) == (96, 2, "helm_agent")
    assert sum(usage.cache_read_tokens or 0 for usage in calls) == 1792


def test_every_part_of_a_span_goes_back_to_its_place():
    tags = [
        *(tag("span.kind", "client"), tag("error", True, "bool")),
        *(tag("otel.status_description", "late"), tag("otel.library.name", "httpx")),
        *(tag("big", "9007199254740993", "int64"), tag("raw", "AAE=", "binary")),
    ]
    raw = {
        "operationName": "GET",
        "references": [reference("FOLLOWS_FROM", "9"), reference("CHILD_OF", "1")],
        "tags": tags,
        "logs": [{"timestamp": 6, "fields": [tag("event", "retry"), tag("n", 2, "int64")]}],
    }
    expected = Span(
        trace_id=TRACE,
        span_id="2".zfill(16),
        parent_id="1".zfill(16),
        name="GET",
        started_us=5,
        ended_us=7,
        attributes={"big": 9007199254740993, "raw": b"\0\1"},
        resource={"service.name": "shop", "host": "a"},
        scope={"name": "httpx"},
        kind=3,
        status=ERROR,
        status_message="late",
        events=[{"name": "retry", "at_us": 6, "attributes": {"n": 2}}],
        links=[{"trace_id": TRACE, "span_id": "9".zfill(16), "attributes": {}}],
    )
    for record in (trace(raw), {"data": [trace(raw)], "errors": None}):
        assert files.recognises(record)
        assert list(from_jaeger.spans(record)) == [expected]


@pytest.mark.parametrize(
    ("fields", "parent"),
    [
        ({"references": [reference("FOLLOWS_FROM", "1")]}, "1".zfill(16)),
        ({"parentSpanID": "1", "references": None}, "1".zfill(16)),
        ({"references": [reference("CHILD_OF", "1", trace_id="def")]}, None),
    ],
)
def test_a_parent_is_in_the_same_trace(fields, parent):
    (span,) = from_jaeger.spans(trace(fields))
    assert span.parent_id == parent


@pytest.mark.parametrize("bad", [{"spanID": "xyz"}, {"tags": [1]}, {"startTime": "soon"}])
def test_a_bad_span_is_named_and_the_other_traces_are_read(bad):
    read = files.events({"data": [trace(bad), trace({"traceID": "def"})]})
    assert next(read)[0] == "def".zfill(32)
    with pytest.raises(BadSpan, match="span 1 of 2"):
        next(read)
