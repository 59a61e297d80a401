"""Agents for the outage test. Each notes the runs that it ended, and prints how long calls took."""

import json
import os
import sys
import threading
import time
from pathlib import Path

import psutil

import runreel

runreel.init(service=sys.argv[1])
work = runreel.tool(lambda n: f"{n} " * 200, name="work")
ended = Path(f"{sys.argv[1]}.ended").open("a", buffering=1)  # noqa: SIM115
calls = {}


def phase():
    return Path("phase").read_text()


def note(run, steps):
    ended.write(f"{run.id} {steps}\n")


def short_run():
    times = calls.setdefault(phase(), [])
    with runreel.run("short") as run:
        for n in range(5):
            began = time.perf_counter()
            work(n)
            times.append(time.perf_counter() - began)
    note(run, 5)


def long_run(until, pause):
    """Open from before the outage. With no pause it is idle meanwhile."""
    with runreel.run("long") as run:
        work(0)
        steps, last = 1, time.monotonic()
        while phase() not in until:
            time.sleep(0.2)
            if pause and time.monotonic() - last > pause:
                work(steps)
                steps, last = steps + 1, time.monotonic()
    note(run, steps)


until = ("down", "after", "over") if sys.argv[1] == "dying" else ("over",)
threads = [threading.Thread(target=long_run, args=(until, pause)) for pause in (0, 0, 2, 45)]
for thread in threads:
    thread.start()
memory = {}
while phase() not in until:
    short_run()
    memory[phase()] = psutil.Process().memory_info().rss >> 20
    time.sleep(0.05)
for thread in threads:
    thread.join()
if sys.argv[1] == "dying":
    short_run()
    time.sleep(3)  # no flush: the background thread has spooled them
    os.kill(os.getpid(), 9)

report = {"flushed": runreel.flush(120), "dropped": runreel.faults().dropped_events, "MiB": memory}
for name, times in calls.items():
    times.sort()
    shares = {"p50": 0.5, "p99": 0.99, "max": 1}
    report[name] = {k: round(times[int(q * (len(times) - 1))] * 1e6) for k, q in shares.items()}
print(json.dumps(report))
