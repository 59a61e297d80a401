"""Recording and replaying through the gateway's proxy."""

import gzip
import http.client
import json
import os
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest

import runreel
from runreel import settings
from runreel.errors import RunreelError
from runreel.gateway import proxy
from runreel.gateway.proxy.open_runs import OpenRuns
from runreel.locks import locked
from runreel.producers.redaction import credentials
from runreel.schemas import codec
from tests.kit.commands import eventually, spawn, sql, unused_address
from tests.kit.gateway import Gateway
from tests.kit.model_server import ModelServer, Response, completion, events, streamed
from tests.kit.runs import started, step

OPENAI = "openai@6.49.0"  # the last that runs on Node 20
CHAT = "/proxy/openai/chat/completions"
KEY = "sk-of-the-agent-0123456789"


@pytest.fixture(autouse=True)
def upstream(server, monkeypatch):
    upstreams = {"openai": f"{server.url}/v1", "anthropic": server.url}
    monkeypatch.setenv("RUNREEL_UPSTREAMS", json.dumps(upstreams))


def prompt(text):
    return json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]})


def ask(gateway, text="Hi", run="r", path=CHAT, **headers):
    return gateway.send(prompt(text), path=path, x_runreel_run_id=run, **headers)


def tell(gateway, what, run="r", **body):
    method = "GET" if what == "verdict" else "POST"
    answer = gateway.send(
        json.dumps(body), path=f"/proxy/-/{what}", method=method, x_runreel_run_id=run
    )
    return json.loads(answer.body)


def begin(gateway, run="r"):
    connection = http.client.HTTPConnection(gateway.address.host, gateway.address.port, timeout=30)
    connection.request("POST", CHAT, prompt("Hi"), {"x-runreel-run-id": run})
    return closing(connection)


def message(answer):
    return json.loads(answer.body)["error"]["message"]


@pytest.mark.long
def test_a_node_agent_is_recorded_and_replayed_with_its_upstream_stopped(server):
    folder = settings.load().cache / f"node-{OPENAI}"
    with locked(folder.parent / "fetch.lock"):
        if not (folder / "node_modules" / ".package-lock.json").exists():
            quietly = ["--ignore-scripts", "--no-audit", "--no-fund"]
            done = spawn("npm", "install", "--prefix", folder, *quietly, OPENAI)
            assert done.status == 0, done.err
    Path("node_modules").symlink_to(folder / "node_modules")
    shutil.copy(Path(__file__).with_name("proxy_agent.mjs"), "agent.mjs")

    def agent(gateway, question):
        environment = os.environ | {"OPENAI_API_KEY": KEY}
        done = spawn("node", "agent.mjs", gateway.url, "n-1", question, env=environment)
        assert done.status == 0, done.err
        return done.rows[0]

    server.queue += [completion("Shipped. "), streamed("On ", "Monday.")]
    with Gateway() as gateway:
        assert agent(gateway, "Where is it?")["output"] == "Shipped. On Monday."
    server.stop()
    assert [headers["authorization"] for _, headers, _ in server.requests] == [f"Bearer {KEY}"] * 2
    [(*row, how)] = sql("select service, status, step_count, input_tokens, unreplayable from runs")
    assert row == ["node-shop", "ok", 2, 22]
    assert "runreel gateway --replay" in how
    with Gateway(replay=True) as gateway:
        changed, same = agent(gateway, "Where was it?"), agent(gateway, "Where is it?")
    assert (same["output"], same["verdict"]) == ("Shipped. On Monday.", "reproduced")
    assert (changed["verdict"], changed["error"]["type"]) == (
        "diverged",
        "UnprocessableEntityError",
    )
    assert '+ messages[0].content: "Where was it?"' in changed["error"]["message"]


def test_the_anthropic_sdk_streams_through_and_replays(server):
    import anthropic

    def agent(gateway, text):
        headers = {"x-runreel-run-id": "r"}
        url, messages = f"{gateway.url}/proxy/anthropic", [{"role": "user", "content": text}]
        with (
            anthropic.Anthropic(base_url=url, api_key=KEY, default_headers=headers) as client,
            client.messages.stream(model="claude-x", max_tokens=9, messages=messages) as stream,
        ):
            return stream.get_final_text()

    head = {"id": "m", "role": "assistant", "model": "claude-x", "content": []}
    usage = {"input_tokens": 7, "output_tokens": 2}
    block = {"type": "text", "text": ""}
    bodies = [
        {"type": "message_start", "message": head | {"type": "message", "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Yo"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    server.queue.append(events(bodies, done=False, named=True))
    with Gateway() as gateway:
        assert agent(gateway, "Hi") == "Yo"
    assert sql("select kind, input_tokens from steps") == [("model", 7)]
    with Gateway(replay=True) as gateway:
        assert agent(gateway, "Hi") == "Yo"
        with pytest.raises(anthropic.UnprocessableEntityError, match="this is the second use"):
            agent(gateway, "Hi")
    assert [headers["authorization"] for _, headers, _ in server.requests] == [f"Bearer {KEY}"]


def test_a_stream_is_not_buffered_and_a_client_that_hangs_up_is_recorded(server):
    release = threading.Event()
    server.queue.append(streamed("one", lambda: release.wait(60), "two"))
    server.answer = lambda *_: release.wait(60) and completion()
    with Gateway() as gateway:
        with begin(gateway, "cut") as connection, connection.getresponse() as response:
            assert b'"one"' in response.readline()
        with begin(gateway, "gone"):
            eventually(lambda: len(server.requests), 2)
        eventually(lambda: sql("select count(*) from steps"), [(2,)], 30)
    release.set()
    [cut], [gone] = (runreel.reproduce(run).steps for run in ("cut", "gone"))
    assert (cut.event.ending, gone.event.ending) == ("cut_short", "cancelled")
    assert b'"one"' in cut.response and b'"two"' not in cut.response

    with Gateway(replay=True) as gateway:
        with begin(gateway, "cut") as connection, connection.getresponse() as response:
            assert b'"one"' in response.readline()
        assert "this one went on waiting" in message(ask(gateway, run="gone"))
        assert tell(gateway, "verdict", "cut")["verdict"] == "reproduced"


def test_an_upstream_that_fails_does_so_again_in_replay(server):
    def failures(gateway):
        limited = ask(gateway)
        with pytest.raises(http.client.IncompleteRead) as broken:
            ask(gateway)
        down = ask(gateway, path="/proxy/down/chat/completions")
        return limited.status, limited.body, broken.value.partial, down.status, down.body

    server.queue += [Response(b'{"error": "slow"}', 429), streamed("one", broken=True)]
    dead = {"down": f"http://{unused_address()}"}
    with Gateway(upstreams=dead) as gateway:
        live = failures(gateway)
    assert (live[0], live[3]) == (429, 502) and b'"one"' in live[2]
    errors = [each.reading.error.partition(":")[0] for each in runreel.reproduce("r").steps]
    assert errors == ["HTTP 429", "ClientPayloadError", "ClientConnectorError"]
    with Gateway(replay=True, upstreams=dead) as gateway:
        assert failures(gateway) == live


def test_a_call_goes_to_its_upstream_and_nowhere_else(server):
    with ModelServer() as other, Gateway(token="the-gateways-token") as gateway:
        elsewhere = other.url.removeprefix("http://")

        def status(path, **headers):
            return ask(gateway, path=path, x_runreel_token="the-gateways-token", **headers).status

        for up in ("..", "%2e%2e", "%252e%252e", "a%2f..%2f..", "..%5c", "..;"):
            assert status(f"/proxy/openai/{up}/admin") == 400
        for name in (elsewhere, f"openai@{elsewhere}", "", "-"):
            assert status(f"/proxy/{name}/v1") == 404
        assert server.requests == []
        assert status(f"/proxy/anthropic/@{elsewhere}/a%2Fb?c=%20") == 200
        assert status(CHAT, host=elsewhere, x_forwarded_host=elsewhere) == 200
        server.queue.append(Response(b"", 307, {"location": other.url}))
        assert status(CHAT) == 502
        assert other.requests == []
    paths = [path for path, _, _ in server.requests]
    assert paths == [f"/@{elsewhere}/a%2Fb?c=%20", *["/v1/chat/completions"] * 2]
    sent = "".join(str(headers) for _, headers, _ in server.requests)
    assert "runreel" not in sent and "token" not in sent and elsewhere not in sent


def test_credentials_are_not_stored_even_when_the_upstream_repeats_them(server, monkeypatch):
    monkeypatch.setattr(credentials, "remember", lambda value: None)  # as among many tenants
    headers = {"set-cookie": "session=of-the-upstream", "x-echo": KEY}
    server.queue.append(Response(f'{{"error": "bad key {KEY}"}}'.encode(), 401, headers))
    with Gateway() as gateway:
        answer = ask(gateway, path=f"{CHAT}?key=in-the-query", x_api_key=KEY)
        ask(gateway)
    assert server.requests[0][1]["x-api-key"] == KEY
    assert KEY.encode() in answer.body and "cookie" not in server.requests[1][1]
    stored = b"".join(map(codec.encode_event, runreel.reproduce("r").events))
    assert b"bad key" in stored
    assert not any(each.encode() in stored for each in (KEY, "in-the-query", "of-the-upstream"))


def test_a_run_passes_through_several_gateways_and_is_judged_by_its_outcome():
    texts = ["x" * 1000 + str(n) for n in range(3)]
    with Gateway() as one, Gateway() as other:
        tell(one, "start", input={"ticket": 7})
        for gateway, text in zip((one, other, one), texts, strict=True):
            ask(gateway, text)
    with Gateway() as restarted:
        tell(restarted, "end", error={"type": "TypeError", "message": "no"})
    run = runreel.reproduce("r")
    assert (run.status, run.input, str(run.error)) == ("error", {"ticket": 7}, "TypeError: no")
    assert [each.request.decode() for each in run.steps] == list(map(prompt, texts))
    assert [bool(each.event.delta) for each in run.steps] == [False, False, True]

    with Gateway(replay=True) as gateway:

        def verdict(asked, **outcome):
            assert tell(gateway, "start")["input"] == {"ticket": 7}
            for text in asked:
                ask(gateway, text)
            return tell(gateway, "end", **outcome)["verdict"]

        assert verdict(texts, error={"type": "TypeError", "message": "no"}) == "reproduced"
        assert verdict(texts, output="done") == "fixed"
        assert verdict(texts[:2], output="done") == "changed"
        assert verdict([*texts, "more"]) == "cleared"
        assert verdict(["other", *texts], output="done") == "diverged"
        assert ask(gateway, run="unknown").status == 404


@pytest.mark.long
@pytest.mark.servers
def test_a_run_goes_through_kafka_and_replays_from_the_tables(pipeline, server):
    pipeline.start("stream", "sink")
    with Gateway() as gateway:
        live = ask(gateway).body
        tell(gateway, "end", output="done")
        eventually(lambda: sql("select status, input_tokens from runs"), [("ok", 11)])
    server.stop()
    with Gateway(replay=True) as gateway:
        assert ask(gateway).body == live
        assert tell(gateway, "end", output="done")["verdict"] == "reproduced"


def test_a_run_closes_on_silence_and_a_call_without_an_id_is_a_run(server, monkeypatch):
    monkeypatch.setenv("RUNREEL_TRACE_SECONDS", "0.2")
    monkeypatch.setenv("RUNREEL_ABANDON_SECONDS", "0.3")
    with Gateway() as gateway:
        ask(gateway, x_runreel_tags="tenant=a%2Cb, tier=1", x_runreel_version="2")
        body = gzip.compress(prompt("Hi").encode())
        alone = gateway.send(body, path=CHAT, content_encoding="gzip").headers["x-runreel-run-id"]
        query = "select run_id, status, flags, version, tags['tenant'] from runs order by 1 desc"
        expected = [("r", "ok", [], "2", "a,b"), (alone, "ok", [], None, None)]
        eventually(lambda: sql(query), expected, 30)
    assert (
        server.requests[1][2] == runreel.reproduce(alone).steps[0].request == prompt("Hi").encode()
    )


def test_limits_and_a_broken_spool_spoil_the_recording_and_not_the_call(server, tmp_path):
    large = Response([b"x" * 900] * 3)
    server.queue += [large, large]
    with Gateway(max_payload_bytes=1000, max_request_bytes=2000) as gateway:
        assert ask(gateway).body == b"x" * 2700
        assert "max_request_bytes" in message(ask(gateway, "x" * 3000))
        assert "x-runreel-run-id" in message(ask(gateway, run="r" * 300))
        assert "output or error" in tell(gateway, "end", outptu=1)["error"]["message"]
    with Gateway(replay=True) as gateway:
        assert "max_payload_bytes" in message(ask(gateway))
        assert tell(gateway, "verdict")["verdict"] == "unreplayable"
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "spool").touch()
    with Gateway(home=tmp_path / "broken") as gateway:
        assert ask(gateway).body == b"x" * 2700


def test_idle_runs_are_forgotten_past_the_room_for_their_requests():
    with closing(OpenRuns(settings.load(max_buffer_bytes=1_000_000))) as runs:
        busy, _ = runs.begin("busy", started(), 100_000)
        for number in range(50):
            run, seq = runs.begin(f"r{number}", started(), 100_000)
            runs.finish(run, step(seq, source=run.source))
        for _ in range(2):
            runs._outbox.write()
        assert set(runs._outbox._runs) == {"busy", "r46", "r47", "r48", "r49"}
        assert runs.begin("busy", started(), 0) == (busy, 2)


@pytest.mark.parametrize("address", ["ftp://a", "a.example", "https://me:hunter2@a"])
def test_a_bad_upstream_is_refused_at_the_start_without_being_shown(address):
    with pytest.raises(RunreelError, match="the upstream x must be") as raised:
        proxy.routes(settings.load(upstreams={"x": address}), False)
    assert "hunter2" not in str(raised.value)
