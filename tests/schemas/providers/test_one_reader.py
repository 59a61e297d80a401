"""A conversation reads the same whether it was captured, sent as spans or imported."""

import json
import sys
from pathlib import Path

import pytest

import runreel
from runreel.producers import importers
from runreel.schemas import codec
from runreel.schemas.providers.formats import PROVIDERS
from runreel.settings import Settings
from runreel.stream import derive
from runreel.stream.trajectories.readings import read_steps
from runreel.warehouse.exports import chat, otlp
from tests.kit import spans
from tests.kit.commands import spawn
from tests.kit.model_server import Response
from tests.kit.runs import record
from tests.schemas.providers import conversations, made_up
from tests.schemas.providers.conversations import ANSWER, CITY, QUESTION, RESULT, SCHEMA, SYSTEM


def captured(talk, server):
    server.queue.extend(Response(json.dumps(reply).encode()) for reply in talk.replies)
    runreel.init()
    return record(runreel.agent(lambda: [talk.send(server.url, r) and 0 for r in talk.requests()]))


def as_spans(talk, prompt=lambda request: {"input.value": json.dumps(request)}):
    head = {"openinference.span.kind": "LLM", "llm.model_name": talk.model}
    calls = [
        spans.span(number, 1, head | prompt(request) | {"output.value": json.dumps(reply)})
        for number, request, reply in zip((2, 3), talk.requests(), talk.replies, strict=True)
    ]
    return spans.run_of(spans.span(1, attributes=spans.AGENT, during=(1, 9)), *calls)


def imported(*records):
    Path("runs.jsonl").write_text("\n".join(map(json.dumps, records)))
    [batch] = importers.read("runs.jsonl", Settings())
    stored = [codec.decode_event(codec.encode_event(event)) for event in batch.events]
    return derive.trajectory(batch.run_id, stored)


def as_trace(talk):
    head = {
        "run_type": "llm",
        "trace_id": "t",
        "extra": {"metadata": {"ls_model_name": talk.model}},
    }
    pairs = zip("12", talk.requests(), talk.replies, strict=True)
    return imported(*(head | {"id": i, "inputs": asked, "outputs": got} for i, asked, got in pairs))


def said(run):
    """The whole conversation with its tools, and what each call answered and used."""
    [example] = chat.examples(run)
    calls = [each for each in read_steps(run, {"delphi.input": "2"}) if each.model]
    return example, [(c.model, c.answer, c.tool_calls, c.finish_reason, c.usage) for c in calls]


def check_every_path(talk, server):
    run = captured(talk, server)
    example, calls = expected = said(run)
    system, question, asking, result, answer = example["messages"]
    assert [each["content"] for each in (system, question, answer)] == [SYSTEM, QUESTION, ANSWER]
    [call] = asking["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == (
        "weather",
        CITY,
    )
    assert result["tool_call_id"] == call["id"] and RESULT in result["content"]
    assert example["tools"] == [{"type": "function", "function": conversations.FUNCTION}]
    assert [(call[-1].input_tokens, call[-1].output_tokens) for call in calls] == [(1000, 50)] * 2
    assert not run.flags
    assert any("weather" in str(crossing) for crossing in run.uncaptured)

    assert said(as_spans(talk)) == expected
    assert said(imported(talk.transcript())) == expected
    assert said(as_trace(talk)) == expected
    exported = derive.trajectory(run.run_id, spans.events_of(otlp.exported(run)))
    assert [c.usage for c in read_steps(exported) if c.model] == [c.usage for c in read_steps(run)]
    return calls[0][-1]


@pytest.mark.parametrize("name", conversations.ALL)
def test_each_format_gives_the_same_messages_and_usage_on_every_path(name, server):
    usage = check_every_path(conversations.ALL[name](), server)
    if name == "ollama":  # which has the name of a model that Mistral sells
        assert usage.cost_usd is None
    else:
        assert usage.cache_read_tokens == 600 and usage.cost_usd > 0


def test_a_provider_that_is_one_file_and_one_line_is_read_on_every_path(server):
    call = {"speaker": "machine", "says": [{"use": "weather", "on": CITY}]}
    head = {"oracle": "delphi", "because": "done", "meter": {"heard": 1000, "spoken": 50}}
    talk = conversations.Conversation(
        "delphi",
        {"skills": [{"skill": "weather", "takes": SCHEMA}]},
        "dialogue",
        [
            {"speaker": "rules", "says": SYSTEM},
            {"speaker": "person", "says": QUESTION},
            call,
            {"speaker": "person", "says": [{"used": "weather", "gave": RESULT}]},
        ],
        [head | {"prophecy": each} for each in (call, {"speaker": "machine", "says": ANSWER})],
        conversations.post("/consult"),
    )
    PROVIDERS.append(made_up.Oracle())
    try:
        assert check_every_path(talk, server).cost_usd == pytest.approx(1050 * 2 / 1e6)
    finally:
        PROVIDERS.pop()


@pytest.mark.parametrize("name", ["anthropic", "bedrock", "gemini"])
@pytest.mark.parametrize("convention", ["listed", "numbered"])
def test_a_spans_messages_may_be_in_a_providers_shape(name, convention):
    talk = conversations.ALL[name]()

    def prompt(request):
        given = request[talk.key]
        if convention == "listed":
            return {"gen_ai.input.messages": json.dumps(given)}
        contents = [each.get("content") or each["parts"] for each in given]
        texts = [each if isinstance(each, str) else json.dumps(each) for each in contents]
        roles = {f"gen_ai.prompt.{n}.role": each["role"] for n, each in enumerate(given)}
        return roles | {f"gen_ai.prompt.{n}.content": text for n, text in enumerate(texts)}

    whole = said(imported(talk.transcript()))[0]["messages"]
    assert said(as_spans(talk, prompt))[0]["messages"] == whole[1:]


@pytest.mark.parametrize("role", [{"role": "assistant"}, {"type": "ai"}])
def test_langchain_may_keep_a_replys_calls_among_its_additional_arguments(role):
    calls = [{"id": "c", "function": {"name": "weather", "arguments": "{}"}}]
    output = role | {"content": "", "additional_kwargs": {"tool_calls": calls}}
    run = imported({"id": "1", "run_type": "llm", "inputs": {"input": "Hi"}, "outputs": output})
    assert [call.name for call in run.steps[0].reading.tool_calls] == ["weather"]


@pytest.mark.parametrize("name", conversations.ALL)
def test_a_file_may_keep_its_counts_as_text(name):
    whole = conversations.ALL[name]().transcript()
    as_text = json.loads(json.dumps(whole), parse_int=str)
    counts = [(u.input_tokens, u.output_tokens) for *_, u in said(imported(as_text))[1]]
    assert counts == [(1000, 50)] * 2


def test_the_sdk_reads_replies_without_any_package_from_an_extra():
    program = """if True:
        import sys
        import runreel.producers.crossings.tool_results, runreel.schemas.providers.prices
        print(sorted({"genai_prices", "orjson", "pydantic", "jsonschema_rs"} & set(sys.modules)))
    """
    assert spawn(sys.executable, "-c", program).out == "[]\n"
