"""What late labels add to the bytes written for each run, and to a look-up, at two sizes of table.

At each size, two warehouses on the local disk start from the same files: a month of short runs. The
sink's writer then gives both the same new runs, for as many commits as lie between two passes of
maintenance, and one pass follows. In one of them, each commit also labels a tenth as many earlier
runs, chosen evenly from all that are stored. No file is ever deleted, so what a warehouse grows by
is all that was written to it.

Folding deletes into a file is rare and dear, and on fresh files so short a trial would see none. So
the labelled warehouse starts as labels leave one in the long run, with its files at every stage
from just folded to nearly due.
"""

import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pyroaring import BitMap

from benchmarks.bench import Bench, Result
from benchmarks.tables import fleet
from benchmarks.tables.upkeep import COMMITS_A_PASS
from runreel.schemas.events import Label
from runreel.schemas.messages import Assembled
from runreel.settings import Settings
from runreel.sinks import prepared
from runreel.sinks.iceberg import commits, datafiles, position_deletes
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.maintenance import compaction
from runreel.sinks.maintenance.one_pass import maintain
from runreel.stream import derive
from runreel.warehouse.reader import Warehouse

SIZES = (20_000, 200_000)
RUNS_A_COMMIT, LABELS_A_COMMIT = 200, 20
_LOOKED_UP, _A_YEAR, _A_DAY_US = 40, 365 * 86_400, 86_400_000_000
_WRITTEN, _LOOK_UP = ("Written", "bytes a run"), ("A look-up", "CPU ms")
_Batch = Sequence[prepared.Arrived]


@dataclass
class _Trial:
    warehouse: Warehouse
    run_ids: list[str]
    labels_a_commit: int
    labelled: set[str] = field(default_factory=set)
    figures: dict[tuple[str, str], list[float]] = field(default_factory=dict)


def measure(bench: Bench) -> Iterator[Result]:
    """Each size beside the same runs with no labels, and the larger size beside the smaller."""
    small, large = (max(bench.scaled(size), RUNS_A_COMMIT) for size in SIZES)
    pairs = {size: _start(bench, size) for size in (small, large)}
    _run(bench, [trial for pair in pairs.values() for trial in pair])
    for figure, within in [(_WRITTEN, 5), (_LOOK_UP, 1.5)]:
        what, unit = figure
        for size, (late, plain) in pairs.items():
            name = f"{what} with 10% labelled late, {size:,} runs stored"
            peer = {"no labels": plain.figures[figure]}
            yield Result(name, unit, late.figures[figure], peer, target_ratio=1 / within)
        name = f"{what} with 10% labelled late, as the table grows to {large:,} runs"
        peer = {f"{small:,} runs": pairs[small][0].figures[figure]}
        yield Result(name, unit, pairs[large][0].figures[figure], peer, target_ratio=1 / 1.5)


def _start(bench: Bench, size: int) -> tuple[_Trial, _Trial]:
    """The trial with late labels, and the one without."""
    bench.say(f"storing {size:,} runs")
    late, plain = (
        Warehouse(Settings(home=Path(tempfile.mkdtemp(dir=bench.folder)), grace_seconds=_A_YEAR))
        for _ in range(2)
    )
    real, files = fleet.fill(late.settings, bench.conversations, size, final=True), FileIndex()
    for name in ("steps", "runs"):
        same = commits.Edit(files.live(late.lake.create(name)))
        commits.commit(plain.lake.create(name), files, same)
    run_ids = sorted(files.all_ids(late.lake.create("runs")).difference(real))
    _age(late, files)
    return _Trial(late, run_ids, LABELS_A_COMMIT), _Trial(plain, run_ids.copy(), 0)


def _age(warehouse: Warehouse, files: FileIndex) -> None:
    """Replace rows as earlier labels would have, in shares from none to what compaction folds."""
    table, chance, added = warehouse.lake.create("runs"), random.Random(1), []
    live = sorted(files.live(table), key=lambda file: file.record_count)
    for rank, file in enumerate(live):
        count = int(file.record_count * compaction.WORTH_FOLDING * (rank + 0.5) / len(live))
        positions = BitMap(chance.sample(range(file.record_count), count))
        rows = datafiles.read(table, file).take(position_deletes.as_arrow(positions))
        added += files.write(table, rows) + files.write_deletes(table, {file: positions})
    commits.commit(table, files, commits.Edit(added))


def _run(bench: Bench, trials: list[_Trial]) -> None:
    chance, batches = random.Random(2), _new_runs(bench, trials[0].warehouse.settings)
    before = [_size_of(trial.warehouse) for trial in trials]
    for trial in trials:
        bench.say(f"committing, with {trial.labels_a_commit} labels each time")
        _commit(trial, batches, chance)

    # Before the pass, while there are the most small files and delete files.
    for trial in trials * bench.repeats:
        some = chance.sample(trial.run_ids, _LOOKED_UP)
        trial.figures.setdefault(_LOOK_UP, []).append(_look_up_ms(trial.warehouse, some))
    for trial, size in zip(trials, before, strict=True):
        warehouse = trial.warehouse
        bench.say(str(maintain(warehouse.lake, warehouse.settings)[0]))
        trial.figures[_WRITTEN] = [(_size_of(warehouse) - size) / sum(map(len, batches))]
        stored, seen = warehouse.cohort("true"), warehouse.cohort("labels['seen'] = 'true'")
        whole = len(stored) == len(set(stored)) and set(stored) >= set(trial.run_ids)
        if not whole or set(seen) != trial.labelled:
            raise SystemExit("the warehouse does not hold each run once, with its label")


def _new_runs(bench: Bench, settings: Settings) -> list[_Batch]:
    """They are of the next day, so that no stored file is merged with theirs."""
    chance, at = random.Random(3), time.time_ns() // 1000 + _A_DAY_US
    said = [m["content"] for each in bench.conversations for m in each if m["role"] == "user"]

    def run(number: int) -> prepared.Arrived:
        run_id, events = fleet.uuid7(chance, at + 1000 * number), fleet.short_run(chance, said, at)
        return prepared.of(derive.judged(run_id, events, settings), settings.prices)

    starts = range(0, bench.scaled(COMMITS_A_PASS) * RUNS_A_COMMIT, RUNS_A_COMMIT)
    return [[run(start + n) for n in range(RUNS_A_COMMIT)] for start in starts]


def _commit(trial: _Trial, batches: list[_Batch], chance: random.Random) -> None:
    progress = trial.warehouse.writer.progress()
    for offset, runs in enumerate(batches):
        chosen = chance.sample(trial.run_ids, trial.labels_a_commit)
        progress.reached = {"partition": offset}
        trial.warehouse.writer.commit([*runs, *(_label(chance, i) for i in chosen)], progress)
        trial.run_ids += [run.run_id for run in runs]
        trial.labelled.update(chosen)


def _label(chance: random.Random, run_id: str) -> Assembled:
    source, now = f"{chance.getrandbits(48):012x}", time.time_ns() // 1000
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


def _size_of(warehouse: Warehouse) -> int:
    paths = (warehouse.settings.home / "warehouse").rglob("*")
    return sum(path.stat().st_size for path in paths if path.is_file())
