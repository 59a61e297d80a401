import asyncio
import json
import time
from concurrent import futures

import anyio
import httpx2
import pytest
import uvloop

import runreel
from runreel.warehouse.api import open_warehouse
from tests.kit.model_server import completion
from tests.kit.runs import latest, record
from tests.replayer.matching import racing

# Which runs an edit affects, and what must then be said of them.
CHANGES = {
    "prompt": (lambda run: True, "Summarise"),
    "arguments": (lambda run: "extra:" in str(run.output), '+ source: "EXTRA"'),
    "timeout": (lambda run: "timed out" in str(run.output), "+ timeout: 10 s"),
    "logic": (lambda run: run.input["seed"] % 3 == 0, "unused steps"),
}


def timer_fired(run):
    reads = json.loads(run.ended.notes)["reads"]
    return any(what == "timeout" and note[1] for _, _, what, _, note in reads)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # by a replay that stopped
def test_racing_runs_reproduce_and_no_edit_goes_unnoticed(server, monkeypatch, full):
    count = 1000 if full else 60
    monkeypatch.setenv("MODEL_URL", server.url)
    racing.model.cache_clear()
    runreel.init()

    async def many_at_once():
        seeds = iter(range(count))

        async def worker():
            for seed in seeds:
                await racing.handle(seed)

        asyncio.get_running_loop().set_default_executor(futures.ThreadPoolExecutor(40))
        await asyncio.gather(*(worker() for _ in range(12)))

    asyncio.run(many_at_once())
    server.stop()
    warehouse = open_warehouse()
    runs = list(warehouse.trajectories(warehouse.cohort("status = 'ok'")))
    assert len(runs) == count
    results = [runreel.replay(run, racing.handle) for run in runs]
    assert [result for result in results if result.verdict != "reproduced"] == []
    assert [result.output for result in results] == [run.output for run in runs]

    for change, (affects, pointer) in CHANGES.items():
        monkeypatch.setattr(racing, "CHANGE", change)
        affected = [run for run in runs if affects(run)]
        assert len(affected) > count // 10
        for run in affected:
            result = runreel.replay(run, racing.handle)
            assert result.verdict in ("diverged", "changed"), (change, result)
            assert pointer in f"{result.divergence} {result.reason}", (change, result)
        # A timer can fire and still lose to its result; editing that one diverges too.
        for run in [run for run in runs if not affects(run) and not timer_fired(run)][:100]:
            assert runreel.replay(run, racing.handle).verdict == "reproduced", change


@runreel.tool
async def nap(seconds):
    await asyncio.sleep(seconds)
    return seconds


@runreel.tool
def doze(seconds):
    time.sleep(seconds)
    return seconds


async def with_wait_for(limit, seconds):
    return await asyncio.wait_for(nap(seconds), limit)


async def with_anyio(limit, seconds):
    with anyio.fail_after(limit):
        return await anyio.to_thread.run_sync(doze, seconds, abandon_on_cancel=True)


async def with_wait(limit, seconds):
    task = asyncio.ensure_future(nap(seconds))
    done, _ = await asyncio.wait([task], timeout=limit)
    task.cancel()
    return len(done)


async def with_as_completed(limit, seconds):
    return [await each for each in asyncio.as_completed([nap(0), nap(seconds)], timeout=limit)]


async def with_a_future(limit, seconds):
    return futures.ThreadPoolExecutor(1).submit(doze, seconds).result(limit)


@pytest.mark.parametrize(
    "waiting", [with_wait_for, with_anyio, with_wait, with_as_completed, with_a_future]
)
@pytest.mark.parametrize(
    ("limit", "seconds", "edited"), [(0.02, 1, 5), (20, 0.1, 0.02)], ids=["raised", "lowered"]
)
def test_a_timeout_replays_and_an_edit_that_matters_is_pointed_at(waiting, limit, seconds, edited):
    runreel.init()
    run = record(lambda: asyncio.run(runreel.agent(waiting)(limit, seconds)))
    assert runreel.replay(run, waiting).verdict == "reproduced"
    result = runreel.replay(run, lambda limit, seconds: waiting(edited, seconds))
    assert result.verdict != "reproduced"
    assert f"+ timeout: {edited} s" in f"{result.divergence} {result.reason}"


def test_a_clients_timeout_is_raised_again_and_a_longer_one_diverges(server):
    runreel.init()
    server.answer = lambda path, body: time.sleep(1) or completion()
    run = record(runreel.agent(lambda: httpx2.get(server.url, timeout=0.05)))
    same = runreel.replay(run, lambda: httpx2.get(server.url, timeout=0.05))
    assert (same.verdict, type(same.exception)) == ("reproduced", httpx2.ReadTimeout)
    longer = runreel.replay(run, lambda: httpx2.get(server.url, timeout=9))
    assert (longer.verdict, longer.divergence.diff[0]) == ("diverged", "- timeout: 0.05 s")


def test_a_run_that_was_cancelled_from_outside_is_cancelled_again():
    runreel.init()

    @runreel.agent
    async def handle():
        try:
            await asyncio.gather(nap(0), nap(60), nap(61))
        finally:
            await nap(0.001)

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(handle(), 0.1))
    assert runreel.replay(latest(), handle).verdict == "reproduced"


def test_a_run_recorded_on_uvloop_replays(server, monkeypatch):
    monkeypatch.setenv("MODEL_URL", server.url)
    racing.model.cache_clear()
    runreel.init()
    for seed in range(10):
        uvloop.run(racing.handle(seed))
    assert {result.verdict for result in runreel.replay_cohort("true", racing.handle)} == {
        "reproduced"
    }
