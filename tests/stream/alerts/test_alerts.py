"""Alerts that do not wait for a run's end, and the webhook that carries them."""

import json
from contextlib import closing

import pytest

from runreel.schemas import codec
from runreel.schemas.events import Heartbeat
from runreel.schemas.messages import Alert, Batch, Flag
from runreel.stream.alerts import webhook
from tests.kit.commands import eventually
from tests.kit.model_server import Response
from tests.kit.runs import ended, started, step
from tests.stream.test_partition import Log


def alerts(log):
    return [(alert.run_id, alert.flag.rule) for alert in log.on("flags", Alert)]


def test_a_loop_is_told_once_while_the_run_goes_on_even_across_fragments():
    log = Log(fragment_seconds=1)
    log.add("r", started())
    for seq in range(1, 7):
        log.add("r", step(seq, arguments="same"))
        log.wait(2)
        assert alerts(log) == [("r", "loop")] * (seq >= 3)
    log.add("r", ended(6))
    assert alerts(log) == [("r", "loop")]


def test_a_run_that_hangs_goes_over_its_time_budget_by_its_heartbeats():
    log = Log(services={"shop": {"budget_seconds": 45}})
    log.add("r", started())
    for seconds, expected in ((30, []), (60, [("r", "time_budget")])):
        log.add("r", Heartbeat(at_us=started().at_us + seconds * 10**6))
        log.wait(2)
        assert alerts(log) == expected


def test_recorded_text_mentions_nobody_in_a_chat():
    alert = Alert("r", "shop", None, Flag("exception", "failure", "<!channel> @everyone"))
    sent = webhook.payload(alert)
    assert sent["evidence"] == "<!channel> @everyone"
    assert "<" not in sent["text"] and "@everyone" not in sent["text"]


@pytest.mark.servers
def test_an_open_runs_flags_reach_the_topic_and_a_webhook_that_was_down(pipeline, server):
    server.queue.append(Response(b"", 503))
    (job,) = pipeline.start(
        "stream", RUNREEL_WEBHOOK=f"{server.url}/s3cret", RUNREEL_BUDGET_STEPS="3"
    )
    warned = Batch("warned", [started(), step(1, result="Error: no"), ended(1)])
    pipeline.send(warned, Batch("open", [started(), *(step(n, arguments=1) for n in range(1, 5))]))
    eventually(
        lambda: [json.loads(body)["rule"] for *_, body in server.requests],
        ["loop", "loop", "step_budget"],
    )
    told = [codec.decode(message.value(), Alert) for message in pipeline.read("flags")]
    assert sorted(alert.flag.rule for alert in told) == ["loop", "step_budget", "tool_error"]
    assert [message.key() for message in pipeline.read("runs")] == [b"warned"]
    assert "answered 503" in job.log.read_text() and "s3cret" not in job.log.read_text()


@pytest.mark.servers
def test_the_webhook_goes_on_from_an_older_releases_offset_and_keeps_an_undelivered_alert(
    pipeline, server
):
    def posted():
        return [json.loads(body)["run_id"] for *_, body in server.requests]

    flag = Flag("exception", "failure", "KeyError")
    sent = [(b"k", codec.encode(Alert(name, "shop", None, flag))) for name in ("old", "new")]
    pipeline.send_raw("flags", sent)
    with closing(pipeline.consumer("webhook")) as older:  # which read with librdkafka
        older.commit(pipeline.read("flags")[0], asynchronous=False)

    server.queue.extend(Response(b"", 503) for _ in range(100))
    (job,) = pipeline.start("stream", RUNREEL_WEBHOOK=server.url)
    eventually(lambda: posted()[:2], ["new", "new"])
    job.terminate()
    assert (job.wait(60), list(pipeline.committed("webhook", "flags").values())) == (0, [1])
    assert set(posted()) == {"new"}
