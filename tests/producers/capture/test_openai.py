import asyncio
import gzip
import json
import threading

import httpx2
import openai
import pytest

import runreel
from tests.kit.commands import sql
from tests.kit.model_server import Response, completion, streamed
from tests.kit.runs import latest, record

ASK = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
def client(server):
    runreel.init(service="shop")
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="sk-planted")


def words(stream):
    return [chunk.choices[0].delta.content for chunk in stream]


def replayed(run, agent, server):
    server.stop()
    result = runreel.replay(run, agent)
    assert result.verdict == "reproduced", result
    return result


def test_a_chat_call_is_a_model_step_with_its_exact_request(client, server):
    @runreel.agent
    def handle():
        return client.chat.completions.create(**ASK).choices[0].message.content

    run = record(handle)
    assert (run.steps[0].kind, run.steps[0].request) == ("model", server.requests[0][2])
    assert sql("select name, input, output, input_tokens, output_tokens from steps") == [
        ("gpt-4o-mini", "user: Hi", "Hello.", 11, 3)
    ]
    assert replayed(run, handle, server).output == "Hello."


def test_a_stream_is_passed_on_without_delay(client, server):
    heard, waited = threading.Event(), []
    server.queue.append(streamed("a", lambda: waited.append(heard.wait(20)), "b"))

    @runreel.agent
    def handle():
        stream = client.chat.completions.create(**ASK, stream=True)
        return [heard.set() or chunk.choices[0].delta.content for chunk in stream]

    run = record(handle)
    assert (waited, run.output) == ([True], ["a", "b", None])
    assert sql("select output, ending, finish_reason from steps") == [("ab", "finished", "stop")]
    replayed(run, handle, server)


def test_the_async_client_streams_and_replays(server):
    runreel.init()
    server.queue.extend([completion("one"), streamed("t", "wo")])

    @runreel.agent
    async def handle():
        async with openai.AsyncOpenAI(base_url=server.url, api_key="k") as client:
            first = await client.chat.completions.create(**ASK)
            stream = await client.chat.completions.create(**ASK, stream=True)
            return first.choices[0].message.content, words([chunk async for chunk in stream])

    expected = asyncio.run(handle())
    assert replayed(latest(), handle, server).output == expected == ("one", ["t", "wo", None])


def test_a_rate_limit_and_its_retry_replay_in_order(client, server):
    limited = b'{"error": {"type": "rate_limit", "message": "Slow down"}}'
    server.queue.append(Response(limited, 429, {"retry-after-ms": "1"}))
    handle = runreel.agent(lambda: client.chat.completions.create(**ASK).id)
    run = record(handle)
    assert sql("select error from steps order by seq") == [
        ("HTTP 429: rate_limit: Slow down",),
        (None,),
    ]
    replayed(run, handle, server)


@pytest.mark.parametrize("fault", ["status", "broken", "refused"])
def test_errors_are_raised_again_with_their_types(client, server, fault):
    server.queue.append(Response(b"{}", 400) if fault == "status" else streamed("a", broken=True))
    if fault == "refused":
        server.stop()

    @runreel.agent
    def handle():
        return words(client.with_options(max_retries=0).chat.completions.create(**ASK, stream=True))

    with pytest.raises(Exception) as live:
        handle()
    assert type(replayed(latest(), handle, server).exception) is type(live.value)


def test_a_compressed_response_is_stored_plain(client, server):
    plain = completion("zipped")
    server.queue.append(
        Response(gzip.compress(plain.body), 200, plain.headers | {"content-encoding": "gzip"})
    )
    handle = runreel.agent(lambda: client.chat.completions.create(**ASK).choices[0].message.content)
    run = record(handle)
    assert (run.output, run.steps[0].response) == ("zipped", plain.body)
    replayed(run, handle, server)


def test_the_default_address_works_through_an_in_process_transport():
    runreel.init()
    calls = []

    def answer(request):
        calls.append(request.url.host)
        return httpx2.Response(200, json=json.loads(completion().body))

    client = openai.OpenAI(
        api_key="k", http_client=httpx2.Client(transport=httpx2.MockTransport(answer))
    )
    handle = runreel.agent(lambda: client.chat.completions.create(**ASK).id)
    assert runreel.replay(record(handle), handle).verdict == "reproduced"
    assert calls == ["api.openai.com"]


def test_credentials_never_reach_the_spool(client, server, home):
    server.queue.append(completion(headers={"set-cookie": "id=sk-planted"}))
    secret_url = server.url.replace("//", "//me:sk-planted@") + "/a?api_key=sk-planted&q=kept"

    @runreel.agent
    def handle():
        client.chat.completions.create(**ASK)
        httpx2.get(secret_url)

    handle()
    runreel.flush()
    spooled = b"".join(path.read_bytes() for path in home.rglob("*.spool"))
    assert b"q=kept" in spooled
    assert b"sk-planted" not in spooled
    replayed(latest(), handle, server)


def test_an_upload_replays_though_its_boundary_is_new(server):
    runreel.init()
    handle = runreel.agent(lambda: httpx2.post(server.url, files={"f": ("a", b"data")}).status_code)
    run = record(handle)
    assert (run.steps[0].kind, run.steps[0].request) == ("http", server.requests[0][2])
    replayed(run, handle, server)
