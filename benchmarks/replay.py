"""Runs replayed a CPU second, beside vcrpy and beside the same agent with answers from memory.

Each is one process that has imported everything and has replayed one run. runreel's time includes
choosing the cohort, reading it from the tables, judging each run and storing the verdicts.
vcrpy's includes reading each run's cassette, and it lets the tools execute.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.bench import Bench, Result

_CEILING = "answers from memory"
_VCR_EVERY = 5  # vcrpy is slow, so it plays a sample, and is scaled by its share of model calls


def measure(bench: Bench) -> Iterator[Result]:
    chosen = bench.conversations[: max(bench.scaled(len(bench.conversations)), _VCR_EVERY)]
    sample = chosen[::_VCR_EVERY]
    share = peers.model_calls(sample) / peers.model_calls(chosen)
    jobs = {"runreel": chosen, _CEILING: chosen, "vcrpy": sample}
    paths = {name: peers.job_file(bench, {"conversations": each}) for name, each in jobs.items()}
    home = {"RUNREEL_HOME": str(paths["runreel"].parent), "RUNREEL_KAFKA": "embedded"}

    def play(name: str, mode: str) -> float:
        interpreter = peers.python(bench) if name == "vcrpy" else sys.executable
        return float(peers.run(interpreter, "replayed", name, mode, paths[name], given=home))

    play("runreel", "record")
    play("vcrpy", "record")
    rates = defaultdict(list)
    for _ in range(bench.repeats):
        for name in jobs:
            bench.say(f"replaying with {name}")
            rates[name].append(
                len(chosen) / play(name, "replay") * (share if name == "vcrpy" else 1)
            )
    for peer, ratio in (("vcrpy", 6), (_CEILING, 1 / 1.3)):
        yield Result(
            f"Cohort replay beside {peer}",
            "runs a CPU second",
            rates["runreel"],
            {peer: rates[peer]},
            more_is_better=True,
            target_ratio=ratio,
        )
