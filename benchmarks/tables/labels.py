"""What late labels add to the bytes written for each run, and to a look-up, at two sizes of table.

Two warehouses on the local disk grow from nothing to a month of the same short runs, through the
sink's writer. In one, each commit also labels a tenth as many earlier runs, chosen evenly from all
that are stored. Maintenance runs after every 30 commits, as it does with the default settings, and
once at the end. No file is ever deleted, so a warehouse's size is all that was written to it.
"""

import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Bench, Result
from benchmarks.tables import fleet
from benchmarks.tables.upkeep import COMMITS_A_PASS
from runreel.schemas.events import Label
from runreel.schemas.messages import Assembled
from runreel.settings import Settings
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.maintenance.one_pass import maintain
from runreel.warehouse.reader import Warehouse

SIZES = (20_000, 200_000)
RUNS_A_COMMIT, LABELS_A_COMMIT = 200, 20
_LOOKED_UP, _A_YEAR = 100, 365 * 86_400
_PLAIN = "with no labels"


@dataclass(frozen=True)
class _Figures:
    bytes_a_run: list[float]
    look_up_ms: list[float]


def measure(bench: Bench) -> Iterator[Result]:
    """Each size beside the same runs with no labels, and the larger size beside the smaller."""
    small, large = (max(bench.scaled(size), 2 * RUNS_A_COMMIT) for size in SIZES)
    grown = {size: _grow(bench, size) for size in (small, large)}
    for what, unit, figure, within in [
        ("Written", "bytes a run", "bytes_a_run", 5),
        ("A look-up", "CPU ms", "look_up_ms", 1.5),
    ]:
        for size, (late, plain) in grown.items():
            name = f"{what} with 10% of {size:,} runs labelled late"
            peer = {_PLAIN: getattr(plain, figure)}
            yield Result(name, unit, getattr(late, figure), peer, target_ratio=1 / within)
        name = f"{what} with late labels, at {large:,} runs"
        peer = {f"at {small:,}": getattr(grown[small][0], figure)}
        yield Result(name, unit, getattr(grown[large][0], figure), peer, target_ratio=1 / 1.5)


def _grow(bench: Bench, size: int) -> tuple[_Figures, _Figures]:
    """The figures with late labels, and without."""
    chance, now, run_ids = random.Random(1), time.time_ns() // 1000, list[str]()
    said = [m["content"] for each in bench.conversations for m in each if m["role"] == "user"]
    late, plain = both = _warehouse(bench), _warehouse(bench)
    progress = {each: each.writer.progress() for each in both}
    files, labelled = {each: FileIndex() for each in both}, set[str]()
    for number, start in enumerate(range(0, size, RUNS_A_COMMIT)):
        if number and number % COMMITS_A_PASS == 0:
            bench.say(f"{start:,} of {size:,} runs")
            for each in both:
                maintain(each.lake, each.settings, files[each], scheduled=True)
        chosen = chance.sample(run_ids, min(LABELS_A_COMMIT, start))
        labels = [_label(chance, run_id, now) for run_id in chosen]
        at = now - fleet.DAYS * 86_400_000_000 * (size - start) // size
        runs = [
            Assembled(fleet.uuid7(chance, at + 10_000 * n), fleet.short_run(chance, said, at), [])
            for n in range(min(RUNS_A_COMMIT, size - start))
        ]
        for each, arrived in ((late, runs + labels), (plain, runs)):
            progress[each].reached = {"partition": start}
            each.writer.commit(arrived, progress[each])
        run_ids += [run.run_id for run in runs]
        labelled.update(chosen)

    # Before the last pass, while there are the most small files and delete files.
    rounds = [chance.sample(run_ids, _LOOKED_UP) for _ in range(bench.repeats)]
    times = [[_look_up_ms(each, some) for each in both] for some in rounds]
    for each in both:
        maintain(each.lake, each.settings, files[each])
    if len(late.cohort("true")) != size or set(late.cohort("labels['seen'] = 'true'")) != labelled:
        raise SystemExit("the warehouse does not hold each run once, with its label")
    with_labels, without = (
        _Figures([_bytes_in(each.settings.home / "warehouse") / size], list(ms))
        for each, ms in zip(both, zip(*times, strict=True), strict=True)
    )
    return with_labels, without


def _warehouse(bench: Bench) -> Warehouse:
    return Warehouse(Settings(home=Path(tempfile.mkdtemp(dir=bench.folder)), grace_seconds=_A_YEAR))


def _label(chance: random.Random, run_id: str, now: int) -> Assembled:
    source = f"{chance.getrandbits(48):012x}"
    return Assembled(run_id, [Label(source=source, at_us=now, name="seen", value="true")], [])


def _look_up_ms(warehouse: Warehouse, run_ids: list[str]) -> float:
    """The mean, so that the labelled runs count, of a process that has read these footers."""

    def once(run_id: str) -> float:
        began = time.process_time()
        warehouse.trajectory(run_id)
        return 1000 * (time.process_time() - began)

    warehouse.known(run_ids)
    warehouse.stored("steps", run_ids, ["run_id"])
    return statistics.mean(map(once, run_ids))


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
