"""Going on live from a recording, through real clients."""

import asyncio
import json
import random
import time
import uuid

import httpx
import openai
import pytest
import requests

import runreel
from runreel import references
from runreel.replayer.results import Refusal
from tests.kit.commands import cli, script, spawn, sql
from tests.kit.model_server import Response, completion
from tests.kit.runs import record


@pytest.fixture
def shop(server):
    """An agent that asks the model, looks an order up, and asks again."""
    runreel.init(service="shop")
    client = openai.OpenAI(base_url=server.url, api_key="key", max_retries=0)
    server.answer = lambda path, body: completion(
        json.loads(body)["messages"][0]["content"].upper()
    )

    class Shop:
        executed = 0

        def ask(self, text):
            messages = [{"role": "user", "content": text}]
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
            return reply.choices[0].message.content

        @runreel.tool(name="find")
        def find(self, order):
            Shop.executed += 1
            return {"cost": 5}

        def buggy(self, order):
            self.ask(f"ticket {uuid.uuid4()}")
            return self.ask(f"costs {self.find(order)['price']}")

        def fixed(self, order):
            self.ask(f"ticket {uuid.uuid4()}")
            return self.ask(f"costs {self.find(order)['cost']} at {random.random():.0f}")[:7]

    return Shop()


def test_a_fork_confirms_a_cleared_run_and_is_stored_as_a_run_that_replays(shop, server):
    run = record(runreel.agent(shop.buggy), "A-1")
    assert runreel.replay(run, shop.fixed).verdict == "cleared"
    first, second = runreel.fork(run.run_id, shop.fixed, times=2)
    assert (first.verdict, first.output, second.verdict) == ("fixed", "COSTS 5", "fixed")
    assert (len(server.requests), shop.executed) == (3, 1)
    assert first.cost_usd == pytest.approx((11 * 0.15 + 3 * 0.6) / 1e6)

    fork = runreel.reproduce(first.fork_run_id)
    assert (fork.forked_from, fork.service, fork.input) == (run.run_id, "shop", {"order": "A-1"})
    assert [step.kind for step in fork.steps] == ["model", "tool", "model"]
    times = [at for step in fork.steps for at in (step.event.started_us, step.event.ended_us)]
    assert sorted(times) == times and fork.started.at_us <= times[0] and run.ended.at_us < times[-1]
    assert runreel.replay(fork, shop.fixed).verdict == "reproduced"
    assert sql("select count(distinct fork_run_id) from replays") == [(2,)]
    assert cli("failures", "--json").rows[0]["runs"] == 1
    assert len(runreel.replay_cohort("true", shop.fixed, workers=0)) == 1


def test_a_run_that_never_diverges_makes_no_fork(shop, server):
    run = record(runreel.agent(shop.buggy), "A-1")
    (result,) = runreel.fork(run.run_id, shop.buggy, times=3)
    assert (result.verdict, result.fork_run_id, len(server.requests)) == ("reproduced", None, 1)


def test_a_tool_runs_live_only_with_permission(shop):
    run = record(runreel.agent(shop.fixed), "A-1")

    def other(order):
        return shop.fixed("B-2")

    (stopped,) = runreel.fork(run.run_id, other)
    assert (stopped.verdict, shop.executed) == ("diverged", 1)
    assert "--live-tool find" in stopped.reason
    (allowed,) = runreel.fork(run.run_id, other, live_tools=["fi*"])
    assert (allowed.verdict, shop.executed) == ("reproduced", 2)


def test_from_a_step_the_model_is_live_and_tools_still_come_from_the_recording(shop, server):
    run = record(runreel.agent(shop.fixed), "A-1")
    for step, live in ((1, 2), (2, 1), (3, 1)):
        server.requests.clear()
        (result,) = runreel.fork(run.run_id, shop.fixed, from_step=step)
        assert (result.verdict, len(server.requests), shop.executed) == ("reproduced", live, 1)
    assert "last step is 3" in runreel.fork(run.run_id, shop.fixed, from_step=4)[0].reason


def test_an_edited_result_takes_the_place_of_the_recorded_one(shop):
    run = record(runreel.agent(shop.buggy), "A-1")
    (result,) = runreel.fork(run.run_id, shop.buggy, results={2: {"price": 9}})
    assert (result.verdict, result.output) == ("fixed", "COSTS 9")
    assert runreel.reproduce(result.fork_run_id).steps[1].result == {"price": 9}
    assert runreel.fork(run.run_id, shop.buggy, results={1: ""})[0].verdict == "unreplayable"


@pytest.mark.parametrize("client", ["httpx", "requests", "aiohttp"])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1beta/models/old:generateContent"])
def test_another_model_is_asked_through_each_client(client, path, server):
    import aiohttp

    runreel.init()
    body = {"contents": []} if "models" in path else {"model": "old", "messages": []}

    async def handle():
        if client != "aiohttp":
            return (
                {"httpx": httpx, "requests": requests}[client]
                .post(server.url + path, json=body)
                .json()
            )
        async with aiohttp.request("POST", server.url + path, json=body) as response:
            return await response.json()

    run = record(lambda: asyncio.run(runreel.agent(handle)()))
    (unpriced,) = runreel.fork(run.run_id, handle, model="a-newer-one")
    assert "no price" in unpriced.reason and len(server.requests) == 1
    (result,) = runreel.fork(run.run_id, handle, model="a-newer-one", max_calls=1)
    sent_to, _, sent = server.requests[1]
    assert (result.verdict, "old" in f"{sent_to}{sent}") == ("reproduced", False)
    assert runreel.reproduce(result.fork_run_id).steps[0].reading.model in (
        "a-newer-one",
        "gpt-4o-mini",
    )
    assert json.loads(sent).keys() == body.keys() and "a-newer-one" in f"{sent_to}{sent}"


def test_one_cap_holds_all_forks_and_a_retry_loop_cannot_pass_it(shop, server, monkeypatch):
    run = record(runreel.agent(shop.buggy), "A-1")
    monkeypatch.setenv("RUNREEL_PRICES", '{"gpt-4o-mini": {"input": 10000, "output": 0}}')

    def endless(order):
        while True:
            try:  # noqa: SIM105
                shop.ask("again")
            except Exception:
                pass

    results = runreel.fork(run.run_id, endless, times=5, max_cost=1)
    assert [result.verdict for result in results] == ["diverged"] * 2
    assert all("--max-cost" in result.reason for result in results)
    assert 0.7 < (len(server.requests) - 1) * 0.11 == pytest.approx(results[0].cost_usd)
    assert results[0].cost_usd <= 1 and results[1].cost_usd == 0
    assert "3 live calls" in runreel.fork(run.run_id, endless, max_calls=3)[0].reason


def test_a_fork_whose_model_has_no_price_has_no_cost(server):
    runreel.init()
    reply = completion().body.replace(b"gpt-4o-mini", b"home-made")
    server.answer = lambda path, body: Response(reply)
    client = openai.OpenAI(base_url=server.url, api_key="key")

    def handle(text="old"):
        client.chat.completions.create(model="home-made", messages=[{"content": text}])

    run = record(runreel.agent(handle))
    (result,) = runreel.fork(run.run_id, lambda: handle("new"), max_calls=1)
    assert (result.error, result.cost_usd, len(server.requests)) == (None, None, 2)


def test_time_goes_on_from_the_recording_at_its_real_pace(server):
    runreel.init()
    server.answer = lambda path, body: time.sleep(0.3) or completion()

    async def handle(text="old"):
        client = openai.AsyncOpenAI(base_url=server.url, api_key="key")
        began = time.monotonic()
        await asyncio.sleep(0.2)
        async with asyncio.timeout(20):
            asks = [
                client.chat.completions.create(
                    model="gpt-4o-mini", messages=[{"content": text + n}]
                )
                for n in "12"
            ]
            await asyncio.gather(*asks)
        return time.monotonic() - began

    run = record(lambda: asyncio.run(runreel.agent(handle)()))
    (result,) = runreel.fork(run.run_id, lambda: handle("new"))
    assert (result.divergence, result.error, len(server.requests)) == (None, None, 4)
    assert result.output >= 0.5
    assert runreel.replay(result.fork_run_id, lambda: handle("new")).verdict == "reproduced"


def test_a_nested_agent_forks_with_its_caller(shop, server):
    def team(text):
        helper = runreel.agent(lambda: shop.ask(text), name="helper")
        return lambda: [shop.find("A-1"), helper()]

    run = record(runreel.agent(team("old")))
    (result,) = runreel.fork(run.run_id, team("new"))
    assert (result.verdict, result.output[1]) == ("changed", "NEW")
    assert runreel.replay(result.fork_run_id, team("new")).verdict == "reproduced"
    assert sql("select count(*), count(parent_run_id) from runs where forked_from is not null") == [
        (2, 1)
    ]


def test_the_command_takes_an_edit_and_refuses_a_bad_one():
    source = """
        import runreel
        find = runreel.tool(lambda: {}, name="find")
        handle = runreel.agent(lambda: find()["price"])
        if __name__ == "__main__": handle()
    """
    spawn(*script("edited_shop.py", source))
    ask = "replay", "--where", "failed", "--agent", "edited_shop:handle", "--set-result"
    done = cli(*ask, '1={"price": 9}')
    assert (done.status, "output: 9" in done.out, "fork: " in done.out) == (0, True, True)
    assert "not JSON" in cli(*ask, "1={").err


def test_a_failed_run_that_ends_well_only_when_asked_again_is_not_fixed(server):
    source = f"""
        import openai, runreel
        runreel.init(service="quiz")
        client = openai.OpenAI(base_url="{server.url}", api_key="key")
        def ask(text):
            asked = [{{"content": text}}]
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=asked)
            return reply.choices[0].message.content
        handle = runreel.agent(lambda: ask("2 + 2?"), name="handle")
        def polite(): return ask("Be polite. 2 + 2?")
        def is_right(output): return "4" in output
    """
    script("quiz.py", source)
    quiz = references.load("quiz:handle")
    server.queue += [completion("5"), completion("4"), *[completion("It is 4.")] * 3]
    wrong, right = record(quiz), record(quiz)
    runreel.label(wrong.run_id, "success", False)
    assert runreel.flush()

    ask = "replay", "--agent", "quiz:polite", "--fork", "--workers", 0, "--json"
    lucky = cli(*ask, wrong.run_id, "--check", "quiz:is_right")
    assert [(row["verdict"], row["failed"]) for row in lucky.rows] == [("changed", False)]
    assert (lucky.status, "`runreel prove`" in lucky.err) == (1, True)

    reworded = cli(*ask, right.run_id, "--check", "quiz:is_right")
    assert (reworded.status, reworded.rows[0]["verdict"]) == (0, "reproduced")
    assert cli(*ask, right.run_id).rows[0]["verdict"] == "changed"


def test_a_fork_says_which_of_the_outermost_steps_it_left_the_recording_at(shop):
    def team(inner, last):
        helper = runreel.agent(lambda: [shop.ask("first"), shop.ask(inner)], name="helper")
        return lambda: [shop.find("A-1"), helper(), shop.ask(last)]

    run = record(runreel.agent(team("old", "old")))
    lives = [
        runreel.fork(run.run_id, agent)[0].live
        for agent in (
            team("new", "old"),
            team("old", "new"),
            lambda: [team("old", "old")(), shop.ask("more")],
        )
    ]
    assert [(each.from_step, each.resampled) for each in lives[:2]] == [(2, True), (3, True)]
    assert (lives[2].from_step, lives[2].resampled) == (4, False)


@pytest.mark.parametrize(
    ("statuses", "refusal"),
    [
        ([429, 200], None),
        ([400], None),
        ([429, 429], Refusal("HTTP 429", True, 0.001)),
        ([401], Refusal("HTTP 401", False, 0.001)),
    ],
)
def test_a_fork_names_a_model_call_that_never_got_through(statuses, refusal, server):
    runreel.init()
    client = openai.OpenAI(base_url=server.url, api_key="key", max_retries=1)

    def handle(text="old"):
        client.chat.completions.create(model="gpt-4o-mini", messages=[{"content": text}])

    run = record(runreel.agent(handle))
    headers = {"content-type": "application/json", "retry-after": "0.001"}
    server.queue += [completion(status=status, headers=headers) for status in statuses]
    (result,) = runreel.fork(run.run_id, lambda: handle("new"))
    assert (result.live.refusal, list(server.queue)) == (refusal, [])
