"""Answers each question that the pages ask. Any thread may call any method."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from runreel.settings import Settings
from runreel.sinks.rows import Row
from runreel.viewer import coverage
from runreel.viewer.compare import questions as compare
from runreel.viewer.filters import Query
from runreel.viewer.fleet import questions as fleet
from runreel.viewer.lists import questions as lists
from runreel.viewer.replays import questions as replays
from runreel.viewer.run import questions as run
from runreel.viewer.sources import Questions, Sources
from runreel.warehouse.reader import Warehouse

_INGEST_WAIT_SECONDS = 2.0
_OF_AN_OPEN_RUN = ("step", "parts", "ends")


class Site:
    """The data behind the pages. Thread-safe.

    Args:
        settings: Where the warehouse is, and the token.
        seconds: How long one query may take.
        megabytes: How much memory all queries may take together.
    """

    def __init__(self, settings: Settings, seconds: float = 10, megabytes: int = 2048) -> None:
        self.settings = settings
        self.sources = sources = Sources(settings, seconds, megabytes)
        self._intake, self._ingester = Warehouse(settings), ThreadPoolExecutor(1)
        self._ingesting: Future[int] | None = None
        self._starting = threading.Lock()
        self.questions: Questions = {
            name: answer
            for page in (fleet, coverage, lists, run, compare, replays)
            for name, answer in page.questions(sources).items()
        }
        self.writes = run.writes(sources) | fleet.writes(sources)

    def answer(self, question: str, query: Query) -> Row:
        """The data for one of `questions`. It blocks, and raises RunreelError for bad input."""
        if where := query.get("where", "").strip():
            self.sources.sql.check(where)
        if question not in _OF_AN_OPEN_RUN:
            self.catch_up(0 if self.sources.labels.busy else _INGEST_WAIT_SECONDS)
        with self.sources.sql.advising(where or None):
            return self.questions[question](query)

    def label(self, run_id: str, success: bool) -> None:
        """Marks a run good or bad. Raises UnknownRun, or RunreelError if the label is lost."""
        self.write("label", {"id": run_id, "success": success})

    def write(self, name: str, given: Any) -> None:
        """Carries out one of `writes`. Raises RunreelError for bad input."""
        self.writes[name](given)
        self.catch_up(0)

    def catch_up(self, seconds: float | None) -> None:
        """With no Kafka, take in the spool, and wait this long for that. Raises if it failed."""
        if self.settings.kafka:
            return
        with self._starting:
            earlier = self._ingesting
            if earlier is None or earlier.done():
                self._ingesting = self._ingester.submit(self._intake.catch_up)
            ingesting = self._ingesting
        assert ingesting
        if wait([ingesting], seconds).done:
            ingesting.result()

    def close(self) -> None:
        """Waits until any taking in of the spool has ended."""
        self._ingester.shutdown()
