import gzip
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import tracemalloc
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from runreel.gateway import durable
from runreel.kafka import clients
from runreel.settings import MIB
from tests.kit.commands import cli, eventually, sql, unused_address
from tests.kit.gateway import Gateway
from tests.kit.spans import (
    AGENT,
    TRACE,
    as_json,
    as_protobuf,
    chat,
    request,
    span,
    span_id,
    tokens,
)

PROTOBUF = "application/x-protobuf"
ONE = request(span(1, None, chat(10, 3)))


@pytest.fixture
def gateway(monkeypatch):
    monkeypatch.setenv("RUNREEL_TRACE_SECONDS", "0.001")
    with Gateway() as started:
        yield started


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value


def test_one_span_in_every_encoding_is_the_same_run(gateway):
    quoted = re.sub(rb'(intValue|UnixNano)": (\d+)', rb'\1": "\2"', as_json(ONE))
    assert quoted.count(b'": "1') >= 3
    half = len(quoted) // 2
    senders = [
        lambda sent: gateway.send(as_protobuf(json.loads(sent)), PROTOBUF).status,
        lambda sent: gateway.send(sent).status,
        lambda sent: gateway.send(re.sub(rb'"(\d+)"', rb"\1", sent)).status,
        lambda sent: gateway.send(sent.replace(b'"ab0', b'"AB0')).status,
        lambda sent: gateway.send(zlib.compress(sent), content_encoding="deflate").status,
        lambda sent: (
            gateway.send(
                gzip.compress(sent[:half]) + gzip.compress(sent[half:]), content_encoding="gzip"
            ).status
        ),
        lambda sent: gateway.call(as_protobuf(json.loads(sent)), compression=grpc.Compression.Gzip),
    ]
    # Each sends a trace of its own, so that none can hide behind another, and then the shared one.
    own = [f"{number:f<32}" for number in range(len(senders))]
    for trace_id, send in zip(own, senders, strict=True):
        assert send(quoted.replace(TRACE.encode(), trace_id.encode())) in (200, b"")
        assert send(quoted) in (200, b"")
    found = sql(
        "select run_id, source, r.input_tokens, r.output_tokens, epoch_us(s.started_at), status "
        "from runs r join steps s using (run_id) order by run_id"
    )
    same = span_id(1), 10, 3, 1_760_000_001_000_000, "ok"
    assert found == [(trace_id, *same) for trace_id in sorted([*own, TRACE])]


def test_traces_with_a_missing_top_or_middle_keep_every_span(gateway):
    other = {"traceId": "1" * 32}
    for each in (span(2, 1), span(3, 2, chat(5)), span(1) | other, span(3, 2, chat(7)) | other):
        assert gateway.send(as_json(request(each))).status == 200
    assert sql("select run_id, step_count, input_tokens, status, flags from runs order by 1") == [
        ("1" * 32, 2, 7, "ok", ["partial"]),
        (TRACE, 2, 5, "ok", ["partial"]),
    ]


def test_an_agents_total_is_not_added_to_its_models_tokens(gateway):
    gateway.send(as_json(request(span(3, 2, chat(10)), span(4, 2, chat(20)))))
    assert sql("select input_tokens, flags from runs") == [(30, ["partial"])]
    with Gateway() as another:
        another.send(as_json(request(span(1, None, AGENT | tokens(30)), span(2, 1))))
    assert sql("select input_tokens, step_count, flags from runs") == [(30, 4, [])]
    assert sql("select sum(input_tokens)::int from steps") == [(30,)]
    replayed = cli("replay", TRACE, "--agent", "json:dumps", "--json")
    assert replayed.rows[0]["verdict"] == "unreplayable" and "trace" in replayed.out


def test_bad_spans_are_counted_and_the_rest_are_stored(gateway):
    bad = span(2) | {"traceId": "0" * 32}, span(3) | {"spanId": "abcd"}
    export = request(span(1), *bad)
    said = json.loads(gateway.send(as_json(export)).body)["partialSuccess"]
    assert said["rejectedSpans"] == "2" and "trace id is all zeros" in said["errorMessage"]
    for body in (
        gateway.send(as_protobuf(export), PROTOBUF).body,
        gateway.call(as_protobuf(export)),
    ):
        assert ExportTraceServiceResponse.FromString(body).partial_success.rejected_spans == 2
    assert sql("select source from steps") == [(span_id(1),)]


def test_a_request_that_cannot_be_read_is_refused_for_good_with_its_cause(gateway):
    packed = {"content_encoding": "gzip"}
    for body, options, status, cause in [
        (b"{", {}, 400, "not JSON"),
        (b"[" * 100_000, {}, 400, "not JSON"),
        (b'{"resourceSpans": 1}', {}, 400, "resourceSpans is not a list"),
        (b"plain", packed, 400, "cannot be decompressed"),
        (gzip.compress(as_json(ONE))[:-9], packed, 400, "cut off"),
        (gzip.compress(b"") * 10_001, packed, 413, "gzip members"),
        (b"[" + b"{}," * 4_000_001, {}, 413, "objects"),
        (b"{}", {"content_encoding": "br"}, 415, "gzip"),
        (b"{}", {"kind": "text/plain"}, 415, PROTOBUF),
        (b"{}", {"path": "/v1/metrics"}, 404, "traces only"),
        (b"{}", {"path": "/"}, 404, "POST /v1/traces"),
        (None, {"method": "GET"}, 404, "no GET /v1/traces"),
        (b"{}", {"path": "/v1/chat/completions"}, 404, "/proxy/UPSTREAM"),
    ]:
        answer = gateway.send(body, **options)
        assert (answer.status, answer.headers["retry-after"]) == (status, None)
        assert cause in json.loads(answer.body)["message"]
    assert gateway.send(b"\n\0" * 4_000_001, PROTOBUF).status == 413
    answer = gateway.send(b"\xff\xff", PROTOBUF)
    assert answer.status == 400 and "protobuf" in Status.FromString(answer.body).message
    assert refusal(gateway.call, b"\xff\xff").code() == grpc.StatusCode.INVALID_ARGUMENT
    assert (gateway.send(b"{}").body, gateway.send(b"", PROTOBUF).status) == (b"{}", 200)
    assert gateway.call(b"") == b""


def test_a_request_past_a_limit_is_refused_without_being_inflated():
    bomb = gzip.compress(bytes(32 * MIB), 1)
    with Gateway(max_request_bytes=MIB, max_buffer_bytes=2 * MIB, max_steps=100) as gateway:
        tracemalloc.start()
        answer = gateway.send(bomb, content_encoding="gzip")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert answer.status == 413 and b"max_request_bytes" in answer.body and peak < 8 * MIB
        assert gateway.send(bytes(MIB + 1)).status == 413
        assert gateway.send(iter([bytes(MIB), b"more"])).status == 413
        error = refusal(gateway.call, bytes(2 * MIB), compression=grpc.Compression.Gzip)
        assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and not error.trailing_metadata()

        many = [span(1) | {"traceId": f"{number:032x}"} for number in range(1, 102)]
        assert b"max_steps" in gateway.send(as_json(request(*many))).body
        repeated = gateway.send(as_json(request(*many[:50], note="x" * 100_000)))
        assert repeated.status == 413 and b"max_buffer_bytes" in repeated.body
        assert gateway.send(as_json(ONE)).status == 200


def test_no_answer_comes_before_the_disk_has_the_spans_and_memory_is_bounded(monkeypatch):
    syncing, go_on, fsync = threading.Event(), threading.Event(), os.fsync

    def slow_disk(descriptor):
        syncing.set()
        go_on.wait(60)
        fsync(descriptor)

    def large(number):
        return request(span(number, None, {"note": "x" * 90_000}))

    with Gateway(max_request_bytes=100_000, max_buffer_bytes=1) as gateway:
        monkeypatch.setattr(os, "fsync", slow_disk)
        with ThreadPoolExecutor() as pool:
            first = pool.submit(gateway.send, as_json(large(1)))
            assert syncing.wait(60)
            answer = gateway.send(as_json(large(2)))
            error = refusal(gateway.call, as_protobuf(large(2)))
            assert not first.done()
            go_on.set()
        assert (first.result().status, answer.status) == (200, 429)
        assert answer.headers["retry-after"] == "1"
        assert error.code() == grpc.StatusCode.UNAVAILABLE
        details = Status.FromString(dict(error.trailing_metadata())["grpc-status-details-bin"])
        assert RetryInfo.FromString(details.details[0].value).retry_delay.seconds == 1
        assert gateway.send(as_json(large(2))).status == 200
    assert sql("select step_count from runs") == [(2,)]


def test_a_full_spool_asks_for_a_retry_which_works_once_it_is_read():
    with Gateway(max_spool_bytes=30_000) as gateway:
        first, second = (as_json(request(span(n, None, {"a": "x" * 20_000}))) for n in (1, 2))
        assert gateway.send(first).status == 200
        answer = gateway.send(second)
        assert (answer.status, answer.headers["retry-after"]) == (503, "1")
        assert b"max_spool_bytes" in answer.body
        assert sql("select step_count from runs") == [(1,)]
        assert gateway.send(second).status == 200


def test_spans_that_kafka_did_not_take_are_not_acknowledged(monkeypatch):
    monkeypatch.setattr(
        clients, "ensure_topics", lambda _: None
    )  # as if it went down after the start
    monkeypatch.setattr(durable, "_KAFKA_WAIT_MS", 200)
    with Gateway(kafka=unused_address()) as gateway:
        answer = gateway.send(as_json(ONE))
    assert (answer.status, answer.headers["retry-after"]) == (503, "1")
    assert b"Kafka at" in answer.body


@pytest.mark.servers
def test_spans_are_in_kafka_when_acknowledged_and_become_one_run(pipeline):
    with Gateway(pipeline.settings) as gateway:
        assert gateway.call(as_protobuf(request(span(2, 1, chat(10))))) == b""
        assert [message.key() for message in pipeline.read("events")] == [TRACE.encode()]
        pipeline.start("stream", "sink", RUNREEL_TRACE_SECONDS="0.5")
        summary = "select status, input_tokens, step_count, flags from runs"
        eventually(lambda: sql(summary), [("ok", 10, 1, ["partial"])])
        assert gateway.send(as_json(request(span(1, None, AGENT | tokens(10))))).status == 200
        eventually(lambda: sql(summary), [("ok", 10, 2, [])])


def test_without_a_token_only_this_machines_names_are_served(gateway):
    assert gateway.send(b"{}", host="localhost:4318", origin="http://[::1]:3000").status == 200
    for said in ({"host": "pages.test"}, {"origin": "https://pages.test"}, {"origin": "null"}):
        assert gateway.send(b"{}", **said).status == 403
        assert gateway.send(b"{}", path="/proxy/-/start", **said).status == 403
    done = cli("gateway", "--host", "0.0.0.0")
    assert done.status == 2 and "RUNREEL_TOKEN" in done.err


def test_a_token_is_demanded_on_every_route_but_the_health_check():
    with Gateway(token="sesame") as gateway:
        for said in ({}, {"authorization": "Bearer wrong"}, {"x_runreel_token": "sésame"}):
            assert gateway.send(as_json(ONE), **said).status == 401
        assert refusal(gateway.call, as_protobuf(ONE)).code() == grpc.StatusCode.UNAUTHENTICATED
        assert gateway.send(b"{}", authorization="Bearer sesame", host="gateway.test").status == 200
        assert gateway.call(b"", metadata=[("authorization", "Bearer sesame")]) == b""
        assert gateway.send(b"{}", path="/proxy/x", authorization="Bearer sesame").status == 401
        assert gateway.send(b"{}", path="/proxy/x", x_runreel_token="sesame").status != 401
        assert gateway.send(None, path="/healthz", method="GET").status == 200
    assert sql("select count(*) from runs") == [(0,)]


def test_a_port_that_is_taken_is_named(gateway):
    for taken in ("--port", "--grpc-port"):
        free = ["--port", 0, "--grpc-port", 0]
        done = cli("gateway", *free, taken, gateway.address.grpc_port)
        assert done.status == 2 and f"{gateway.address.grpc_port}" in done.err and taken in done.err


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_sigterm_lets_a_request_that_has_begun_finish():
    command = [sys.executable, "-m", "runreel", "gateway", "--port", "0", "--grpc-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            greeting = process.stderr.readline()
            assert "events go to the spool in" in greeting and "no upstreams" in greeting
            url, port = re.search(r"HTTP on (\S+:(\d+)),", greeting).groups()
            body = as_json(ONE)
            head = f"POST /v1/traces HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n"
            with socket.create_connection(("127.0.0.1", int(port)), 60) as connection:
                connection.sendall(f"{head}content-type: application/json\r\n\r\n".encode())
                assert urllib.request.urlopen(f"{url}/healthz").read() == b"ok\n"
                process.send_signal(signal.SIGTERM)
                assert "stopping" in process.stderr.readline()
                eventually(lambda: is_listening(int(port)), False)
                connection.sendall(body)
                assert connection.recv(100).startswith(b"HTTP/1.1 200")
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()
    assert sql("select input_tokens from runs") == [(10,)]
