import json
import random
from collections import Counter, defaultdict

import pytest

from runreel.producers.delivery.packing import Packer
from runreel.producers.ids import new_run_id
from runreel.producers.otlp import conversion, files, from_json
from runreel.producers.otlp.span import BadSpan
from runreel.producers.sdk import links
from runreel.schemas import codec
from runreel.schemas.events import REDACTED, Error, Silence
from runreel.schemas.messages import Assembled
from runreel.settings import Settings
from runreel.sinks import merge, rows
from runreel.stream import derive
from runreel.warehouse.exports.otlp import exported
from tests.kit import runs
from tests.kit.spans import (
    AGENT,
    TRACE,
    as_protobuf,
    chat,
    events_of,
    pairs,
    raised,
    request,
    run_of,
    span,
    tokens,
    tool,
)

REAL = {
    "agentevals/tempo.json": (86, 1, 4648, 129, {"tool_calls": 1, "stop": 1}),
    "agent-prism/smolagents.json": (8, 0, 17952, 7122, {"stop": 4, "tool_calls": 2}),
    "strands-evals/openllmetry-spans.json": (17, 5, 1870, 253, {"tool_call": 5, "stop": 3}),
    "strands-evals/pydantic-ai-spans.json": (4, 1, 1251, 78, {"tool_call": 1, "stop": 1}),
}


def row(run):
    return rows.to_rows(run)[0]


def kinds(run):
    return [step.kind for step in run.steps]


def read(*records):
    found = defaultdict(list)
    for record in records:
        assert files.recognises(record)
        for run_id, events in files.events(record):
            found[run_id] += events
    ((run_id, events),) = found.items()
    return derive.flagged(derive.trajectory(run_id, events), Settings())


def real(path):
    document = json.loads(path.read_text())
    return read(*(document if isinstance(document, list) else [document]))


@pytest.mark.parametrize("name", REAL)
def test_real_traces_have_their_calls_and_tokens_and_survive_an_export(shared_data, name):
    run = real(shared_data / name)
    summary, steps = rows.to_rows(run)
    finishes = Counter(step["finish_reason"] for step in steps if step["kind"] == "model")
    totals = summary["input_tokens"], summary["output_tokens"]
    assert (len(steps), kinds(run).count("tool"), *totals, finishes) == REAL[name]
    assert (run.status, run.failed) == ("ok", False)
    assert run.input and run.output and "can be read" in run.unreplayable

    export = json.loads(json.dumps(exported(run), allow_nan=False))
    assert as_protobuf(export)
    again = read(export)
    assert [(s.kind, s.attributes, s.reading) for s in again.steps] == [
        (s.kind, s.attributes, s.reading) for s in run.steps
    ]
    assert row(again) | {"events": 0} == summary | {"events": 0}


def test_cached_and_reasoning_tokens_are_read(shared_data):
    summary = row(real(shared_data / "agent-prism/smolagents.json"))
    assert (summary["cache_read_tokens"], summary["reasoning_tokens"]) == (5504, 4352)


def test_the_rows_are_the_same_in_any_order_of_batches_and_with_repeats():
    exports = [
        request(span(1, name="POST /ask", during=(0, 20)), service="front"),
        request(span(2, 1, AGENT | tokens(30), during=(1, 19), **raised("KeyError", "'days'"))),
        request(span(3, 2, chat(10), during=(3, 6))),
        request(span(4, 3, chat(10), during=(3, 5))),
        request(span(7, 2, tool())),
        request(span(8, 2, chat(20))),
    ]

    def stored(order):
        tables = {table: {} for table in merge.COMMIT_ORDER}
        for export in order:
            piece = derive.judged(TRACE, [*events_of(export), Silence()], Settings()).as_message()
            for table, change in merge.merge([piece], tables, Settings()).items():
                kept = [] if change.replace else tables[table].get(TRACE, [])
                tables[table][TRACE] = [*kept, *change.append]
        return tables["runs"][TRACE], sorted(tables["steps"][TRACE], key=lambda r: r["number"])

    (summary,), steps = expected = stored(exports)
    assert (summary["service"], summary["agent"], summary["input_tokens"]) == ("shop", "clerk", 30)
    assert (summary["flags"], summary["error"]) == (["exception"], "KeyError: 'days'")
    assert [step["kind"] for step in steps] == ["span", "span", "span", "model", "tool", "model"]
    for seed in range(30):
        assert stored(random.Random(seed).sample(exports * 2, 12)) == expected


@pytest.mark.parametrize(
    ("spans", "calls", "total"),
    [
        pytest.param([span(1, None, AGENT | tokens(30))], 0, 30, id="only the agent counts"),
        pytest.param(
            [span(1, None, AGENT | tokens(30)), span(3, 2, chat(10)), span(4, 2, chat(20))],
            *(2, 30),
            id="the span below the agent is lost",
        ),
        pytest.param(
            [span(1, None, chat(10), during=(1, 9)), span(3, 2, chat(10))],
            *(1, 10),
            id="the span below a wrapper is lost",
        ),
        pytest.param(
            [span(2, 1, chat(10), during=(1, 9)), span(3, 1, chat(10))],
            *(2, 20),
            id="two alike at once",
        ),
        pytest.param([span(1, None, chat(10)), span(2, 1, chat())], 1, 10, id="only the wrapper"),
        pytest.param(
            [span(1, None, chat(10)), span(2, 1, chat()), span(3, 1, chat(10))],
            *(2, 10),
            id="a retry",
        ),
        pytest.param(
            [span(1, None, chat(10)), span(2, 1, tool()), span(3, 2, chat(20))],
            *(2, 30),
            id="a tool calls a model",
        ),
        pytest.param([span(1, 2, chat(10)), span(2, 1), span(3, 3)], 1, 10, id="cycles"),
    ],
)
def test_each_call_and_its_tokens_count_once(spans, calls, total):
    run = run_of(*spans)
    assert (kinds(run).count("model"), row(run)["input_tokens"]) == (calls, total)
    assert len(run.steps) == len(spans)


def test_a_tool_that_two_layers_report_is_one_call():
    run = run_of(span(1, None, tool(result=None)), span(2, 1), span(3, 2, tool()))
    assert kinds(run) == ["tool", "span", "span"]
    assert (run.steps[0].arguments, run.steps[0].result) == ({"id": 1}, "found")


def test_a_very_deep_trace_is_read():
    run = run_of(*(span(n, n - 1) for n in range(1, 1500)), span(1500, 1499, chat(5)))
    assert row(run)["input_tokens"] == 5


def test_a_root_ends_the_run_and_without_one_silence_does():
    assert run_of(span(1), span(2, 1), silent=False).status == "ok"
    assert run_of(span(2, 1, flags=0x301), silent=False).flags == {}
    assert run_of(span(2, 1, flags=0x301), silent=False).status == "ok"
    assert run_of(span(2, 1), silent=False).status == "incomplete"
    run = run_of(span(2, 1))
    assert (run.status, run.failed, list(run.flags)) == ("ok", False, ["partial"])


def test_an_error_that_the_agent_survived_only_warns():
    failure = raised("openai.RateLimitError", "slow down")
    run = run_of(span(1, None, AGENT), span(2, 1, chat(), **failure), span(3, 1, chat(5)))
    assert (run.failed, list(run.flags)) == (False, ["rate_limit"])
    assert not run_of(span(2, 1, chat(), **failure)).failed  # the agent may still be retrying
    run = run_of(span(1, None, AGENT, **failure), span(2, 1, chat(), **failure))
    assert (str(run.error), run.failed) == ("RateLimitError: slow down", True)


def test_the_rules_see_into_spans_and_assume_nothing_of_what_was_not_sent():
    def flags(*inner):
        return list(run_of(span(1), *(span(n, 1, a) for n, a in enumerate(inner, 2))).flags)

    assert flags(*[tool()] * 3) == ["loop"]
    assert flags(*[tool(result=None)] * 3) == []
    assert flags(tool(result="Error: no such order")) == ["tool_error"]
    assert flags(chat(5) | {"gen_ai.response.finish_reasons": ["length"]}) == ["truncated"]
    assert flags(chat(5) | {"gen_ai.response.finish_reasons": ["stop"]}) == []
    assert flags(chat(5) | {"gen_ai.completion.0.content": ""}) == ["empty_answer"]

    def calling(**call):
        schema = {"type": "object", "required": ["id"]}
        return chat(5) | {
            "gen_ai.tool.definitions": json.dumps([{"name": "find", "parameters": schema}]),
            "gen_ai.output.messages": json.dumps([{"parts": [{"type": "tool_call", **call}]}]),
        }

    assert flags(calling(name="lose", arguments={})) == ["unknown_tool"]
    assert flags(calling(name="find", arguments={})) == ["bad_arguments"]
    assert flags(calling(name="find")) == []


def event(name, **attributes):
    return {"name": name, "attributes": pairs(attributes)}


ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where?"}]
FUNCTION = {"name": "find", "arguments": '{"id": 1}'}
ANSWERED = {"content": "One moment.", "tool_calls": [{"function": FUNCTION}]}
CONVENTIONS = {
    "current, structured": {
        "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
        "gen_ai.input.messages": [
            {"role": "user", "parts": [{"type": "text", "content": "Where?"}]}
        ],
        "gen_ai.output.messages": [
            {
                "role": "assistant",
                "parts": [
                    {"type": "reasoning", "content": "Hm."},
                    {"type": "text", "content": "One moment."},
                    {"type": "tool_call", "name": "find", "arguments": {"id": 1}},
                ],
            }
        ],
    },
    "an event a message": [
        event("gen_ai.system.message", content="Be brief."),
        event("gen_ai.user.message", **{"gen_ai.event.content": '{"content": "Where?"}'}),
        event("gen_ai.choice", message=json.dumps(ANSWERED)),
    ],
    "the oldest events": [
        event("gen_ai.content.prompt", **{"gen_ai.prompt": json.dumps(ASKED)}),
        event("gen_ai.content.completion", **{"gen_ai.completion": json.dumps([ANSWERED])}),
    ],
    "OpenLLMetry": {
        **{f"gen_ai.prompt.{n}.{k}": v for n, m in enumerate(ASKED) for k, v in m.items()},
        "gen_ai.prompt.1.content": '[{"type": "text", "text": "Where?"}]',
        "gen_ai.completion.0.content": "One moment.",
        **{f"gen_ai.completion.0.tool_calls.0.{k}": v for k, v in FUNCTION.items()},
    },
    "OpenInference": {
        **{
            f"llm.input_messages.{n}.message.{k}": v
            for n, m in enumerate(ASKED)
            for k, v in m.items()
        },
        "llm.output_messages.0.message.contents.0.message_content.text": "One moment.",
        **{
            f"llm.output_messages.0.message.tool_calls.0.tool_call.function.{k}": v
            for k, v in FUNCTION.items()
        },
    },
    "raw values": {
        "input.value": json.dumps({"messages": ASKED}),
        "output.value": json.dumps({"choices": [{"message": ANSWERED}]}),
    },
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_every_convention_reads_the_same(name):
    said = CONVENTIONS[name]
    attributes, events = (said, []) if isinstance(said, dict) else ({}, said)
    run = run_of(span(1, None, chat(5) | attributes, events=events))
    assert run.steps[0].reading.input == "system: Be brief.\nuser: Where?"
    assert run.steps[0].reading.output == 'One moment.\n→ find({"id": 1})'
    assert run.input == "Where?"


def test_a_call_whose_first_attributes_were_dropped_is_still_a_call():
    said = {
        f"llm.input_messages.{number}.message.{key}": text
        for number in range(70)
        for key, text in (("role", "user"), ("content", f"m{number}"))
    }
    run = run_of(span(1, None, dict(sorted(list(said.items())[-127:]))))
    lines = ["unknown: m6", *(f"user: m{number}" for number in range(7, 70))]
    assert (run.steps[0].reading.input, run.steps[0].reading.usage) == ("\n".join(lines), None)
    assert run.flags["partial"].evidence == "a model call lacks some of its messages"


def test_attributes_that_mean_nothing_here_are_kept_with_their_types():
    odd = {"a.b": [1, 2.5, True], "map": {"$": "bytes", "v": "x"}, "big": -(1 << 63), "é": ""}
    sent = span(1, None, odd, links=[{"traceId": "1" * 32, "spanId": "2" * 16, "attributes": []}])
    sent["attributes"] += [
        {"key": "raw", "value": {"bytesValue": "AP8="}},
        {"key": "nan", "value": {"doubleValue": "NaN"}},
    ]
    export = request(sent, **{"process.pid": 7, "region": "eu"})
    run = read(export)
    assert run.tags == {"region": "eu"} and run.steps[0].attributes["a.b"] == [1, 2.5, True]
    (before,), (after,) = from_json.spans(export), from_json.spans(exported(run))
    assert (repr(after.attributes), after.resource) == (repr(before.attributes), before.resource)
    assert after.links == before.links


def test_a_recorded_run_exports_as_a_trace_with_the_same_calls_and_outcome():
    failure = Error(type="KeyError", message="'days'")
    events = [
        runs.started(agent="handle"),
        runs.reply(1, None, calls={"find": '{"n": 2}'}),
        runs.step(2),
        runs.reply(3, "Found."),
        runs.ended(3, error=failure),
    ]
    run = derive.flagged(derive.trajectory(new_run_id(), events), Settings())
    assert as_protobuf(exported(run))
    again = read(exported(run))
    assert again.run_id == run.run_id.replace("-", "")
    same = (
        "service",
        "agent",
        "status",
        "error",
        "input_tokens",
        "output_tokens",
        "tools",
        "flags",
    )
    assert [row(again)[column] for column in same] == [row(run)[column] for column in same]
    outputs = [{s.reading.output for s in r.steps if s.kind != "span"} for r in (run, again)]
    assert outputs[0] == outputs[1]


def test_a_trace_that_a_recorded_run_began_is_its_child():
    run_id = new_run_id()
    _, trace_id, parent, _ = links.traceparent(run_id, 3).split("-")
    run = read(request(span(1) | {"traceId": trace_id, "parentSpanId": parent}))
    assert (run.started.parent_run_id, run.flags) == (run_id, {})
    assert merge.origins([run.as_message()]) == {run_id}
    assert read(request(span(1, 9) | {"traceId": trace_id})).started.parent_run_id is None


def packed(export, **rules):
    events = Packer(TRACE, Settings(**rules)).prepared(events_of(export))
    return derive.judged(TRACE, events, Settings()), codec.encode(Assembled(TRACE, events, []))


def test_credentials_in_attributes_are_not_stored():
    attributes = {
        "http.request.header.authorization": ["Bearer hunter2"],
        "url.full": "https://example.test/v1?api_key=hunter2",
        "llm.headers": "{'Authorization': 'Bearer hunter2'}",
        "llm.invocation_parameters": '{"api_key": "hunter2", "max_tokens": 5}',
    }
    sent = span(1, None, chat(5) | attributes, name="GET /v1?token=hunter2")
    run, stored = packed(request(sent, **{"db.password": "hunter2"}))
    assert b"hunter2" not in stored and row(run)["input_tokens"] == 5


def test_the_users_redaction_reaches_every_part_of_a_span():
    attributes = tool(arguments='{"card": {"number": "4111"}}') | {"user.email": "ann@example.test"}
    failure = raised("ValueError", "no SSN-1")
    spans = span(1, name="GET /SSN-1", **failure), span(2, 1, attributes)
    rules = {"redact": (r"SSN-\d",), "redact_paths": ("card.number", "user.email")}
    run, stored = packed(request(*spans, owner="SSN-1"), **rules)
    assert not any(secret in stored for secret in (b"SSN-1", b"4111", b"ann@"))
    assert run.steps[1].arguments == {"card": {"number": REDACTED}}


def test_a_span_past_the_payload_limit_keeps_its_place():
    export = request(span(1, None, tool(result="x" * 2000)))
    run, _ = packed(export, max_payload_bytes=1000)
    assert kinds(run) == ["tool"] and "max_payload_bytes" in run.flags["partial"].evidence


def test_the_console_exporters_spans_are_read():
    flat = {
        "name": "ask",
        "context": {"trace_id": f"0x{TRACE}", "span_id": "0x" + "a" * 16},
        "kind": "SpanKind.CLIENT",
        "parent_id": None,
        "start_time": "2026-01-02T03:04:05.000006Z",
        "status": {"status_code": "ERROR", "description": "TimeoutError: too slow"},
        "attributes": chat(5),
        "resource": {"attributes": {"service.name": "shop"}},
    }
    run = read(flat)
    assert (run.run_id, run.service, str(run.error)) == (TRACE, "shop", "TimeoutError: too slow")
    assert row(run)["started_at"].isoformat() == "2026-01-02T03:04:05.000006+00:00"


def test_a_bad_span_in_a_file_is_named_after_the_rest_is_read():
    found = files.events(request(span(1), span(2) | {"spanId": "xyz"}, span(3)))
    assert len(next(found)[1]) == 4
    with pytest.raises(BadSpan, match="span 2 of 3: the id 'xyz' is not hexadecimal"):
        next(found)


def test_no_value_in_any_place_is_more_than_a_bad_span(full):
    odd = [
        None,
        "",
        "\ud800",
        "[[1]]",
        '[{"parts": 1}]',
        '{"choices": [1]}',
        '{"choices": {"a": 1}}',
    ]
    odd += ['[{"finish_reason": [1], "tool_calls": [{}]}]', -1, 1 << 70, 1e400, True, [], [{}], {}]
    chance = random.Random(0)
    said = list(CONVENTIONS.values())

    def places(tree):
        for key, inner in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield tree, key
            if isinstance(inner, dict | list):
                yield from places(inner)

    readable = 0
    for _ in range(10_000 if full else 500):
        one = chance.choice(said)
        attributes, events = (one, []) if isinstance(one, dict) else ({}, one)
        spans = span(1, None, chat(5) | attributes, events=events), span(2, 1, tool())
        export = json.loads(json.dumps(request(*spans, span(3, 1, **raised("E", "no")))))
        for holder, key in chance.sample(list(places(export)), 2):
            holder[key] = json.loads(json.dumps(chance.choice(odd)))
        try:
            good = [each for each in from_json.spans(export) if not isinstance(each, BadSpan)]
        except BadSpan:
            continue
        for run_id, events in conversion.runs(good).items():
            assert Packer(run_id, Settings()).pack(events)
            run = derive.flagged(derive.trajectory(run_id, [*events, Silence()]), Settings())
            summary, steps = rows.to_rows(run)
            json.dumps([summary, steps, exported(run)], default=repr, ensure_ascii=False).encode()
            readable += 1
    assert readable > 200
