"""Groups one partition's events into runs. Pure: time and offsets are arguments.

A run leaves in one of four ways:

    complete   RunEnded and every step that it counts have come
    silent     nothing has come for abandon_seconds, or for trace_seconds if the run has no end
               marker; a Silence event is added
    fragment   it has been held for fragment_seconds, or memory is short; it stays open
    stray      labels for a run that is not open, or an end whose earlier events never came here

Leaving early is always safe, because the sink joins fragments and flags the whole again.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from runreel.schemas.events import Event, Heartbeat, Label, RunEnded, RunStarted, Silence, Step
from runreel.schemas.messages import Batch
from runreel.schemas.trajectory import has_all_steps
from runreel.settings import AssemblySettings, Limits

_STRAGGLER_SECONDS = 5.0
_LAST_SECOND = 253_402_300_000  # a topic that is not ours may carry its producers' own times


@dataclass(frozen=True)
class Piece:
    """A whole run or a fragment. Re-reading the log from `offset` would make it again."""

    run_id: str
    events: list[Event]
    offset: int


@dataclass(slots=True)
class _OpenRun:
    heard_at: float
    heard_offset: int
    """Where it was last heard from. A restart must read that, or would never find it silent."""
    offset: int = 0
    held_since: float = 0.0
    size: int = 0
    events: list[Event] = field(default_factory=list)
    seen: set[tuple[str, int]] = field(default_factory=set)
    steps: Counter[str] = field(default_factory=Counter)
    step_count: int = 0
    started: bool = False
    ended: RunEnded | None = None


class Assembler:
    """Holds open runs' events, without repeats, and lets them go as `Piece`s."""

    def __init__(self, settings: AssemblySettings, max_steps: int = Limits.max_steps) -> None:
        self._settings, self._max_steps = settings, max_steps
        self._open: OrderedDict[str, _OpenRun] = OrderedDict()  # least recently heard first
        self._holding: OrderedDict[str, _OpenRun] = OrderedDict()  # longest held first
        self._traces: OrderedDict[str, _OpenRun] = OrderedDict()  # those with no end marker
        self._ending: OrderedDict[str, float] = OrderedDict()
        self._latest, self._out_of_order = 0.0, False
        self.held_bytes = 0

    @property
    def open_runs(self) -> int:
        """How many runs have begun and not left for good."""
        return len(self._open)

    def surplus(self, batch: Batch) -> list[Event]:
        """The steps that would take its run past max_steps."""
        run = self._open.get(batch.run_id)
        room = self._max_steps - (run.step_count if run else 0)
        if len(batch.events) <= room:
            return []
        steps = {(e.source, e.seq): e for e in reversed(batch.events) if isinstance(e, Step)}
        new = [steps[key] for key in sorted(steps) if not (run and key in run.seen)]
        return list(new[max(room, 0) :])

    def add(self, batch: Batch, offset: int, size: int, now: float) -> list[Piece]:
        """Take a batch that uses `size` bytes of memory. Returns the run, if that completes it."""
        self._out_of_order |= now < self._latest  # each spool segment has its own span of time
        self._latest = max(self._latest, now)
        run_id = batch.run_id
        run = self._open.get(run_id)
        alive = any(type(event) is not Label for event in batch.events)
        if run is None and not alive:
            return [Piece(run_id, list(batch.events), offset)] if batch.events else []
        if run is None:
            run = self._open[run_id] = _OpenRun(now, offset)
        if alive:
            run.heard_at, run.heard_offset = max(run.heard_at, now), offset
            self._open.move_to_end(run_id)
            if run_id in self._traces:
                self._traces.move_to_end(run_id)

        before = len(run.events)
        for event in batch.events:
            identity = event.source, event.seq
            if isinstance(event, Heartbeat) or identity in run.seen:
                continue
            run.seen.add(identity)
            run.events.append(event)
            if isinstance(event, Step):
                run.steps[event.source] += 1
                run.step_count += 1
            elif isinstance(event, RunStarted):
                run.started = True
                if event.open_ended:
                    self._traces[run_id] = run
            elif isinstance(event, RunEnded):
                run.ended, self._ending[run_id] = event, now
        if len(run.events) > before:
            if not before:
                run.offset, run.held_since, self._holding[run_id] = offset, now, run
            run.offset = min(run.offset, offset)  # a chunked message may have begun earlier
            run.size += size
            self.held_bytes += size

        if run.started and run.ended and has_all_steps(run.ended, run.steps):
            return list(self._close(run_id))
        return []

    def expire(self, now: float, offset: int, judge_silence: bool = True) -> list[Piece]:
        """What is due by this time. `offset` is the next one to be read."""
        settings, pieces = self._settings, list[Piece]()
        while self._ending and now - next(iter(self._ending.values())) >= _STRAGGLER_SECONDS:
            pieces += self._close(next(iter(self._ending)))
        if self._out_of_order:
            self._open, self._traces = _by_time(self._open), _by_time(self._traces)
            self._out_of_order = False
        pieces += self._silent(self._traces, now - settings.trace_seconds, offset)
        if judge_silence:
            pieces += self._silent(self._open, now - settings.abandon_seconds, offset)
        while self._holding:
            run_id, run = next(iter(self._holding.items()))
            if now - run.held_since < settings.fragment_seconds:
                break
            pieces += self._release(run_id, run)
        return pieces

    def shed(self, keep_bytes: int) -> list[Piece]:
        """Let go of the longest-held events until no more than `keep_bytes` are held."""
        pieces: list[Piece] = []
        while self._holding and self.held_bytes > keep_bytes:
            pieces += self._release(*next(iter(self._holding.items())))
        return pieces

    def oldest_offset(self) -> int | None:
        """Where a restart must begin to rebuild every open run. None if no run is open."""
        held = [run.offset for run in self._holding.values()]
        return min(held + [run.heard_offset for run in self._open.values()], default=None)

    def unfinished(self) -> dict[str, float]:
        """For each run that has not ended, the time from which abandon_seconds would close it."""
        sooner = max(self._settings.abandon_seconds - self._settings.trace_seconds, 0)
        return {
            run_id: run.heard_at - sooner * (run_id in self._traces)
            for run_id, run in self._open.items()
            if not run.ended
        }

    def _silent(self, runs: dict[str, _OpenRun], since: float, offset: int) -> Iterator[Piece]:
        while runs:
            run_id, run = next(iter(runs.items()))
            if run.heard_at > since:
                break
            run.offset = min(run.offset if run.events else offset, run.heard_offset)
            if not run.ended:
                run.events.append(Silence(at_us=int(min(run.heard_at, _LAST_SECOND) * 1e6)))
            yield from self._close(run_id)

    def _close(self, run_id: str) -> Iterator[Piece]:
        self._traces.pop(run_id, None)
        self._ending.pop(run_id, None)
        return self._release(run_id, self._open.pop(run_id))

    def _release(self, run_id: str, run: _OpenRun) -> Iterator[Piece]:
        self._holding.pop(run_id, None)
        self.held_bytes -= run.size
        events, run.events, run.size = run.events, [], 0
        return iter([Piece(run_id, events, run.offset)] if events else [])


def _by_time(runs: dict[str, _OpenRun]) -> OrderedDict[str, _OpenRun]:
    return OrderedDict(sorted(runs.items(), key=lambda item: item[1].heard_at))
