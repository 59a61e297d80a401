"""Answers each question that the pages ask. Any thread may call any method."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from cachetools import TTLCache

from runreel.errors import RunreelError, UnknownRun
from runreel.settings import Settings
from runreel.sinks.rows import Row
from runreel.viewer import comparing, filters, fleet, listing, replays, stored
from runreel.viewer.drawing import Drawing, clipped
from runreel.viewer.filters import Query
from runreel.viewer.labels import Labels
from runreel.warehouse.confined import ConfinedWarehouse
from runreel.warehouse.reader import Warehouse

_INGEST_WAIT_SECONDS, _OPEN_RUN_SECONDS = 2.0, 120
_ALTERNATIVES, _REPLAYS = 5, 20


class Site:
    """The data behind the pages. Thread-safe.

    Args:
        settings: Where the warehouse is, and the token.
        seconds: How long one query may take.
        megabytes: How much memory all queries may take together.
    """

    def __init__(self, settings: Settings, seconds: float = 10, megabytes: int = 2048) -> None:
        self.settings = settings
        self._sql, self._labels = ConfinedWarehouse(settings, seconds, megabytes), Labels()
        self._by_id, self._reading = Warehouse(settings), threading.Lock()
        self._open: TTLCache[str, Drawing] = TTLCache(4, _OPEN_RUN_SECONDS)
        self._intake, self._ingester = Warehouse(settings), ThreadPoolExecutor(1)
        self._ingesting: Future[int] | None = None
        self._starting = threading.Lock()
        self.questions: dict[str, Callable[[Query], Row]] = {
            "fleet": lambda query: fleet.rates(self._sql, query),
            "clusters": lambda query: fleet.causes(self._sql, query),
            "pipeline": lambda _: fleet.pipeline(settings),
            "choices": lambda _: listing.choices(self._sql),
            "neighbours": lambda query: listing.neighbours(self._sql, query, self._row(query)),
            "replays": lambda query: replays.overview(self._sql, query.get("id")),
            "runs": self._runs,
            "run": self._run,
            "step": self._step,
            "relatives": self._relatives,
            "compare": self._compare,
        }

    def answer(self, question: str, query: Query) -> Row:
        """The data for one of `questions`. It blocks, and raises RunreelError for bad input."""
        if query.get("where", "").strip():
            self._sql.check(query["where"].strip())
        if question != "step":
            self.catch_up(0 if self._labels.busy else _INGEST_WAIT_SECONDS)
        return self.questions[question](query)

    def label(self, run_id: str, success: bool) -> None:
        """Marks a run good or bad. Raises UnknownRun, or RunreelError if the label is lost."""
        self._labels.give(self._row({"id": run_id}, "events"), success)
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

    def _runs(self, query: Query) -> Row:
        found = listing.page(self._sql, query)
        return found | {"runs": self._listed(found.pop("run_ids"))}

    def _run(self, query: Query) -> Row:
        drawing = self._drawing(query.get("id", ""))
        whole = drawing.whole()
        with self._reading:
            self._open[drawing.run.run_id] = drawing
        return self._labels.applied(whole)

    def _step(self, query: Query) -> Row:
        part = _given(query.get("id", ""))
        with self._reading:  # a trajectory's requests are rebuilt by one thread at a time
            if (drawing := self._open.get(part)) is None:
                drawing = self._open[part] = stored.drawing(self._by_id, part)
            return drawing.detail(filters.whole_number(query, "step", 1, len(drawing.readings)))

    def _relatives(self, query: Query) -> Row:
        run = self._row(query)
        found = listing.relatives(self._sql, run)
        verdicts = self._replays(run["run_id"])[:_REPLAYS]
        shown: tuple[str, ...] = (
            "replay_id",
            "replayed_at",
            "verdict",
            "agent",
            "code_version",
            "fork_run_id",
        )
        shown += ("assumed", "rebuilt")
        return (
            found
            | {kind: self._listed(found[kind]) for kind in ("turns", "children", "forks")}
            | {"replays": [{name: row.get(name) for name in shown} for row in verdicts]}
        )

    def _compare(self, query: Query) -> Row:
        a, other, alike = self._drawing(query.get("a", "")), query.get("b"), []
        if replay_id := query.get("replay"):
            found = [r for r in self._replays(a.run.run_id) if r["replay_id"] == replay_id]
            if not found:
                raise RunreelError(f"run {a.run.run_id} is not in the replay {replay_id!r}")
            if not (other := other or found[0].get("fork_run_id")):
                return self._labelled(comparing.with_replay(a, found[0]))
        if not other:
            run = self._row({"id": a.run.run_id})
            alike = listing.most_alike(run, listing.candidates(self._sql, run))[:_ALTERNATIVES]
            if not alike:
                return self._labelled({"a": a.summary()})
        compared = comparing.with_run(a, self._drawing(other or alike[0]))
        return self._labelled(compared | {"alike": self._listed(alike)})

    def _labelled(self, compared: Row) -> Row:
        return compared | {k: self._labels.applied(compared[k]) for k in "ab" if k in compared}

    def _drawing(self, part: str) -> Drawing:
        with self._reading:
            return stored.drawing(self._by_id, _given(part))

    def _row(self, query: Query, *more: str) -> Row:
        columns = [*listing.LISTED, "conversation_id", "tools", *more]
        with self._reading:
            run_id = self._by_id.resolve(_given(query.get("id", "")))
            for rows in self._by_id.stored("runs", [run_id], columns).values():
                return rows[0]
        raise UnknownRun(f"no run has the id {run_id!r}")

    def _listed(self, run_ids: Sequence[str]) -> list[Row]:
        with self._reading:
            found = self._by_id.stored("runs", run_ids, listing.LISTED)
        rows = (self._labels.applied(found[run_id][0]) for run_id in run_ids if run_id in found)
        return [row | {"input": clipped(row["input"], 1000)} for row in rows]

    def _replays(self, run_id: str) -> list[Row]:
        with self._reading:
            rows = self._by_id.stored("replays", [run_id]).get(run_id, [])
        return sorted(rows, key=lambda row: row["replayed_at"], reverse=True)


def _given(part: str) -> str:
    if not part:
        raise RunreelError("the address names no run")
    return part
