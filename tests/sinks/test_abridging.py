import json

import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

import runreel
from runreel.schemas.messages import Assembled
from runreel.sinks import abridging, rows
from runreel.sinks.iceberg import datafiles
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.rewriting import rewrite
from runreel.stream import derive
from tests.kit.commands import sql
from tests.kit.runs import ended, reply, started, step
from tests.sinks.maintenance.test_maintenance import DAY, IDS, label, later, live, maintain  # noqa: F401
from tests.sinks.test_writer import new_writer

LONG = 'the "pässenger" list\n' * 8000


def conversation(text, raw=b"", began=1_700_000_000_000_000):
    arguments = json.dumps({"query": text})
    return [
        started(),
        reply(1, text, {"find": arguments}, started_us=began, ended_us=began + 1234),
        step(2, arguments={"query": text}, result=text),
        reply(3, history=[{"role": "tool", "content": text}]),
        step(4, format="http", request=raw, response=raw + text.encode()),
        ended(4),
    ]


def step_rows(events):
    return rows.to_rows(derive.trajectory("r", events))[1]


def stored_run(writer):
    events = conversation(LONG[:30_000])
    writer.commit([Assembled(IDS[0], events, [])])
    return events


@settings(max_examples=40)
@given(st.text(min_size=12), st.binary(), st.integers(0, 2**55))
@example("a\nuser: b\n→ f(x) and so on)", b"\xff\xfe\x00\x00\x00\xff\xfe\xff\xff", 0)
@example(LONG, b"", 1)
def test_any_event_comes_back_byte_for_byte(text, raw, began):
    steps = step_rows(conversation(text, raw, began))
    short = [row | {"event": e} for row, e in zip(steps, abridging.abridged(steps), strict=True)]
    assert abridging.restored(short[::-1])[::-1] == [row["event"] for row in steps]
    assert abridging.abridged(short) == [row["event"] for row in short]


def test_text_is_left_in_no_event_however_it_was_spelled():
    short = abridging.abridged(step_rows(conversation(LONG[:200])))
    assert [b"ssenger" in event for event in short] == [False] * 4


def test_a_stored_reference_keeps_its_meaning():
    event = b"\xff\xfe\x00\x01\x00|\xff\xfe\x00\x02\x02|\xff\xfe\xfe\x00\x00|\xff\xfe\xff\x00\x00"
    whole = b'{\\"a\\": 1}|\\u00e9|\x02\x02\x02\xa6\x13|\xff\xfe'
    row = step_rows(conversation("text", began=1))[0] | {
        "output": 'Hi\n→ f({"a": 1})',
        "input": "é",
    }
    row["event"] = b"\xab\x01" + abridging._check(whole) + event
    assert abridging.restored([row]) == [whole]


def test_a_scheduled_pass_abridges_steps_after_a_day_and_only_once(later):  # noqa: F811
    writer = new_writer()
    events, text = stored_run(writer), sql("select input, output from steps order by number")
    assert maintain(scheduled=True)["steps"].new_files == 0
    later(DAY + 1)
    assert [maintain(scheduled=True)["steps"].new_files for _ in range(2)] == [1, 0]
    assert sql("select max(octet_length(event)) < 1000 from steps") == [(True,)]
    assert sql("select input, output from steps order by number") == text
    assert list(runreel.reproduce(IDS[0]).events) == events
    before = live("steps")
    assert writer.commit([Assembled(IDS[0], events, [])]) == 0
    assert live("steps") == before


def test_a_run_that_another_engine_split_over_files_is_still_exact():
    writer = new_writer()
    events = stored_run(writer)
    maintain()
    table, files = writer.lake.table("steps"), FileIndex()
    whole = datafiles.read(table, *files.live(table))
    halves = files.write(table, whole.slice(2)) + files.write(table, whole.slice(0, 2))
    found = files.rows(table, halves, IDS[:1], ["run_id", "event"])[IDS[0]]
    assert sorted(rows.events_of(None, found), key=lambda event: event.seq) == events[1:-1]


def test_changed_text_makes_a_run_unreplayable_and_stops_no_writer():
    writer = new_writer()
    stored_run(writer)
    maintain()

    def hidden(steps):
        column = pa.array(["hidden"] * len(steps), pa.large_string())
        return steps.set_column(steps.schema.get_field_index("output"), "output", column)

    rewrite(writer.lake, FileIndex(), "steps", IDS[:1], hidden)
    assert writer.commit(label(IDS[0])) == 1
    assert "another engine changed" in runreel.reproduce(IDS[0]).unreplayable
