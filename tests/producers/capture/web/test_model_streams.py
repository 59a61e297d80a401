import asyncio
import itertools

import anthropic
import openai
import pytest

import runreel
from tests.kit.model_server import events, streamed
from tests.kit.web import last_run, note

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}


def claude_says(*words):
    usage = {"input_tokens": 11, "output_tokens": 0}
    message = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
    block = {"index": 0, "content_block": {"type": "text", "text": ""}}
    deltas = [{"index": 0, "delta": {"type": "text_delta", "text": word}} for word in words]
    end = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": len(words)}}
    bodies = [
        {"type": "message_start", "message": message | {"model": "m"}},
        {"type": "content_block_start", **block},
        *({"type": "content_block_delta", **each} for each in deltas),
        {"type": "message_delta", **end},
        {"type": "message_stop"},
    ]
    return events(bodies, done=False, named=True)


@pytest.fixture(autouse=True)
def shop(server):
    runreel.init(service="shop")
    server.answer = lambda path, _: (claude_says if "messages" in path else streamed)("a", "b")


def agent_for(kind, server):
    client = kind(base_url=server.url, api_key="sk-planted")
    create = client.chat.completions.create if hasattr(client, "chat") else client.messages.create

    def answer():
        note()
        return create(**ASK, stream=True)

    async def answer_async():
        return await answer()

    return runreel.agent(answer_async if "Async" in kind.__name__ else answer)


def read(agent, most):
    """Read so many events, or all, and close the stream. Gives it."""

    async def read_async():
        async with await agent() as stream:
            for _ in range(99 if most is None else most):
                await anext(stream, None)
        return stream

    if asyncio.iscoroutinefunction(agent):
        return asyncio.run(read_async())
    with agent() as stream:
        list(itertools.islice(stream, most))
    return stream


@pytest.mark.parametrize(
    "kind",
    [
        openai.OpenAI,
        anthropic.AsyncAnthropic,
        pytest.param(openai.AsyncOpenAI, marks=pytest.mark.long),
        pytest.param(anthropic.Anthropic, marks=pytest.mark.long),
    ],
)
def test_a_returned_stream_has_its_text_and_tokens_and_replays_as_far_as_it_was_read(kind, server):
    runs, kept = [], []
    for most in (None, 1, 0):
        kept.append(read(agent_for(kind, server), most))
        runs.append(last_run())
    assert {type(each).__name__ for each in kept} <= {"Stream", "AsyncStream"}
    assert all(each.response.is_closed for each in kept)
    whole, (step,) = runs[0], runs[0].steps
    usage = step.reading.usage
    assert ("".join(whole.output), usage.input_tokens, usage.output_tokens) == ("ab", 11, 2)
    assert [len(run.output) for run in runs[1:]] == [1, 0]
    agent = agent_for(kind, server)
    server.stop()
    for run in runs:
        result = runreel.replay(run, agent)
        assert (run.failed, result.verdict, result.output) == (False, "reproduced", run.output)


def test_a_stream_or_a_generator_that_is_dropped_unread_ends_its_run(server):
    def generating():
        note()
        return (word for word in "ab")

    for agent in (agent_for(openai.OpenAI, server), runreel.agent(generating)):
        agent()
        run = last_run()
        assert (run.ended.ending, run.output, run.failed) == ("cut_short", [], False)
        assert runreel.replay(run, agent).verdict == "reproduced"


def test_an_outer_agent_may_pass_on_the_stream_of_an_inner_one(server):
    inner = agent_for(openai.OpenAI, server)

    @runreel.agent
    def outer():
        stream = inner()
        note()
        return stream

    for most in (None, 1):
        read(outer, most)
        assert runreel.replay(last_run(), outer).verdict == "reproduced"


def test_without_that_capture_the_run_ends_as_the_function_returns(server):
    runreel.init(service="shop", skip_capture=["streams"])
    stream = agent_for(openai.OpenAI, server)()
    assert "a Stream cannot be encoded" in last_run().unreplayable
    assert len(list(stream)) == 3
