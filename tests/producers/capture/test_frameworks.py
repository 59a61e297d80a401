"""Frameworks as teams use them, beyond the one agent each in tests/matrix."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import openai
import pydantic
import pytest
import tenacity

import runreel
from tests.kit.model_server import Response, completion
from tests.kit.runs import latest, record
from tests.matrix import providers, world


def calling(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return completion(None, [{"id": name, "type": "function", "function": function}])


@pytest.mark.parametrize("how", ["as_tool", "handoff"])
def test_an_edit_to_a_sub_agents_prompt_diverges(how, server):
    import agents

    runreel.init()
    asks = calling("helper", input="Hi") if how == "as_tool" else calling("transfer_to_helper")
    server.queue.append(asks)

    async def handle(instructions="Be kind."):
        client = openai.AsyncOpenAI(base_url=server.url, api_key="key")
        model = agents.OpenAIChatCompletionsModel("gpt-4o-mini", client)
        helper = agents.Agent(name="helper", instructions=instructions, model=model)
        link = (
            {"tools": [helper.as_tool("helper", "")]}
            if how == "as_tool"
            else {"handoffs": [helper]}
        )
        result = await agents.Runner.run(agents.Agent(name="lead", model=model, **link), "Hi")
        return result.final_output, result.context_wrapper.usage.total_tokens

    asyncio.run(runreel.agent(handle)())
    run = latest()
    assert runreel.replay(run, handle).verdict == "reproduced"
    assert "Be rude." in str(runreel.replay(run, lambda: handle("Be rude.")).divergence)


def test_a_langchain_tools_injected_user_is_part_of_the_call():
    from langchain_core.tools import InjectedToolArg, tool

    @tool
    def refund(user: Annotated[str, InjectedToolArg], amount: int):
        """Refund."""
        return user

    runreel.init()
    run = record(runreel.agent(lambda: refund.invoke({"user": "ada", "amount": 1})))
    assert runreel.replay(run, lambda: refund.invoke({"user": "ada", "amount": 1})).passed
    assert runreel.replay(run, lambda: refund.invoke({"user": "bob", "amount": 1})).divergence


def test_a_decorated_tool_inside_a_frameworks_is_one_step(server):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    server.answer = providers.answer
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=server.url, api_key="key"))
    agent = Agent(model, tools=[runreel.tool(world.weather)])
    runreel.init()
    handle = runreel.agent(lambda: asyncio.run(agent.run("Hi")).output)
    run = record(handle)
    assert [step.kind for step in run.steps] == ["model", "tool", "tool", "model"]
    assert runreel.replay(run, handle).verdict == "reproduced"


class Forecast(pydantic.BaseModel):
    degrees: int


def test_structured_output_under_a_semaphore_with_jittered_retries_replays(server):
    client = openai.AsyncOpenAI(base_url=server.url, api_key="key", max_retries=0)
    server.queue.extend([Response(b"{}", 500)] * 3)
    server.answer = lambda path, body: completion(json.dumps({"degrees": time.time_ns() % 999}))
    runreel.init()

    @tenacity.retry(wait=tenacity.wait_random(0, 0.02), stop=tenacity.stop_after_delay(30))
    async def ask(gate):
        async with gate:
            messages = [{"role": "user", "content": "The same question."}]
            reply = await client.chat.completions.parse(
                model="m", messages=messages, response_format=Forecast
            )
            return reply.choices[0].message.parsed

    @runreel.agent
    async def handle():
        gate = asyncio.Semaphore(2)
        return await asyncio.gather(*(ask(gate) for _ in range(6)))

    expected = asyncio.run(handle())
    result = runreel.replay(latest(), handle)
    assert (result.verdict, result.output) == ("reproduced", expected)


def test_a_futures_callback_is_part_of_the_run():
    note = runreel.tool(lambda: "noted", name="note")

    @runreel.agent
    def handle():
        done = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(time.sleep, 0.05).add_done_callback(lambda _: note() and done.set())
        return done.is_set()

    run = record(handle)
    assert (len(run.steps), runreel.replay(run, handle).verdict) == (1, "reproduced")
