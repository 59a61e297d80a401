"""A run rests on what an earlier run of its process fetched and cached."""

import functools
import json
import random
from pathlib import Path

import anthropic
import httpx

import runreel
from tests.kit.commands import cli
from tests.kit.model_server import Response
from tests.kit.runs import record
from tests.matrix import providers

prices = None


@functools.cache
def table(url):
    return httpx.get(url).json()


@functools.cache
@runreel.tool
def rate():
    return random.random()


def lazy_prices(url):
    global prices
    if prices is None:
        prices = httpx.get(f"{url}/prices").json()
    return prices


def handle(url, number):
    return table(url), rate(), lazy_prices(url), random.random(), number


def forget():
    global prices
    prices = None
    table.cache_clear()
    rate.cache_clear()


def as_json(value):
    return Response(json.dumps(value).encode())


def five_runs(server):
    runreel.init()
    server.answer = lambda path, body: as_json({"drawn": random.random()})
    forget()
    return [record(runreel.agent(handle), server.url, number) for number in range(5)]


def test_the_third_run_replays_alone_and_the_first_after_it(server):
    runs = five_runs(server)
    server.stop()
    forget()
    third, first = (runreel.replay(runs[at], handle) for at in (2, 0))
    assert (third.verdict, first.verdict) == ("reproduced", "reproduced")
    assert len(third.borrowed) == 3 and all(runs[0].run_id in each for each in third.borrowed)
    assert first.borrowed == ()


def test_an_exported_run_carries_the_earlier_one_along(server, monkeypatch):
    runs = five_runs(server)
    assert cli("export", runs[2].run_id, "--to", "runs").status == 0
    assert len(list(Path("runs").iterdir())) == 1
    monkeypatch.setenv("RUNREEL_HOME", "empty")
    forget()
    done = cli("replay", "--from", "runs", "--agent", f"{__name__}:handle", "--workers", "0")
    assert done.status == 0 and f"from run {runs[0].run_id}" in done.out, done.out + done.err


def test_no_other_call_is_answered_by_an_earlier_run(server):
    runreel.init()
    server.answer = lambda path, body: as_json({})
    record(runreel.agent(lambda: httpx.post(f"{server.url}/refund").json()))
    run = record(runreel.agent(dict))
    result = runreel.replay(run, lambda: httpx.post(f"{server.url}/refund").json())
    assert result.verdict == "diverged"


def test_a_token_from_the_apis_own_host_serves_later_runs(server):
    def answer(path, body):
        if not path.endswith("/token"):
            return providers.answer(path, body)
        token = {"access_token": "sk-ant-oat01-" + "a1" * 20, "token_type": "Bearer"}
        return as_json(token | {"expires_in": 3600})

    def new_agent():
        identity = anthropic.WorkloadIdentityCredentials(
            identity_token_provider=lambda: "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2lnbmVk",
            federation_rule_id="rule",
            organization_id="organization",
        )
        client = anthropic.Anthropic(base_url=server.url.removesuffix("/v1"), credentials=identity)
        hello = [{"role": "user", "content": "Hello"}]
        return lambda: client.messages.create(model="m", max_tokens=9, messages=hello).stop_reason

    runreel.init()
    server.answer, agent = answer, runreel.agent(new_agent())
    runs = [record(agent), record(agent)]
    assert [len(run.steps) for run in runs] == [2, 1]
    assert [runreel.replay(run, new_agent()).verdict for run in runs] == ["reproduced"] * 2
