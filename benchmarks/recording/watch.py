"""What the watch and the wider capture add to recording, and to code outside any run."""

import statistics
import sys
from collections.abc import Callable, Iterator

from benchmarks import peers
from benchmarks.bench import Bench, Result
from benchmarks.recording.watched import (
    BARE,
    CALLS,
    HOOKED,
    NARROW,
    RECORDING,
    REQUEST,
    UNWATCHED,
    WATCHED,
)

Rounds = dict[str, list[float]]
"""CPU seconds, by set-up."""


def measure(bench: Bench) -> Iterator[Result]:
    chosen = bench.conversations[: bench.scaled(len(bench.conversations))]
    path = peers.job_file(bench, {"conversations": chosen})
    home = {"RUNREEL_HOME": str(path.parent), "RUNREEL_KAFKA": "embedded"}
    repeats = [
        peers.run(sys.executable, "recording.watched", path, given=home)
        for _ in range(bench.repeats)
    ]

    def row(
        what: str, unit: str, work: str, figure: Callable[[Rounds, str], float], most: float | None
    ) -> Result:
        ours, hook = (
            [figure(each[work], setup) for each in repeats] for setup in (WATCHED, HOOKED)
        )
        return Result(what, unit, ours, {HOOKED: hook}, target=most)

    yield row("The watch, added to recording's CPU", "%", RECORDING, _share_of_recording, 15)
    yield row("The watch, added to a request outside a run", "%", REQUEST, _share_of_all, 2)
    recordings = [each[RECORDING] for each in repeats]
    shares = [100 * _added(r, WATCHED, NARROW) / _added(r, NARROW, BARE) for r in recordings]
    what = "Capturing stores, files and the rest, added to recording model calls"
    yield Result(what, "% of CPU", shares, target=15)
    for name, count in CALLS.items():
        added = [_added(each[name], WATCHED, BARE) / count * 1e9 for each in repeats]
        yield Result(
            f"Capture and the watch, added to one `{name}` outside a run", "ns", added, target=2000
        )


def _added(rounds: Rounds, setup: str, to: str) -> float:
    return statistics.median(a - b for a, b in zip(rounds[setup], rounds[to], strict=True))


def _share_of_recording(rounds: Rounds, setup: str) -> float:
    return 100 * _added(rounds, setup, UNWATCHED) / _added(rounds, UNWATCHED, BARE)


def _share_of_all(rounds: Rounds, setup: str) -> float:
    return 100 * _added(rounds, setup, UNWATCHED) / statistics.median(rounds[UNWATCHED])
