"""Recording with a torn spool, a full disk, a slow disk, no broker, or a sudden death."""

import json
import os
import resource
import subprocess
import threading
import time
import tracemalloc
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import runreel
from runreel import settings
from runreel.producers.delivery import spool
from runreel.producers.delivery.kafka_sender import SpoolSender
from runreel.producers.sdk import process
from runreel.schemas import codec
from runreel.schemas.messages import Batch
from tests.kit.commands import eventually, script, spawn, sql, unused_address
from tests.kit.runs import latest, record

echo = runreel.tool(lambda text: text, name="echo")
handle = runreel.agent(lambda *texts: [echo(text) for text in texts] and None, name="handle")


def items(path):
    with closing(spool.open_segment(path)) as segment:
        return list(segment.read())


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def segment():
    with closing(spool.SpoolWriter(settings.load())) as writer:
        # The second holds what looks like the start of a record, and of a blank.
        for value in (b"one", b"\xf5rr\x01\0\0\0\x20\xf5rr\xee\0\0\0\x20two", b"three"):
            writer.append([(b"key", value)])
        path = writer.path
    return path, path.read_bytes(), items(path)


def test_a_segment_cut_at_any_byte_loses_only_its_torn_record(segment):
    path, whole, records = segment
    for cut in range(len(whole) + 1):
        path.write_bytes(whole[:cut])
        found = items(path)
        assert [each for each in found if isinstance(each, spool.Record)] == [
            each for each in records if each.end <= cut
        ]
        with closing(spool.open_segment(path)) as opened:
            opened.delivered(found[-1].end if found else opened.position)
        assert not path.exists(), cut


def test_a_wrong_byte_anywhere_in_a_record_loses_only_that_record(segment):
    path, whole, records = segment
    for at in range(records[0].start, len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        expected = [
            spool.Damage(path.read_bytes()[each.start : each.end], each.start, each.end)
            if each.start <= at < each.end
            else each
            for each in records
        ]
        assert items(path) == expected


def test_delivery_holds_a_small_part_of_a_large_segment(monkeypatch):
    with closing(spool.SpoolWriter(settings.load())) as writer:
        writer.append([(b"key", bytes(500_000))] * 100)
    courier = SpoolSender(settings.load())
    monkeypatch.setattr(courier, "send", lambda messages: None)
    tracemalloc.start()
    try:
        assert courier.deliver() == 100
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_while_writes_fail_flush_says_so_and_afterwards_nothing_is_missing(home):
    handle("before")
    assert runreel.flush()
    with files_limited_to(5000):
        handle("x" * 10_000)
        assert [runreel.flush() for _ in range(5)] == [False] * 5
    assert len(list(home.rglob("*.spool"))) == 1
    assert runreel.flush()
    assert sql("select status, step_count from runs") == [("ok", 1)] * 2
    assert (runreel.faults().dropped_events, list(home.rglob("*.bin"))) == (0, [])


def test_a_failed_sync_is_not_reported_as_flushed(monkeypatch):
    def fail(_):
        raise OSError(5, "Input/output error")

    handle("a")
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fail)
        assert not runreel.flush()
    assert not runreel.flush()


def drops_in(run):
    return {name: n for name, n in run.ended.attributes.items() if name.startswith("dropped_")}


def test_drops_are_counted_reported_once_and_keep_flush_false():
    runreel.init(max_buffer_bytes=20_000)
    with files_limited_to(0):
        for _ in range(30):
            with runreel.run("job"):
                echo("x" * 1000)
            runreel.flush()
    assert not runreel.flush()
    dropped = runreel.faults().dropped_events
    [(stored,)] = sql(
        "select sum(step_count + (started_at is not null)::int + (ended_at is not null)::int)::int "
        "from runs"
    )
    assert 0 < dropped == 90 - stored
    assert drops_in(record(handle, "a")) == {"dropped_events": str(dropped)}
    assert drops_in(record(handle, "a")) == {}
    assert not runreel.flush()


def test_refusals_at_a_limit_are_counted_and_leave_flush_true():
    runreel.init(max_payload_bytes=100, max_steps=2)
    assert runreel.faults() == runreel.Faults()
    run = record(handle, "x" * 200, "b", "c")
    assert drops_in(run) == {"dropped_events": "1", "dropped_payloads": "2"}
    assert (runreel.faults().dropped_payloads, runreel.flush()) == (2, True)


def test_a_request_after_a_dropped_one_can_still_be_rebuilt():
    runreel.init(max_buffer_bytes=20_000)
    with runreel.run("job"):
        with files_limited_to(0):
            for number in range(40):
                echo("x" * 900 + str(number))
                runreel.flush()
            echo("y" * 900)
            runreel.flush()
        echo("y" * 901)
    assert runreel.faults().dropped_events
    assert json.loads(latest().steps[-1].request) == {"text": "y" * 901}


def test_with_the_disk_stuck_the_agent_goes_on_in_bounded_memory():
    runreel.init(max_buffer_bytes=200_000)
    outbox = process.outbox()
    with runreel.run("open"):
        runreel.flush()
        agent = threading.Thread(target=lambda: [handle("x" * 20_000) for _ in range(500)])
        outbox.writing.acquire()
        tracemalloc.start()
        try:
            agent.start()
            agent.join()
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    outbox.writing.release()
    assert held < 1 << 20
    assert not runreel.flush()
    faults = runreel.faults()
    assert (faults.dropped_events > 0, faults.dropped_payloads > 0) == (True, True)
    outbox.write()  # a run is forgotten by the write after the one that took its start
    assert not outbox._runs, "a run whose end was dropped would get heartbeats for ever"


def test_with_no_broker_the_spool_stops_at_its_limit_and_memory_at_its_own(home):
    limits = {"max_spool_bytes": 1_000_000, "max_buffer_bytes": 1_000_000, "flush_seconds": 0.01}
    runreel.init(kafka=unused_address(), **limits)
    for _ in range(40):
        handle("x" * 50_000)
        assert not runreel.flush()
    assert 800_000 < sum(path.stat().st_size for path in home.rglob("*.spool")) < 1_001_000
    assert 3 * 25 <= runreel.faults().dropped_events <= 3 * 30


@pytest.mark.servers
def test_a_long_lived_process_passes_many_times_its_spools_limit(pipeline, home):
    runreel.init(max_spool_bytes=100_000)
    for _ in range(40):
        handle("x" * 5000)
        assert runreel.flush(60)
        assert sum(path.stat().st_size for path in home.rglob("*.spool")) < 60_000
    assert runreel.faults() == runreel.Faults()


@pytest.mark.servers
def test_with_no_room_on_disk_events_go_to_kafka_from_memory(pipeline):
    with files_limited_to(0):
        handle("a")
        assert runreel.flush(60)
    batches = [codec.decode(message.value(), Batch) for message in pipeline.read("events")]
    assert len({event.seq for batch in batches for event in batch.events}) == 3


FILLING = """
    import json, os, runreel
    runreel.init(max_buffer_bytes=100_000)
    echo = runreel.tool(lambda text: text, name="echo")
    flushed = []
    for _ in range(200):
        with runreel.run("job") as run:
            assert len(echo("x" * 5000)) == 5000
        if runreel.flush():
            flushed.append(run.id)
    print(json.dumps([flushed, runreel.faults().dropped_events]), flush=True)
    os.kill(os.getpid(), 9)
"""


@pytest.mark.long
def test_a_disk_that_is_really_full_loses_nothing_that_was_flushed(home):
    """Needs the right to mount."""
    (home / "spool").mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512k", "tmpfs", home / "spool"], check=True)
    try:
        done = spawn(*script("agent.py", FILLING))
        flushed, dropped = json.loads(done.out)
        assert (len(flushed) > 40, dropped > 0, "No space left" in done.err) == (True, True, True)
        assert set(flushed) <= {id for (id,) in sql("select run_id from runs where status = 'ok'")}
    finally:
        subprocess.run(["umount", home / "spool"], check=True)


TICKING = """
    import sys, time, runreel
    tick = runreel.tool(time.time, name="tick")
    with runreel.run("job"):
        while True:
            until = tick() + 0.002
            while time.time() < until:
                if sys.argv[1] == "waiting":
                    time.sleep(0.002)
"""


@pytest.mark.parametrize("habit", ["waiting", "computing"])
def test_a_killed_agent_leaves_an_unbroken_series_of_its_steps(habit, home, full):
    """Prints how much older than the kill its last step was."""
    windows, rounds = [], 20 if full else 1
    for number in range(rounds):
        with subprocess.Popen([*script("agent.py", TICKING), habit]) as agent:
            eventually(lambda: spool.spooled_bytes(spool.folder_of(settings.load())) > 1000, True)
            time.sleep(0.3 + 0.2 * number / rounds)
            agent.kill()
            killed = time.time()
        [path] = home.rglob("*.spool")
        records = [each for each in items(path) if isinstance(each, spool.Record)]
        events = [event for each in records for event in codec.decode(each.value, Batch).events]
        assert [event.seq for event in events] == list(range(len(events)))
        windows.append(killed - events[-1].ended_us / 1e6)
        Path(path).unlink()
    print(f"{habit}: median {sorted(windows)[rounds // 2]:.2f} s, most {max(windows):.2f} s")
