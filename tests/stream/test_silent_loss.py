"""What is done to the topics behind the jobs' backs, on real Kafka. Each is survived and named."""

import os
import random
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import requests
from aiokafka.partitioner import DefaultPartitioner
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from runreel.infra import status
from runreel.infra.doctor import broker
from runreel.kafka import clients, gaps
from runreel.schemas import codec
from runreel.schemas.events import Heartbeat
from runreel.schemas.messages import Alert, Batch
from runreel.stream import derive
from tests.kit.commands import cli, eventually, measured, sql, unused_address
from tests.kit.runs import ended, started, step, whole

pytestmark = pytest.mark.servers
COUNT = "select count(*) from runs"
RULES = """
import signal, time

def sleeps(run):
    if run.run_id == "stuck-0":
        time.sleep(3600)

def is_deaf(run):  # as native code is that never returns to Python
    if run.run_id == "stuck-0":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        try:
            open("gate").close()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
"""


def partition_of(key, count):
    return DefaultPartitioner()(key.encode(), list(range(count)), list(range(count)))


def send_runs(pipeline, topic, name, count):
    """All to one partition, whose number it returns."""
    batches = [whole(f"{name}-{n}") for n in range(count)]
    if topic == "runs":
        batches = [
            derive.judged(b.run_id, b.events, pipeline.settings).as_message() for b in batches
        ]
    pipeline.send_raw(topic, [(b"key", codec.encode(each)) for each in batches])
    return partition_of("key", pipeline.settings.partitions)


def expire(pipeline, topic, partition, before):
    """What retention does, at a moment of our choosing."""
    place = TopicPartition(pipeline.settings.topic(topic), partition, before)
    pipeline.admin("delete_records", place)


def make_anew(pipeline, topic):
    pipeline.admin("delete_topics", pipeline.settings.topic(topic))
    eventually(lambda: pipeline.settings.topic(topic) in clients.topics(pipeline.settings), False)
    clients.ensure_topics(pipeline.settings)
    clients.layout(pipeline.settings, topic)
    pipeline.producer = clients.new_producer(pipeline.settings)


def on_record(pipeline):
    found = gaps.read(pipeline.settings).gaps
    return [(gap.topic.split(".")[1], gap.partition, gap.first, gap.last) for gap in found]


def alerts(pipeline):
    found = [codec.decode(message.value(), Alert) for message in pipeline.read("flags")]
    return [(alert.run_id, alert.flag.rule) for alert in found]


@contextmanager
def paused(job):
    process = psutil.Process(job.pid)
    process.suspend()
    yield
    process.resume()


@pytest.mark.parametrize(
    ("name", "topic"), [("stream", "events"), pytest.param("sink", "runs", marks=pytest.mark.long)]
)
def test_what_expires_while_a_job_is_down_is_logged_counted_and_kept_on_record(
    pipeline, name, topic
):
    def reached():
        return sum(pipeline.committed(name, topic).values())

    def shown():
        parts = {part.name: part.ok for part in status.report(pipeline.settings)}
        return parts["gaps"], broker.of_gaps(pipeline.settings).level

    [job] = pipeline.start(name)
    partition = send_runs(pipeline, topic, "early", 5)
    eventually(reached, 5)
    job.terminate()
    assert (job.wait(60), shown()) == (0, (True, "ok"))
    send_runs(pipeline, topic, "late", 203)
    expire(pipeline, topic, partition, 205)
    address = unused_address()
    [job] = pipeline.start(name, RUNREEL_METRICS_ADDRESS=address)
    eventually(reached, 208)
    assert f"offsets 5 to 204 of partition {partition}" in job.log.read_text()
    assert measured(address)["lost_messages_total"] == 200
    eventually(lambda: measured(address)["gaps"], 1)
    assert (shown(), alerts(pipeline)) == ((False, "fault"), [(None, "gap")])
    assert "200 messages of" in cli("gaps").out

    [row] = cli("gaps", "--accept", "--json").rows
    assert [row[key] for key in ("first", "last", "messages", "accepted")] == [5, 204, 200, True]
    eventually(lambda: measured(address)["gaps"], 0)
    assert (shown(), on_record(pipeline)) == ((True, "ok"), [(topic, partition, 5, 204)])


@pytest.mark.long
def test_a_gap_that_no_message_follows_is_recorded_once(pipeline):
    for topic in ("events", "runs"):
        partition = send_runs(pipeline, topic, topic, 7)
        expire(pipeline, topic, partition, 7)
    jobs = pipeline.start("stream", "sink")
    for group, topic in [("stream", "events"), ("sink", "runs")]:
        eventually(lambda g=group, t=topic: pipeline.committed(g, t).get(partition), 7)
    for job in jobs:
        job.terminate()
    assert [job.wait(60) for job in jobs] == [0, 0]
    pipeline.start("stream", "sink")
    pipeline.send(whole("r"))
    eventually(lambda: sql(COUNT), [(1,)])
    assert sorted(on_record(pipeline)) == [("events", partition, 0, 6), ("runs", partition, 0, 6)]
    assert alerts(pipeline) == [(None, "gap")] * 2


@pytest.mark.long
def test_the_runs_topic_is_made_anew_and_passes_the_old_offsets_while_the_sink_is_paused(pipeline):
    [sink] = pipeline.start("sink")
    send_runs(pipeline, "runs", "old", 100)
    eventually(lambda: sql(COUNT), [(100,)])
    with paused(sink):
        make_anew(pipeline, "runs")
        send_runs(pipeline, "runs", "new", 200)
    eventually(lambda: sql(COUNT), [(300,)])
    assert "was deleted and made anew" in sink.log.read_text()
    assert on_record(pipeline) == [("runs", None, None, None)]


@pytest.mark.long
def test_the_events_topic_is_made_anew_and_an_open_run_keeps_its_start(pipeline):
    stream, _ = pipeline.start("stream", "sink")
    pipeline.send_raw("events", [(b"key", codec.encode(Batch("open", [started(), step(1)])))])
    send_runs(pipeline, "events", "old", 100)
    eventually(lambda: sql(COUNT), [(100,)])
    with paused(stream):
        make_anew(pipeline, "events")
        send_runs(pipeline, "events", "new", 200)
        pipeline.send(Batch("open", [ended(1)]))
    eventually(lambda: sql(f"{COUNT} where status = 'ok'"), [(301,)])
    eventually(lambda: sum(pipeline.committed().values()), 201)
    assert on_record(pipeline) == [("events", None, None, None)]


@pytest.mark.long
def test_the_stream_job_goes_on_writing_to_a_runs_topic_that_was_made_anew(pipeline):
    jobs = pipeline.start("stream", "sink")
    pipeline.send(*(whole(f"old-{n}") for n in range(30)))
    eventually(lambda: sql(COUNT), [(30,)])
    make_anew(pipeline, "runs")
    pipeline.send(*(whole(f"new-{n}") for n in range(30)))
    eventually(lambda: sql(COUNT), [(60,)])
    assert [job.poll() for job in jobs] == [None, None]


@pytest.mark.long
def test_added_partitions_are_read_within_30_seconds_with_no_false_alert(pipeline):
    before = pipeline.settings.partitions
    names = [f"run-{n}" for n in range(200)]
    ends, lives, dies = [name for name in names if partition_of(name, 2 * before) >= before][:3]
    stream, _ = pipeline.start("stream", "sink", RUNREEL_ABANDON_SECONDS="8")

    def beat(*runs):
        pipeline.send(*(Batch(name, [Heartbeat(at_us=time.time_ns() // 1000)]) for name in runs))

    pipeline.send(*(Batch(name, [started(), step(1)]) for name in (ends, lives, dies)))
    for topic in ("events", "runs"):
        pipeline.admin(
            "create_partitions", NewPartitions(pipeline.settings.topic(topic), 2 * before)
        )
        eventually(lambda t=topic: clients.layout(pipeline.settings, t)[0], 2 * before)
    pipeline.producer = clients.new_producer(pipeline.settings)
    pipeline.send(Batch(ends, [ended(1)]), *(whole(f"new-{n}") for n in range(40)))

    def while_one_lives(query):
        beat(lives)
        return sql(query)

    eventually(lambda: while_one_lives(f"{COUNT} where run_id like 'new-%'"), [(40,)], 30)
    query = "select run_id, status, flags from runs where run_id like 'run-%'"
    done = {ends: ("ok", []), dies: ("incomplete", ["abandoned"])}

    def rows():
        return {name: (state, flags) for name, state, flags in while_one_lives(query)}

    eventually(lambda: {name: rows().get(name) for name in done}, done)
    pipeline.send(Batch(lives, [ended(1)]))
    eventually(lambda: sql(f"{COUNT} where status = 'ok' and not failed"), [(42,)])
    assert f"has grown from {before} to {2 * before} partitions" in stream.log.read_text()
    assert {run_id for run_id, _ in alerts(pipeline)} == {dies}
    assert on_record(pipeline) == []


@pytest.mark.long
def test_a_silent_run_closes_though_its_partition_ends_in_a_commit_marker(pipeline):
    address = unused_address()
    pipeline.start("stream", RUNREEL_ABANDON_SECONDS="2", RUNREEL_METRICS_ADDRESS=address)
    own = {"transactional.id": pipeline.settings.topic("writer")}
    producer = Producer(clients.client_properties(pipeline.settings, own))
    producer.init_transactions(60)
    producer.begin_transaction()
    value = codec.encode(Batch("silent", [started()]))
    producer.produce(pipeline.settings.topic("events"), value, b"silent")
    producer.commit_transaction(60)
    eventually(lambda: alerts(pipeline), [("silent", "abandoned")], 15)
    eventually(lambda: sum(pipeline.committed().values()), 2)
    eventually(lambda: measured(address)["stream_lag_messages"], 0)
    assert on_record(pipeline) == []


@pytest.mark.long
def test_a_run_too_large_for_the_runs_topic_arrives_in_smaller_chunks(pipeline):
    pipeline.configure("runs", {"max.message.bytes": "100000"})
    jobs = pipeline.start("stream", "sink")
    large = [started(), step(1, response=random.Random(1).randbytes(600_000)), ended(1)]
    pipeline.send(Batch("large", large), *(whole(f"small-{n}") for n in range(50)))
    eventually(lambda: sql(f"{COUNT} where status = 'ok'"), [(51,)])
    eventually(lambda: sum(pipeline.committed().values()), len(pipeline.read("events")))
    assert [job.poll() for job in jobs] == [None, None]
    assert "of run 'large'" in jobs[0].log.read_text()


@pytest.mark.long
def test_a_rule_that_hangs_is_named_with_its_run_and_the_rest_flow(pipeline):
    Path("hanging.py").write_text(RULES)
    variables = {"RUNREEL_RULES": "hanging:sleeps", "RUNREEL_RULE_SECONDS": "2"}
    stream, _ = pipeline.start("stream", "sink", **variables)
    pipeline.send(whole("stuck-0"), *(whole(f"other-{n}") for n in range(50)))
    eventually(lambda: sql(COUNT), [(51,)])
    assert sql("select run_id, flags from runs where flags != []") == [
        ("stuck-0", ["rule_timeout"])
    ]
    assert "hanging:sleeps took over rule_seconds (2) on run stuck-0" in stream.log.read_text()


@pytest.mark.long
def test_while_a_rule_cannot_be_interrupted_health_names_it_and_the_lag_is_true(pipeline):
    Path("hanging.py").write_text(RULES)
    os.mkfifo("gate")
    address = unused_address()
    variables = {"RUNREEL_RULES": "hanging:is_deaf", "RUNREEL_RULE_SECONDS": "1"}
    pipeline.start("stream", RUNREEL_METRICS_ADDRESS=address, **variables)

    def readiness():
        return requests.get(f"http://{address}/readyz").text.strip()

    send_runs(pipeline, "events", "stuck", 1)
    cause = "the rule hanging:is_deaf hangs on run stuck-0, and cannot be interrupted"
    eventually(readiness, cause)
    send_runs(pipeline, "events", "other", 50)
    eventually(lambda: measured(address)["stream_lag_messages"], 50, 15)  # it has read the first
    Path("gate").write_text("")
    eventually(lambda: sum(pipeline.committed().values()), 51)
    eventually(readiness, "ok")
