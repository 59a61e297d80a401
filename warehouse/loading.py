"""Sends whole runs down the same path as recorded ones, and waits until they can be read."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runreel.errors import RunreelError
from runreel.kafka import clients
from runreel.producers.delivery.kafka_sender import SpoolSender
from runreel.producers.delivery.packing import Packer
from runreel.producers.delivery.spool import SpoolWriter
from runreel.schemas.messages import Batch
from runreel.settings import MIB, Settings
from runreel.sinks.rows import Row

if TYPE_CHECKING:
    from runreel.warehouse.reader import Warehouse

_PORTION_BYTES = 8 * MIB
_STALL_SECONDS = 45.0


@dataclass(frozen=True)
class Loaded:
    """How many runs were sent, and how many of them the tables did not have."""

    runs: int
    new: int | None
    """None with the user's own Kafka, whose warehouse this machine need not reach."""


def load(runs: Iterable[Batch], settings: Settings, say: Callable[[str], None]) -> Loaded:
    """Send the runs, and wait for them where the warehouse is ours. `say` hears of progress."""
    warehouse = None
    if settings.on_stack or not settings.kafka:
        from runreel.warehouse.reader import Warehouse

        warehouse = Warehouse(settings)
    courier = SpoolSender(settings)
    seen: set[str] = set()
    new: set[str] = set()
    portion: list[tuple[bytes, bytes]] = []
    size = 0

    def send() -> None:
        if warehouse:
            run_ids = list({key.decode() for key, _ in portion})
            new.update(set(run_ids) - warehouse.known(run_ids))
        if settings.kafka:
            clients.ensure_topics(settings)
            courier.send(portion)
        elif warehouse:
            with closing(SpoolWriter(settings)) as spool:
                spool.append(portion)
            warehouse.catch_up()

    for run in runs:
        seen.add(run.run_id)  # a second copy is sent too, since it may hold more
        messages = Packer(run.run_id, settings).pack(run.events)
        portion += messages
        size += sum(len(value) for _, value in messages)
        if size >= _PORTION_BYTES:
            send()
            say(f"{len(seen):,} runs so far")
            portion, size = [], 0
    if portion:
        send()
    if warehouse:
        wait_for(warehouse, lambda: len(new) - len(warehouse.known(list(new))))
    return Loaded(len(seen), len(new) if warehouse else None)


def wait_for(warehouse: "Warehouse", missing: Callable[[], int]) -> None:
    """Block until `missing` counts no run. Raises RunreelError if the pipeline stalls."""
    warehouse.catch_up()
    fewest, deadline = None, 0.0
    while count := missing():
        if count != fewest:
            fewest, deadline = count, time.monotonic() + _STALL_SECONDS
        elif time.monotonic() > deadline:
            raise RunreelError(
                f"{count} runs were sent but are not in the tables yet; "
                "`runreel status` shows whether the stream job and the sink are running"
            )
        time.sleep(0.4)


def copy_runs(source: "Warehouse", target: "Warehouse", run_ids: Sequence[str]) -> None:
    """Copy runs, with their verdicts, explanations and proofs. All are held in memory at once."""
    runs = source.trajectories(run_ids)

    def stored(name: str, keys: Sequence[str]) -> list[Row]:
        return [row for rows in source.stored(name, keys).values() for row in rows]

    results = {name: stored(name, run_ids) for name in ("replays", "explanations", "proof_trials")}
    results["proofs"] = stored("proofs", sorted({r["proof_id"] for r in results["proof_trials"]}))
    with target.lake.explained():
        target.writer.commit([run.as_message() for run in runs])
        for name, rows in results.items():
            target.writer.append(name, rows)
