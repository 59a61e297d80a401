"""An agent on the real SDK that says, on stdout, how much of each run `flush` has vouched for.

Arguments: a name, and runs a second. On SIGTERM it ends its runs, flushes and exits.
"""

import asyncio
import itertools
import json
import signal
import sys
from contextlib import suppress

import runreel
from tests.faults.scripts import script_of

unflushed = {}  # run id -> its key, its steps so far, and whether it has ended
results = {}


@runreel.tool
async def look_up(key, history):
    return results.pop(key)


@runreel.agent
async def work(key):
    script = script_of(key)
    run_id = results[key, "id"] = runreel.current_run().id
    for done, (arguments, results[key]) in enumerate(script.calls, 1):
        await look_up(**arguments)
        unflushed[run_id] = (key, done, False)
        await asyncio.sleep(script.pause)
    if script.raises:
        raise LookupError(key)
    return key


async def one_run(key):
    with suppress(LookupError):
        await work(key)
    run_id, script = results.pop((key, "id")), script_of(key)
    if script.labelled_bad:
        runreel.label(run_id, "success", False)
    unflushed[run_id] = (key, len(script.calls), True)


async def report():
    recorded = dict(unflushed)
    if await asyncio.to_thread(runreel.flush, 1) and recorded:
        print(json.dumps(recorded), flush=True)
        for run_id, state in recorded.items():
            if unflushed[run_id] == state:
                del unflushed[run_id]


async def main(name, rate):
    stop, running = asyncio.Event(), set()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)

    async def start_runs():
        for number in itertools.count():
            if stop.is_set():
                return
            running.add(task := asyncio.create_task(one_run(f"{name}-{number}")))
            task.add_done_callback(running.discard)
            await asyncio.sleep(1 / rate)

    starter = asyncio.create_task(start_runs())
    while not starter.done() or running or unflushed:
        await asyncio.sleep(0.3)
        await report()


asyncio.run(main(sys.argv[1], float(sys.argv[2])))
