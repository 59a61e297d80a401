"""Late data, dead letters and rebuilding."""

import datetime as dt
import random
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from runreel import settings
from runreel.kafka import clients
from runreel.producers.delivery import spool
from runreel.schemas import chunks, codec
from runreel.schemas.events import Error, Label
from runreel.schemas.messages import Assembled, Batch, DeadLetter
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.writer import Writer
from tests.faults.simulated import Tables
from tests.kit.commands import cli, eventually, sql
from tests.kit.runs import ended, started, step, whole
from tests.stream.test_partition import Log

RUNS = "select run_id, status, failed, flags, step_count from runs order by 1"
STEPS = "select run_id, seq, number, event from steps order by 1, 2"


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("error", [None, Error(type="KeyError", message="'a'")])
def test_a_run_that_resumes_after_days_becomes_one_whole_run(restarts, error):
    log, late, clean = Log(), Tables(), Tables()
    for events in ([started(), step(1)], [step(2)], [step(3), ended(3, error=error)]):
        assert all(row["flags"] == ["abandoned"] for row in late.rows("r")[0])
        log.add("r", *events)
        log.wait(250)
        late.commit(log.on("runs", Assembled))
        log = Log() if restarts else log
        log.now += 3 * 86_400
    log = Log()
    log.add("r", *whole("r", error=error).events)
    clean.commit(log.on("runs", Assembled))
    assert late.rows("r") == clean.rows("r")
    assert late.rows("r")[0][0]["flags"] == ["exception"] * bool(error)


def test_without_kafka_dead_lists_what_was_set_aside():
    writer = spool.SpoolWriter(settings.load())
    writer.append([(b"r", b"\x1b[2Jnonsense")])
    writer.close()
    (row,) = cli("dead", "--json").rows
    assert (row["state"], "not Avro" in row["cause"]) == ("set aside", True)
    assert Path(row["origin"]).read_bytes() == b"\x1b[2Jnonsense"
    for arguments in (["dead", "--resend"], ["rebuild"]):
        done = cli(*arguments)
        assert (done.status, "no Kafka" in done.err) == (2, True)


@pytest.mark.servers
@pytest.mark.long
def test_late_ends_correct_their_flags_and_dead_letters_are_sent_again_once(pipeline):
    def dead(*options):
        return {row["key"]: row["state"] for row in cli("dead", "--json", *options).rows}

    pipeline.start("stream", "sink", RUNREEL_ABANDON_SECONDS="2", RUNREEL_MAX_STEPS="3")
    junk = random.Random(1).randbytes(2_000_000)
    pipeline.send(Batch("late", [started(), step(1)]), whole("long", 4))
    pipeline.send_raw("events", [(b"junk", v) for v in chunks.split_encoded(junk, 900_000)])
    pipeline.send_raw("runs", [(b"\x1b[2J", b"nonsense")])
    elsewhere = DeadLetter("payments", 0, 0, "\x1b[2J", b"other", b"x")
    pipeline.send_raw("dead", [(b"other", codec.encode(elsewhere)), (b"odd", b"no letter")])
    eventually(
        lambda: sql(RUNS),
        [("late", "incomplete", True, ["abandoned"], 1), ("long", "incomplete", False, [], 3)],
    )
    foreign = {"other": "foreign", "odd": "foreign"}
    eventually(dead, foreign | dict.fromkeys(["long", "junk", "\x1b[2J"], "waiting"))
    assert len(junk) in [row["size"] for row in cli("dead", "--json").rows]
    shown = cli("dead").out
    assert ("\x1b" in shown, "\\x1b[2J" in shown, "max_steps (3)" in shown) == (False, True, True)

    pipeline.send(Batch("late", [step(2), ended(2)]))
    assert cli("dead", "--resend", "--json").rows == [{"resent": 3, "returned": 0}]
    returned = foreign | dict.fromkeys(["junk", "\x1b[2J"], "returned")
    eventually(dead, returned)
    assert dead("--all") == returned | {"long": "resent"}
    assert cli("dead", "--resend", "--json").rows == [{"resent": 0, "returned": 2}]
    assert cli("dead", "--again", "--json").rows == [{"resent": 2, "returned": 0}]
    eventually(lambda: sql(RUNS), [("late", "ok", False, [], 2), ("long", "ok", False, [], 4)])
    assert "payments" not in clients.topics(pipeline.settings)


@pytest.mark.servers
def test_rebuild_gives_the_sinks_rows_and_keeps_erased_runs_out(pipeline, monkeypatch):
    def rebuild(*options):
        done = cli("rebuild", "--json", *options)
        assert done.status == 0, done.err
        return done.rows[0]

    monkeypatch.setenv("RUNREEL_ABANDON_SECONDS", "2")
    assert "--erased" in cli("rebuild").err
    pipeline.start("stream", "sink")
    large = step(1, response=random.Random(1).randbytes(1_000_000))
    pipeline.send(
        Batch("r0", [Label(source="b", name="success", value="false")]),
        *(whole(f"r{n}") for n in range(6)),
        Batch("large", [started(), large, ended(1)]),
        Batch("silent", [started()]),
    )
    pipeline.send_raw("events", [(b"r", b"nonsense")])
    rebuild("--erased", "/dev/null")  # while the sink stores the same runs
    eventually(lambda: sql("select count(*), count(*) filter (failed) from runs"), [(8, 2)])
    assert cli("erase", "r5", "--yes").status == 0
    runs, steps = sql(RUNS), sql(STEPS)
    assert (len(runs), len(steps)) == (7, 16)

    table = Lake(pipeline.settings).table("steps")
    table.delete("run_id == 'r1'")
    assert len(sql(STEPS)) == 13
    done = rebuild()
    assert (sql(RUNS), sql(STEPS)) == (runs, steps)
    assert (done["unreadable"], done["expired"], done["whole_since"]) == (1, 0, None)
    first = min(message.timestamp()[1] for message in pipeline.read("events"))
    assert dt.datetime.fromisoformat(done["oldest"]).timestamp() == pytest.approx(
        first / 1000, abs=0.01
    )

    assert rebuild("--into", "second")["changed"] == 7
    monkeypatch.setenv("RUNREEL_NAMESPACE", "second")
    assert (sql(RUNS), sql(STEPS)) == (runs, steps)
    Writer(Lake(settings.load()), settings.load()).commit([Assembled("r5", whole("r5").events, [])])
    assert sql(RUNS) == runs


@pytest.mark.servers
def test_rebuild_says_what_has_expired_and_commits_as_it_goes(pipeline, monkeypatch):
    monkeypatch.setenv("RUNREEL_MAX_BUFFER_BYTES", "4000")
    batches = [*(whole(f"r{n}") for n in range(7)), Batch("open", [started()])]
    pipeline.send_raw("events", [(b"same", codec.encode(batch)) for batch in batches])
    first = pipeline.read("events")[0]
    admin = AdminClient(clients.client_properties(pipeline.settings))
    (deletion,) = admin.delete_records(
        [TopicPartition(first.topic(), first.partition(), 2)]
    ).values()
    deletion.result()
    Path("erased.jsonl").write_text("r3\n")
    assert "line 1" in cli("rebuild", "--erased", "erased.jsonl").err
    Path("erased.jsonl").write_text('{"run_id": "r3"}\n')
    done = cli("rebuild", "--erased", "erased.jsonl")
    assert ("no longer holds: 2." in done.out, "so far" in done.err) == (True, True)
    assert sql("select run_id, flags from runs order by 1") == [
        (run_id, []) for run_id in ("open", "r2", "r4", "r5", "r6")
    ]
    monkeypatch.delenv("RUNREEL_MAX_BUFFER_BYTES")
    assert cli("rebuild", "--into", "second", "--json").rows[0]["changed"] == 5
    monkeypatch.setenv("RUNREEL_NAMESPACE", "second")
    assert sql("select run_id from erased") == [("r3",)]
