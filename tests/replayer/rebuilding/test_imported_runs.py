"""Imported transcripts and traces drive an agent, whichever provider they came from."""

import asyncio
import json
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

import anthropic
import httpx
import openai
import pydantic
import pytest

import runreel
from runreel import settings
from runreel.examples import airline, chat
from runreel.producers import importers
from runreel.replayer.rebuilding import gist
from runreel.replayer.rebuilding.script import obstacle
from runreel.stream import derive
from tests.kit.commands import cli, sql

NOWHERE = {"base_url": "http://127.0.0.1", "api_key": "none", "max_retries": 0}


def asks(*calls, content=None):
    listed = [
        {"id": id, "type": "function", "function": {"name": "find", "arguments": json.dumps(args)}}
        for id, args in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed}


MESSAGES = [
    {"role": "system", "content": "Help."},
    {"role": "user", "content": "Where are A and B?"},
    asks(("a", {"order": "A"}), ("b", {"order": "B"}), content="I will look."),
    {"role": "tool", "tool_call_id": "b", "content": '{"days":5}'},
    {"role": "tool", "tool_call_id": "a", "content": '{"days":2}'},
    {"role": "assistant", "content": "In 2 and 5 days."},
]
GEMINI = {
    "systemInstruction": {"parts": [{"text": "Help."}]},
    "contents": [
        {"role": "user", "parts": [{"text": "Where are A and B?"}]},
        {
            "role": "model",
            "parts": [{"functionCall": {"name": "find", "args": {"order": o}}} for o in "AB"],
        },
        {
            "role": "user",
            "parts": [
                {"functionResponse": {"name": "find", "response": {"days": d}}} for d in (2, 5)
            ],
        },
        {"role": "model", "parts": [{"text": "In 2 and 5 days."}]},
    ],
}


def read(path, most=None):
    configured = settings.load()
    batches = islice(importers.read(str(path), configured), most)
    return [derive.judged(each.run_id, each.events, configured) for each in batches]


def imported(record):
    Path("trace.json").write_text(json.dumps(record))
    (run,) = read("trace.json")
    return run


def spans(*attributes, error=None):
    """A trace with one span for each table of attributes, under a root."""

    def span(number, table):
        listed = [
            {"key": key, "value": {"stringValue": v if isinstance(v, str) else json.dumps(v)}}
            for key, v in table.items()
            if key != "error"
        ]
        return {
            "traceId": "ab" * 16,
            "spanId": f"{number + 1:016x}",
            "parentSpanId": f"{1:016x}" if number else "",
            "name": "span",
            "startTimeUnixNano": str((1_800_000_000 + number) * 10**9),
            "endTimeUnixNano": str((1_800_000_000 + (number or 9)) * 10**9 + 1000),
            "attributes": listed,
            "status": {"code": 2, "message": table["error"]} if table.get("error") else {},
        }

    every = [span(*each) for each in enumerate([{"error": error}, *attributes])]
    return imported({"resourceSpans": [{"scopeSpans": [{"spans": every}]}]})


def model_span(prompt, reply, **more):
    said = {"gen_ai.input.messages": prompt, "gen_ai.output.messages": reply and [reply]}
    return {"gen_ai.operation.name": "chat", **{k: v for k, v in said.items() if v}, **more}


def tool_span(**more):
    named = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
    return named | {"gen_ai.tool.call.arguments": {"order": "A"}, **more}


@runreel.tool
def find(order, limit=10):
    raise SystemExit("a tool was executed")


@cache
def client(kind):
    return kind(**NOWHERE)


def with_openai(question, system="Help.", stream=False, tool=find):
    completions = client(openai.OpenAI).chat.completions
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    while True:
        if stream:
            usage = {"include_usage": True}
            with completions.stream(model="m", messages=messages, stream_options=usage) as events:
                reply = events.get_final_completion().choices[0].message
        else:
            reply = completions.create(model="m", messages=messages).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump())
        for call in reply.tool_calls:
            use = tool[call.function.name] if isinstance(tool, dict) else tool
            result = json.dumps(use(**json.loads(call.function.arguments)))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def with_anthropic(question, system="Help.", stream=False, tool=find):
    messages = [{"role": "user", "content": question}]
    request = {"model": "m", "max_tokens": 9, "system": system, "messages": messages}
    while True:
        if stream:
            with client(anthropic.Anthropic).messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client(anthropic.Anthropic).messages.create(**request)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        results = []
        for call in (block for block in reply.content if block.type == "tool_use"):
            use = tool[call.name] if isinstance(tool, dict) else tool
            result = str(use(**call.input))
            results.append({"type": "tool_result", "tool_use_id": call.id, "content": result})
        messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("agent", [with_openai, with_anthropic])
@pytest.mark.parametrize("record", [MESSAGES, GEMINI], ids=["openai", "gemini"])
def test_a_transcript_drives_either_client_whoever_wrote_it(record, agent, stream):
    record = {"messages": record} if record is MESSAGES else record
    result = runreel.replay(imported(record), partial(agent, stream=stream))
    assert (result.verdict, result.output) == ("reproduced", "In 2 and 5 days.")
    assert result.rebuilt and not result.assumed


def test_an_async_agent_with_a_nested_one_takes_the_messages():
    @runreel.agent
    async def inner(messages):
        async with openai.AsyncOpenAI(**NOWHERE) as model:
            reply = await model.chat.completions.create(model="m", messages=messages)
        return reply.choices[0].message.content

    @runreel.agent
    async def outer(messages):
        await asyncio.sleep(60)
        return (await inner(messages)).upper()

    result = runreel.replay(imported({"messages": [*MESSAGES[:2], MESSAGES[-1]]}), outer)
    assert (result.verdict, result.output) == ("reproduced", "IN 2 AND 5 DAYS.")


@pytest.mark.parametrize(
    ("tool", "diff"),
    [
        (lambda order: find(order.lower()), ('- order: "A"', '+ order: "a"')),
        (lambda order: find(order, limit=3), ("+ limit: 3",)),
        (lambda order: find(order) | {"late": True}, ("+ conversation[2].result.late: true",)),
        (lambda order: runreel.tool(name="cancel")(dict)(), ("- tool find", "+ tool cancel")),
    ],
)
def test_another_argument_result_or_tool_diverges(tool, diff):
    run = imported({"messages": [*MESSAGES[:3], MESSAGES[4], MESSAGES[3], MESSAGES[5]]})
    result = runreel.replay(run, partial(with_openai, tool=tool))
    assert (result.verdict, result.divergence.diff[: len(diff)]) == ("diverged", diff)


def test_results_that_are_given_to_the_wrong_calls_are_another_conversation():
    swapped = [
        *MESSAGES[:3],
        MESSAGES[3] | {"tool_call_id": "a"},
        MESSAGES[4] | {"tool_call_id": "b"},
    ]
    assert gist.of(swapped) != gist.of(MESSAGES[:5])


def test_an_id_that_fits_no_call_is_overlooked_in_a_trace_and_not_in_the_agents_prompt():
    whole = [*MESSAGES[:2], asks(("a", {"order": "A"})), MESSAGES[4]]
    broken = [*whole[:3], whole[3] | {"tool_call_id": "other"}]
    assert gist.of(broken, is_traced=True) == gist.of(whole)
    assert gist.of(broken).turns[-1] == {"result of no call": '{"days":2}'}


def test_the_system_prompt_counts_if_the_trace_has_one():
    def edited(question):
        return with_openai(question, "Help more.")

    run = imported({"messages": MESSAGES})
    assert runreel.replay(run, edited).divergence.diff[1] == '+ system: "Help more."'
    assert runreel.replay(run, edited, tolerate="system").assumed == (
        "system changed at steps 2, 5",
    )
    result = runreel.replay(imported({"messages": MESSAGES[1:]}), edited)
    assert result.passed and result.assumed == ("system is not in the trace at steps 2, 5",)


class Model(pydantic.BaseModel):
    days: int


@dataclass
class Plain:
    days: int


@pytest.mark.parametrize(
    ("kind", "plain"), [(Model, Model.model_dump), (Plain, vars), (str, json.loads), (dict, dict)]
)
def test_a_result_has_the_type_that_the_tool_declares(kind, plain):
    @runreel.tool(name="find")
    def typed(order) -> kind: ...

    agent = partial(with_openai, tool=lambda order: plain(typed(order)))
    assert runreel.replay(imported({"messages": MESSAGES}), agent).verdict == "reproduced"


def test_redacted_text_still_matches(monkeypatch):
    monkeypatch.setenv("RUNREEL_REDACT", "A and B")
    run = imported({"messages": MESSAGES})
    assert runreel.replay(run, lambda: with_openai("Where are A and B?")).verdict == "reproduced"


def test_tools_with_no_span_are_answered_from_the_next_prompt():
    run = spans(model_span(MESSAGES[:2], MESSAGES[2]), model_span(MESSAGES[:5], MESSAGES[5]))
    result = runreel.replay(run, with_anthropic)
    assert (result.verdict, result.output) == ("reproduced", "In 2 and 5 days.")


def test_a_traced_crash_is_reproduced_and_its_fix_needs_a_baseline():
    def forgiving(order):
        try:
            return find(order)
        except KeyError:
            return {}

    first = model_span(MESSAGES[:2], asks(("a", {"order": "A"})))
    run = spans(first, tool_span(error="KeyError: 'days'"), error="KeyError: 'days'")
    crashed = runreel.replay(run, with_openai)
    assert (crashed.verdict, crashed.failed) == ("reproduced", True)
    assert crashed.exception.args == ("days",)
    fixed = partial(with_openai, tool=forgiving)
    assert "does not show that this agent ever failed" in runreel.replay(run, fixed).reason
    assert runreel.replay(run, fixed, baseline=with_openai).verdict == "cleared"


FIRST = model_span(MESSAGES[:2], asks(("a", {"order": "A"})))
UNWRITTEN = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "find"}}]}


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ([tool_span()], "holds no model call that was answered"),
        ([model_span(None, MESSAGES[5])], "lacks the prompt of step 2"),
        ([model_span(MESSAGES[:2], None)], "lacks the reply of step 2"),
        ([FIRST, model_span(MESSAGES[4:5], MESSAGES[5])], "lacks some messages in the prompt"),
        ([model_span(MESSAGES[:2], UNWRITTEN)], "lacks the arguments of a tool call"),
        ([FIRST, tool_span()], "of step 3 (tool find) the trace holds no result"),
        ([FIRST, tool_span(error="ShopError: no")], "its error only as text (ShopError: no)"),
    ],
)
def test_a_trace_that_lacks_something_says_what(attributes, reason):
    result = runreel.replay(spans(*attributes), with_openai)
    assert result.verdict == "unreplayable" and reason in result.reason


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        (lambda question, user: 0, "no value for the agent's parameter user"),
        (lambda question: runreel.value("today", str), "has no value today"),
        (lambda: httpx.get("http://127.0.0.1/rates"), "not hold the call GET 127.0.0.1/rates"),
        (lambda: client(openai.OpenAI).responses.create(model="m"), "answers only OpenAI's Chat"),
        (with_openai, "the user speaks again at step 6"),
    ],
)
def test_an_agent_that_needs_more_than_a_trace_holds_is_told_so(agent, reason):
    more = [{"role": "user", "content": "Thanks."}, {"role": "assistant", "content": "Bye."}]
    result = runreel.replay(imported({"messages": [*MESSAGES, *more]}), agent)
    assert result.verdict == "unreplayable" and reason in result.reason


@pytest.mark.long
def test_commands_replay_imported_runs_and_say_that_they_are_rebuilt():
    rows = [{"messages": MESSAGES, "success": good} for good in (True, False)]
    Path("runs.json").write_text(json.dumps(rows))
    assert "rebuilt" in cli("import", "runs.json").err
    agent = ["--agent", f"{__file__}:with_openai", "--workers", "0"]
    done = cli("replay", "--where", "failed", "--good", "5", *agent)
    assert done.status == 1 and done.out.count("rebuilt: from an imported run") == 2
    assert sql("select verdict, failed, rebuilt from replays order by 2") == [
        ("reproduced", False, True),
        ("reproduced", True, True),
    ]
    assert "2 runs had answers rebuilt" in cli("verify", *agent).err
    assert "skip" not in cli("export", "--where", "not failed", "--to", "out").err
    assert cli("replay", "--from", "out", *agent).status == 0


@pytest.mark.parametrize("count", [10, pytest.param(100, marks=pytest.mark.long)])
def test_tau_bench_runs_replay_and_a_changed_argument_diverges(tau_bench, monkeypatch, count):
    runs = read(tau_bench, count)
    results = [runreel.replay(run, airline.converse) for run in runs]
    assert [(each.verdict, each.unused) for each in results] == [("reproduced", ())] * count
    rewards = [each["reward"] for each in json.loads(tau_bench.read_text())[:count]]
    assert [each.failed for each in results] == [reward == 0 for reward in rewards]

    def careless(call, tools, use=chat.use_tool):
        return use(call | {"function": call["function"] | {"arguments": '{"user_id":"x"}'}}, tools)

    monkeypatch.setattr(chat, "use_tool", careless)
    stop = runreel.replay(runs[0], airline.converse).divergence
    assert stop.call == "tool get_user_details"
    assert stop.diff == ('- user_id: "mia_li_3668"', '+ user_id: "x"')


class AnyTool(dict):
    def __missing__(self, name):
        def tool(**arguments) -> str: ...

        return runreel.tool(name=name)(tool)


@pytest.mark.parametrize("agent", [with_openai, with_anthropic])
@pytest.mark.parametrize(
    "name",
    [
        "agentevals/jaeger.json",
        "agentevals/tempo.json",
        "langsmith-sdk/openai-batch.json",
        "langsmith-skills/sql-agent.jsonl",
        "strands-evals/openllmetry-spans.json",
        "strands-evals/pydantic-ai-spans.json",
    ],
)
def test_real_traces_replay_through_a_plain_loop(shared_data, name, agent):
    (run,) = read(shared_data / name)
    result = runreel.replay(run, partial(agent, tool=AnyTool(), stream=True))
    last = [step for step in run.steps if step.kind == "model"][-1]
    assert (result.verdict, result.output) == ("reproduced", last.reading.answer), result


def test_an_agent_that_a_tool_runs_may_also_run_in_replay(shared_data):
    (run,) = read(shared_data / "strands-evals/openllmetry-spans.json")
    tools = AnyTool()
    for name in ("ask_research_specialist", "ask_math_specialist"):
        tools[name] = lambda query: with_openai(query, tool=tools)
    result = runreel.replay(run, partial(with_openai, tool=tools), tolerate="system")
    assert result.verdict == "reproduced"
    assert result.assumed == ("system changed at steps 6, 8, 12, 14, 16",)


def test_a_real_trace_that_kept_only_the_newest_message_is_refused(shared_data):
    (run,) = read(shared_data / "langfuse/microsoft-agent.json")
    assert "lacks some messages in the prompt of step 3" in obstacle(run)
