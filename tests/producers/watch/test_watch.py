"""While a run is recorded, what it does outside the recording is named, with its line."""

import asyncio
import json
import os
import pickle
import shutil
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import grpc
import openai
import pytest
import uvloop
from confluent_kafka import Producer

import runreel
from runreel.schemas import crossings
from tests.kit.commands import script, spawn, sql
from tests.kit.model_server import completion
from tests.kit.runs import latest, record


@pytest.fixture(autouse=True)
def watching(nothing_else_captured):
    runreel.init()


def named(function):
    """What a run of the function is said to have crossed. It must be blamed on this file."""
    found = record(runreel.agent(function)).uncaptured
    assert all("test_watch.py:" in each.site for each in found)
    return [each.what for each in found]


def test_reads_of_files_folders_and_variables_are_named_but_not_of_prompts_or_in_a_tool():
    Path("prompts").mkdir()
    Path("prompts/a.txt").touch(), Path("orders.csv").touch()

    def reads():
        Path("orders.csv").read_text()
        list(os.scandir("prompts"))
        os.getenv("REGION")
        Path("prompts/a.txt").read_text(), Path(json.__file__).read_text()
        openai.OpenAI(api_key="key")  # which reads variables and certificates of its own

    assert named(reads) == ["a read of orders.csv", "a read of prompts", "the variable REGION"]
    assert named(lambda: runreel.tool(reads)()) == []
    assert named(lambda: runreel.value("reads", reads)) == []


def test_a_line_is_logged_once_however_many_files_and_runs_it_has(caplog):
    def writes(run):
        for number in range(100):
            Path(f"{run}-{number}").touch()

    runs = [record(runreel.agent(writes), run) for run in "ab"]
    assert [len(run.uncaptured) for run in runs] == [5, 5]
    ((cause, _),) = runreel.faults().causes.items()
    assert cause.startswith("not captured: a change to a-0, ") and "@runreel.tool" in cause
    assert caplog.messages == [f"runreel: {cause}"]


def test_a_name_is_redacted_and_a_commands_arguments_are_never_stored():
    runreel.init(redact=[r"ann@\w+"])
    assert named(lambda: Path("ann@home.txt").touch()) == ["a change to _REDACTED_.txt"]
    assert named(lambda: os.system("WORD=hunter2 true hunter2")) == ["the program sh"]


def test_native_clients_are_named():
    served = grpc.server(ThreadPoolExecutor(1))
    address = f"127.0.0.1:{served.add_insecure_port('127.0.0.1:0')}"
    served.start()
    call = grpc.insecure_channel(address).unary_unary("/shop/Refund")

    async def call_async():
        async with grpc.aio.insecure_channel(address) as channel:
            await channel.unary_unary("/shop/Refund")(b"")

    try:
        assert named(lambda: call(b"")) == [f"a connection to {address}"]
        assert named(lambda: asyncio.run(call_async()))[0].startswith("a connection to ")
        assert runreel.replay(latest(), lambda: call(b"")).stopped[0].target == address
    finally:
        served.stop(None)
    assert named(lambda: duckdb.connect("shop.duckdb").close()) == ["a change to shop.duckdb"]
    producer = Producer({"log_level": 0})  # with no broker
    assert named(lambda: producer.produce("refunds", b"")) == ["a connection to kafka"]


def test_a_connection_of_uvloops_is_named_new_or_pooled():
    async def main(listener):
        writer = await runreel.agent(connect, ignore=["listener"])(listener)
        new = latest()
        await runreel.agent(send, ignore=["writer"])(writer)
        writer.close()
        return new, latest()

    async def connect(listener):
        return (await asyncio.open_connection(*listener.getsockname()))[1]

    async def send(writer):
        writer.write(b"refund")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        for run in uvloop.run(main(listener)):
            assert (
                run.uncaptured[0].what == f"a connection to 127.0.0.1:{listener.getsockname()[1]}"
            )


def look_up_order(order):
    return f"{order} is late"


def test_a_tool_whose_result_reaches_the_model_with_no_step_is_named(server, caplog):
    client = openai.OpenAI(base_url=server.url, api_key="key")
    function = {"name": "look_up_order", "arguments": '{"order": "A"}'}
    server.queue.append(completion(None, [{"id": "1", "type": "function", "function": function}]))

    def handle():
        ask = {"model": "gpt-4o-mini", "tools": [{"type": "function", "function": function}]}
        messages = [{"role": "user", "content": "Where is A?"}]
        messages.append(client.chat.completions.create(messages=messages, **ask).choices[0].message)
        messages.append({"role": "tool", "tool_call_id": "1", "content": look_up_order("A")})
        client.chat.completions.create(messages=messages, **ask)

    (crossing,) = record(runreel.agent(handle)).uncaptured
    assert crossing.what == "the unrecorded tool look_up_order"
    assert crossing.site.endswith(f"test_watch.py:{look_up_order.__code__.co_firstlineno}")
    assert sql("select uncaptured from runs") == [([str(crossing)],)]
    assert [str(crossing) in cause for cause in runreel.faults().causes] == [True]
    assert len(caplog.messages) == 1


def test_an_unreplayable_value_is_named_where_it_is_passed_or_returned(caplog):
    use = runreel.tool(lambda lock: None, name="use")
    (passed,) = named(lambda: use(threading.Lock()))
    (returned,) = named(lambda: threading.Lock())
    (taken,) = record(runreel.agent(lambda lock: None, name="take"), threading.Lock()).uncaptured
    assert passed.startswith("an unreplayable value in use (")
    assert returned.startswith("an unreplayable value in its output (")
    assert taken.what.startswith("an unreplayable value in the input of take (")
    logged = [each for each in caplog.messages if "Kafka" not in each]  # an earlier test's client
    assert len(logged) == len(runreel.faults().causes) == 3


def test_what_is_wrapped_works_as_before():
    assert [pickle.loads(pickle.dumps(each)) for each in (open, os.remove)] == [open, os.remove]
    assert os.unlink in os.supports_dir_fd and shutil.rmtree.avoids_symlink_attacks
    assert type("Holder", (), {"opener": open})().opener is open

    @runreel.agent
    def mistaken():
        with pytest.raises(TypeError):
            open(None)  # noqa: SIM115, PTH123
        connection = sqlite3.connect("shop.db")
        connection.row_factory, connection.text_factory = lambda *_: "made", bytes
        connection.set_trace_callback((heard := []).append)
        return type(connection), connection.execute("select 1").fetchall(), heard

    assert mistaken() == (sqlite3.Connection, ["made"], ["select 1"])


def test_a_run_that_was_not_watched_is_null_and_not_clean():
    source = (
        "import runreel; runreel.init(watch=False); runreel.agent(lambda: open('a', 'w').name)()"
    )
    assert spawn(*script("unwatched.py", source)).err == ""
    assert sql("select uncaptured from runs") == [(None,)]


@pytest.mark.parametrize("text", ["", "7", "[7]", '{"kind": 1}', '[{"kind": []}]', "[" * 99_999])
def test_another_producers_attribute_cannot_break_a_reader(text):
    assert not crossings.found_in({crossings.ATTRIBUTE: text})
