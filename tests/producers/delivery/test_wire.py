"""The wire format as other producers meet it: from Java, and through a Schema Registry."""

import base64
import json
import os
from pathlib import Path

import pytest

import runreel
from runreel import settings
from runreel.infra import maven
from runreel.kafka import registry
from runreel.kafka.registry import Registry, RegistryDown
from runreel.schemas import codec, confluent
from runreel.schemas.events import Error, Heartbeat
from runreel.schemas.messages import Batch, Chunk
from tests.kit.commands import cli, eventually, spawn, sql
from tests.kit.model_server import Response
from tests.kit.runs import ended, started, step, whole
from tests.kit.servers.apicurio import Apicurio

ROOT = Path(__file__).parents[3]
JARS = ("org.apache.avro:avro:1.12.2", "org.apache.kafka:kafka-clients:4.4.0")
BATCH = codec.encode(whole("r"))


def answer(status=200, **body):
    return Response(json.dumps(body).encode(), status)


def test_the_page_gives_the_headers_that_are_written():
    page = (ROOT / "docs" / "wire.md").read_text()
    for message in (whole("r"), Chunk(b"", 0, 1, b"")):
        header = codec.encode(message)[:10].hex(" ").upper()
        assert f"| `{type(message).__name__}` | `{header}` |" in page


def test_a_writer_goes_on_through_an_outage_and_frames_again_after_it(server, monkeypatch, caplog):
    client = Registry(server.url.replace("//", "//me:hunter%402@"))
    server.queue += [answer(503), answer(id=7)]
    assert [client.framed("t", BATCH) for _ in range(3)] == [BATCH] * 3
    monkeypatch.setattr(registry, "_ASK_AGAIN_SECONDS", 0)
    assert [client.framed("t", BATCH) for _ in range(3)] == [b"\0\0\0\0\7" + BATCH[10:]] * 3
    assert [path for path, _, _ in server.requests] == ["/subjects/t-value/versions"] * 2
    login = base64.b64encode(b"me:hunter@2").decode()
    assert server.requests[0][1]["authorization"] == f"Basic {login}"
    assert "answered 503" in caplog.text and "hunter" not in caplog.text


def test_a_reader_gives_up_on_a_message_only_if_the_registry_denies_its_id(server):
    client, framed = Registry(server.url), confluent.with_id(BATCH, 7)
    faults = [answer(500), answer(401), answer(404, error_code=404), answer(), Response(b"<html>")]
    for fault in faults:
        server.queue.append(fault)
        with pytest.raises(RegistryDown):
            client.plain(framed)
    server.queue += [answer(schema=codec.schemas()["Batch"]), answer(404, error_code=40403)]
    assert client.plain(framed) == BATCH
    with pytest.raises(codec.Undecodable, match="schema_registry"):
        codec.decode(client.plain(confluent.with_id(BATCH, 8)), Batch)
    server.stop()
    assert client.plain(framed) == client.plain(BATCH) == BATCH


@pytest.mark.long
@pytest.mark.servers
def test_a_java_producer_lands_runs_on_the_partitions_that_python_chooses(pipeline):
    jars = pipeline.settings.cache / "java-producer-1.12.2-4.4.0" / "jars"
    if not jars.exists():
        maven.fetch(JARS, jars, print)
    run_ids, topic = [f"java-{n}" for n in range(12)], pipeline.settings.topic("events")
    program = ["-XX:TieredStopAtLevel=1", Path(__file__).with_name("ShopProducer.java")]
    arguments = [ROOT / "schemas" / "avro" / "v1", pipeline.settings.kafka, topic, *run_ids]
    done = spawn("java", "-cp", f"{jars}/*", *program, *arguments)
    assert done.status == 0, done.err
    pipeline.send(*(Batch(run_id, [Heartbeat()]) for run_id in run_ids))
    messages = pipeline.read("events")
    places = {(message.key(), message.partition()) for message in messages}
    assert (len(messages), len(places)) == (6 * len(run_ids), len(run_ids))
    assert len({partition for _, partition in places}) > 1

    pipeline.start("stream", "sink")
    query = "select service, status, step_count, input_tokens, count(*) from runs group by all"
    eventually(lambda: sql(query), [("java-shop", "ok", 2, 11, 12)])
    run = runreel.reproduce("java-0")
    assert (run.output, run.steps[1].result) == ("Shipped.", {"state": "shipped"})


@pytest.mark.long
@pytest.mark.servers
def test_both_framings_pass_a_real_registry_and_its_outage(pipeline, server, tmp_path, monkeypatch):
    import requests
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
    from confluent_kafka.serialization import SerializationContext

    from runreel.kafka import clients
    from runreel.producers.delivery.packing import Packer

    down = {"/stream", "/sink"}

    def relay(path, body):
        """Each job reaches the registry through a door of its own, which the test can shut."""
        door, _, rest = path[1:].partition("/")
        if f"/{door}" in down:
            return answer(503)
        kind = {"content-type": "application/vnd.schemaregistry.v1+json"}
        said = requests.request(
            "POST" if body else "GET", f"{real.url}/{rest}", data=body, headers=kind
        )
        return Response(said.content, said.status_code)

    server.answer = relay
    monkeypatch.setattr(registry, "_TIMEOUT_SECONDS", 60)  # a new JVM's first answers are slow
    with Apicurio(tmp_path) as real:
        monkeypatch.setenv("RUNREEL_SCHEMA_REGISTRY", real.url)
        own, topic = settings.load(), pipeline.settings.topic("events")
        large = [started(), step(1, result=os.urandom(600_000).hex()), ended(1)]
        clients.send(clients.new_producer(own), topic, Packer("chunked", own).pack(large))
        with runreel.run("sdk") as sdk:
            pass
        eventually(runreel.flush, True)
        client = SchemaRegistryClient({"url": real.url})
        context, decode = SerializationContext(topic, "value"), AvroDeserializer(client)
        written = [decode(message.value(), context) for message in pipeline.read("events")]
        assert {batch["run_id"] for batch in written if "events" in batch} == {sdk.id, "chunked"}
        assert [chunk["index"] for chunk in written if "digest" in chunk] == [0, 1]

        start = {"source": "c", "seq": 0, "service": "shop"}
        bodies = [("runreel.RunStarted", start), ("runreel.RunEnded", {"source": "c", "seq": 1})]
        record = {"run_id": "theirs", "events": [{"body": body} for body in bodies]}
        theirs = AvroSerializer(client, codec.schemas()["Batch"])(record, context)
        pipeline.send_raw("events", [(b"theirs", theirs), (b"x", confluent.with_id(BATCH, 9999))])

        [stream] = pipeline.start("stream", RUNREEL_SCHEMA_REGISTRY=f"{server.url}/stream")
        eventually(lambda: "reading waits" in stream.log.read_text(), True)
        assert pipeline.read("dead") == []
        down.remove("/stream")
        pipeline.send(whole("plain", error=Error(type="Oops", message="")))
        [sink] = pipeline.start("sink", RUNREEL_SCHEMA_REGISTRY=f"{server.url}/sink")
        eventually(lambda: "Schema Registry" in sink.log.read_text(), True)
        down.remove("/sink")
        query = "select run_id, status from runs order by 1"
        stored = [(sdk.id, "ok"), ("chunked", "ok"), ("plain", "error"), ("theirs", "ok")]
        eventually(lambda: sql(query), stored)
        eventually(lambda: [message.key() for message in pipeline.read("dead")], [b"x"])
        alert = pipeline.read("flags")[0]
        context = SerializationContext(alert.topic(), "value")
        assert decode(alert.value(), context)["flag"]["rule"] == "exception"

        rebuilt = cli("rebuild", "--into", "again")
        monkeypatch.setenv("RUNREEL_NAMESPACE", "again")
        assert rebuilt.status == 0, rebuilt.err
        assert sql(query) == stored
    failed = cli("rebuild")
    assert failed.status == 2 and "Schema Registry" in failed.err
