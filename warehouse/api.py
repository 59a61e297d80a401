"""`reproduce`, and the warehouse that the Python interface reads."""

import time

from runreel import settings
from runreel.producers.context import unrecorded
from runreel.producers.ids import minted_at
from runreel.producers.sdk import api, process
from runreel.schemas.trajectory import Trajectory
from runreel.warehouse.reader import Warehouse

_IN_FLIGHT_SECONDS = 30.0
_latest: Warehouse | None = None


def open_warehouse() -> Warehouse:
    """The warehouse that the settings name, with this process's own events flushed first.

    It blocks for that flush, and with no Kafka until the spool is stored. The same object, with its
    caches, is returned while the settings last.
    """
    global _latest
    api.flush()
    wanted = settings.load(**process.arguments())
    if _latest is None or _latest.settings != wanted:
        _latest = Warehouse(wanted)
    _latest.catch_up()
    return _latest


def reproduce(run_id: str) -> Trajectory:
    """Read a recorded run from the tables. Nothing is run.

    A run that began in the last 30 seconds may still be in Kafka, and is waited for.

    Args:
        run_id: The run's id, or any part of it that no other has.

    Raises:
        UnknownRun: No stored run has this id, or more than one does.
    """
    with unrecorded():
        warehouse = open_warehouse()
        minted = minted_at(run_id) if warehouse.settings.kafka else None
        deadline = min(minted, time.time()) + _IN_FLIGHT_SECONDS if minted else 0
        while time.time() < deadline and not warehouse.known([run_id]):
            time.sleep(0.25)
        return warehouse.trajectory(run_id)
