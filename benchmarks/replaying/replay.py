"""Runs replayed a CPU second, beside vcrpy and beside the same agent with answers from memory.

Each is one process that has imported everything and has replayed one run. runreel's time includes
choosing the cohort, reading it from the tables, storing the verdicts, and a sealed worker with its
supervisor. vcrpy's includes reading each run's cassette, and it lets the tools execute.

A worker imports the agent anew, which the peers have done before the clock starts. So one row
counts that start, and the others take off what a cohort of one run costs.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from benchmarks import peers
from benchmarks.bench import Bench, Result

_CEILING, _STARTED = "answers from memory", "with its start"
_VCR_EVERY = 5  # vcrpy is slow, so it plays a sample, and is scaled by its share of model calls


def measure(bench: Bench) -> Iterator[Result]:
    chosen = bench.conversations[: max(bench.scaled(len(bench.conversations)), _VCR_EVERY)]
    sample = chosen[::_VCR_EVERY]
    share = peers.model_calls(sample) / peers.model_calls(chosen)
    jobs = {"runreel": chosen, _CEILING: chosen, "vcrpy": sample}
    paths = {name: peers.job_file(bench, {"conversations": each}) for name, each in jobs.items()}
    home = {"RUNREEL_HOME": str(paths["runreel"].parent), "RUNREEL_KAFKA": "embedded"}

    def play(name: str, mode: str) -> Any:
        interpreter = peers.python(bench) if name == "vcrpy" else sys.executable
        return peers.run(interpreter, "replaying.replayed", name, mode, paths[name], given=home)

    play("runreel", "record")
    play("vcrpy", "record")
    rates = defaultdict(list)
    for _ in range(bench.repeats):
        for name in jobs:
            bench.say(f"replaying with {name}")
            seconds = play(name, "replay")
            rate = len(chosen) / seconds["all"] * (share if name == "vcrpy" else 1)
            if name == "runreel":
                rates[_STARTED].append(rate)
                rate = (len(chosen) - 1) / (seconds["all"] - seconds["one"])
            rates[name].append(rate)
    for what, ours, peer, ratio in (
        ("Sealed cohort replay beside vcrpy", "runreel", "vcrpy", 6),
        (f"The same with the worker's start, over {len(chosen)} runs", _STARTED, "vcrpy", 6),
        (f"Sealed cohort replay beside {_CEILING}", "runreel", _CEILING, 1 / 1.3),
    ):
        yield Result(
            what,
            "runs a CPU second",
            rates[ours],
            {peer: rates[peer]},
            more_is_better=True,
            target_ratio=ratio,
        )
