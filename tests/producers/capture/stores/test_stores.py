"""What capture of stores means for verdicts, secrets and limits, and `recorded`."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
import redis

import runreel
from tests.kit.runs import record


@pytest.fixture
def shop():
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as connection:
        connection.execute("create table account (id int, name text, password text)")
        rows = [(number, f"ada{number}@example.com", "hunter2-hunter2") for number in range(5)]
        connection.executemany("insert into account values (?, ?, ?)", rows)
        yield connection


def stored(run):
    return b"".join((step.request or b"") + (step.response or b"") for step in run.steps)


def test_a_replay_writes_nothing_and_a_changed_query_diverges_with_a_diff(shop):
    def handle(limit=3):
        shop.execute("insert into account values (9, 'new', null)")
        return shop.execute(f"select id from account where id < {limit}").fetchall()

    runreel.init()
    run = record(runreel.agent(handle))
    assert [step.name for step in run.steps] == ["sqlite3.execute"] * 2
    assert runreel.replay(run, handle).verdict == "reproduced"
    assert runreel.replay(run, lambda: handle(4)).divergence.diff == (
        '- sql: "select id from account where id < 3"',
        '+ sql: "select id from account where id < 4"',
    )
    assert shop.execute("select count(*) from account").fetchone() == (6,)


def test_rows_may_be_read_in_other_portions_but_not_further(shop):
    def handle(read=lambda cursor: cursor.fetchmany(2)):
        return read(shop.execute("select id from account"))

    runreel.init()
    run = record(runreel.agent(lambda: handle()))
    one_by_one = runreel.replay(run, lambda: handle(lambda rows: [next(rows), rows.fetchone()]))
    assert one_by_one.verdict == "reproduced"
    further = runreel.replay(run, lambda: handle(list))
    assert (further.verdict, further.reason) == (
        "diverged",
        "the recorded run read no further than this",
    )


def test_a_cursor_that_is_dropped_half_read_holds_no_lock(shop):
    def handle():
        shop.execute("select id from account").fetchone()
        with closing(sqlite3.connect("shop.db", timeout=0)) as other, other:
            return other.execute("delete from account").rowcount

    runreel.init()
    assert record(runreel.agent(handle)).output == 5


def test_columns_are_redacted_by_name_and_by_rule(shop):
    runreel.init(redact=[r"ada\d@example.com"])
    handle = runreel.agent(lambda: len(shop.execute("select * from account").fetchall()))
    run = record(handle)
    assert b"hunter2" not in stored(run) and b"example.com" not in stored(run)
    assert runreel.replay(run, handle).verdict == "reproduced"


@pytest.mark.servers
def test_what_redis_holds_as_bytes_is_redacted_and_no_password_is_stored(redis_port):
    def handle():
        client = redis.Redis(port=redis_port, db=5)
        client.hset("user", mapping={"email": b"ada1@example.com", "api_key": "abcdefgh12345678"})
        with pytest.raises(redis.RedisError):
            client.auth("not-the-password")
        return len(client.hgetall("user"))

    runreel.init(redact=[r"ada\d@example.com"])
    run = record(runreel.agent(handle))
    assert b"email" in stored(run)
    assert not [word for word in (b"example.com", b"not-the", b"abcdefgh") if word in stored(run)]


def test_a_result_past_the_limit_is_named_and_left_out(shop):
    runreel.init(max_payload_bytes=50_000)
    select = "select printf('%.20000c', 'x') from account"
    run = record(runreel.agent(lambda: sum(len(row[0]) for row in shop.execute(select))))
    assert run.output == 100_000 and len(stored(run)) < 1000
    assert "sqlite3.execute" in run.unreplayable and "max_payload_bytes" in run.unreplayable


def test_a_recording_without_stores_reads_them_as_before(shop):
    runreel.init(skip_capture="stores")
    handle = runreel.agent(lambda: shop.execute("select count(*) from account").fetchone())
    run = record(handle)
    runreel.init()
    result = runreel.replay(run, handle)
    assert (run.steps, result.verdict) == ([], "reproduced")
    assert [read.kind for read in result.live_reads] == ["database"]


def test_an_offline_connection_that_outlives_its_replay_says_so():
    kept = []
    runreel.init()
    handle = runreel.agent(lambda: kept.append(sqlite3.connect("other.db")))
    assert runreel.replay(record(handle), handle).verdict == "reproduced"
    with pytest.raises(runreel.RunreelError, match="made by a replay"):
        kept[-1].execute("select 1")


class Collection:
    def __init__(self, name, log):
        self.name, self._log = name, log

    def query(self, text, limit=1):
        self._log.append(text)
        if limit < 1:
            raise ValueError("too few")
        return [{"id": len(self._log), "of": self.name}] * limit

    async def count(self):
        return len(self._log)

    def __iter__(self):
        yield from self._log


class Client:
    def __init__(self):
        self.log = []

    def collection(self, name):
        return Collection(name, self.log)


def test_any_client_is_recorded_with_the_handles_that_it_gives():
    real = Client()
    client = runreel.recorded(real)

    def handle(text="shoes"):
        notes = client.collection("notes")
        with pytest.raises(ValueError, match="too few"):
            notes.query("none", limit=0)
        found = notes.query(text), asyncio.run(notes.count()), notes.name, list(notes)
        return found, isinstance(notes, Collection), isinstance(client, Client)

    runreel.init()
    run = record(runreel.agent(handle))
    expected = ([{"id": 2, "of": "notes"}], 2, "notes", ["none", "shoes"])
    assert run.output == (expected, True, True)
    assert runreel.replay(run, handle).verdict == "reproduced"
    assert real.log == ["none", "shoes"]
    changed = runreel.replay(run, lambda: handle("hats"))
    assert changed.divergence.diff == ('- args[0]: "shoes"', '+ args[0]: "hats"')
    assert client.collection("a").query("outside") == [{"id": 3, "of": "a"}]
