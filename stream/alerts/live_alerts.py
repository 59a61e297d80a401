"""Watches open runs for loops and spent budgets, so that alerts need not wait. Pure."""

import logging
from collections import OrderedDict
from dataclasses import dataclass, field

from runreel.schemas.capture_kinds import is_background
from runreel.schemas.events import Event, Heartbeat, RunEnded, RunStarted, Step
from runreel.schemas.messages import Alert, Batch, Flag
from runreel.settings import MIB, RuleSettings
from runreel.stream import derive, rules
from runreel.stream.rules import budgets

log = logging.getLogger("runreel.stream")
_REMEMBERED_ALERTS = 20_000


@dataclass
class _OpenRun:
    events: list[Event] = field(default_factory=list)
    size: int = 0
    heard_us: int | None = None
    answers: dict[int, int] = field(default_factory=dict)
    """How often a tool gave each answer, by its hash."""
    steps: int = 0
    """How many count towards `budget_steps`."""
    calls: int = 0
    repeats: int = 0
    settings: RuleSettings | None = None

    def add(self, event: Event) -> None:
        self.events.append(event)
        if not isinstance(event, Step) or is_background(event):
            return
        self.steps += 1
        if event.kind == "tool":
            answer = hash((event.name, event.response))
            self.answers[answer] = count = self.answers.get(answer, 0) + 1
            self.repeats = max(self.repeats, count)
        elif event.kind != "value" and (reply := event.response):
            self.calls += b"tool" in reply or b"function" in reply  # as any provider's call does

    def may_be_flagged(self) -> bool:
        """Whether it is worth reading. Most runs have no budget and no repeats."""
        if (settings := self.settings) is None:  # its service, and so its thresholds, are unknown
            return False
        budgets = (settings.budget_tokens, settings.budget_usd, settings.budget_seconds)
        return (
            any(budgets)
            or self.steps > (settings.budget_steps or self.steps)
            or (self.repeats or self.calls) >= settings.loop_repeats
        )


class LiveAlerts:
    """Applies the loop and budget rules to open runs, and remembers which alerts were raised.

    It keeps a run's events after the assembler has let go of them, up to `max_bytes` in all.
    """

    def __init__(self, settings: RuleSettings, max_bytes: int) -> None:
        self._settings, self._max_bytes = settings, max_bytes
        self._runs: OrderedDict[str, _OpenRun] = OrderedDict()  # least recently heard first
        self._due: dict[str, float] = {}
        self._raised: OrderedDict[tuple[str, str, str], None] = OrderedDict()
        self._size = 0
        self._looked_at = 0.0

    def add(self, batch: Batch, size: int, now: float) -> None:
        """Take a batch that uses `size` bytes of memory. A run's end stops the watch on it."""
        run_id, events = batch.run_id, batch.events
        kinds = set(map(type, events))
        if RunEnded in kinds:
            self.forget(run_id)
            return
        if run_id not in self._runs and kinds.isdisjoint((RunStarted, Step)):
            return
        run = self._runs.get(run_id) or self._runs.setdefault(run_id, _OpenRun())
        self._runs.move_to_end(run_id)
        for event in events:
            if isinstance(event, Heartbeat):
                run.heard_us = event.at_us or run.heard_us
            else:
                run.add(event)
            if isinstance(event, RunStarted):
                run.settings = self._settings.for_service(event.service)
        run.size += size
        self._size += size
        # Each look reads the whole run, so a long one is looked at less often.
        if run.may_be_flagged():
            self._due.setdefault(run_id, now + max(1, len(run.events) / 100, run.size / (4 * MIB)))
        while self._size > self._max_bytes:
            self.forget(next(iter(self._runs)))

    def forget(self, run_id: str) -> None:
        """Stop watching the run, and free its events."""
        self._due.pop(run_id, None)
        if run := self._runs.pop(run_id, None):
            self._size -= run.size

    def due(self, now: float) -> list[Alert]:
        """What is newly wrong with the runs that have moved since they were last looked at."""
        if now - self._looked_at < 0.5:
            return []
        self._looked_at, alerts = now, []
        for run_id in [run_id for run_id, due in self._due.items() if due <= now]:
            del self._due[run_id]
            try:
                alerts += self._alerts(run_id, self._runs[run_id])
            except Exception:  # it is judged again when it leaves the assembler
                log.exception("run %s cannot be watched; this is a bug in runreel", run_id)
                self.forget(run_id)
        return alerts

    def _alerts(self, run_id: str, watched: _OpenRun) -> list[Alert]:
        run = derive.trajectory(run_id, watched.events)
        assert run.started
        settings = self._settings.for_service(run.service)
        found = [rule(run, settings) for rule in rules.LIVE]
        found.append(budgets.time_budget(run, settings, watched.heard_us))
        return [
            Alert(run_id, run.service, run.started.version, flag)
            for flag in rules.graded(found, settings).values()
            if self.is_first(run_id, flag)
        ]

    def is_first(self, run_id: str, flag: Flag) -> bool:
        """True the first time that it is asked about a run's flag."""
        key = run_id, flag.rule, flag.severity
        if key in self._raised:
            return False
        self._raised[key] = None
        if len(self._raised) > _REMEMBERED_ALERTS:
            self._raised.popitem(last=False)
        return True
