"""What else goes on in the tables beside the sink: late labels, `erase`, and Spark's own work."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from runreel.producers.delivery.packing import Packer
from runreel.schemas.events import Label
from tests.faults.faults import send
from tests.faults.world import patiently
from tests.kit.commands import eventually
from tests.kit.servers.spark import SparkError

LATE_LABEL = "reviewed"
_TABLES = ("runs", "steps")


def _ended(world):
    """The runs that are whole and flushed, oldest first."""
    return sorted(run_id for run_id, (*_, ended) in dict(world.flushed).items() if ended)


@contextmanager
def late_labels(world, chance):
    """Label five earlier runs each second, and give one of the labelled a new value."""
    stop = threading.Event()

    def label():
        for value in map(str, itertools.count()):
            if stop.wait(1):
                return
            runs = list(world.flushed)
            chosen = chance.sample(runs, min(len(runs), 5))
            chosen += chance.sample(list(world.labels), min(len(world.labels), 1))
            at_us = time.time_ns() // 1000
            event = Label(source=f"review-{value}", at_us=at_us, name=LATE_LABEL, value=value)
            packed = [Packer(run_id, world.settings).pack([event]) for run_id in chosen]
            sent = send(world, "events", itertools.chain(*packed))
            world.labels |= {key.decode(): value for key, _ in sent}

    with ThreadPoolExecutor(1) as pool:
        labelling = pool.submit(label)
        try:
            yield
        finally:
            stop.set()
        labelling.result()


def _some_of_the_older(world, chance):
    """Ten runs, of which half have had a late label if as many have."""
    eventually(lambda: len(_ended(world)) > 60, True, 300)
    runs = _ended(world)
    older = [run_id for run_id in runs[: len(runs) // 2] if run_id not in world.deleted]
    labelled = [run_id for run_id in older if run_id in world.labels]
    return {*chance.sample(older, 5), *chance.sample(labelled, min(len(labelled), 5))}


def erase(world, chance):
    """Labels and duplicates of these runs keep coming, and must not bring them back."""
    runs = _some_of_the_older(world, chance)
    patiently(lambda: world.command("erase", "--yes", *runs), AssertionError)
    world.deleted |= runs


def _in_spark(world, statement):
    """It is tried again when it loses to the sink's commits, or a server is down.

    A rewrite loses to each late label for its files, so after two defeats those are held back.
    """
    for _ in range(2):
        with suppress(SparkError):
            return world.spark(statement)
    with world.sending:
        return patiently(lambda: world.spark(statement), SparkError)


def spark_deletes(mode, world, chance):
    runs = _some_of_the_older(world, chance)
    with world.sending:
        world.doomed |= runs
    world.settle(1200)
    listed = ", ".join(f"'{run_id}'" for run_id in runs)
    for name in _TABLES:
        properties = f"'write.delete.mode' = '{mode}', 'write.delete.isolation-level' = 'snapshot'"
        properties += ", 'history.expire.min-snapshots-to-keep' = '200'"  # as the manual says
        _in_spark(world, f"alter table {name} set tblproperties ({properties})")
        _in_spark(world, f"delete from {name} where run_id in ({listed})")
    world.deleted |= runs


def spark_compacts(world, chance):
    """Until a rewrite of each table has won against the sink's own compaction."""
    options = (
        "map('min-input-files', '2', 'delete-file-threshold', '1', 'max-files-to-rewrite', '6')"
    )
    for name in _TABLES:
        call = f"call system.rewrite_data_files('runreel.runreel.{name}', options => {options})"
        eventually(lambda call=call: _in_spark(world, call)[0][0] > 0, True, 600)


def spark_merges_delete_files(world, chance):
    options = "map('rewrite-all', 'true', 'partial-progress.enabled', 'true')"
    call = (
        f"call system.rewrite_position_delete_files('runreel.runreel.runs', options => {options})"
    )
    _in_spark(world, call)


FAULTS = {
    "erase": erase,
    "Spark writes delete files": partial(spark_deletes, "merge-on-read"),
    "Spark deletes by rewriting": partial(spark_deletes, "copy-on-write"),
    "Spark compacts": spark_compacts,
    "Spark merges delete files": spark_merges_delete_files,
}
