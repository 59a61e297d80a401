"""Commit and look-up time after 5,000 small commits, beside a fresh table's.

The tables are on the local disk. Maintenance runs after every 30 commits, as it does with the
default settings, and the grace period is shortened so that sweeps take part.
"""

import random
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, Result
from runreel.producers.ids import new_run_id
from runreel.schemas import values
from runreel.schemas.events import RunEnded, RunStarted, Step
from runreel.schemas.messages import Assembled
from runreel.settings import Settings
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.maintenance.one_pass import maintain
from runreel.warehouse.reader import Warehouse

RUNS_A_COMMIT, STEPS_A_RUN, COMMITS_A_PASS = 2, 5, 30
COMMITS, FRESH_FOR = 5000, 5
WORDS = [f"word{n}" for n in range(2000)]
chance = random.Random(1)


class Subject:
    """A warehouse, and the runs that it was given."""

    def __init__(self, folder: Path) -> None:
        self.settings = Settings(home=Path(tempfile.mkdtemp(dir=folder)), grace_seconds=60)
        self.warehouse = Warehouse(self.settings)
        self.run_ids: list[str] = []
        self._progress = self.warehouse.writer.progress()
        self.commit()
        self.look_up(self.warehouse)

    def commit(self) -> None:
        """Store one more batch of made-up runs, with its offset, as the sink would."""
        runs = [made_up(new_run_id()) for _ in range(RUNS_A_COMMIT)]
        self._progress.reached = {"partition": len(self.run_ids)}
        self.warehouse.writer.commit(runs, self._progress)
        self.run_ids += [run.run_id for run in runs]

    def look_up(self, reader: Warehouse | None = None) -> None:
        """With no reader, a new one that has cached nothing."""
        reader = reader or Warehouse(self.settings, self.warehouse.lake)
        if len(reader.trajectory(chance.choice(self.run_ids)).steps) != STEPS_A_RUN:
            raise SystemExit("a run came back without its steps")


def made_up(run_id: str) -> Assembled:
    """A finished run of tool steps with random text."""

    def text(words: int) -> bytes:
        return values.encode({"text": " ".join(chance.choices(WORDS, k=words))}).data

    steps = [
        Step(source="a", seq=n, kind="tool", name="find", request=text(10), response=text(50))
        for n in range(1, STEPS_A_RUN + 1)
    ]
    end = RunEnded(source="a", seq=STEPS_A_RUN + 1, step_counts={"a": STEPS_A_RUN})
    return Assembled(run_id, [RunStarted(source="a", service="shop"), *steps, end], [])


def measure(bench: Bench) -> Iterator[Result]:
    """Each figure is a mean over the commits between two passes of maintenance."""
    aged, files, commits = Subject(bench.folder), FileIndex(), bench.scaled(COMMITS)
    times: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for number in range(commits + bench.repeats * COMMITS_A_PASS):
        if number % COMMITS_A_PASS == 0:
            maintain(aged.warehouse.lake, aged.warehouse.settings, files, scheduled=True)
        if number < commits:
            aged.commit()
            if number and number % 500 == 0:
                bench.say(f"{number:,} commits")
            continue
        if (number - commits) % FRESH_FOR == 0:
            fresh = Subject(bench.folder)
        for age, subject in chance.sample([("aged", aged), ("fresh", fresh)], 2):
            for what, work in {
                "A commit": subject.commit,
                "A look-up": partial(subject.look_up, subject.warehouse),
                "A first look-up": subject.look_up,
            }.items():
                began = time.perf_counter()
                work()
                times[what, age].append(1000 * (time.perf_counter() - began))

    for what in dict.fromkeys(what for what, _ in times):
        old, new = (_means(times[what, age]) for age in ("aged", "fresh"))
        yield Result(f"{what} after {commits:,} commits", "ms", old, {"a fresh table": new})


def _means(times: list[float]) -> list[float]:
    starts = range(0, len(times), COMMITS_A_PASS)
    return [statistics.mean(times[start : start + COMMITS_A_PASS]) for start in starts]
