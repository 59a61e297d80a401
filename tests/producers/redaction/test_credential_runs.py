"""Runs that hold credentials store none of them, and replay."""

import io
import json
import os
import zlib
from pathlib import Path

import httpx
import pytest
import requests

import runreel
from runreel.producers.redaction import event_redaction
from runreel.schemas.events import REDACTED
from tests.kit.commands import eventually, runreel_process, sql
from tests.kit.model_server import Response, completion, streamed
from tests.kit.runs import record
from tests.producers.redaction import planted, test_redaction
from tests.producers.redaction.key_holder import NAMED, aws, echo, holder, keys
from tests.producers.redaction.planted import SHAPES, core, letters
from tests.producers.redaction.test_redaction import parquet_bytes

PLANTED = {name: core(value).encode() for name, value in (SHAPES | NAMED).items()}
ASSUMED = f"""<AssumeRoleResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
<AssumeRoleResult><Credentials><AccessKeyId>{SHAPES["aws key id"]}</AccessKeyId>
<SecretAccessKey>{NAMED["aws"]}</SecretAccessKey><SessionToken>{NAMED["session"]}</SessionToken>
<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"""


def answers(server):
    said = " ".join(SHAPES.values())
    link = {"url": f"https://s3.example/a?X-Amz-Expires=60&X-Amz-Signature={NAMED['link']}"}
    login = {"user": "ada", "password": NAMED["db"], "host": "db1.shop.example"}
    server.queue.extend(
        [
            Response(json.dumps({"id_token": SHAPES["jwt"]}).encode()),
            streamed(*(said[at : at + 97] for at in range(0, len(said), 97))),
            Response(ASSUMED.encode(), headers={"content-type": "text/xml"}),
            Response(json.dumps({"SecretString": json.dumps(login)}).encode()),
            Response(json.dumps({"SecretBinary": planted.encoded(NAMED["blob"])}).encode()),
            Response(json.dumps(link).replace("&", "\\u0026").encode()),
            completion(headers={"content-location": link["url"], "x-debug": SHAPES["github"]}),
        ]
    )
    return server.url


def assert_clean(contents):
    everything = b"".join(contents)
    assert REDACTED.encode() in everything
    assert [name for name, secret in PLANTED.items() if secret in everything] == []
    assert planted.encoded(NAMED["blob"]).encode() not in everything


def recorded(server):
    runreel.init()
    run = record(runreel.agent(holder), answers(server))
    assert len(run.steps) >= 10 and run.ended.error.type.endswith("ConnectionError")
    return run


def test_no_credential_is_stored_and_the_run_replays_with_other_keys(server, home, monkeypatch):
    runreel.init()
    with pytest.raises(ConnectionError, match=NAMED["db"]):  # the agent sees everything
        runreel.agent(holder)(answers(server))
    runreel.flush()
    assert_clean(path.read_bytes() for path in home.rglob("*.spool"))
    server.stop()
    run = runreel.reproduce(sql("select run_id from runs")[0][0])
    assert_clean(map(parquet_bytes, home.rglob("*.parquet")))
    assert_clean(repr(step.request).encode() for step in run.steps)  # with the deltas undone
    assert_clean([repr(run.events).encode()])
    assert run.steps[0].result["file"].count(REDACTED.encode()) >= 25  # stored in base64
    assert_clean([run.steps[0].result["file"]])

    others = planted.shapes(1) | {name: letters((name, 1), 5000) for name in NAMED}
    for own in keys["own"], others, keys["own"] | dict.fromkeys([*NAMED, "pem", "jwt"], "unset"):
        monkeypatch.setitem(keys, "own", own)
        result = runreel.replay(run, holder)
        assert result.verdict == "reproduced", result
    monkeypatch.setitem(keys, "question", "Which one?")
    assert runreel.replay(run, holder).verdict == "diverged"


def test_it_replays_in_a_new_process_that_has_other_keys(server):
    run = recorded(server)
    server.stop()
    Path("other.py").write_text(
        "from tests.producers.redaction import key_holder, planted\n"
        "key_holder.keys['own'] = planted.shapes(2) | dict.fromkeys(key_holder.NAMED, 'unset')\n"
        "holder = key_holder.holder\n"
    )
    paths = os.pathsep.join([os.environ.get("PYTHONPATH", "."), str(Path(__file__).parents[3])])
    done = runreel_process(
        "replay", run.run_id, "--agent", "other:holder", env=os.environ | {"PYTHONPATH": paths}
    )
    assert "reproduced" in done.out, done


def test_a_recording_that_holds_credentials_in_clear_still_replays(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(event_redaction, "redact_event", lambda event, redactor: event)
        run = recorded(server)
    assert PLANTED["db"] in repr(run.events).encode()
    server.stop()
    result = runreel.replay(run, holder)
    assert result.verdict == "reproduced", result


def test_a_short_password_that_the_agent_passes_on_replays():
    runreel.init()
    handle = runreel.agent(lambda password: echo(command=f"login ada {password}")["text"])
    run = record(handle, password="abc")
    assert "abc" not in repr(run.started.input)
    assert runreel.replay(run, handle).verdict == "reproduced"


def test_a_changed_reply_loses_the_checksum_that_its_client_would_check(server):
    item = json.dumps({"Item": {"password": {"S": NAMED["db"]}}}).encode()
    server.queue.append(Response(item, headers={"x-amz-crc32": str(zlib.crc32(item))}))

    @runreel.agent
    def handle():
        return aws("dynamodb", server.url).get_item(TableName="users", Key={})["Item"]

    runreel.init()
    run = record(handle)
    assert run.output == {"password": {"S": REDACTED}}
    assert runreel.replay(run, handle).verdict == "reproduced"


@pytest.mark.parametrize(
    "host",
    [
        "vpce-0a1-b2c.sts.eu-west-1.vpce.amazonaws.com",
        "sts-fips.us-east-1.amazonaws.com",
        "sts.eu-west-1.api.aws",
        "sts.cn-north-1.amazonaws.com.cn",
    ],
)
def test_a_fetch_of_credentials_replays_and_may_be_left_out(host):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, text=ASSUMED))

    def handle(fetch=True):
        with httpx.Client(transport=transport) as client:  # it reaches no network
            if fetch:
                assert "<SessionToken>" in client.post(f"https://{host}/").text
        return echo(note="done")

    runreel.init()
    run = record(runreel.agent(lambda: handle()))
    assert_clean([repr(run.events).encode()])
    assert runreel.replay(run, lambda: handle()).verdict == "reproduced"
    assert runreel.replay(run, lambda: handle(fetch=False)).verdict == "reproduced"


@pytest.mark.servers
def test_nothing_planted_reaches_the_topics_or_s3(server, pipeline):
    """Both credentials, with no rules, and what rules name. Starting the jobs twice is slow."""
    from runreel.sinks.iceberg.lake import Lake

    pipeline.start("stream", "sink")
    runreel.init()
    with pytest.raises(ConnectionError):
        runreel.agent(holder)(answers(server))
    runreel.flush()
    runreel.init(**test_redaction.RULES)
    with pytest.raises(requests.HTTPError):
        test_redaction.leaky_agent(server)(f"{test_redaction.NAME} pays with {test_redaction.CARD}")
    eventually(lambda: sql("select status from runs"), [("error",)] * 2)
    # The consumer undoes Kafka's compression.
    places = [[each.value() for each in pipeline.read(t)] for t in ("events", "runs", "flags")]
    s3, bucket = Lake(pipeline.settings).s3_client(), pipeline.settings.topic_prefix
    names = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket)["Contents"]]
    files = {name: s3.get_object(Bucket=bucket, Key=name)["Body"].read() for name in names}
    places.append(
        [parquet_bytes(io.BytesIO(v)) if k.endswith(".parquet") else v for k, v in files.items()]
    )
    for contents in places:
        assert_clean(contents)
        test_redaction.assert_clean(contents)
