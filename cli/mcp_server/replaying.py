"""The tool that replays: chooses the runs, drives a new sealed worker, and stores the verdicts."""

import datetime as dt
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import wait
from pathlib import Path

from runreel.cli.mcp_server import tools, verdicts
from runreel.cli.mcp_server.quoting import quoted, word
from runreel.cli.mcp_server.sealed_plan import plan_for
from runreel.cli.mcp_server.server_options import ServerOptions
from runreel.cli.mcp_server.verdicts import Sample
from runreel.errors import RunreelError
from runreel.producers import ids
from runreel.producers.sdk.scope import NEEDS_A_REAL_CONNECTION
from runreel.references import Unloadable
from runreel.replayer.cohorts import control
from runreel.replayer.cohorts.jobs import Job
from runreel.replayer.cohorts.stored_cohorts import Cohort
from runreel.replayer.cohorts.workers import Worker
from runreel.replayer.plans import Plan
from runreel.replayer.reports.rows import as_row
from runreel.replayer.results import Result
from runreel.sinks.rows import Row
from runreel.viewer.sources import Sources
from runreel.warehouse.analysis import clusters
from runreel.warehouse.packed import Packed

_WAIT_SECONDS = 0.1
# Python takes a .pyc for current if the source has its size and its time to the second. So an edit
# that follows an answer must fall in a later second than those before the call.
_LEAST_SECONDS = 1.05


class _OutOfTime(Exception):
    """The call's time is up, or the client has cancelled it."""


class Replayer:
    """Answers calls of `replay`, one at a time, so that none makes another's runs look hung."""

    def __init__(self, options: ServerOptions) -> None:
        self._options, self._turn = options, threading.Lock()

    def replay(
        self, sources: Sources, asked: tools.Replay, cancelled: threading.Event
    ) -> Iterator[str]:
        """Replay the runs, store their verdicts, and give the report. Raises RunreelError.

        The worker is ended when `replay_seconds` have passed, or once `cancelled`.
        """
        options, began = self._options, time.monotonic()
        sample = _choose(sources, asked)
        plan = plan_for(sources.settings, sample.service, options.agent, options.timeout)
        if plan is None:
            raise RunreelError(
                f"no agent is set for the service {word(sample.service)}, and a tool cannot name "
                f"one. In {Path.cwd() / 'runreel.toml'}, under [services.NAME], write "
                'agent = "module:function" and call again; or start `runreel mcp` with --agent'
            )
        deadline = began + options.replay_seconds
        if not self._turn.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise RunreelError("other replays took all of this call's time; make one at a time")
        rows: list[Row] = []
        try:
            with closing(_Slot(plan, sources, deadline, cancelled)) as slot, suppress(_OutOfTime):
                for run_id in (*sample.run_ids, *sample.good_ids):
                    rows.append(_row(slot.replay(run_id)))
        except Unloadable as error:
            raise RunreelError(
                f"{error}\nThe project is {Path.cwd()}. The agent is imported with this server's "
                "Python and variables, of which an MCP client may pass on only a few."
            ) from error
        finally:
            self._turn.release()
            replay_id = _store(sources, sample, rows)
            cancelled.wait(began + _LEAST_SECONDS - time.monotonic())
        if not rows:
            raise RunreelError(
                f"no verdict within {options.replay_seconds:g} s, so the worker was ended. Unless "
                f"another replay held this one up, the import of {plan.agent} hangs or is slow; "
                "`runreel mcp --timeout` gives more time"
            )
        return verdicts.report(sample, rows, replay_id, sources.settings.allow, options)


class _Slot:
    """Replays runs in a worker, and replaces one that is lost. No code ever runs in this process.

    The command's engine cannot serve: it has no deadline, and goes on here at a breakpoint.
    """

    def __init__(
        self, plan: Plan, sources: Sources, deadline: float, cancelled: threading.Event
    ) -> None:
        self._plan, self._sources = plan.portable(), sources
        self._deadline, self._cancelled = deadline, cancelled
        self._worker: Worker | None = None

    def replay(self, run_id: str) -> Result:
        was_fresh = self._worker is None or self._worker.is_closed
        result = self._do(run_id)
        if result.verdict in ("hung", "crashed") or result.reason == NEEDS_A_REAL_CONNECTION:
            self.close()
            if not was_fresh:  # an earlier run may be to blame
                return self.replay(run_id)
        return control.controlled(result, None)

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _do(self, run_id: str) -> Result:
        if self._worker is None or self._worker.is_closed:
            self._worker = Worker(self._plan, self._fetch)
        doing = self._worker.do(Job(self._fetch(run_id)))
        try:
            while time.monotonic() < self._deadline and not self._cancelled.is_set():
                wait([next(doing)], _WAIT_SECONDS)
        except StopIteration as done:
            if isinstance(done.value, Result):
                return done.value
            raise RunreelError("the agent has reached a breakpoint; take it out") from None
        raise _OutOfTime

    def _fetch(self, run_id: str) -> Packed:
        with self._sources.reading:
            return self._sources.by_id.fetch(run_id)


def _choose(sources: Sources, asked: tools.Replay) -> Sample:
    if bool(asked.run_id) == bool(asked.cluster):
        raise RunreelError("give either run_id or cluster")
    if asked.run_id:
        run = sources.row(asked.run_id)
        return Sample(run["service"], [run["agent"]], [run["run_id"]])
    # The order is that in which a cluster's sample is chosen.
    found = sources.sql.rows(f"""
        SELECT run_id, service, agent, count(*) OVER () AS size
        FROM runs WHERE {clusters.condition(asked.cluster or "")}
        ORDER BY unreplayable IS NOT NULL, started_at DESC, run_id
        LIMIT {asked.limit} OFFSET {asked.skip}
    """)
    if not found:
        beyond = f" after the first {asked.skip:,}" * bool(asked.skip)
        raise RunreelError(f"cluster {quoted(asked.cluster or '', 8)} has no runs{beyond}")
    run_ids = [row["run_id"] for row in found]
    with_good = Cohort(run_ids=run_ids, good=asked.good).ids(sources.sql) if asked.good else []
    good_ids = [run_id for run_id in with_good if run_id not in run_ids]
    agents = list(dict.fromkeys(row["agent"] for row in found))
    service, size = found[0]["service"], found[0]["size"]
    return Sample(service, agents, run_ids, good_ids, asked.cluster, size, asked.skip)


def _row(result: Result) -> Row:
    own = {"agent": result.agent, "code_version": result.code_version}
    return as_row(result) | own | {"replayed_at": dt.datetime.now(dt.UTC)}


def _store(sources: Sources, sample: Sample, rows: Sequence[Row]) -> str:
    """Add the verdicts to `replays`, where the viewer shows them, and give the replay's id."""
    cohort = Cohort(run_ids=sorted(sample.run_ids), good=len(sample.good_ids))
    shared = {"replay_id": ids.new_run_id(), "cohort": str(cohort)}
    if rows:
        with sources.reading, sources.by_id.lake.explained():
            sources.by_id.writer.append("replays", [row | shared for row in rows])
    return shared["replay_id"]
