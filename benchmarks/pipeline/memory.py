"""The jobs' peak memory with many open runs, and their time and memory at ten times the input."""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.bench import Bench, Result
from benchmarks.pipeline import jobs, traffic
from runreel.producers.ids import new_run_id
from runreel.schemas.events import Event

_JOBS = ("stream job", "sink")
_OPEN_EVENTS = 5


def measure(bench: Bench) -> Iterator[Result]:
    """Starts real jobs, and reads their memory from outside."""
    runs = traffic.runs(bench.conversations, bench.scaled(1000))
    count = bench.scaled(50_000)
    with bench.servers() as settings, jobs.running(settings, ["stream", "sink"]) as both:
        for messages in _copies([run[:_OPEN_EVENTS] for run in runs], count, _OPEN_EVENTS):
            jobs.send(settings, messages)
        # A whole run on each partition comes out last, and shows that the rest has been read.
        last = traffic.messages(runs[:40], new_run_id, 100)
        jobs.send(settings, last)
        jobs.wait_for_runs(settings, [key.decode() for key, _ in last])
        for name, job in zip(_JOBS, both, strict=True):
            yield Result(f"The {name} with {count:,} open runs", "MiB", [_peak(job)], target=1024)

    found = []
    for total in (20 * len(runs), 2 * len(runs)):
        with bench.servers() as settings, jobs.running(settings, ["stream", "sink"]) as both:
            before, began = sum(map(jobs.cpu_seconds, both)), time.monotonic()
            for messages in _copies(runs, total, 4):
                jobs.send(settings, messages)
            jobs.wait_for_rows(settings, "runs", total)
            bench.say(f"{total:,} runs took {time.monotonic() - began:.0f} s")
            found.append([sum(map(jobs.cpu_seconds, both)) - before, *map(_peak, both)])
    titles = [("Both jobs", "CPU s", 1 / 10), *((f"The {name}", "MiB", 1 / 1.5) for name in _JOBS)]
    for (name, unit, ratio), large, usual in zip(titles, *found, strict=True):
        title, peer = f"{name}, backlog of {20 * len(runs):,} runs", {"a tenth of it": [usual]}
        yield Result(title, unit, [large], peer, target_ratio=ratio)


def _copies(runs: list[list[Event]], count: int, size: int) -> Iterator[traffic.Messages]:
    """The same runs again and again under new ids, which spares encoding them."""
    messages = traffic.messages(runs, new_run_id, size)
    keys = list(dict.fromkeys(key for key, _ in messages))
    for done in itertools.takewhile(lambda done: done < count, itertools.count(0, len(keys))):
        new = {key: new_run_id().encode() for key in keys[: count - done]}
        yield [(new[key], value.replace(key, new[key], 1)) for key, value in messages if key in new]


def _peak(job: psutil.Process) -> float:
    status = Path(f"/proc/{job.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
