import asyncio
import gc

import httpx
import pytest

import runreel
from runreel.replayer.matching import meaning
from tests.kit.runs import record


def test_calls_that_match_only_loosely_take_work_in_proportion_to_their_number(monkeypatch):
    look_up = runreel.tool(lambda text: len(text), name="look_up")
    handle = runreel.agent(lambda: sum(look_up(f"card 4111{n} of {n}") for n in range(100)))
    runreel.init(redact=[r"4111\d+"])
    run = record(handle)
    runreel.init()
    compared, comparable = [], meaning.comparable
    monkeypatch.setattr(meaning, "comparable", lambda c: compared.append(c) or comparable(c))
    assert runreel.replay(run.run_id, handle).verdict == "reproduced"
    assert 100 <= len(compared) <= 300


def test_a_divergence_in_several_tasks_is_not_logged_but_their_own_errors_are(caplog):
    @runreel.tool
    async def fetch(number):
        return number

    async def broken():
        raise ValueError("the agent's own")

    async def fan_out(numbers, *others):
        tasks = [asyncio.ensure_future(each) for each in (*map(fetch, numbers), *others)]
        await asyncio.sleep(0)
        return [await task for task in tasks]

    runreel.init()
    run = record(lambda: asyncio.run(runreel.agent(fan_out)([1, 2, 3])))

    async def changed(numbers):
        return await fan_out([7, 8, 9], broken())

    assert runreel.replay(run.run_id, changed).verdict == "diverged"
    gc.collect()
    assert [each.exc_info[0] for each in caplog.records if each.name == "asyncio"] == [ValueError]


@pytest.mark.parametrize("changed_at", [1, 99])
def test_a_divergence_in_a_growing_conversation_parses_few_of_its_prompts(changed_at, monkeypatch):
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200)))

    def talk(changed_at=None):
        messages = []
        for turn in range(100):
            messages.append({"content": "changed" if turn == changed_at else f"turn {turn}"})
            client.post("http://model.example/v1/chat/completions", json={"messages": messages})

    runreel.init()
    run = record(runreel.agent(talk))
    parsed, parse = [], meaning.parse
    monkeypatch.setattr(meaning, "parse", lambda body: parsed.append(body) or parse(body))
    result = runreel.replay(run, lambda: talk(changed_at))
    assert (result.verdict, result.divergence.step) == ("diverged", changed_at + 1)
    assert len(parsed) < 20
