"""`urllib.request` and `http.client` make ordinary HTTP steps."""

import http.client
import json
import urllib.error
import urllib.request
from contextlib import closing

import pytest
import requests

import runreel
from tests.kit.commands import unused_address
from tests.kit.model_server import Response, completion, streamed
from tests.kit.runs import record


@pytest.fixture(autouse=True)
def capturing(home):
    runreel.init()


def ask(server, text="Hi"):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}
    headers = {"Content-Type": "application/json", "Authorization": "Bearer not-to-be-stored"}
    url = f"{server.url}/v1/chat/completions"
    return urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))


def test_answers_streams_and_errors_are_the_same_plain_recorded_and_replayed(server):
    nobody, seen = f"http://{unused_address()}/", []

    def handle(text="Hi"):
        found = [ask(server, text).read()]
        with ask(server) as response:
            found += [type(response), response.status, response.headers["content-type"], *response]
        with ask(server) as response:
            found.append(response.read(5))
        with pytest.raises(urllib.error.HTTPError) as refused:
            ask(server)
        found += [refused.value.code, refused.value.read()]
        with pytest.raises(urllib.error.URLError) as failed:
            urllib.request.urlopen(nobody)
        with closing(http.client.HTTPConnection("127.0.0.1", server.server_port)) as connection:
            for _ in range(2):
                connection.request("POST", "/notes?a=1", "text")
                found.append(connection.getresponse().read())
        seen.append([*found, repr(failed.value.reason)])

    def answers():
        server.queue += completion(), streamed("a", "b"), completion(), Response(b"no", status=404)
        server.queue += Response(b"one"), Response(b"two")

    answers(), handle(), answers()
    run = record(runreel.agent(handle))
    assert ([step.kind for step in run.steps][:2], len(run.steps)) == (["model", "model"], 7)
    result = runreel.replay(run, handle)
    assert (result.verdict, run.uncaptured, len(server.requests)) == ("reproduced", [], 12)
    assert seen[0] == seen[1] == seen[2]
    assert '"Bye"' in runreel.replay(run, lambda: handle("Bye")).divergence.diff[1]


def test_urllib3s_calls_are_not_recorded_twice(server):
    run = record(runreel.agent(lambda: requests.post(server.url, json={}).status_code))
    assert len(run.steps) == 1


def test_what_is_not_captured_is_named_and_stopped(server):
    def by_line():
        with closing(http.client.HTTPConnection("127.0.0.1", server.server_port)) as connection:
            connection.putrequest("POST", "/"), connection.putheader("Content-Length", "0")
            connection.endheaders()
            return connection.getresponse().status

    runs = [(record(runreel.agent(by_line)), by_line)]
    runreel.init(skip_capture=["urllib"])
    runs.append((record(agent := runreel.agent(lambda: ask(server).status)), agent))
    runreel.init()
    for run, agent in runs:
        assert (len(run.steps), run.uncaptured[0].kind) == (0, "network")
        assert runreel.replay(run, agent).verdict == "unreplayable"
    assert len(server.requests) == 2
