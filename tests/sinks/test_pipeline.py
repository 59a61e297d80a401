"""The whole path, on real Kafka and S3."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka.partitioner import DefaultPartitioner

import runreel
from runreel import settings
from runreel.kafka import clients
from runreel.producers.ids import new_run_id
from runreel.schemas import codec
from runreel.schemas.messages import Alert, Assembled, Batch, DeadLetter
from runreel.sinks import writer
from runreel.sinks.consumer import Sink
from runreel.sinks.iceberg import commits
from tests.kit.commands import cli, eventually, sql
from tests.kit.duckdb_alone import duckdb_alone
from tests.kit.runs import ended, started, step, whole

pytestmark = pytest.mark.servers
COUNTS = """
    select (select count(*) from runs), (select count(*) from runs where status = 'ok'),
           count(*), count(distinct (run_id, source, seq)) from steps
"""


@pytest.mark.long
def test_a_run_larger_than_a_message_is_stored_flagged_labelled_and_replayed(pipeline):
    pipeline.start("stream", "sink")
    blob = random.Random(1).randbytes(3_000_000)
    download = runreel.tool(lambda: blob, name="download")
    ids = []

    @runreel.agent
    def handle():
        ids.append(runreel.current_run().id)
        raise ValueError(len(download()))

    with pytest.raises(ValueError, match="3000000"):
        handle()
    run = runreel.reproduce(ids[0])
    assert (run.steps[0].result, list(run.flags)) == (blob, ["exception"])
    assert runreel.replay(run.run_id, handle).verdict == "reproduced"
    (alert,) = (codec.decode(message.value(), Alert) for message in pipeline.read("flags"))
    assert (alert.run_id, alert.flag.rule) == (run.run_id, "exception")

    pipeline.send(*(whole(f"other-{n}") for n in range(20)))
    runreel.label("other-3", "success", False)
    query = """
        select count(*), count(*) filter (labels['success'] = 'false'), (select count(*) from steps)
        from runs
    """
    eventually(lambda: sql(query), [(21, 1, 61)])
    assert duckdb_alone(query) == [(21, 1, 61)]


def test_duckdbs_own_reader_gets_the_counts_of_tau_bench(pipeline, tau_bench):
    pipeline.start("stream", "sink")
    cli("import", tau_bench)
    eventually(lambda: sql("select count(*) from runs"), [(100,)])
    assert duckdb_alone(
        "select count(*), count(*) filter (labels['success'] = 'false') from runs"
    ) == [(100, 51)]
    assert duckdb_alone("select kind, count(*) from steps group by 1 order by 1") == [
        ("model", 1163),
        ("tool", 577),
        ("value", 686),
    ]


def test_runs_are_partitioned_as_java_would(pipeline):
    pipeline.send(*(whole(f"run-{n}") for n in range(30)))
    partitions = list(range(pipeline.settings.partitions))
    messages = pipeline.read("events")
    expected = [DefaultPartitioner()(each.key(), partitions, partitions) for each in messages]
    assert (len(messages), [each.partition() for each in messages]) == (30, expected)


@pytest.mark.long
def test_what_cannot_be_decoded_goes_to_the_dead_topic_and_the_jobs_go_on(pipeline):
    jobs = pipeline.start("stream", "sink", RUNREEL_ABANDON_SECONDS="2")
    pipeline.send_raw("events", [(b"r", b"nonsense"), (None, None)])
    pipeline.send_raw("runs", [(b"r", b"\xc3\x01" + bytes(9))])
    pipeline.send(whole("r"), Batch("silent", [started()]))
    eventually(
        lambda: sql("select run_id, flags from runs order by 1"),
        [("r", []), ("silent", ["abandoned"])],
    )
    letters = [codec.decode(message.value(), DeadLetter) for message in pipeline.read("dead")]
    causes = {letter.value: letter.cause for letter in letters}
    assert len(letters) == 3
    assert "not Avro" in causes[b"nonsense"]
    for job in jobs:
        job.terminate()
    assert [job.wait(60) for job in jobs] == [0, 0]


def test_the_committed_offset_waits_for_an_open_run_which_survives_a_kill(pipeline):
    stream, _ = pipeline.start("stream", "sink")

    def on_one_partition(key, *batches):
        pipeline.send_raw("events", [(key, codec.encode(batch)) for batch in batches])

    on_one_partition(b"x", whole("first"), Batch("a", [started(), step(1)]), whole("b"), whole("c"))
    on_one_partition(b"y", Batch("first event", [started(), step(1)]), whole("d"))
    eventually(lambda: sql("select count(*) from runs"), [(4,)])
    eventually(lambda: sorted(pipeline.committed().values()), [0, 1])
    stream.kill()
    pipeline.start("stream")
    on_one_partition(b"x", Batch("a", [step(2), ended(2)]))
    on_one_partition(b"y", Batch("first event", [step(2), ended(2)]))
    eventually(lambda: sql(COUNTS), [(6, 6, 16, 16)])
    eventually(lambda: sorted(pipeline.committed().values()), [3, 5])


def test_kills_and_rebalances_in_mid_flow_store_every_run_exactly_once(pipeline, full):
    stop, sent = threading.Event(), []

    def produce():
        """Each run is spread over five rounds, so some are open at every kill."""
        active = []
        while active or not stop.is_set():
            if not stop.is_set():
                fresh = [whole(new_run_id()) for _ in range(20 if full else 3)]
                sent.extend(batch.run_id for batch in fresh)
                active += [(batch.run_id, list(batch.events)) for batch in fresh]
            pipeline.send(*(Batch(run_id, [events.pop(0)]) for run_id, events in active))
            active = [run for run in active if run[1]]
            stop.wait(0.3)

    def flows():
        """Until a living sink stores more. Its log is cheaper to poll than the table."""

        def commits():
            living = [job for job in pipeline.jobs if job.poll() is None]
            return sum(job.log.read_text().count("stored") for job in living)

        before = commits()
        eventually(lambda: commits() > before, True)

    stream, sink = pipeline.start("stream", "sink")
    producer = threading.Thread(target=produce)
    producer.start()
    try:
        flows()
        for job in (stream, sink):
            job.kill()
            job.wait()
        stream, sink = pipeline.start("stream", "sink")
        flows()
        pipeline.start("stream", "sink")
        flows()
        for job in (stream, sink):
            job.kill()
            job.wait()
        flows()
    finally:
        stop.set()
        producer.join()
    eventually(lambda: sql(COUNTS), [(len(sent), len(sent), 3 * len(sent), 3 * len(sent))])
    assert [run_id for (run_id,) in sql("select run_id from runs order by 1")] == sorted(sent)


def test_a_batch_too_large_to_win_against_other_writers_is_stored_in_smaller_ones(
    pipeline, monkeypatch
):
    commit_once, tried, stop = writer.Writer._commit_once, [], threading.Event()

    def slow_if_large(self, wanted, *rest):
        tried.append(len(wanted["runs"]))
        if tried[-1] > 200:
            raise commits.Conflict
        return commit_once(self, wanted, *rest)

    monkeypatch.setattr(writer.Writer, "_commit_once", slow_if_large)
    loaded = settings.load(commit_seconds=1)
    clients.ensure_topics(loaded)
    runs = [whole(f"run-{number}") for number in range(400)]
    messages = [
        (each.run_id.encode(), codec.encode(Assembled(each.run_id, each.events, [])))
        for each in runs
    ]
    clients.send(clients.new_producer(loaded), loaded.topic("runs"), messages)
    with ThreadPoolExecutor(1) as pool:
        sink = pool.submit(Sink(loaded).run, stop)
        try:
            eventually(lambda: sql(COUNTS), [(400, 400, 1200, 1200)])
        finally:
            stop.set()
        sink.result()
    assert max(tried) > 200
