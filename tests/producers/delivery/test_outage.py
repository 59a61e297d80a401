"""The real broker stops for ten minutes, with every setting at its default."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from runreel import settings
from runreel.infra.stack import Stack
from runreel.kafka import clients
from runreel.schemas import codec
from runreel.schemas.messages import Alert
from tests.kit.commands import eventually, sql

OUTAGE_SECONDS = 600


def enter(phase):
    Path("phase.new").write_text(phase)
    Path("phase.new").replace("phase")


def alerts(configured):
    consumer = Consumer(clients.client_properties(configured, {"group.id": "reader"}))
    parts = [TopicPartition(configured.topic("flags"), n, 0) for n in range(configured.partitions)]
    count = sum(consumer.get_watermark_offsets(part, 30)[1] for part in parts)
    consumer.assign(parts)
    messages = consumer.consume(count, 60) if count else []
    consumer.close()
    assert len(messages) == count
    return [codec.decode(message.value(), Alert) for message in messages]


def supervise(stack, seconds):
    """Restart a job that exits, as Kubernetes would. Returns how often it had to."""
    restarts, deadline = 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        for name in {"stream", "sink"} - set(stack.running()):
            command = [sys.executable, "-m", "runreel", name]
            stack.processes.start(name, command, Path.cwd(), stack._job_environment())
            restarts += 1
        time.sleep(min(15, max(deadline - time.monotonic(), 0)))
    return restarts


@pytest.mark.long
@pytest.mark.servers
def test_after_ten_minutes_without_kafka_every_run_is_whole_and_none_abandoned(home):
    stack, agents = Stack(settings.load()), []
    try:
        configured = stack.up()
        enter("before")
        program = [sys.executable, str(Path(__file__).with_name("outage_agent.py"))]
        for name in ("steady", "dying"):
            agents.append(subprocess.Popen([*program, name], stdout=subprocess.PIPE))
        restarts = supervise(stack, 30)
        assert sql("select count(distinct service) from runs") == [(2,)]

        stack.processes.stop(["kafka"], patience=30)
        enter("down")
        restarts += supervise(stack, OUTAGE_SECONDS)
        assert (agents[0].poll(), agents[1].poll()) == (None, -9)
        assert stack.up(["kafka"]).kafka == configured.kafka
        enter("after")
        # Long enough for the stream job's grace to end while runs are still open.
        restarts += supervise(stack, configured.abandon_seconds + 30)
        enter("over")
        report = json.loads(agents[0].communicate(timeout=200)[0])
        stack.up()

        lines = [
            line.split() for p in Path().glob("*.ended") for line in p.read_text().splitlines()
        ]
        print(f"\n{len(lines)} runs, {restarts} restarts of jobs; a call in µs: {report}")
        assert (report["flushed"], report["dropped"]) == (True, 0)
        expected = {(run_id, "ok", int(steps), int(steps), False) for run_id, steps in lines}
        stored = """select run_id, status, step_count, n, list_contains(flags, 'abandoned')
            from runs join (select run_id, count(*) n from steps group by 1) using (run_id)"""
        eventually(lambda: sorted(set(sql(stored)) ^ expected)[:10], [], 180)
        assert [each for each in alerts(configured) if each.flag.rule == "abandoned"] == []
        assert not list(home.rglob("*.spool"))
    finally:
        for agent in agents:
            agent.kill()
            agent.wait()
        stack.down()
