"""The pipeline as a company runs it: a secured broker, a shared catalog and another engine."""

import asyncio
import logging
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth

import runreel
from runreel import settings
from runreel.errors import RunreelError
from runreel.kafka import aiokafka_credentials, clients, msk_iam
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.writer import Writer
from tests.kit.commands import cli, eventually, sql
from tests.kit.pipeline import Pipeline
from tests.kit.servers import oauth, postgres, rest_catalog, secured
from tests.kit.servers.spark import spark_sql

pytestmark = pytest.mark.servers
COUNTS = """
    select (select count(*) from runs), (select count(distinct run_id) from runs),
           (select count(*) from runs where failed),
           count(*), count(distinct (run_id, source, seq)) from steps
"""


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with secured.SecuredKafka(tmp_path_factory.mktemp("secured")) as started:
        yield started


@pytest.fixture(scope="session")
def database():
    with postgres.Postgres() as started:
        yield started


@pytest.fixture
def rest(tmp_path_factory):
    with rest_catalog.RestCatalog(tmp_path_factory.mktemp("rest")) as started:
        yield started


@pytest.fixture
def tokens():
    with oauth.TokenEndpoint() as started:
        yield started


def over_tls(broker, login):
    return {"security.protocol": "SASL_SSL", "ssl.ca.location": broker.certificates.ca, **login}


def log_in(monkeypatch, properties):
    for name, value in properties.items():
        monkeypatch.setenv(f"RUNREEL_KAFKA_{name.replace('.', '_').upper()}", value)


def on_postgres(broker, database, servers, monkeypatch):
    """Also returns the same catalog in Spark's words."""
    name = database.new_database()
    log_in(monkeypatch, broker.login("SCRAM-SHA-512"))
    monkeypatch.setenv("RUNREEL_CATALOG_URI", database.uri(name))
    pipeline = Pipeline(replace(servers, kafka=broker.address), monkeypatch)
    return pipeline, database.as_catalog(name, pipeline.settings.warehouse)


def on_rest(broker, rest, monkeypatch):
    signing = {"rest.signing-name": "s3", "rest.signing-region": "us-east-1"}
    log_in(monkeypatch, broker.mutual())
    for name, value in {"uri": rest.uri, "rest.sigv4-enabled": "true", **signing}.items():
        monkeypatch.setenv(f"RUNREEL_CATALOG_{name.replace('.', '__').replace('-', '_')}", value)
    monkeypatch.setenv("RUNREEL_CATALOG_WAREHOUSE", f"s3://{rest_catalog.BUCKET}")
    storage = {
        "s3.endpoint": rest.endpoint,
        "s3.access-key-id": rest_catalog.KEY,
        "s3.secret-access-key": rest_catalog.SECRET,
    }
    servers = settings.Settings(kafka=broker.mutual_address, catalog=storage)
    spark = {"type": "rest", "uri": rest.uri, "rest.auth.type": "sigv4", **signing}
    return Pipeline(servers, monkeypatch), spark


@runreel.tool
def look_up(number):
    return f"order {number}"


@runreel.agent
def handle(number):
    found = [look_up(number), look_up(number + 1)]
    if number % 10 == 0:
        runreel.label(runreel.current_run().id, "success", False)
    return found


def serve(first, last):
    """Runs the agent, and waits until the tables hold every run so far, once."""
    for number in range(first, last):
        handle(number)
    assert runreel.flush(60)
    eventually(lambda: sql(COUNTS), counts_of(last))


def counts_of(runs):
    return [(runs, runs, runs // 10, 2 * runs, 2 * runs)]


def holding(sink):
    assigned = re.findall(r"assigned partitions \[(.*)]", sink.log.read_text())
    return len(assigned[-1].split(","))


def stored_by(sink):
    return sum(map(int, re.findall(r"stored (\d+) runs", sink.log.read_text())))


def stop(job):
    job.terminate()
    assert job.wait(60) == 0


def maintain_and_erase(runs):
    """Neither may lose an offset, or a row but the erased run's."""
    before = offsets()
    assert cli("maintain").status == 0
    assert sql(COUNTS) == counts_of(runs)
    (run_id,) = sql("select max(run_id) from runs where not failed")[0]
    done = cli("erase", run_id, "--yes")
    assert done.status == 0, done.err
    left = runs - 1
    assert sql(COUNTS) == [(left, left, runs // 10, 2 * left, 2 * left)]
    assert offsets() == before


def offsets():
    return Writer(Lake(settings.load()), settings.load()).progress().stored


def test_two_sinks_share_a_postgres_catalog_behind_sasl_over_tls(
    broker, database, servers, monkeypatch, tmp_path
):
    pipeline, _ = on_postgres(broker, database, servers, monkeypatch)
    with pipeline:
        pipeline.start("stream")
        homes = [str(tmp_path / name) for name in ("one", "two")]
        sinks = [pipeline.start("sink", RUNREEL_HOME=home)[0] for home in homes]
        eventually(lambda: list(map(holding, sinks)), [2, 2])
        serve(0, 60)
        eventually(lambda: all(map(stored_by, sinks)), True)

        # Every connection to the catalog is cut, and one sink leaves.
        database.execute(
            "select pg_terminate_backend(pid) from pg_stat_activity where datname like 'test_%'"
        )
        stop(sinks[0])
        serve(60, 80)
        (run_id,) = sql("select min(run_id) from runs")[0]
        assert runreel.replay(run_id, handle).verdict == "reproduced"
        said = "".join(job.log.read_text() for job in pipeline.jobs) + cli("status").out
        assert "of-kafka" not in said and "of-postgres" not in said


@pytest.mark.long
def test_one_sink_writes_to_a_rest_catalog_behind_mutual_tls(broker, rest, monkeypatch):
    monkeypatch.setenv("RUNREEL_SINK_MAINTAINS", "false")  # that would be a second writer
    with on_rest(broker, rest, monkeypatch)[0] as pipeline:
        _, sink = pipeline.start("stream", "sink")
        serve(0, 20)
        stop(sink)
        (sink,) = pipeline.start("sink")
        serve(20, 30)
        (run_id,) = sql("select max(run_id) from runs where not failed")[0]
        runreel.label(run_id, "seen", True)
        eventually(
            lambda: sql("select run_id from runs where labels['seen'] = 'true'"), [(run_id,)]
        )
        stop(sink)
        maintain_and_erase(30)


@pytest.mark.long
@pytest.mark.parametrize("catalog", ["postgres", "rest"])
def test_spark_gets_the_same_counts_and_its_commits_keep_the_offsets(
    catalog, broker, request, monkeypatch
):
    get = request.getfixturevalue
    pipeline, in_spark = (
        on_rest(broker, get("rest"), monkeypatch)
        if catalog == "rest"
        else on_postgres(broker, get("database"), get("servers"), monkeypatch)
    )
    with pipeline:
        _, sink = pipeline.start("stream", "sink", RUNREEL_SINK_MAINTAINS="false")
        serve(0, 20)
        serve(20, 40)
        stop(sink)
        before = offsets()
        assert before["runs"]
        rewrite = (
            "call system.rewrite_data_files("
            "'runreel.runreel.{}', options => map('rewrite-all', 'true'))"
        )
        counts, *rewritten, _, after = spark_sql(
            in_spark,
            COUNTS,
            rewrite.format("runs"),
            rewrite.format("steps"),
            "insert into replays (run_id, verdict, shard) values ('by-spark', 'changed', 'h0')",
            COUNTS,
        )
        assert counts == after == sql(COUNTS) == counts_of(40)
        assert all(rows[0][0] >= 2 for rows in rewritten)  # files that it replaced
        assert offsets() == before
        assert sql("select run_id from replays") == [("by-spark",)]

        # runreel reads a run from Spark's files, and merges a label into them.
        (run_id,) = sql("select min(run_id) from runs")[0]
        assert runreel.replay(run_id, handle).verdict == "reproduced"
        (sink,) = pipeline.start("sink", RUNREEL_SINK_MAINTAINS="false")
        runreel.label(run_id, "seen", True)
        serve(40, 50)
        assert sql("select run_id from runs where labels['seen'] = 'true'") == [(run_id,)]
        stop(sink)
        maintain_and_erase(50)
        assert sql("select run_id from replays where run_id = 'by-spark'") == [("by-spark",)]


def test_sinks_on_different_machines_can_start_at_once_on_an_empty_catalog(
    database, servers, tmp_path
):
    for _ in range(3):
        name, together = database.new_database(), threading.Barrier(4)
        shared = replace(
            servers,
            warehouse=f"s3://{name.replace('_', '-')}",
            catalog={**servers.catalog, "uri": database.uri(name)},
        )

        def start(machine, shared=shared, together=together):
            lake = Lake(replace(shared, home=tmp_path / str(machine)))
            together.wait()
            return lake.create("runs").metadata.table_uuid

        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(start, range(4)))) == 1


def test_a_wrong_catalog_password_is_named_and_not_shown(database, monkeypatch):
    monkeypatch.setenv("RUNREEL_CATALOG_URI", database.uri("postgres", "not-this-one"))
    done = cli("runs")
    assert done.status == 2
    assert "password authentication failed" in done.err and "not-this-one" not in done.err


def lets_in(given):
    """Whether librdkafka gets in with these settings, and whether Faust's client does."""

    async def connect():
        credentials = aiokafka_credentials.faust_options(given).get("broker_credentials")
        client = AIOKafkaProducer(
            bootstrap_servers=given.kafka, **credentials_to_aiokafka_auth(credentials)
        )
        try:
            await client.start()
            if not client.client.cluster.brokers():  # aiokafka overlooks a token's refusal
                raise KafkaError("the broker told it nothing")
        finally:
            await client.stop()

    def works(attempt):
        try:
            attempt()
        except (RunreelError, KafkaError):
            return False
        return True

    return works(lambda: clients.topics(given)), works(lambda: asyncio.run(connect()))


def test_both_clients_get_in_or_are_kept_out_by_the_same_settings(broker):
    def as_text(properties):
        return dict(
            (k.replace("location", "pem"), Path(v).read_text()) if "location" in k else (k, v)
            for k, v in properties.items()
        )

    here, login = broker.address, broker.login()
    other_name = here.replace("127.0.0.1", "localhost")
    stranger = login | {"ssl.ca.location": broker.certificates.stranger}
    cases = {
        "plain": (True, here, login),
        "scram-256": (True, here, broker.login("SCRAM-SHA-256")),
        "scram-512": (True, here, broker.login("SCRAM-SHA-512")),
        "mutual": (True, broker.mutual_address, broker.mutual()),
        "mutual, as text": (True, broker.mutual_address, as_text(broker.mutual())),
        "unverified": (True, here, stranger | {"enable.ssl.certificate.verification": "false"}),
        "any name": (True, other_name, login | {"ssl.endpoint.identification.algorithm": "none"}),
        "wrong name": (False, other_name, login),
        "wrong authority": (False, here, stranger),
        "system's authorities": (False, here, login | {"ssl.ca.location": "probe"}),
        "wrong password": (False, here, login | {"sasl.password": "guess"}),
    }
    assert {
        name: lets_in(settings.Settings(kafka=address, kafka_properties=properties))
        for name, (_, address, properties) in cases.items()
    } == {name: (expected, expected) for name, (expected, _, _) in cases.items()}


def test_both_clients_get_in_with_oauth_unless_the_token_is_refused_or_not_given(broker, tokens):
    def given(more):
        properties = over_tls(broker, tokens.login() | more)
        return settings.Settings(kafka=broker.address, kafka_properties=properties)

    assert lets_in(given({"sasl.oauthbearer.extensions": "pool=b"})) == (True, True)
    for cause, wrong in (
        ("refused the login; check the sasl.oauthbearer", {"sasl.oauthbearer.scope": "mail"}),
        ("without a token", {"sasl.oauthbearer.client.secret": "guess-of-kafka"}),
    ):
        assert lets_in(given(wrong)) == (False, False)
        with pytest.raises(RunreelError, match=cause) as refused:
            clients.topics(given(wrong))
        assert "of-kafka" not in str(refused.value)


def test_both_clients_bring_the_broker_what_msks_signer_gives(broker, aws, monkeypatch):
    """Only MSK reads its own tokens, so here the signer gives one that Kafka can."""
    sign = {"generate_auth_token_from_credentials_provider": lambda *_: (token, 0)}
    monkeypatch.setattr(msk_iam, "signer", lambda: SimpleNamespace(**sign))
    login = over_tls(broker, {"sasl.mechanism": "AWS_MSK_IAM", "sasl.aws.region": "eu-west-3"})
    given = settings.Settings(kafka=broker.address, kafka_properties=login)
    token = oauth.unsigned_token(600)
    assert lets_in(given) == (True, True)
    token = oauth.unsigned_token(600, "mail")
    with pytest.raises(RunreelError, match="kafka-cluster permissions"):
        clients.topics(given)


@pytest.mark.long
def test_the_pipeline_outlives_its_oauth_tokens_on_a_topic_with_another_codec(
    broker, tokens, servers, monkeypatch
):
    tokens.seconds = 12
    log_in(monkeypatch, over_tls(broker, tokens.login()) | {"compression.type": "lz4"})
    with Pipeline(replace(servers, kafka=broker.address), monkeypatch) as pipeline:
        jobs = pipeline.start("stream", "sink")
        until, served = time.time() + 3 * tokens.seconds, 0
        while time.time() < until:
            serve(served, served := served + 10)
        assert [job.poll() for job in jobs] == [None, None]
        assert "of-kafka" not in "".join(job.log.read_text() for job in jobs)
        for topic in ("events", "runs"):  # written by librdkafka, and by aiokafka
            assert broker.codecs(pipeline.settings.topic(topic)) == {"lz4"}


def test_commands_name_the_cause_of_a_refusal_and_no_secret(broker, monkeypatch):
    here, login = broker.address, broker.login("SCRAM-SHA-256")
    nameless = {"security.protocol": "ssl", "ssl.ca.location": broker.certificates.ca}
    for cause, address, properties in (
        ("refused the login", here, login | {"sasl.password": "guess-of-kafka"}),
        ("not trusted", here, login | {"ssl.ca.location": broker.certificates.stranger}),
        ("refused this client's certificate", broker.mutual_address, nameless),
        ("ssl.key.password", here, broker.mutual() | {"ssl.key.password": "guess-of-kafka"}),
        ("security.protocol other than plaintext", here, {}),
    ):
        with monkeypatch.context() as patch:
            log_in(patch, properties)
            patch.setenv("RUNREEL_KAFKA", address)
            done = cli("status")
        said = done.out + done.err
        assert done.status != 0 and cause in said
        assert "running?" not in said and "of-kafka" not in said


def test_the_sdk_logs_a_refused_login_and_the_agent_goes_on(broker, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "runreel")
    bad = broker.login() | {"sasl.password": "guess-of-kafka"}
    runreel.init(kafka=broker.address, kafka_properties=bad, flush_seconds=0.1)
    assert handle(1) == ["order 1", "order 2"]
    eventually(lambda: "refused the login" in caplog.text, True)
    assert "of-kafka" not in caplog.text
    assert not runreel.flush(0.1)
