import signal
import subprocess
from contextlib import closing

import pytest

from runreel import settings
from runreel.producers.delivery import spool
from tests.kit.commands import cli, eventually, script, spawn, sql, unused_address

AGENT = """
    import os, sys, time, runreel
    runreel.init(service="shop", heartbeat_seconds=0.2)
    work = runreel.tool(lambda n: n, name="work")
    handle = runreel.agent(lambda n: work(n))
"""


def written(*values, **arguments):
    configured = settings.load(**arguments)
    writer = spool.SpoolWriter(configured)
    for value in values:
        writer.append([(b"key", value)])
    return writer


def read(path):
    with closing(spool.open_segment(path)) as segment:
        return [
            item.value if isinstance(item, spool.Record) else "damage" for item in segment.read()
        ]


def test_a_torn_record_is_waited_for_while_its_writer_lives_and_lost_alone_after():
    writer = written(b"one", b"two", b"three")
    path = writer.path
    path.write_bytes(path.read_bytes()[:-2])
    assert read(path) == [b"one", b"two"]
    writer.close()
    assert read(path) == [b"one", b"two", "damage"]


def test_damage_in_the_middle_spares_the_records_after_it():
    with closing(written(b"one", b"two", b"three")) as writer:
        writer.path.write_bytes(writer.path.read_bytes().replace(b"two", b"tw0"))
        assert read(writer.path) == [b"one", "damage", b"three"]


def test_a_segment_is_deleted_only_when_finished_and_delivered():
    writer = written(b"one")
    path = writer.path
    with closing(spool.open_segment(path)) as segment:
        segment.delivered(writer.size)
    writer.append([(b"key", b"two")])
    assert read(path) == [b"two"]
    writer.close()
    with closing(spool.open_segment(path)) as segment:
        segment.delivered(writer.size)
    assert not path.exists()


def test_a_full_spool_refuses_by_the_name_of_its_limit():
    with pytest.raises(spool.SpoolFull, match="max_spool_bytes"):
        written(b"x" * 600, b"x" * 600, max_spool_bytes=1000)


def test_events_are_flushed_at_exit_with_the_scripts_own_status():
    assert spawn(*script("agent.py", AGENT + "    handle(1); sys.exit(3)")).status == 3
    assert sql("select status, step_count from runs") == [("ok", 1)]


def test_ctrl_c_keeps_its_status_and_the_run_is_stored():
    interrupted = "    with runreel.run('stopped'): raise KeyboardInterrupt"
    assert spawn(*script("agent.py", AGENT + interrupted)).status == -signal.SIGINT
    assert sql("select status, error from runs") == [("error", "KeyboardInterrupt")]


def test_a_killed_agents_run_is_incomplete_and_then_abandoned(monkeypatch, home):
    waiting = "    with runreel.run('long'): work(1); time.sleep(600)"
    with subprocess.Popen(script("agent.py", AGENT + waiting)) as agent:
        try:
            eventually(
                lambda: sql("select status, step_count, flags from runs"), [("incomplete", 1, [])]
            )
        finally:
            agent.send_signal(signal.SIGKILL)
    assert sql("select flags from runs") == [([],)]
    monkeypatch.setenv("RUNREEL_ABANDON_SECONDS", "0.5")
    eventually(
        lambda: sql("select status, failed, flags from runs"), [("incomplete", True, ["abandoned"])]
    )
    assert not list(home.rglob("*.spool"))


def test_with_the_broker_down_the_agent_ends_and_its_events_stay_for_that_broker(monkeypatch, home):
    with monkeypatch.context() as patched:
        patched.setenv("RUNREEL_KAFKA", unused_address())
        patched.setenv("RUNREEL_FLUSH_SECONDS", "0.3")
        done = spawn(*script("agent.py", AGENT + "    handle(1); sys.exit(3)"), timeout=60)
    assert (done.status, "runreel flush" in done.err) == (3, True)
    assert cli("runs", "--json").rows == []
    assert len(list(home.rglob("*.spool"))) == 1


def test_recording_imports_none_of_the_pipeline():
    listing = "    handle(1); runreel.flush(); print(*sys.modules)"
    loaded = set(spawn(*script("agent.py", AGENT + listing)).out.split())
    assert "fastavro" in loaded
    assert not loaded & {
        "pyarrow",
        "pyiceberg",
        "faust",
        "duckdb",
        "confluent_kafka",
        "httpx2",
        "asyncio",
    }
