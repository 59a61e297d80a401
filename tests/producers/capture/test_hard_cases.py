"""Faults that users of other recording tools have met."""

import asyncio
import base64
import gc
import json
import random
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
import requests

import runreel
from runreel.producers.sdk import process
from tests.kit.commands import cli, eventually, script, spawn, sql
from tests.kit.model_server import Response, completion, events, streamed
from tests.kit.runs import latest, record

ASK = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}


@runreel.tool
def double(number):
    return 2 * number


@pytest.fixture
def chat(server):
    runreel.init()
    return openai.OpenAI(base_url=server.url, api_key="key").chat.completions


@pytest.fixture
def held():
    """Holds a stream open until the test ends."""
    release = threading.Event()
    yield lambda: release.wait(60)
    release.set()


def assert_replays(run, agent, server):
    server.stop()
    result = runreel.replay(run, agent)
    assert (result.verdict, result.output) == ("reproduced", run.output), result


@pytest.mark.parametrize("leaving", ["break", "close", "drop"])
@pytest.mark.parametrize("shape", ["sync", "async"])
def test_a_stream_that_is_left_after_one_chunk_is_one_step_cut_short(
    leaving, shape, chat, server, held
):
    server.queue.append(streamed("a", held, "b", "c", "d", "e"))

    def handle():
        stream = chat.create(**ASK, stream=True)
        for chunk in stream:  # noqa: B007
            break
        if leaving == "close":
            stream.close()
        elif leaving == "drop":
            del stream
            gc.collect()
        return chunk.choices[0].delta.content

    async def handle_async():
        stream = await openai.AsyncOpenAI(base_url=server.url, api_key="k").chat.completions.create(
            **ASK, stream=True
        )
        async for chunk in stream:  # noqa: B007
            break
        if leaving == "close":
            await stream.close()
        elif leaving == "drop":
            del stream
            gc.collect()
        return chunk.choices[0].delta.content

    agent = runreel.agent(handle if shape == "sync" else handle_async)
    run = record(agent if shape == "sync" else lambda: asyncio.run(agent()))
    assert (run.status, sql("select kind, ending, output from steps")) == (
        "ok",
        [("model", "cut_short", "a")],
    )
    assert_replays(run, agent, server)


@pytest.mark.parametrize("shape", ["sync", "async"])
def test_a_generator_given_to_a_fastapi_response_is_one_run(shape, server):
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse
    from fastapi.testclient import TestClient

    def handle():
        yield str(double(1))
        yield str(double(2))

    async def handle_async():
        yield str(double(1))
        yield str(double(2))

    runreel.init()
    agent, app = runreel.agent(handle if shape == "sync" else handle_async), FastAPI()
    app.get("/")(lambda: StreamingResponse(agent()))
    assert TestClient(app).get("/").text == "24"
    run = latest()
    assert (sql("select status, step_count from runs"), run.output) == ([("ok", 2)], ["2", "4"])
    assert_replays(run, agent, server)


FORKING = """
    import multiprocessing, os, sys, runreel
    runreel.init()

    @runreel.agent
    def handle(who):
        return who

    if __name__ == "__main__":
        handle("parent")
        if sys.argv[1] == "flushed":
            assert runreel.flush(30)
        if sys.argv[1].startswith("pool"):
            with multiprocessing.get_context(sys.argv[1][5:]).Pool(2) as pool:
                pool.map(handle, "ab")
        else:
            for module, name in ((sys, "exit"), (os, "_exit")):
                if (child := os.fork()) == 0:
                    handle(name)
                    getattr(module, name)(0)
                assert os.waitpid(child, 0)[1] == 0
"""
THREE_RUNS = "select count(*), count(distinct run_id), count(distinct output) from runs"


@pytest.mark.parametrize("how", ["queued", "flushed", "pool fork", "pool spawn"])
def test_forked_workers_store_each_run_once(how):
    assert spawn(*script("forking.py", FORKING), how, timeout=60).status == 0
    assert sql(THREE_RUNS) == [(3, 3, 3)]


@pytest.mark.servers
def test_forked_workers_do_not_hang_on_their_parents_kafka_client(pipeline):
    pipeline.start("stream", "sink")
    done = spawn(*script("forking.py", FORKING), "flushed", timeout=60)
    assert (done.status, done.err) == (0, "")
    eventually(lambda: sql(THREE_RUNS), [(3, 3, 3)])


def test_gunicorns_preloaded_workers_link_their_runs_to_the_caller():
    source = """
        import runreel
        runreel.init(service="callee")
        handle = runreel.agent(lambda: b"done")
        handle()

        def app(environ, start_response):
            start_response("200 OK", [])
            with runreel.context(traceparent=environ.get("HTTP_TRACEPARENT"), conversation="c-1"):
                return [handle()]
    """
    script("service.py", source)
    runreel.init(service="caller")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        options = ["--preload", "--workers=2", f"--bind=fd://{descriptor}", "--no-control-socket"]
        command = [sys.executable, "-m", "gunicorn", *options, "service:app"]
        with subprocess.Popen(command, pass_fds=[descriptor]) as gunicorn:
            try:
                with runreel.run("caller") as caller:
                    assert (
                        requests.get(url, timeout=60).text
                        == httpx2.get(url, timeout=60).text
                        == "done"
                    )
                requests.get(url, headers={"traceparent": "nonsense"}, timeout=60)
            finally:
                gunicorn.terminate()
    query = """
        select parent_run_id, conversation_id from runs where service = 'callee' order by started_at
    """
    assert sql(query) == [(None, None), (caller.id, "c-1"), (caller.id, "c-1"), (None, "c-1")]


@pytest.mark.parametrize("stream", [False, True])
def test_raw_responses_are_the_same_with_recording_off_on_and_in_replay(stream, chat, server):
    def answer(path, body):
        response = streamed("a", "b") if stream else completion()
        response.headers["x-ratelimit-remaining-tokens"] = "41"
        return response

    def handle():
        raw = chat.with_raw_response.create(**ASK, stream=stream)
        left, parsed = raw.headers["x-ratelimit-remaining-tokens"], raw.parse()
        return (
            repr([type(raw), type(raw.http_response), type(parsed)]),
            left,
            list(parsed) if stream else parsed,
        )

    server.answer = answer
    off, run = handle(), record(runreel.agent(handle))
    assert (run.output, off[1]) == (off, "41")
    assert_replays(run, handle, server)


@pytest.mark.servers
@pytest.mark.parametrize("ending", ["exit", pytest.param("interrupt", marks=pytest.mark.long)])
def test_with_the_broker_stalled_a_script_ends_with_its_own_status_and_is_delivered_later(
    ending, pipeline, servers
):
    from runreel.infra.stack import Stack

    source = """
        import signal, sys, time, runreel
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        runreel.init(flush_seconds=1)
        runreel.agent(lambda: 1)()
        print("ready", flush=True)
        while sys.argv[1] != "exit":  # CPython misses a signal that lands just as a sleep begins
            time.sleep(0.05)
        sys.exit(3)
    """
    broker = Stack(servers).processes.find("kafka")
    broker.suspend()
    try:
        with subprocess.Popen(
            [*script("agent.py", source), ending], stdout=subprocess.PIPE
        ) as agent:
            agent.stdout.readline()
            if ending == "interrupt":
                agent.send_signal(signal.SIGINT)
            assert agent.wait(25) == (3 if ending == "exit" else -signal.SIGINT)
    finally:
        broker.resume()
    pipeline.start("stream", "sink")
    runreel.agent(lambda: 2)()  # the next process to record takes the spool along
    eventually(lambda: sql("select output from runs order by 1"), [("1",), ("2",)])


def test_a_5_mb_image_in_eleven_calls_is_stored_whole_and_about_once(chat, server, home):
    image = (
        "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(3_750_000)).decode()
    )

    @runreel.agent
    def handle():
        messages = [
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": image}}]}
        ]
        for turn in range(11):
            chat.create(model="m", messages=messages)
            messages.append({"role": "user", "content": f"And {turn}?"})

    run = record(handle)
    assert [step.request for step in run.steps] == [body for _, _, body in server.requests]
    assert sum(path.stat().st_size for path in home.rglob("*.parquet")) < 1.1 * len(image)
    assert "[image]" in cli("show", run.run_id).out
    assert len(cli("show", run.run_id, "--json").rows[0]["steps"]) == 11
    assert_replays(run, handle, server)


def test_a_request_that_is_sent_twice_but_was_recorded_once_diverges(chat):
    run = record(runreel.agent(lambda: chat.create(**ASK).id))
    divergence = runreel.replay(run, lambda: [chat.create(**ASK) for _ in "12"]).divergence
    assert divergence.reason == "this call was recorded once, and this is the second use"
    assert "test_hard_cases.py:" in divergence.site


def test_two_requests_at_once_from_a_pool_get_their_own_answers_200_times(server):
    runreel.init()
    server.answer = lambda path, body: Response(path.encode())
    with ThreadPoolExecutor(2) as pool, httpx2.Client(base_url=server.url) as client:
        handle = runreel.agent(
            lambda n: list(pool.map(lambda x: client.get(f"/{x}{n}").text, "ab"))
        )
        expected = [handle(n) for n in range(200)]
        seen = len(server.requests), len(server.connections)
        results = runreel.replay_cohort("step_count = 2", handle)
    assert sorted(result.output for result in results) == sorted(expected)
    assert expected[7] == ["/a7", "/b7"]
    assert {result.verdict for result in results} == {"reproduced"}
    assert (len(server.requests), len(server.connections)) == seen


def test_an_mcp_server_that_keeps_its_stream_open_is_heard_at_once(server, held):
    from mcp import Client

    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "serverInfo": {"name": "s", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "pong"}]},
    }

    def answer(path, body):
        request = json.loads(body or "{}")
        if "id" not in request:
            return Response(b"", 202)
        return events(
            [{"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}, held],
            False,
        )

    @runreel.agent
    async def handle():
        async with asyncio.timeout(30), Client(server.url, mode="legacy") as client:
            return (await client.call_tool("ping", {})).content[0].text

    runreel.init()
    server.answer = answer
    assert asyncio.run(handle()) == "pong"
    assert_replays(latest(), handle, server)


def with_requests(url, heard):
    return [heard(piece) for piece in requests.get(url, stream=True, timeout=30).iter_content(None)]


def with_aiohttp(url, heard):
    import aiohttp

    async def read():
        async with aiohttp.ClientSession() as session, session.get(url) as response:
            return [heard(piece) async for piece in response.content.iter_any()]

    return asyncio.run(read())


@pytest.mark.parametrize("client", [with_requests, with_aiohttp])
@pytest.mark.parametrize("fate", ["whole", "broken", "left", "refused", "zipped"])
def test_other_clients_streams_come_without_delay_and_fail_alike(client, fate, server):
    import gzip

    first, waited = threading.Event(), []
    response = Response(
        [b"a", lambda: waited.append(first.wait(20)), b"b"], broken=fate == "broken"
    )
    zipped = Response(gzip.compress(b"ab"), headers={"content-encoding": "gzip"})
    server.queue.append(zipped if fate == "zipped" else response)
    if fate == "refused":
        server.stop()

    def heard(piece):
        if fate == "left":
            raise KeyError(piece)
        first.set()
        return piece

    runreel.init()
    handle = runreel.agent(lambda: b"".join(client(server.url, heard)))
    run = record(handle)
    assert (run.output, False in waited) == (b"ab" if fate in ("whole", "zipped") else None, False)
    assert process.outbox().faults == {}
    assert_replays(run, handle, server)
    first.set()


def test_a_debugger_works_inside_the_replayed_agent():
    source = """
        import runreel
        price = runreel.tool(lambda: 21)

        @runreel.agent
        async def handle():
            total = price() * 2
            if runreel.current_run().replaying:
                breakpoint()
            return total

        if __name__ == "__main__":
            import asyncio
            asyncio.run(handle())
    """
    spawn(*script("debugged.py", source))
    command = [
        sys.executable,
        "-m",
        "runreel",
        "replay",
        "--where",
        "true",
        "--agent",
        "debugged:handle",
    ]
    done = spawn(*command, input="p total + 1\ncontinue\n")
    assert ("(Pdb) 43" in done.out, "reproduced" in done.out, done.status) == (True, True, 0)
