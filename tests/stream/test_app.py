"""The Faust app as its users meet it: the `faust` command, and agents of their own."""

import os
import random
import re
import sys
import time
from pathlib import Path

import psutil
import pytest
import requests

from runreel.schemas import chunks, codec
from runreel.schemas.events import Error
from runreel.schemas.messages import Assembled, Batch
from tests.kit.commands import eventually, measured, runreel_process, script, spawn, unused_address
from tests.kit.runs import ended, started, step, whole
from tests.kit.servers.apicurio import Apicurio
from tests.test_docs import blocks

FAULTY = """
    import asyncio, time
    from runreel.stream import supervision
    from runreel.stream.app import app, flags, runs

    supervision.STUCK_SECONDS = 1.0
    by_service = app.Table("by-service", default=int)

    @app.agent(runs)
    async def raises(stream):
        async for run in stream:
            if run.run_id.startswith("good") and run.run_id.endswith("7"):
                raise KeyError(run.run_id)

    @app.agent(runs)
    async def counts(stream):
        async for run in stream.group_by(lambda run: run.service, name="service"):
            by_service[run.service] += 1
            print(run.service, "has", by_service[run.service], flush=True)

    @app.agent(flags)
    async def hangs(stream):
        async for alert in stream:
            time.sleep(3)
            await asyncio.Event().wait()

    @app.agent(flags)
    async def returns(stream):
        async for alert in stream:
            return
"""
# Leaves time for a fetch between the end of a recovery and its seek.
SLOW_SEEK = """
import asyncio
from faust.transport.drivers.aiokafka import Consumer

async def slowly(self, seek=Consumer.seek_to_committed):
    await asyncio.sleep(2)
    return await seek(self)

Consumer.seek_to_committed = slowly
"""
BOOM = Error(type="KeyError", message="'price'")


@pytest.fixture
def manuals_example():
    Path("house_agents.py").write_text(blocks("docs/alerts.md", "python")[0])
    Path("runreel.toml").write_text(blocks("docs/alerts.md", "toml")[-1])


def test_the_faust_command_lists_the_jobs_agents_and_the_users(manuals_example):
    faust = Path(sys.executable).with_name("faust")
    hooked = os.environ | {"RUNREEL_WEBHOOK": f"http://{unused_address()}"}
    done = spawn(faust, "-A", "runreel.stream.app", "agents", env=hooked)
    assert re.findall(r"@(\S+) +\W (\S+)", done.out) == [
        ("failure_rate", "runreel.outcomes"),
        ("house_agents.crashes", "runreel.flags"),
        ("house_agents.large_refunds", "runreel.runs"),
        ("webhook", "runreel.flags"),
    ], done.err


def test_a_module_that_cannot_be_imported_stops_the_job_by_name():
    done = runreel_process("stream", env=os.environ | {"RUNREEL_STREAM_AGENTS": "nowhere"})
    assert (done.status, "cannot load nowhere" in done.err) == (2, True)


@pytest.mark.servers
def test_faust_worker_runs_the_manuals_agents_on_whole_runs_and_listens_nowhere(
    pipeline, manuals_example
):
    def said():
        return sorted(re.findall(r"run \w+ refunded \d+|shop crashed.*'", job.log.read_text()))

    def refund(run_id, amount, **fields):
        return Batch(run_id, [started(), step(1, "refund", {"amount": amount}, **fields), ended(1)])

    (job,) = pipeline.start(
        "--loglevel=info", program=["faust", "-A", "runreel.stream.app", "worker"]
    )
    pipeline.send_raw("runs", [(b"r", b"nonsense")])
    large = refund("large", 900, response=random.Random(1).randbytes(2_000_000))
    pipeline.send(large, refund("small", 5), whole("bad", error=BOOM))
    eventually(said, ["run large refunded 900", "shop crashed with KeyError: 'price'"])
    assert "agents skip offset 0" in job.log.read_text()
    assert [c for c in psutil.Process(job.pid).net_connections() if c.status == "LISTEN"] == []
    eventually(lambda: sum(pipeline.committed("agents", "runs").values()), 6)

    # A stop in the middle of a chunked message commits none of it.
    torn = refund("torn", 700, response=bytes(2000))
    *firsts, last = [(b"torn", v) for v in chunks.split(Assembled("torn", torn.events, []), 0)]
    after = codec.encode(Assembled("after", refund("after", 600).events, []))
    pipeline.send_raw("runs", [*firsts, (b"torn", after)])
    eventually(lambda: "run after refunded 600" in said(), True)
    time.sleep(2)
    job.terminate()
    assert (job.wait(60), sum(pipeline.committed("agents", "runs").values())) == (0, 6)
    with Path("house_agents.py").open("a") as module:
        module.write(SLOW_SEEK)
    (job,) = pipeline.start("stream")
    pipeline.send_raw("runs", [last])
    eventually(said, ["run after refunded 600", "run torn refunded 700"])


@pytest.mark.servers
@pytest.mark.long
def test_faulty_agents_are_named_and_the_events_flow_on(pipeline):
    script("faulty.py", FAULTY)
    address, count = unused_address(), 300  # more than an agent's queue holds
    variables = {"RUNREEL_STREAM_AGENTS": "faulty.py", "RUNREEL_METRICS_ADDRESS": address}
    (job,) = pipeline.start("stream", **variables)
    pipeline.send(*(whole(f"good-{n}", 0) for n in range(count)))
    eventually(lambda: measured(address).get("agent_errors_total"), count / 10)
    eventually(lambda: sum(pipeline.committed("agents", "runs").values()), count)
    eventually(lambda: f"shop has {count}\n" in job.log.read_text(), True)

    pipeline.send(*(whole(f"bad-{n}", 0, error=BOOM) for n in range(count)))
    eventually(lambda: measured(address).get("agent_stuck"), 2)
    pipeline.send(whole("last"))
    eventually(lambda: sum(pipeline.committed().values()), 2 * count + 1)
    assert len(pipeline.read("runs")) == 2 * count + 1
    log = job.log.read_text()
    assert "the agent faulty.raises raised KeyError('good-7')" in log
    assert "the agent faulty.hangs has taken no message" in log
    assert re.search(r"event loop is blocked in hangs \(.*faulty.py:\d+", log)
    job.terminate()
    assert (job.wait(60), pipeline.committed("agents", "flags")) == (0, {})


@pytest.mark.long
@pytest.mark.servers
def test_agents_read_confluents_framing(pipeline, manuals_example, tmp_path):
    large = step(1, "refund", {"amount": 900}, response=random.Random(1).randbytes(1_000_000))
    with Apicurio(tmp_path) as registry:
        for kind in ("Trajectory", "Chunk", "Alert"):  # a new JVM's first answers are slow
            schema = {"schema": codec.schemas()[kind]}
            requests.post(f"{registry.url}/subjects/warm-{kind}/versions", json=schema, timeout=60)
        requests.get(f"{registry.url}/schemas/ids/1", timeout=60)
        (job,) = pipeline.start("stream", RUNREEL_SCHEMA_REGISTRY=registry.url)
        pipeline.send(Batch("large", [started(), large, ended(1, error=BOOM)]))
        for said in ("run large refunded 900", "shop crashed with KeyError"):
            eventually(lambda s=said: s in job.log.read_text(), True)
    assert [m.value()[0] for topic in ("runs", "flags") for m in pipeline.read(topic)] == [0] * 3
