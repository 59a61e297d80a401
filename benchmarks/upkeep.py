"""Commit and look-up time after many small commits, as ratios to a fresh table's.

    python benchmarks/upkeep.py [--commits 5000] [--ids time|random] [--no-maintenance]

The tables are on the local disk. Maintenance runs after every 30 commits, as it does with the
default settings, and the grace period is shortened so that sweeps take part.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from runreel.producers.ids import new_run_id
from runreel.schemas import values
from runreel.schemas.events import RunEnded, RunStarted, Step
from runreel.schemas.messages import Assembled
from runreel.settings import Settings
from runreel.sinks.files import Files
from runreel.sinks.maintenance import maintain
from runreel.warehouse.reader import Warehouse

RUNS_A_COMMIT, STEPS_A_RUN, COMMITS_A_PASS = 2, 5, 30
MEASURED, FRESH_FOR = 30, 5
WORDS = [f"word{n}" for n in range(2000)]
chance = random.Random(1)


class Subject:
    """A warehouse, and the runs that it was given."""

    def __init__(self, folder: str, new_id: Callable[[], str]) -> None:
        self.settings = Settings(home=Path(tempfile.mkdtemp(dir=folder)), grace_seconds=60)
        self.warehouse, self._new_id = Warehouse(self.settings), new_id
        self.run_ids: list[str] = []
        self._progress = self.warehouse.writer.progress()
        self.commit()
        self.look_up(self.warehouse)

    def commit(self) -> None:
        runs = [made_up(self._new_id()) for _ in range(RUNS_A_COMMIT)]
        self._progress.reached = {"partition": len(self.run_ids)}
        self.warehouse.writer.commit(runs, self._progress)
        self.run_ids += [run.run_id for run in runs]

    def look_up(self, reader: Warehouse | None = None) -> None:
        """With no reader, a new one that has cached nothing."""
        reader = reader or Warehouse(self.settings, self.warehouse.lake)
        if len(reader.trajectory(chance.choice(self.run_ids)).steps) != STEPS_A_RUN:
            raise SystemExit("a run came back without its steps")


def made_up(run_id: str) -> Assembled:
    def text(words: int) -> bytes:
        return values.encode({"text": " ".join(chance.choices(WORDS, k=words))}).data

    steps = [
        Step(source="a", seq=n, kind="tool", name="find", request=text(10), response=text(50))
        for n in range(1, STEPS_A_RUN + 1)
    ]
    end = RunEnded(source="a", seq=STEPS_A_RUN + 1, step_counts={"a": STEPS_A_RUN})
    return Assembled(run_id, [RunStarted(source="a", service="shop"), *steps, end], [])


def measure(folder: str, commits: int, new_id: Callable[[], str], maintained: bool) -> None:
    aged, files = Subject(folder, new_id), Files()
    times: defaultdict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    for number in range(commits + MEASURED):
        if maintained and number % COMMITS_A_PASS == 0:
            maintain(aged.warehouse.lake, files, scheduled=True)
        if number < commits:
            aged.commit()
            if number % 250 == 0:
                print(f"{number} commits", file=sys.stderr, flush=True)
            continue
        if (number - commits) % FRESH_FOR == 0:
            fresh = Subject(folder, new_id)
        for age, subject in chance.sample([("aged", aged), ("fresh", fresh)], 2):
            for what, work in {
                "commit": subject.commit,
                "look-up": partial(subject.look_up, subject.warehouse),
                "first look-up": subject.look_up,
            }.items():
                wall, cpu = time.perf_counter(), time.process_time()
                work()
                times[what, age].append((time.perf_counter() - wall, time.process_time() - cpu))

    for what in dict.fromkeys(what for what, _ in times):
        result: dict[str, object] = {"measure": what, "commits": commits}
        for index, clock in enumerate(("wall", "cpu")):
            old, new = (
                statistics.mean(each[index] for each in times[what, age])
                for age in ("aged", "fresh")
            )
            result[f"{clock}_ms"] = [round(1000 * old, 1), round(1000 * new, 1)]
            result[f"{clock}_ratio"] = round(old / new, 2)
        print(json.dumps(result))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=5000)
    parser.add_argument("--ids", choices=("time", "random"), default="time")
    parser.add_argument("--no-maintenance", action="store_true")
    options = parser.parse_args()
    new_id = new_run_id if options.ids == "time" else lambda: uuid.uuid4().hex
    with tempfile.TemporaryDirectory() as folder:
        measure(folder, options.commits, new_id, not options.no_maintenance)


if __name__ == "__main__":
    main()
