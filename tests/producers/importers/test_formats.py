import copy
import gzip
import io
import json
import random
import re
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from runreel import settings
from runreel.producers import importers
from runreel.producers.delivery.packing import Packer
from runreel.schemas import codec
from runreel.schemas.messages import Batch
from runreel.stream import derive
from runreel.stream.trajectories.readings import total
from tests.kit import exports_of_others as others
from tests.kit.commands import cli, sql
from tests.kit.exports_of_others import ANSWER, ARGUMENTS, FOUND, QUESTION, RECORDS, lines

every_format = pytest.mark.parametrize("name", RECORDS)


def read(*contents, **arguments):
    paths = [Path(f"{number}.json") for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        content = lines(content) if isinstance(content, list) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(importers.read_all(map(str, paths), settings.load(**arguments)))


def runs(*contents):
    found = read(*contents)
    assert [str(item) for item in found if not isinstance(item, Batch)] == []
    return [derive.judged(batch.run_id, batch.events, settings.load()) for batch in found]


def tokens(run):
    readings = [step.reading for step in run.steps]
    return total(readings, "input_tokens"), total(readings, "output_tokens")


def assert_is_the_story(run):
    ask, look, tell = (step for step in run.steps if step.kind != "value")
    assert [call.name for call in ask.reading.tool_calls] == ["weather"]
    assert QUESTION in ask.request.decode()
    assert (look.kind, look.name, look.arguments, look.result) == (
        "tool",
        "weather",
        ARGUMENTS,
        FOUND,
    )
    assert (tell.kind, tell.reading.answer, tell.reading.input) == ("model", ANSWER, None)
    assert (run.status, run.output, tokens(run)) == ("ok", ANSWER, (30, 3))
    assert "imported" in run.unreplayable


@every_format
def test_each_format_is_detected_and_its_tokens_count_once(name):
    (run,) = runs(RECORDS[name])
    assert run.started.attributes == {"imported": name}
    assert_is_the_story(run)


@every_format
def test_each_format_reads_the_same_however_it_was_saved(name):
    text = lines(RECORDS[name])
    for saved in (
        json.dumps(RECORDS[name], indent=2),
        "\ufeff" + text.replace("\n", "\r\n\r\n"),
        text.encode("utf-16"),
        gzip.compress(text.encode()),
    ):
        assert read(saved) == read(text)


def test_the_records_of_runs_may_be_mixed_repeated_and_in_any_order():
    other = [row | {"run_id": "r2"} for row in others.STEPS]
    records = [*others.STEPS, *other, *others.LANGSMITH, *others.OBSERVATIONS] * 2
    random.Random(1).shuffle(records)
    found = runs(records)
    assert len({run.run_id for run in found}) == 4
    for run in found:
        assert_is_the_story(run)


def test_a_transcript_is_one_whatever_other_fields_it_has():
    beside = {"run_id": "r", "prompt": "v2", "sessionId": "s", "type": "eval"}
    (run,) = runs([{"messages": [others.USER, others.TELLING]} | beside])
    assert (run.output, run.tags) == (ANSWER, beside)


def test_a_transcript_may_have_a_frameworks_messages_or_hold_them_as_text():
    call = {"name": "weather", "args": ARGUMENTS, "id": "c1"}
    counts = {"input_tokens": 10, "output_tokens": 1}
    messages = [
        {"role": "user", "parts": [{"text": QUESTION}]},
        {"type": "ai", "content": "", "tool_calls": [call], "usage_metadata": counts},
        {"type": "tool", "tool_call_id": "c1", "content": FOUND},
        {"role": "ASSISTANT", "content": ANSWER, "usage": others.CACHED},
    ]
    assert_is_the_story(*runs([{"messages": messages}]))
    assert read([{"messages": json.dumps(messages)}]) == read([{"messages": messages}])


@pytest.mark.parametrize("nothing", [{}, "{}", [], ""], ids=repr)
def test_a_step_with_no_tool_may_have_empty_arguments(nothing):
    first, second = others.STEPS
    assert_is_the_story(*runs([first, second | {"args": nothing, "tool_out": nothing}]))


def test_what_a_record_leaves_out_is_not_made_up():
    (run,) = runs([others.LANGFUSE | {"scores": [others.SCORE | {"value": None}]}])
    assert (run.labels, run.failed) == ({}, False)
    steps = [{"source": "user"}, {"source": "agent", "tool_calls": [{"tool_call_id": "c"}]}]
    user, model, tool = runs([others.ATIF | {"steps": steps}])[0].steps
    assert (user.result, model.reading.tool_calls[0].name, tool.name) == ("", "unknown", "unknown")


def test_a_short_run_id_means_another_run_in_another_file_and_a_uuid_the_same():
    first, second = others.STEPS
    assert [run.tags["run_id"] for run in runs([first], [second])] == ["r1", "r1"]
    (run,) = runs([first | {"run_id": others.ROOT}], [second | {"run_id": others.ROOT}])
    assert run.run_id == others.ROOT
    assert_is_the_story(run)


def test_steps_whose_prompts_repeat_the_conversation_show_each_message_once():
    first, second = others.STEPS
    whole = [others.USER, others.ASKING, others.RESULT]
    (run,) = runs([first | {"prompt": whole[:1], "step": "9"}, second | {"prompt": whole}])
    assert_is_the_story(run)
    assert [step.result for step in run.steps if step.kind == "value"] == [QUESTION]


def test_langfuses_export_is_joined_from_its_three_files():
    def exported(record):
        named = {re.sub("([A-Z])", r"_\1", key).lower(): v for key, v in record.items()}
        return named | {key: json.dumps(named[key]) for key in ("input", "output") if key in named}

    trace = {"id": others.TRACE, "timestamp": "2026-02-14 12:00:00.000000", "project_id": "p"}
    (run,) = runs(
        [exported(others.SCORE)],
        [exported(each) for each in others.OBSERVATIONS],
        [trace | {"name": "forecast", "session_id": "c-17", "tags": ["beta"]}],
    )
    assert_is_the_story(run)
    assert (run.run_id, run.failed, run.tags) == (others.TRACE, True, {"beta": "true"})
    assert (run.started.agent, run.started.conversation_id) == ("forecast", "c-17")
    assert run.started.at_us == 1_771_070_400_000_000
    assert run.steps[-1].reading.usage.cache_read_tokens == 16


def test_pages_of_the_apis_and_nested_runs_read_as_their_records_do():
    assert read([{"data": others.OBSERVATIONS, "meta": {}}]) == read(others.OBSERVATIONS)
    root, *children = others.LANGSMITH
    assert read([{"runs": others.LANGSMITH, "cursors": {}}]) == read(others.LANGSMITH)
    assert read([root | {"child_runs": children}]) == read(others.LANGSMITH)


def test_langsmiths_bulk_export_is_read_from_parquet():
    rows = [r | {k: json.dumps(r[k]) for k in ("inputs", "outputs")} for r in others.LANGSMITH]
    table = pa.Table.from_pylist(rows)
    at = table.schema.get_field_index("start_time")
    table = table.set_column(at, "start_time", table["start_time"].cast(pa.timestamp("us")))
    pq.write_table(table, saved := io.BytesIO())
    assert read(saved.getvalue()) == read(others.LANGSMITH)
    assert "cannot read it as Parquet" in str(read(saved.getvalue()[:-9])[0])


def test_a_patch_that_names_no_trace_finds_its_post():
    ending = ("end_time", "outputs")
    posts = [
        {k: v for k, v in run.items() if k not in (*ending, "trace_id")} for run in others.LANGSMITH
    ]
    patches = [
        {"operation": "patch"} | {k: r[k] for k in ("id", *ending)} for r in others.LANGSMITH
    ]
    assert read([*patches, *posts]) == read(others.LANGSMITH)
    assert "line 1: it names no trace" in str(read(patches[:1])[0])


def test_a_model_call_inside_another_counts_once():
    inner = others.LANGSMITH[1] | {"id": "inner", "parent_run_id": others.ASK}
    assert_is_the_story(*runs([*others.LANGSMITH, inner]))


def test_failures_are_kept():
    raised = "KeyError('days')\n\nTraceback (most recent call last):\n  File ..."
    refused = copy.deepcopy(others.ANTHROPIC)
    refused["messages"][2]["content"][0]["is_error"] = True
    found = runs(
        [
            others.LANGSMITH[0] | {"error": raised},
            others.OBSERVATIONS[0] | {"level": "ERROR", "statusMessage": "It broke."},
            others.SWE_AGENT | {"info": {"exit_status": "exit_cost"}},
            refused,
        ]
    )
    assert {run.started.attributes["imported"]: (str(run.error), *run.flags) for run in found} == {
        "langsmith": ("KeyError: days", "exception"),
        "langfuse": ("Error: It broke.", "exception"),
        "swe-agent": ("exit_cost", "exception"),
        "anthropic": ("None", "tool_error"),
    }


def test_atifs_subagents_are_runs_and_its_totals_count_only_when_nothing_else_does():
    bare = [{k: v for k, v in step.items() if k != "metrics"} for step in others.ATIF["steps"]]
    assert_is_the_story(*runs([others.ATIF | {"steps": bare}]))
    inner, outer = runs([others.ATIF | {"steps": bare, "subagent_trajectories": [others.ATIF]}])
    assert inner.started.parent_run_id == outer.run_id
    assert (tokens(inner), tokens(outer)) == ((30, 3), (None, None))


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (others.ATIF | {"schema_version": "ATIF-v2.0"}, "this release reads ATIF-v1"),
        (others.ATIF | {"steps": [{"source": "robot"}]}, "the source of step 1"),
        (others.STEPS[0] | {"step": "first"}, "step must be a number"),
        (others.STEPS[0] | {"run_id": None}, "needs a run_id"),
        (others.STEPS[0] | {"input_tokens": "many"}, "a token count must be a whole number"),
        (others.LANGSMITH[1] | {"start_time": "01/02/2026"}, "start_time must be an ISO 8601"),
        (others.SCORE, "which is not in these files"),
        (others.STEPS[0] | {"tool": None}, "names no tool"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_by_file_and_line_and_the_rest_goes_in(record, cause):
    found = read([others.STEPS[0], record, others.STEPS[1]])
    (fault,) = (item for item in found if not isinstance(item, Batch))
    assert str(fault).startswith("0.json, line 2: ") and cause in fault.cause
    assert [item for item in found if item is not fault] == read(others.STEPS)


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places(value)


@every_format
def test_a_field_of_any_type_gives_a_run_that_can_be_stored_or_a_fault(name, full):
    chance, configured, seen = random.Random(name), settings.load(), set()
    for _ in range(2000 if full else 60):
        records = copy.deepcopy(RECORDS[name])
        holder, key = chance.choice(list(places(records)))
        holder[key] = chance.choice(
            [None, 7, -1, 1e300, True, "", "\ud800", "x", [], [1], {"a": []}]
        )
        for item in read("\n".join(map(json.dumps, records))):
            seen.add(type(item))
            if isinstance(item, Batch):
                for _, message in Packer(item.run_id, configured).pack(item.events):
                    codec.decode(message, Batch)
                derive.flagged(derive.trajectory(item.run_id, item.events), configured)
    assert seen == {Batch, importers.Fault}


def test_a_run_too_large_to_hold_is_refused_by_name():
    (fault,) = read(others.STEPS, max_buffer_bytes=200)
    assert str(fault) == "0.json, line 1: its run is larger than max_buffer_bytes (200)"


def test_a_folder_and_standard_input_import_redacted_and_only_once(monkeypatch):
    monkeypatch.setenv("RUNREEL_REDACT", "Z.{1,7}rich")
    for name, records in RECORDS.items():
        Path("in", name).mkdir(parents=True)
        text = lines(records).replace(others.ROOT[:8], "f" * 8) if name == "claude-code" else None
        Path("in", name, "a.jsonl.gz").write_bytes(gzip.compress((text or lines(records)).encode()))
    Path("in/LICENSE").write_text("MIT")
    Path("in/._a.json").write_bytes(b"\0\5")
    done = cli("import", "in")
    assert (done.status, done.out) == (0, "Runs imported: 7 (7 new)\n")
    assert "7 hold no exact requests, so their replay is rebuilt" in done.err
    stored = sql("select * exclude (stored_at) from steps order by all")
    events = sql("select event from steps union all select unnest(events) from runs")
    assert not any(b"rich" in bytes.fromhex(event) for (event,) in events)

    piped = io.BufferedReader(io.BytesIO(lines(others.LANGSMITH).encode()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    assert cli("import", "--json", "-", "in").rows == [{"runs": 7, "new": 0, "skipped": 0}]
    assert sql("select * exclude (stored_at) from steps order by all") == stored


def test_the_rest_of_a_trace_joins_what_was_imported_earlier():
    for records in (others.LANGSMITH[:2], others.LANGSMITH):
        Path("in.jsonl").write_text(lines(records))
        assert cli("import", "in.jsonl").status == 0
    assert sql("select status, step_count, input_tokens from runs") == [("ok", 3, 30)]


@pytest.mark.parametrize(
    ("file", "models", "tools", "counted", "finishes"),
    [
        ("swe-agent/pydicom-1458.traj", 12, 12, (122_612, 1369), {}),
        ("swe-agent/marshmallow-1867.traj", 11, 11, (None, None), {}),
        ("harbor-atif/openhands.json", 2, 2, (220, 80), {}),
        ("harbor-atif/trajectory.json", 3, 0, (2252, 160), {}),
        ("harbor-atif/trajectory.cont-1.json", 4, 0, (4250, 530), {}),
        ("agentevals/tempo.json", 2, 1, (4648, 129), {"tool_calls": 1, "stop": 1}),
        ("agentevals/jaeger.json", 2, 1, (3776, 130), {"tool_calls": 1, "stop": 1}),
        ("agent-prism/smolagents.json", 6, 0, (17_952, 7122), {"stop": 4, "tool_calls": 2}),
        ("strands-evals/openllmetry-spans.json", 8, 5, (1870, 253), {"tool_call": 5, "stop": 3}),
        ("strands-evals/pydantic-ai-spans.json", 2, 1, (1251, 78), {"tool_call": 1, "stop": 1}),
        ("langfuse/langgraph.json", 2, 1, (168, 66), {}),
        ("langfuse/microsoft-agent.json", 2, 1, (293, 106), {}),
        ("langsmith-skills/sql-agent.jsonl", 4, 3, (3327, 302), {"tool_calls": 3, "stop": 1}),
        ("langsmith-sdk/openai-batch.json", 1, 0, (9, 9), {"stop": 1}),
    ],
)
def test_real_files_import_with_their_known_counts(
    shared_data, file, models, tools, counted, finishes
):
    (run,) = runs((shared_data / file).read_bytes())
    kinds = Counter(step.kind for step in run.steps)
    assert (run.status, kinds["model"], kinds["tool"], tokens(run)) == (
        "ok",
        models,
        tools,
        counted,
    )
    assert Counter(filter(None, (step.reading.finish_reason for step in run.steps))) == finishes
