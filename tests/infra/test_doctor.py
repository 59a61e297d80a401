import os
import socket
import sqlite3
import time
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

import runreel
from runreel import settings
from runreel.infra import lag
from runreel.infra.doctor import broker, disk, setup, warehouse
from runreel.kafka import clients
from runreel.producers.delivery import spool
from runreel.sinks.iceberg.lake import Lake
from tests.kit.commands import cli, eventually, runreel_process, script, spawn, sql, unused_address
from tests.kit.runs import record


def doctor():
    """The exit status, and all that is not ok."""
    done = cli("doctor", "--json", "--timeout", 120)
    assert all((row["level"] == "ok") == (row["advice"] is None) for row in done.rows)
    return done.status, [row for row in done.rows if row["level"] != "ok"]


def levels(rows):
    return [(row["check"], row["level"]) for row in rows]


def spool_one(to, at=None):
    writer = spool.SpoolWriter(to)
    writer.append([(b"run", b"x" * 1000)], at)
    path = writer.path
    writer.close()
    return path


def test_a_fresh_machine_is_well_and_stays_untouched(tmp_path):
    assert doctor() == (0, [])
    assert list(tmp_path.iterdir()) == []


def test_it_reads_the_tables_and_changes_no_file(home):
    record(runreel.agent(lambda: 1))
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    done = cli("doctor")
    assert (done.status, "runs has" in done.out) == (0, True), done.out
    assert {path: path.read_bytes() for path in home.rglob("*") if path.is_file()} == before


def test_an_empty_database_is_not_made_into_a_catalog(tmp_path, monkeypatch):
    sqlite3.connect("theirs.db").execute("create table theirs (a)").connection.close()
    before = Path("theirs.db").read_bytes()
    monkeypatch.setenv("RUNREEL_CATALOG_URI", f"sqlite:///{tmp_path}/theirs.db")
    assert doctor() == (0, [])
    assert Path("theirs.db").read_bytes() == before


@pytest.mark.parametrize(
    ("variable", "value", "check", "level", "said"),
    [
        ("RUNREEL_PARTITIONS", "many", "settings", "fault", "whole number"),
        ("RUNREEL_HEARTBEAT_SECONDS", "500", "settings", "warning", "idle runs"),
        ("RUNREEL_KAFKA_BROKERS", "a:1", "settings", "warning", "in RUNREEL_KAFKA"),
        ("RUNREEL_WHAREHOUSE", "w", "variables", "warning", "mean RUNREEL_WAREHOUSE?"),
        ("runreel_kafka", "a:1", "variables", "warning", "mean RUNREEL_KAFKA?"),
        ("RUNREEL_RULES", "nowhere:rule", "rules", "fault", "No module named 'nowhere'"),
        ("RUNREEL_SERVICES", '{"a": {"rules": ["rule"]}}', "rules", "fault", "module:function"),
        ("RUNREEL_MAX_SPOOL_BYTES", str(1 << 60), "home", "warning", "could fill the disk"),
        ("RUNREEL_WAREHOUSE", "/dev/null/w", "warehouse", "fault", "Not a directory"),
        ("RUNREEL_CATALOG_URI", "no address", "catalog", "fault", "URL"),
    ],
)
def test_a_slip_is_named_with_what_to_do(monkeypatch, variable, value, check, level, said):
    monkeypatch.setenv(variable, value)
    status, [row] = doctor()
    assert (status, row["check"], row["level"]) == (2 * (level == "fault"), check, level)
    assert said in f"{row['detail']} {row['advice']}"


def test_a_home_that_cannot_be_written_or_a_full_disk_is_a_fault(monkeypatch):
    [finding] = disk.of_home(settings.load(home="/dev/null/home"))
    assert (finding.level, "RUNREEL_HOME" in finding.advice) == ("fault", True)
    monkeypatch.setattr(disk.shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    assert [each.level for each in disk.of_home(settings.load())] == ["fault"]


def test_a_wrong_pin_is_a_fault_unless_only_the_base_is_installed(monkeypatch):
    versions, real = {"aiokafka": "0.15.0"}, metadata.version
    monkeypatch.setattr(setup, "_version", lambda name: versions.get(name, real(name)))
    [finding] = setup.of_packages()
    assert (finding.level, finding.advice) == ("fault", "pip install aiokafka==0.14.0")
    versions["faust-streaming"] = None
    missing, wrong = setup.of_packages()
    assert ("faust-streaming" in missing.detail, wrong.level) == (True, "warning")


def test_a_backlog_is_judged_by_its_age_and_by_the_limit():
    to, now = settings.load(kafka="broker.invalid:9092"), time.time()
    path = spool_one(to, at=now)
    assert [each.level for each in disk.of_spool(to, now + 5)] == ["ok"]
    [late] = disk.of_spool(to, now + 3 * 3600)
    assert (late.level, late.detail) == ("warning", "1.0 KiB waiting, the oldest for 3 hours")
    assert [each.level for each in disk.of_spool(replace(to, max_spool_bytes=1100), now)] == [
        "fault"
    ]
    assert path.exists()


def test_stranded_misplaced_and_set_aside_records_are_found(home):
    stranded = spool_one(settings.load(kafka="old.invalid:9092"))
    own = spool.folder_of(settings.load())
    own.mkdir()
    (own / stranded.name).write_bytes(stranded.read_bytes())
    segment = spool.open_segment(stranded)
    segment.set_aside(b"torn", 0)
    segment.close()
    status, rows = doctor()
    assert (status, levels(rows)) == (0, [("spool", "warning")] * 3)
    for row, folder in zip(rows, (own, stranded.parent, home / "spool/dead"), strict=True):
        assert str(folder) in row["detail"]


@pytest.mark.parametrize(
    ("brokers", "level"),
    [("localhost:1,[::1]:2", "ok"), ("127.0.0.1:1", "ok"), ("127.0.0.1:1,b.invalid:2", "warning")],
)
def test_sqlite_beside_a_remote_kafka_is_a_warning(brokers, level):
    found = list(warehouse.examine(settings.load(kafka=brokers)))
    assert next(each.level for each in found if each.check == "catalog") == level


def test_small_files_beyond_one_a_partition_are_a_warning(monkeypatch):
    monkeypatch.setattr(warehouse, "_MANY", 1)
    record(runreel.agent(lambda: 1))
    assert doctor() == (0, [])
    for _ in range(2):
        record(runreel.agent(lambda: 1))
    assert sql("select count(*) from runs") == [(3,)]
    status, rows = doctor()
    assert (status, set(levels(rows))) == (0, {("files", "warning")})


def test_servers_that_never_answer_are_faults_and_no_password_is_shown():
    Path("noisy.py").write_text("print('hello')\ndef rule(run): pass")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        variables = {
            "RUNREEL_KAFKA": address,
            "RUNREEL_CATALOG_URI": f"postgresql+psycopg2://me:hunter2@{address}/catalog",
            "RUNREEL_RULES": "noisy:rule",
        }
        done = runreel_process("doctor", "--json", "--timeout", 1, env=os.environ | variables)
    faults = {row["check"] for row in done.rows if row["level"] == "fault"}
    assert (done.status, faults >= {"kafka", "warehouse"}) == (2, True), done.err
    assert "hunter2" not in done.out + done.err


def test_a_catalog_that_refuses_connections_is_named(monkeypatch):
    uri = f"postgresql+psycopg2://me:hunter2@{unused_address()}/catalog"
    monkeypatch.setenv("RUNREEL_CATALOG_URI", uri)
    status, [row] = doctor()
    assert (status, row["check"], "refused" in row["detail"]) == (2, "catalog", True)
    assert "hunter2" not in row["detail"]


@pytest.mark.parametrize(
    ("config", "replicas", "expected"),
    [
        ({"retention.ms": "-1"}, 3, "ok"),
        ({"retention.ms": "3600000"}, 3, "warning"),
        ({"retention.bytes": "1000000"}, 3, "warning"),
        ({"max.message.bytes": "50000"}, 3, "warning"),
        ({"min.insync.replicas": "1"}, 3, "warning"),
        ({}, 1, "warning"),
    ],
)
def test_a_topic_that_could_lose_messages_is_a_warning(config, replicas, expected):
    topic = broker.Topic("runreel.events", replicas, {"min.insync.replicas": "2"} | config)
    assert [each.level for each in broker.of_topics([topic], settings.load())] == [expected]


def test_a_login_that_only_librdkafka_knows_is_a_warning():
    kerberos = {"security.protocol": "sasl_ssl", "sasl.kerberos.principal": "me"}
    [finding] = broker.of_security(settings.load(kafka_properties=kerberos))
    assert (finding.level, "sasl.kerberos.principal" in finding.detail) == ("warning", True)


def test_a_large_lag_is_a_warning():
    assert broker.of_lag(lag.Lag("sink", "runs", 1, {0: 9000, 1: 9000}, 0)).level == "warning"


@pytest.mark.servers
def test_missing_and_ill_made_topics_are_faults(pipeline, monkeypatch):
    monkeypatch.setenv("RUNREEL_TOPIC_PREFIX", f"{pipeline.settings.topic_prefix}-own")
    own = settings.load()
    assert ("topics", "fault") in levels(doctor()[1])
    assert own.topic("events") not in clients.topics(own)
    assert cli("status").status == 0

    config = {"max.message.bytes": "1000", "retention.ms": "60000", "cleanup.policy": "compact"}
    admin = AdminClient(clients.client_properties(own))
    admin.create_topics([NewTopic(own.topic("events"), 1, config=config)])[
        own.topic("events")
    ].result()
    clients.ensure_topics(own)
    eventually(lambda: set(map(own.topic, clients.TOPICS)) <= clients.topics(own), True)
    advice = [r["advice"] for r in doctor()[1] if (r["check"], r["level"]) == ("topics", "fault")]
    wanted = ("max.message.bytes", "cleanup.policy", "LogAppendTime", "retention.ms")
    assert [word in each for word, each in zip(wanted, advice, strict=True)] == [True] * 4


@pytest.mark.servers
def test_lag_workers_and_dead_letters_are_read_from_kafka(pipeline):
    ours, events = pipeline.settings, pipeline.settings.topic("events")
    pipeline.send_raw("events", [(b"run", b"event")] * 10)
    pipeline.send_raw("dead", [(b"run", b"letter")])
    status, rows = doctor()
    assert status == 2
    assert {("stream", "fault"), ("sink", "fault"), ("dead", "warning")} <= set(levels(rows))

    [partition] = [number for number, count in lag.read(ours)[0].by_partition.items() if count]
    group = {"group.id": ours.topic("stream"), "enable.auto.commit": False}
    member = Consumer(clients.client_properties(ours, group | {"auto.offset.reset": "earliest"}))
    member.subscribe([events])
    assert member.poll(60).offset() == 0
    member.commit(offsets=[TopicPartition(events, partition, 3)], asynchronous=False)
    shown = {row["name"]: row["lag"] for row in cli("status", "--json").rows}
    assert (shown["stream_lag"], shown["sink_lag"]) == (7, 0)
    assert broker.of_lag(lag.read(ours)[0]).level == "ok"

    admin = AdminClient(clients.client_properties(ours))
    for deletion in admin.delete_records([TopicPartition(events, partition, 8)]).values():
        deletion.result()
    found = lag.read(ours)[0]
    member.close()
    assert (found.messages, found.expired, broker.of_lag(found).level) == (2, 5, "fault")


@pytest.mark.servers
def test_the_bucket_is_tried_and_left_as_it_was(pipeline, monkeypatch):
    def storage():
        return next(warehouse.examine(settings.load())).level

    lake, bucket = Lake(pipeline.settings), pipeline.settings.topic_prefix
    assert [storage(), storage()] == ["warning", "warning"]
    lake.create_bucket()
    assert storage() == "ok"
    assert "Contents" not in lake.s3_client().list_objects_v2(Bucket=bucket)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert storage() == "fault"


@pytest.mark.servers
def test_asking_for_the_lag_with_too_little_time_does_not_end_the_process(pipeline):
    source = """
        import contextlib, runreel
        from runreel import settings
        from runreel.infra import lag
        from runreel.kafka import clients as kafka

        kafka.ensure_topics(ours := settings.load())
        for microseconds in range(1000, 30_000, 500):
            with contextlib.suppress(runreel.RunreelError):
                lag.read(ours, microseconds / 1e6)
    """
    done = spawn(*script("asking.py", source))
    assert done.status == 0, done.err
