"""Metrics, health checks, logs and shutdown of the two jobs."""

import json
import logging
import random
from pathlib import Path

import psutil
import pytest
import requests

from runreel import monitoring
from runreel.errors import RunreelError
from runreel.schemas import codec
from runreel.schemas.events import Error
from runreel.schemas.messages import Batch
from tests.kit.commands import eventually, measured, sql, unused_address
from tests.kit.runs import ended, started, step, whole


def test_an_outage_makes_a_job_unready_and_only_a_stuck_loop_makes_it_dead():
    now, address = [0], unused_address()
    health = monitoring.Health("Kafka", clock=lambda: now[0])

    def answers():
        found = [requests.get(f"http://{address}/{path}") for path in ("healthz", "readyz")]
        return [(each.status_code, each.text.strip()) for each in found]

    with monitoring.serving(address.split(":")[1], health):
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert address in [f"{ip}:{port}" for ip, port in listening]
        health.reached("Kafka")
        assert answers() == [(200, "ok"), (503, "has not joined its consumer group")]
        health.joined = True
        assert answers() == [(200, "ok"), (200, "ok")]
        now[0] = 60
        assert answers() == [(200, "ok"), (503, "has not reached Kafka in the last 30 s")]
        now[0] = 400
        assert answers()[0] == (503, "the loop has not turned for 400 s")
        with (
            pytest.raises(RunreelError, match="cannot listen"),
            monitoring.serving(address, health),
        ):
            pass


def test_recorded_text_cannot_forge_a_log_line():
    record = logging.makeLogRecord({"msg": "%s", "args": ("a\nERROR \x1b[2J",)})
    assert monitoring._TextLines().format(record) == r"a\nERROR \x1b[2J"


def test_a_librarys_complaint_is_logged_twice_a_minute_and_our_own_always():
    repeats = monitoring._Repeats()

    def passed(name):
        records = [logging.makeLogRecord({"name": name, "created": at}) for at in range(1, 61)]
        return sum(map(repeats.filter, records))

    assert (passed("aiokafka.conn"), passed("runreel.sink")) == (2, 60)


@pytest.mark.servers
def test_the_jobs_count_their_work_log_json_and_commit_on_sigterm(pipeline):
    addresses = {job: unused_address() for job in ("stream", "sink")}
    jobs = [
        pipeline.start(job, RUNREEL_METRICS_ADDRESS=address, RUNREEL_LOG_FORMAT="json")[0]
        for job, address in addresses.items()
    ]
    pipeline.send(
        whole("good", attributes={"dropped_events": "7"}),
        whole("bad", error=Error(type="KeyError", message="days")),
        Batch("open", [started()]),
    )
    pipeline.send_raw("events", [(b"r", b"nonsense")])
    expected = {
        "stream": {"stream_messages_total": 4, "runs_total": 2, "flags_total": 1, "open_runs": 1}
        | {"dropped_total": 7, "dead_letters_total": 1, "stream_lag_messages": 0},
        "sink": {"stored_runs_total": 2, "sink_lag_messages": 0},
    }
    for job, address in addresses.items():
        eventually(
            lambda j=job, a=address: {name: measured(a).get(name) for name in expected[j]},
            expected[job],
        )
        eventually(lambda a=address: requests.get(f"http://{a}/readyz").status_code, 200)
    assert measured(addresses["sink"])["commit_seconds_count"] >= 1

    pipeline.send(Batch("open", [ended(0)]))
    eventually(lambda: measured(addresses["stream"])["runs_total"], 3)
    jobs[0].terminate()
    assert (jobs[0].wait(60), sum(pipeline.committed().values())) == (0, 5)
    eventually(lambda: sql("select count(*) from runs"), [(3,)])
    jobs[1].terminate()
    assert jobs[1].wait(60) == 0
    lines = [json.loads(line) for job in jobs for line in job.log.read_text().splitlines()]
    assert sum(line.get("runs", 0) for line in lines) == 3


@pytest.mark.servers
@pytest.mark.long
def test_a_backlog_ten_times_the_buffer_passes_a_slow_rule_in_bounded_memory(pipeline):
    count, size, chance = 2600, 40_000, random.Random(1)  # Faust's buffer holds 256 messages
    backlog = [
        (name.encode(), codec.encode(Batch(name, [started(), large, ended(1)])))
        for name in (f"run-{n}" for n in range(count))
        for large in [step(1, response=chance.randbytes(size), format="http")]
    ]
    Path("slow.py").write_text("import time\ndef rule(run): time.sleep(0.002)")
    variables = {"RUNREEL_RULES": "slow:rule", "RUNREEL_MAX_BUFFER_BYTES": str(count * size // 10)}
    (stream,) = pipeline.start("stream", **variables)
    pipeline.send(whole("first"))
    eventually(lambda: sum(pipeline.committed().values()), 1)
    process = psutil.Process(stream.pid)
    sizes = [process.memory_info().rss]
    process.suspend()
    pipeline.send_raw("events", backlog)
    process.resume()
    pipeline.start("sink")

    def progress():
        sizes.append(process.memory_info().rss)
        return sum(pipeline.committed().values())

    eventually(progress, count + 1, 180)
    eventually(lambda: sql("select count(*), sum(step_count) from runs"), [(count + 1, count + 3)])
    assert max(sizes) - sizes[0] < count * size / 2
