import asyncio
import inspect
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import runreel
from tests.kit.commands import sql
from tests.kit.runs import latest, record


@runreel.tool
def double(number, factor=2):
    return number * factor


@runreel.tool
async def fetch(key):
    await asyncio.sleep(0)
    return key.upper()


@runreel.tool
def pages(count):
    yield from range(count)
    return "end"


@runreel.tool
async def ticks(count):
    for number in range(count):
        yield number


def test_a_run_holds_its_input_steps_and_output():
    runreel.init(service="shop", version="1.2")

    @runreel.agent(tags={"team": "a"})
    def handle(number):
        return double(number) + runreel.value("bonus", lambda: 1)

    run = record(handle, 4)
    assert (run.service, run.started.version, run.started.agent) == ("shop", "1.2", "handle")
    assert (run.input, run.output, run.status, run.tags) == ({"number": 4}, 9, "ok", {"team": "a"})
    assert [(s.kind, s.name, s.arguments, s.result) for s in run.steps] == [
        ("tool", "double", {"number": 4, "factor": 2}, 8),
        ("value", "bonus", None, 1),
    ]


def test_outside_a_run_nothing_is_recorded(home):
    assert (double(2), runreel.value("x", lambda: 3), runreel.current_run()) == (4, 3, None)
    assert runreel.flush()
    assert not home.exists()


def test_decorated_functions_keep_their_shape_and_signature():
    assert inspect.iscoroutinefunction(fetch)
    assert inspect.isgeneratorfunction(pages)
    assert inspect.isasyncgenfunction(ticks)
    assert list(inspect.signature(double).parameters) == ["number", "factor"]


def test_async_and_generator_tools_record_and_replay():
    @runreel.agent
    async def handle():
        def drain():
            return (yield from pages(2))

        return await fetch("a"), list(drain()), next(pages(5)), [tick async for tick in ticks(2)]

    expected = asyncio.run(handle())
    run = latest()
    assert [(s.result, s.event.ending) for s in run.steps] == [
        ("A", "finished"),
        ([0, 1], "finished"),
        ([0], "cut_short"),
        ([0, 1], "finished"),
    ]
    result = runreel.replay(run.run_id, handle)
    assert (result.verdict, result.output) == ("reproduced", expected)


@pytest.mark.parametrize("read", [1, 3])
def test_a_generator_agent_ends_when_its_reader_does(read):
    @runreel.agent
    def handle():
        for number in range(2):
            yield double(number)

    items = handle()
    for _ in range(read):
        next(items, None)
        double(100)  # the reader's own calls are no part of the run
    items.close()
    run = latest()
    assert (run.status, run.output, len(run.steps)) == ("ok", [0, 2][:read], min(read, 2))
    assert runreel.replay(run, handle).verdict == "reproduced"


def test_a_step_holds_values_as_they_were_at_the_call():
    @runreel.tool
    def copy(items):
        return list(items)

    @runreel.agent
    def handle():
        items = [1]
        copy(items).append("later")
        items.append("later")

    (step,) = record(handle).steps
    assert (step.arguments, step.result) == ({"items": [1]}, [1])


def test_a_block_is_a_run_and_labels_come_later():
    def nightly(day):
        with runreel.run("nightly", input={"day": day}, tags={"n": 1}, conversation="c-17") as run:
            run.output = double(day)
        return run.id

    run_id = nightly(3)
    runreel.label(run_id, "success", True)
    runreel.label(run_id, "success", False)
    run = runreel.reproduce(run_id)
    assert (run.output, run.labels, run.failed) == (6, {"success": "false"}, True)
    assert sql("select conversation_id, tags['n'] from runs") == [("c-17", "1")]
    assert runreel.replay(run_id, nightly).verdict == "reproduced"


def test_the_agent_gets_its_own_exception_and_the_run_is_flagged():
    error = KeyError("\ud800")

    @runreel.agent
    def handle():
        raise error

    with pytest.raises(KeyError) as raised:
        handle()
    run = latest()
    assert raised.value is error
    assert (run.status, list(run.flags)) == ("error", ["exception"])
    assert "in handle" in run.error.traceback


def test_threads_are_lanes_of_the_run_and_a_shared_pool_leaks_nothing():
    with ThreadPoolExecutor(1) as pool:

        @runreel.agent
        def handle():
            thread = threading.Thread(target=double, args=(1,))
            thread.start()
            thread.join()
            return pool.submit(double, 2).result()

        run = record(handle)
        assert pool.submit(runreel.current_run).result() is None
    assert [step.event.lane for step in run.steps] == ["0.1", "0.2"]


def test_a_value_that_cannot_be_encoded_is_described_and_can_be_left_out():
    lock = threading.Lock()
    use, use_quietly = runreel.tool(lambda db: 1), runreel.tool(lambda db: 1, ignore=["db"])
    assert "lock cannot be encoded" in record(runreel.agent(lambda: use(lock))).unreplayable
    assert record(runreel.agent(lambda: use_quietly(lock))).unreplayable is None


def test_past_a_limit_the_agent_goes_on_and_the_run_says_why(caplog):
    runreel.init(max_payload_bytes=1000, max_steps=5)
    large = record(runreel.agent(lambda: len(double("x", 5000))))
    long = record(runreel.agent(lambda: sum(map(double, range(9)))))
    assert (large.output, long.output, len(long.steps), long.status) == (5000, 72, 5, "ok")
    assert "max_payload_bytes" in large.unreplayable
    assert "max_steps" in long.unreplayable
    assert "max_steps" in caplog.text


def test_an_unwritable_home_or_a_bad_setting_never_breaks_the_agent(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RUNREEL_MAX_STEPS", "many")
    runreel.init(home=tmp_path / "file" / "home", colour="red")
    assert runreel.agent(lambda: double(2))() == 4
    assert not runreel.flush()
    said = " ".join(r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING)
    assert all(word in said for word in ("RUNREEL_MAX_STEPS", "colour", "cannot write the spool"))


def test_a_tool_call_that_outlives_its_run_executes_and_is_logged(caplog):
    ended, results = threading.Event(), []
    worker = threading.Thread(target=lambda: ended.wait() and results.append(double(1)))
    run = record(runreel.agent(worker.start, name="starter"))
    ended.set()
    worker.join()
    assert (run.steps, results) == ([], [2])
    assert "double was called by a task or thread whose run had ended" in caplog.text
