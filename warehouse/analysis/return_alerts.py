"""Alerts when a cause that was marked as fixed comes back.

The stream job cannot tell: it has no access to the tables, and each worker sees only part of the
fleet. So one sink asks the tables the question that `clusters` asks, and the two always agree.

An alert is sent first, and then noted beside its fix in `causes`. Each fix therefore has one
alert however many runs fail, and a crash between the two steps repeats it.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runreel.errors import RunreelError, first_line
from runreel.kafka.fitting_sender import FittingSender
from runreel.kafka.registry import Registry
from runreel.schemas import codec
from runreel.schemas.messages import Alert, Flag
from runreel.settings import Settings
from runreel.sinks.rows import Row
from runreel.warehouse.analysis import clusters, lives, marks, survey, versions
from runreel.warehouse.reader import Warehouse

log = logging.getLogger("runreel.sink")
RULE = "cause_returned"
_LOOK_SECONDS, _LAST_LOOK_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 5.0, 300.0
_REST_RATIO = 20  # so that looking takes a twentieth of the time, however large the tables are
_LONGEST_TEXT = 300


@contextmanager
def watching(settings: Settings, leads: Callable[[], bool]) -> Iterator[None]:
    """A block during which a thread alerts of returns, whenever `leads` says that it should.

    Its end cuts a scan short, since a process that exits while DuckDB works is aborted.
    """
    watch, stop = ReturnWatch(settings), threading.Event()
    thread = threading.Thread(target=keep_watching, args=(watch, stop, leads), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        deadline = time.monotonic() + _LAST_LOOK_SECONDS  # cutting it off at most repeats an alert
        while thread.is_alive() and time.monotonic() < deadline:
            watch.interrupt()
            thread.join(0.05)


def keep_watching(watch: "ReturnWatch", stop: threading.Event, leads: Callable[[], bool]) -> None:
    """Look until `stop` is set. A fault is logged, and a later look makes up for it."""
    rest, last_scan = _LOOK_SECONDS, 0.0
    while not stop.wait(rest):
        began = time.monotonic()
        try:
            has_scanned = watch.look(leads)
        except Exception as error:
            if not stop.is_set():
                said, is_ours = first_line(error), not isinstance(error, RunreelError)
                log.warning("cannot alert of causes that came back: %s", said, exc_info=is_ours)
            rest = max(rest, min(2 * rest, _LONGEST_RETRY_SECONDS))
            continue
        rest, took = _LOOK_SECONDS, time.monotonic() - began
        if has_scanned:
            # The quicker of two scans sets the pace, since a first one also loads DuckDB.
            rest, last_scan = max(rest, _REST_RATIO * min(took, last_scan)), took


class ReturnWatch:
    """Finds the returns that nobody was told of, and sends their alerts. Not thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._topic = settings, settings.topic("flags")
        self._warehouse = Warehouse(settings)
        self._sender = FittingSender(settings, self._topic)
        self._registry = Registry(settings.schema_registry)
        self._seen: object = None
        """The fixes and the snapshot of `runs` at the last look that went well."""
        self._sent: set[tuple[str, object]] = set()
        """Kept here too, or tables that cannot be written would repeat an alert at every look."""

    def look(self, leads: Callable[[], bool]) -> bool:
        """Blocks until each new return is on the topic and noted, and says if it scanned `runs`.

        Raises RunreelError.
        """
        if not leads():
            return False
        lake = self._warehouse.lake
        marked = marks.read(lake)
        fixes = {id_: life for id_, life in marked.items() if life.fixed_in and not life.alerted}
        if not fixes:
            return False
        with lake.explained():
            runs = lake.table("runs")
        if runs is None or (now := (fixes, runs.metadata.current_snapshot_id)) == self._seen:
            return False
        (found,) = survey.read(self._warehouse, fixes, [None], times=False)
        sent, leading = [], True
        for row in found:
            if row["state"] == "returned" and (alert := self._alert(row["cluster"], row)):
                if not (leading := leads()):
                    break
                self._send(row["cluster"], fixes[row["cluster"]], alert)
                sent.append(row["cluster"])
        # Last, so that a table that cannot be written holds back no alert.
        for cluster in sent:
            marks.add_alerted(self._warehouse.writer, cluster, fixes[cluster])
        self._seen = now if leading else None
        return True

    def interrupt(self) -> None:
        """Makes a look raise if it is scanning. Any thread may call it."""
        self._warehouse.interrupt()

    def _alert(self, cluster: str, row: Row) -> Alert | None:
        """It names the first run of the return. None if the rule is off for the service."""
        first = f"""
            SELECT run_id, service, version, signature FROM runs
            WHERE {clusters.condition(cluster)} AND list_contains(?::VARCHAR[], version)
            ORDER BY {versions.WHEN}, run_id LIMIT 1
        """
        for run in self._warehouse.rows(first, [row["returned_in"]]):
            severity = self._settings.for_service(run["service"]).severities.get(RULE, "failure")
            if severity != "off":
                called = _cut(row["name"] or run["signature"])
                evidence = f"cause {cluster} ({called}) was {_cut(lives.in_words(row))}"
                flag = Flag(RULE, "warning" if severity == "warning" else "failure", evidence)
                return Alert(run["run_id"], _cut(run["service"]), _cut(run["version"]), flag)
        return None

    def _send(self, cluster: str, life: lives.Life, alert: Alert) -> None:
        if (cluster, life.marked_at) not in self._sent:
            value = self._registry.framed(self._topic, codec.encode(alert))
            self._sender.send([(cluster.encode(), value)])
            self._sent.add((cluster, life.marked_at))
            log.info("alerted that the cause %s came back", cluster)


def _cut(text: str | None) -> str | None:
    return text and text[:_LONGEST_TEXT]
