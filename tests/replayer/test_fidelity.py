"""Unchanged code is reproduced, and changed code never gets a better verdict than it has earned."""

import asyncio
import contextlib
import gzip
import io
import sys
import threading
from dataclasses import replace

import aiohttp
import httpx
import openai
import pytest
import requests
import responses
import urllib3

import runreel
from runreel.stream import derive
from tests.kit.commands import spawn
from tests.kit.model_server import Response, streamed
from tests.kit.runs import latest
from tests.matrix import providers


@pytest.fixture(autouse=True)
def capturing(home):
    runreel.init()


def recorded(function, *arguments):
    """The run of a plain or async function, whether or not it raises."""
    agent = runreel.agent(function, name="agent")
    with contextlib.suppress(Exception):
        if asyncio.iscoroutine(result := agent(*arguments)):
            asyncio.run(result)
    return latest()


def verdict(run, function):
    return runreel.replay(run, function).verdict


def without(attribute, run):
    """The run as it was recorded before steps had this attribute."""
    events = [
        replace(event, attributes={k: v for k, v in event.attributes.items() if k != attribute})
        for event in run.events
    ]
    return replace(derive.trajectory(run.run_id, events), flags=run.flags)


# Streams that were read to their end

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}


def openai_sync(url):
    create = openai.OpenAI(base_url=url, api_key="key").chat.completions.create
    return [each.choices[0].delta.content for each in create(**ASK)]


async def openai_async(url):
    async with openai.AsyncOpenAI(base_url=url, api_key="key") as client:
        stream = await client.chat.completions.create(**ASK)
        return [each.choices[0].delta.content async for each in stream]


def anthropic_sync(url):
    import anthropic

    create = anthropic.Anthropic(base_url=url, api_key="key").messages.create
    return [each.type for each in create(**ASK, max_tokens=9)]


async def anthropic_async(url):
    import anthropic

    async with anthropic.AsyncAnthropic(base_url=url, api_key="key") as client:
        return [each.type async for each in await client.messages.create(**ASK, max_tokens=9)]


async def with_aiohttp(url):
    async with aiohttp.request("POST", f"{url}/chat/completions", json=ASK) as response:
        return [line async for line in response.content]


def with_urllib3(url):
    response = urllib3.request("POST", f"{url}/chat/completions", json=ASK, preload_content=False)
    return b"".join(response.stream(64))


def with_requests(url):
    with requests.post(f"{url}/chat/completions", json=ASK, stream=True) as response:
        return list(response.iter_lines())


@pytest.mark.parametrize("sent", ["HTTP/1.0", "HTTP/1.1", "gzip"])
@pytest.mark.parametrize(
    "agent",
    [
        openai_sync,
        openai_async,
        anthropic_sync,
        anthropic_async,
        with_aiohttp,
        with_urllib3,
        with_requests,
    ],
)
def test_a_stream_that_was_sent_with_its_length_is_reproduced(agent, sent, server):
    def answer(path, body):
        response = providers.answer(path, body)
        response.body = b"".join(response.body)
        if sent == "gzip":
            response.body = gzip.compress(response.body)
            response.headers["content-encoding"] = "gzip"
        return response

    server.answer = answer
    if sent != "HTTP/1.1":
        speak_http_1_0(server)
    run = recorded(agent, server.url)
    assert run.status == "ok"
    assert verdict(run, agent) == verdict(without("http_version", run), agent) == "reproduced"


def speak_http_1_0(server):
    """As Python's own server does unless it is told otherwise."""
    version = {"protocol_version": "HTTP/1.0"}
    server.RequestHandlerClass = type("Handler", (server.RequestHandlerClass,), version)


def test_each_client_is_given_the_recorded_version(server):
    async def versions():
        async with aiohttp.request("GET", server.url) as response:
            await response.read()
        others = httpx.get(server.url).http_version, urllib3.request("GET", server.url).version
        return [*response.version, *others]

    speak_http_1_0(server)
    run = recorded(versions)
    assert (run.output, verdict(run, versions)) == ([1, 0, "HTTP/1.0", 10], "reproduced")


def test_a_server_that_stays_open_after_its_last_event_is_reproduced(server):
    release, reply = threading.Event(), streamed("a")
    reply.body.append(lambda: release.wait(30))
    server.queue.append(reply)
    run = recorded(openai_async, server.url)
    release.set()
    assert (run.output, verdict(run, openai_async)) == (["a", None], "reproduced")


@pytest.mark.parametrize("old", [False, True])
def test_reading_on_where_the_run_stopped_early_diverges(old, server):
    async def first_only(url):
        async with openai.AsyncOpenAI(base_url=url, api_key="key") as client:
            return (await anext(await client.chat.completions.create(**ASK))).id

    whole = b"".join(streamed(*["word"] * 5000).body)
    server.queue.append(Response(whole, headers={"content-type": "text/event-stream"}))
    speak_http_1_0(server)
    run = recorded(first_only, server.url)
    run = without("http_version", run) if old else run
    assert verdict(run, first_only) == "reproduced"
    assert "stopped reading" in runreel.replay(run, openai_async).divergence.reason


# Errors that are thrown into a generator tool


def react(how, error):
    if how == "raises it":
        raise error
    if how == "raises another":
        raise OSError("rolled back") from error


@contextlib.contextmanager
@runreel.tool
def transaction(how):
    try:
        yield "begun"
    except Exception as error:
        react(how, error)
        if how == "yields again":
            yield "again"


@contextlib.asynccontextmanager
@runreel.tool
async def transaction_async(how):
    try:
        yield "begun"
    except Exception as error:
        react(how, error)
        if how == "yields again":
            yield "again"


def block(shape, how, error):
    """An agent whose `with` block raises `error()`."""

    def plain():
        with transaction(how):
            raise error()
        return "done"

    async def coroutine():
        async with transaction_async(how):
            raise error()
        return "done"

    return plain if shape == "sync" else coroutine


def fixed_block(shape, how):
    def plain():
        with transaction(how):
            return "done"

    async def coroutine():
        async with transaction_async(how):
            return "done"

    return plain if shape == "sync" else coroutine


def declined():
    return ValueError("declined")


@pytest.mark.parametrize("shape", ["sync", "async"])
@pytest.mark.parametrize(
    ("how", "raised", "once_fixed"),
    [
        ("swallows it", None, "diverged"),
        ("raises it", "ValueError", "cleared"),
        ("raises another", "OSError", "cleared"),
        ("yields again", "RuntimeError", "cleared"),
    ],
)
def test_a_tool_meets_its_blocks_error_as_it_did(how, raised, once_fixed, shape):
    run = recorded(block(shape, how, declined))
    assert (run.error and run.error.type, len(run.steps)) == (raised, 1)
    assert verdict(run, block(shape, how, declined)) == "reproduced"
    assert verdict(run, fixed_block(shape, how)) == once_fixed
    assert verdict(run, block(shape, how, lambda: KeyError("declined"))) == "diverged"
    assert verdict(run, block(shape, how, lambda: ValueError("lost"))) == "diverged"


@pytest.mark.parametrize("shape", ["sync", "async"])
def test_a_new_error_in_the_block_has_no_recorded_answer(shape):
    run = recorded(fixed_block(shape, "swallows it"))
    assert verdict(run, fixed_block(shape, "swallows it")) == "reproduced"
    assert verdict(run, block(shape, "swallows it", declined)) == "diverged"
    assert verdict(without("thrown", run), block(shape, "swallows it", declined)) == "regressed"


@pytest.mark.parametrize("shape", ["sync", "async"])
def test_an_older_recording_of_an_error_that_passed_through_is_still_reproduced(shape):
    agent = block(shape, "raises it", declined)
    assert verdict(without("thrown", recorded(agent)), agent) == "reproduced"


@pytest.mark.parametrize("kind", [StopIteration, ValueError])
def test_an_error_that_passes_through_is_the_same_object(kind):
    def agent():
        error = kind(object())
        try:
            with transaction("raises it"):
                raise error
        except kind as caught:
            return caught is error

    run = recorded(agent)
    assert (run.output, verdict(run, agent)) == (True, "reproduced")


def test_a_generator_goes_on_after_throws_and_may_fail_as_it_closes():
    @runreel.tool
    def pages():
        try:
            for number in range(9):
                try:
                    yield number
                except TimeoutError:
                    yield "retrying"
        finally:
            raise OSError("not closed")

    def agent():
        items = pages()
        seen = [next(items), items.throw(TimeoutError()), next(items), items.throw(TimeoutError())]
        try:
            items.close()
        except OSError:
            return seen

    run = recorded(agent)
    assert (run.output, verdict(run, agent)) == ([0, "retrying", 1, "retrying"], "reproduced")


def test_a_block_that_timed_out_is_reproduced():
    async def agent():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.01), transaction_async("swallows it"):
                await asyncio.sleep(30)
        return "late"

    assert verdict(recorded(agent), agent) == "reproduced"


def test_a_run_that_ends_while_its_tool_is_closing_is_reproduced():
    @runreel.tool
    async def pages():
        try:
            yield 1
        finally:
            await asyncio.sleep(0.2)

    async def agent():
        first = await anext(pages())
        await asyncio.sleep(0.01)
        return first

    assert verdict(recorded(agent), agent) == "reproduced"


def test_a_thrown_errors_message_is_redacted(monkeypatch):
    secret = "sk-" + "a1B2" * 10
    monkeypatch.setenv("SHOP_API_KEY", secret)
    runreel.init()
    agent = block("sync", "swallows it", lambda: ValueError(f"{secret} or {secret} is wrong"))
    run = recorded(agent)
    assert secret not in repr(run.events)
    assert verdict(run, agent) == "reproduced"


# Requests that an adapter answers itself

ORDERS = "https://shop.test/orders"


def order(number=1, session=requests):
    response = session.post(ORDERS, json={"order": number}, timeout=(3, 30))
    return [response.status_code, response.reason, response.url, response.encoding, response.text]


@contextlib.contextmanager
def mocked(**answer):
    with responses.RequestsMock() as mock:
        mock.post(ORDERS, **answer)
        yield mock


@pytest.mark.parametrize(
    "answer",
    [
        {"json": {"days": 2}},
        {"status": 404, "body": "Nö"},
        {"body": gzip.compress(b"packed"), "headers": {"content-encoding": "gzip"}},
        {"body": requests.ConnectTimeout("too slow")},
    ],
    ids=["json", "status", "gzip", "error"],
)
def test_a_mocked_request_is_a_step_and_replays_with_or_without_the_mock(answer):
    with mocked(**answer):
        run = recorded(order)
    assert [(step.kind, step.name) for step in run.steps] == [("http", "POST shop.test/orders")]
    assert verdict(run, order) == "reproduced"
    assert verdict(run, lambda: order(2)) == "diverged"
    with mocked(body="Another answer."):
        assert verdict(run, order) == "reproduced"
        assert verdict(run, lambda: order(2)) == "diverged"


def test_a_request_too_many_diverges_although_the_mock_would_answer_it():
    with mocked(body="ok"):
        assert verdict(recorded(order), lambda: order() and order()) == "diverged"


def test_an_unmatched_request_fails_again_and_keeps_its_headers_out():
    def agent():
        requests.get(ORDERS, headers={"x-customer": "Ada Lovelace"})

    with responses.RequestsMock():
        run = recorded(agent)
    assert "Lovelace" not in repr(run.steps[0].error.value)
    assert (run.error.type, verdict(run, agent)) == ("ConnectionError", "reproduced")


def test_redirects_streams_and_requests_that_pass_through_are_one_step_each(server):
    def agent():
        lines = list(requests.get(f"{ORDERS}/old", stream=True).iter_lines())
        return lines, requests.get(server.url).json(), requests.get(ORDERS, stream=True).raw.read()

    def agent_with_its_mock():
        with responses.RequestsMock() as mock:
            mock.get(f"{ORDERS}/old", status=302, headers={"location": ORDERS})
            mock.get(ORDERS, body="one\ntwo")
            mock.add_passthru(server.url)
            return agent()

    run = recorded(agent_with_its_mock)
    assert [step.event.ending for step in run.steps] == ["finished"] * 4
    assert verdict(run, agent) == verdict(run, agent_with_its_mock) == "reproduced"
    assert len(server.requests) == 1


class Canned(requests.adapters.BaseAdapter):
    def __init__(self, **fields):
        self.fields, self.calls = fields, 0

    def send(self, request, **_):
        self.calls += 1
        response = requests.Response()
        vars(response).update(self.fields, status_code=200)
        return response


@pytest.mark.parametrize("put", ["mounted", "in place of get_adapter"])
@pytest.mark.parametrize("body", ["raw", "_content", None])
def test_an_adapter_of_ones_own_is_recorded_and_does_not_run_in_replay(body, put):
    fields = {"raw": {"raw": io.BytesIO(b"ok")}, "_content": {"_content": b"ok"}, None: {}}
    adapter, session = Canned(**fields[body], encoding="ascii"), requests.Session()
    if put == "mounted":
        session.mount(ORDERS, adapter)
    else:
        session.get_adapter = lambda url: adapter

    def agent():
        return [session.get_adapter(ORDERS) is adapter, *order(1, session)]

    run = recorded(agent)
    assert run.output == [True, 200, None, None, "ascii", "ok" if body else ""]
    assert (verdict(run, agent), len(run.steps), adapter.calls) == ("reproduced", 1, 1)


def test_a_caching_adapter_has_one_step_for_each_request(server):
    class Caching(requests.adapters.HTTPAdapter):
        kept = None

        def send(self, request, **options):
            if self.kept is None:
                self.kept = super().send(request, **options).content
            return Canned(_content=self.kept[:9]).send(request)

    def agent():
        session = requests.Session()
        session.mount(server.url, Caching())
        return [session.get(server.url).text for _ in range(2)]

    run = recorded(agent)
    assert ["adapter" in step.event.attributes for step in run.steps] == [False, True]
    assert verdict(run, agent) == "reproduced"


def test_an_older_recording_with_no_step_is_still_answered_by_its_mock():
    with mocked(body="ok"):
        answered = order()
        assert verdict(recorded(lambda: answered), order) == "reproduced"


def test_a_fork_plays_a_mocked_request_and_makes_a_new_one_only_with_permission():
    with mocked(body="old"):
        run = recorded(order)
    assert runreel.fork(run.run_id, order)[0].verdict == "reproduced"
    assert runreel.fork(run.run_id, lambda: order(2))[0].verdict == "diverged"
    session = requests.Session()
    session.mount(ORDERS, Canned(_content=b"new"))
    [forked] = runreel.fork(run.run_id, lambda: order(2, session), live_tools=["*"])
    assert forked.output[-1] == "new"


MOCK_FIRST = """
import requests, responses, runreel

for first in (True, False):
    with responses.RequestsMock() as mock:
        mock.get("https://shop.test/", body="ok")
        if first:
            runreel.init()
        with runreel.run("agent") as run:
            requests.get("https://shop.test/")
    runreel.flush()
    print(len(runreel.reproduce(run.id).steps))
"""


def test_a_mock_that_was_active_before_init_is_recorded_and_so_is_the_next():
    assert spawn(sys.executable, "-c", MOCK_FIRST).out.split() == ["1", "1"]
