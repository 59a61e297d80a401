import csv
import gzip
import io
import json
import re
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runreel
from runreel import settings
from runreel.schemas.events import Error, Http, Label
from runreel.schemas.messages import Batch
from runreel.stream import derive
from runreel.warehouse import loading
from runreel.warehouse.exports import atif, atomic_files, chat, spreadsheet
from tests.kit import exports_of_others as others
from tests.kit.commands import cli, script, spawn, sql
from tests.kit.runs import ended, reply, started, step

FORMULA = '=HYPERLINK("http://example.invalid";A1)'
COUNTS = """
select failed, input_tokens, output_tokens, tools,
    (select count(*) from steps where kind = 'model' and steps.run_id = runs.run_id)
from runs order by all"""
ASKED = {"role": "assistant", "content": "Hi.", "tool_calls": [others.CALL]}


def store(*runs):
    loading.load(runs, settings.load(), print)


def run_of(*steps, **ending):
    return derive.trajectory("r", [started(), *steps, ended(len(steps), **ending)])


def recorded(run_id="recorded"):
    """A model asks for a tool, the code calls another of its own accord, and the run raises."""
    steps = [
        reply(1, calls={"weather": json.dumps(others.ARGUMENTS)}, tools={"weather": {"a": 1}}),
        step(2, "weather", others.ARGUMENTS, others.FOUND),
        step(3, "audit", error=Error(type="OSError", message="full"), response=None),
        reply(4, "Yes.", history=[ASKED, others.RESULT], tools={"weather": {"a": 1}}),
    ]
    end = ended(4, error=Error(type="KeyError", message="days"))
    labels = [Label(source=f"l{n}", at_us=n, name="grade", value=f"{n}") for n in (2, 1)]
    return Batch(run_id, [started(tags={"tenant": "a"}), *steps, end, *labels])


@pytest.fixture
def fleet():
    store(recorded())
    Path("in").mkdir()
    for name in others.RECORDS.keys() - {"claude-code"}:
        Path(f"in/{name}.jsonl").write_text(others.lines(others.RECORDS[name]))
    assert cli("import", "in").status == 0


def export(*arguments):
    done = cli("export", "--where", "true", *arguments)
    assert done.status == 0, done.err
    return done


def import_elsewhere(path, monkeypatch):
    monkeypatch.setenv("RUNREEL_HOME", str(Path("elsewhere").absolute()))
    done = cli("import", path)
    assert done.status == 0, done.err


def test_export_then_import_keeps_every_event_and_every_column(fleet, shared_data, monkeypatch):
    assert cli("import", shared_data / "agentevals", shared_data / "langfuse").status == 0
    runreel.label("recorded", "success", False)
    runreel.flush()

    def everything():
        tables = ("runs", "steps")
        rows = [sql(f"select * exclude (stored_at) from {t} order by all") for t in tables]
        return rows, [runreel.reproduce(row[0]).events for row in rows[0]]

    before = everything()
    assert len(before[1]) == 11
    assert runreel.reproduce("recorded").labels == {"grade": "2", "success": "false"}
    export("--to", "out")
    import_elsewhere("out", monkeypatch)
    assert everything() == before


@pytest.mark.parametrize(("format", "to"), [("atif", "out"), ("otlp", "out.jsonl.gz")])
def test_other_formats_come_back_with_the_same_calls_and_tokens(fleet, format, to, monkeypatch):
    query = COUNTS if format == "atif" else COUNTS.replace("failed", "status")
    before = sql(query)
    export("--format", format, "--to", to)
    import_elsewhere(to, monkeypatch)
    assert sql(query) == before


def test_atif_holds_each_result_in_the_turn_that_asked_for_it():
    written = atif.document(derive.trajectory("r", recorded().events), {})
    user, asking, own, telling = written["steps"]
    assert [each["step_id"] for each in written["steps"]] == [1, 2, 3, 4]
    assert (user["source"], user["message"], telling["message"]) == ("user", "Hello", "Yes.")
    assert asking["tool_calls"] == [
        {"tool_call_id": "call_1", "function_name": "weather", "arguments": others.ARGUMENTS}
    ]
    assert asking["observation"] == {"results": [{"source_call_id": "call_1", "content": "21 °C"}]}
    assert (own["llm_call_count"], "metrics" in own) == (0, False)
    assert own["observation"]["results"][0]["content"] == "OSError: full"


def test_atif_is_valid_for_a_run_with_no_steps_and_for_broken_arguments():
    assert [each["source"] for each in atif.document(run_of(), {})["steps"]] == ["user"]
    written = atif.document(run_of(reply(1, calls={"f": "{oops", "g": '{"n": NaN}'})), {})
    calls = written["steps"][1]["tool_calls"]
    assert [call["arguments"] for call in calls] == [{"input": "{oops"}, {"n": "nan"}]


def test_chat_has_one_line_for_a_conversation_whatever_its_source(fleet):
    Path("out").mkdir()
    assert export("--format", "chat", "--to", "out", "--json").rows == [
        {"file": "out/runs.chat.jsonl", "runs": 7, "rows": 7}
    ]
    for line in Path("out/runs.chat.jsonl").read_text().splitlines():
        *_, user, asking, result, telling = json.loads(line)["messages"]
        (call,) = asking["tool_calls"]
        assert json.loads(call["function"]["arguments"]) == others.ARGUMENTS
        assert result == {"role": "tool", "tool_call_id": call["id"], "content": others.FOUND}
        assert (user["role"], telling) == ("user", others.TELLING)


def test_chat_keeps_separate_conversations_apart_and_leaves_out_failed_calls():
    again = [{"role": "assistant", "content": "Other."}, {"role": "user", "content": "More"}]
    found = chat.examples(run_of(reply(1, status=500), reply(2, "A"), reply(3, "B", history=again)))
    assert [[m["content"] for m in each["messages"]] for each in found] == [
        ["Hello", "A"],
        ["Hello", "Other.", "More", "B"],
    ]
    assert chat.examples(run_of(step(1))) == []


def test_chat_rewrites_anthropics_blocks_and_pairs_results_that_came_out_of_order():
    uses = [others.USE, others.USE | {"id": "c2", "name": "time"}]
    results = [others.RETURNED | {"tool_use_id": "c2", "content": "noon"}, others.RETURNED]
    asked = {
        "max_tokens": 9,
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {}}],
        "tools": [{"name": "time", "description": "Now.", "input_schema": {"type": "object"}}],
        "messages": [
            others.USER,
            {"role": "assistant", "content": uses},
            {"role": "user", "content": results},
        ],
    }
    call = step(
        1,
        kind="http",
        format="http",
        http=Http(method="POST", url="http://model.invalid/v1/messages", status=200),
        request=json.dumps(asked).encode(),
        response=json.dumps({"content": [{"type": "text", "text": "Yes."}]}).encode(),
    )
    (example,) = chat.examples(run_of(call))
    system, _, asking, *answers, _ = example["messages"]
    names = {each["id"]: each["function"]["name"] for each in asking["tool_calls"]}
    assert [(names[m["tool_call_id"]], m["content"]) for m in answers] == [
        ("time", "noon"),
        ("weather", others.FOUND),
    ]
    assert system == {"role": "system", "content": "Be brief."}
    assert example["tools"][0]["function"]["description"] == "Now."


def formulas(data, delimiter):
    rows = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=delimiter)
    return [cell for row in rows for cell in row if re.match(r"\s*[=+\-@\uff1d]", cell)]


@given(st.lists(st.text('=+-@\uff1d;,"\t\r\n a\0', max_size=8), min_size=1, max_size=4))
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_assumes(row):
    for delimiter in ",;\t":
        assert formulas(spreadsheet.lines([row]), delimiter) == []


def test_csv_keeps_numbers_and_plain_text_and_marks_a_cell_that_it_cut():
    (row,) = csv.reader([spreadsheet.lines([[-1.5, "a-b, c=d", None, "x" * 40_000]]).decode()])
    assert row == ["-1.5", "a-b, c=d", "", "x" * 32_000 + "… [8,000 more characters]"]


def test_a_formula_in_every_field_is_text_in_csv_and_exact_in_parquet():
    named = dict.fromkeys(("service", "version", "agent", "conversation_id"), FORMULA)
    begin = started(**named, tags={FORMULA: FORMULA}, input=json.dumps(FORMULA).encode())
    raised = Error(type=FORMULA, message=FORMULA)
    only = step(1, FORMULA, FORMULA, FORMULA, error=raised, lane=FORMULA)
    store(Batch(FORMULA, [begin, only, ended(1, error=raised)]))
    for table, column in (("runs", "service"), ("steps", "output")):
        export("--table", table, "--to", "out.csv.gz")
        data = gzip.decompress(Path("out.csv.gz").read_bytes())
        assert (formulas(data, ","), formulas(data, ";")) == ([], [])
        (row,) = csv.DictReader(io.StringIO(data.decode("utf-8-sig")))
        assert row["run_id"] == row[column] == f"'{FORMULA}"
        export("--table", table, "--to", "out.parquet")
        (row,) = pq.read_table("out.parquet").to_pylist()
        assert row["run_id"] == row[column] == FORMULA


def test_a_limit_counts_runs_and_an_empty_cohort_still_has_columns():
    store(recorded("a"), recorded("b"))
    export("--to", "s.parquet", "--table", "steps", "--limit", "1")
    assert pq.read_table("s.parquet", columns=["run_id", "number"]).to_pydict() == {
        "run_id": ["a"] * 4,
        "number": [1, 2, 3, 4],
    }
    assert cli("export", "--where", "false", "--to", "none.parquet").status == 0
    none = pq.read_table("none.parquet")
    assert (none.num_rows, none.schema.field("input_tokens").type) == (0, pa.int64())


def test_python_gets_a_cohort_or_a_query_as_arrow(monkeypatch):
    store(recorded("a"), recorded("b"))
    assert runreel.to_arrow()["run_id"].to_pylist() == ["a", "b"]
    assert runreel.to_arrow("run_id = ?", table="steps", parameters=["b"]).num_rows == 4
    assert runreel.to_arrow(sql="select count(*) as n from steps").to_pylist() == [{"n": 8}]
    with pytest.raises(runreel.RunreelError, match="nonsense"):
        runreel.to_arrow("nonsense")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(runreel.RunreelError, match="needs pandas"):
        runreel.to_pandas()


@pytest.mark.long
@pytest.mark.install
def test_python_gets_a_data_frame():
    """In a process of its own, since PyArrow imports pandas wherever it is installed."""
    store(recorded("a"), recorded("b"))
    wanted = ("--no-deps", "--target", "extra", "pandas==3.1.2", "python-dateutil", "six")
    assert spawn("uv", "pip", "install", "--python", sys.executable, *wanted).status == 0
    source = """
        import sys
        sys.path.append("extra")
        import runreel
        summed = runreel.to_pandas(sql="select sum(step_count) as n from runs")["n"]
        print(list(runreel.to_pandas("failed")["tags"]), summed.dtype, summed[0])
    """
    done = spawn(*script("frame.py", source))
    assert done.out == "[{'tenant': 'a'}, {'tenant': 'a'}] int64 8\n", done.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--to", "out.jsonl"], "such as --format chat"),
        (["--to", "-", "--format", "atif"], "--to - is for"),
        (["--to", "out", "--table", "steps"], "--table is for"),
    ],
)
def test_an_unclear_destination_is_refused(arguments, cause):
    done = cli("export", "--where", "true", *arguments)
    assert (done.status, cause in done.err) == (2, True)


def test_an_export_that_fails_leaves_the_earlier_file_alone():
    Path("out").mkdir()
    (path := Path("out/a.csv")).write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic_files.writing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], "earlier")
