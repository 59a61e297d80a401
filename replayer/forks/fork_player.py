"""A replay that may go on live: for the model, and for tools where the user allows it."""

import shlex
import threading
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from runreel.producers import ids
from runreel.producers.context import unrecorded
from runreel.producers.origins.code import Entry
from runreel.producers.sdk import process
from runreel.producers.sdk.calls import Call, Opening
from runreel.producers.sdk.scope import Listener, ReplayStopped, Scope
from runreel.replayer.forks.borrowing import BORROWED_FROM, Lend, Wanted
from runreel.replayer.forks.fork_budget import ForkBudget
from runreel.replayer.forks.fork_log import ForkLog, readable
from runreel.replayer.forks.fork_plan import MAX_CALLS, ForkPlan
from runreel.replayer.forks.refusals import Refusals
from runreel.replayer.matching import timeouts
from runreel.replayer.matching.alignment import PLAYED_FROM
from runreel.replayer.player import Load, OutcomeListener, Replay
from runreel.replayer.results import Divergence
from runreel.replayer.sealing import kernel
from runreel.schemas import values
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Ending, Error, RunEnded, Step
from runreel.schemas.providers import chat_provider_of, path_of
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.provider import Provider
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.settings import Settings
from runreel.stream import derive
from runreel.stream.trajectories.readings import read_steps


@dataclass
class SharedForkState:
    """What a fork has in common with those of its nested agents."""

    budget: ForkBudget
    logs: list[ForkLog] = field(default_factory=list)
    calls: int = 0
    shift_us: int | None = None
    """From the replay's time to the real one, once it has gone live."""
    lock: threading.RLock = field(default_factory=threading.RLock)
    lend: Lend | None = None
    borrowed: list[str] = field(default_factory=list)
    """In words, each call that another run of the cohort has answered."""
    from_step: int | None = None
    """The outermost run's first step that was not replayed whole, once it has gone live."""
    model_calls: int = 0
    unplayed: set[tuple[str, int]] = field(default_factory=set)
    """By run and number, the recorded model calls and nested agents that were not replayed."""
    refusals: Refusals = field(default_factory=Refusals)


class Fork(Replay):
    """Plays a recorded run until the plan or a new call makes it go live, and logs both parts."""

    def __init__(
        self,
        run: Trajectory,
        settings: Settings,
        load: Load,
        entry: Entry,
        plan: ForkPlan,
        shared: SharedForkState,
        outer: "Fork | None" = None,
    ) -> None:
        super().__init__(run, settings, load, entry, outer)
        self._plan, self._shared, self._outer, self._lock = plan, shared, outer, shared.lock
        parent = outer.log.recording.run_id if outer else None
        self.log: ForkLog = ForkLog(run, entry, process.settings(), parent, self._finished)
        self.recording = self.log.recording
        self._routed: dict[int, tuple[Call, RecordedStep]] = {}
        self._estimates: list[float] = []
        self._unfinished = {step.number for step in self._matcher.steps}
        shared.logs.append(self.log)
        shared.unplayed |= {(run.run_id, s.number) for s in self._matcher.steps if _samples(s)}

    def route(self, call: Call, scope: Scope) -> Call | None:
        """Decide whether a call is made live, and give it as it is to be sent.

        None leaves it to `answer`. Raises ReplayStopped if it is not permitted, or would pass a
        cap.
        """
        with self._lock, unrecorded():
            asked = Step(
                source="",
                seq=0,
                kind=call.kind,
                name=call.name,
                http=call.http,
                request=call.request,
            )
            provider = chat_provider_of(asked, lambda: call.request or b"")
            step = None if provider and self.clock.live else self._match(call, scope)
            may_go = provider or self._plan.permits(call.name)
            step = step if step or may_go else self._borrow(call)
            if step and (step.number in self._plan.results or not (may_go and self.clock.live)):
                self._play(call, step, scope)
                return None
            if not may_go:
                flag = f"--live-tool {shlex.quote(call.name)}"
                self._stop(call, f"it was not recorded, and may run only with {flag}")
            if self._shared.calls >= (most := self._plan.max_calls or MAX_CALLS):
                self._stop(call, f"the fork has made its {most} live calls (--max-calls)")
            if provider and provider.signed and self._plan.model:
                self._stop(call, "a signed request cannot be sent to another model")
            if provider:
                self._reserve_cost(call, asked, provider)
                self._shared.model_calls += 1
            self._shared.calls += 1
            if call.http:
                self.guard.model_is_live = True
            elif kernel.in_force:
                kernel.in_force.count_live_tools(+1)
            return call._replace(model=self._plan.model if provider else None)

    def recall(self, scope: Scope, what: str, caller: str, near: float | None = None) -> Any:
        """Take a recorded note and log it. Once the fork is live there are none."""
        noted = None if self.clock.live else super().recall(scope, what, caller, near)
        if noted is not None:
            self.log.recalled(scope, what, caller, noted)
        return noted

    def reading(self, call: Call, scope: Scope, *today: Any) -> RecordedStep | None:
        """Answer a read as a replay does, and log it."""
        if step := super().reading(call, scope, *today):
            self.log.played(step, step.event, scope)
            scope.lane.calls -= 1  # a read is not counted
        return step

    def timeout_changed(self, old: float | None, new: float | None, matters: bool) -> None:
        """Go live at a changed timeout that matters, where a plain replay would stop."""
        if matters:
            self._go_live()

    def awaits_calls(self) -> bool:
        """Whether recorded calls are yet to be made, which is never so once it is live."""
        return not self.clock.live and super().awaits_calls()

    def end(self, output: values.Encoded | None, error: Error | None, ending: Ending) -> None:
        """End the replay and the fork's recording. A divergence is stored as `ForkStopped`."""
        super().end(output, error, ending)
        if divergence := self._playback.divergence:
            output, error = None, Error(type="ForkStopped", message=divergence.reason)
        if self.run.ended and "yielded" in self.run.ended.attributes:
            self.log.recording.attributes["yielded"] = "true"
        self.log.recording.end(output, error, ending)

    def _match(self, call: Call, scope: Scope) -> RecordedStep | None:
        """Find a call's recorded step, and go live unless it is from before the fork's start."""
        if self._stopped:
            raise ReplayStopped(f"the fork of run {self.run.run_id} has already stopped")
        try:
            step = self._find(call, scope.lane.name)
        except BrokenDelta as error:
            self.stop_unreplayable(f"a recorded request cannot be rebuilt: {error}")
        if step and step.number not in self._plan.results:
            unanswered = self.clock.live and step.event.ending == "cancelled"
            step = None if unanswered or timeouts.change(step.event, call) else step
        if step is None or self._plan.starts_at(step):
            self._go_live()
        return step

    def _borrow(self, call: Call) -> RecordedStep | None:
        """Take an equal call's answer from another run of the cohort, as a step numbered 0."""
        shared, wanted = self._shared, Wanted.of(call, self.run)
        if not (shared.lend and wanted and (loan := shared.lend(wanted))):
            return None
        if len(shared.borrowed) >= (most := self._plan.max_calls or MAX_CALLS):
            self._stop(call, f"the fork has borrowed its {most} answers (--max-calls)")
        shared.borrowed.append(f"{call.kind} {call.name} from run {loan.run_id}")
        event = replace(loan.step, attributes={**loan.step.attributes, BORROWED_FROM: loan.run_id})
        return replace(derive.trajectory(loan.run_id, [event]).steps[0], number=0)

    def _play(self, call: Call, step: RecordedStep, scope: Scope) -> None:
        self._unfinished.discard(step.number)
        self._shared.unplayed.discard((self.run.run_id, step.number))
        event = self._plan.edited(step)
        if self.clock.live:  # at once
            now, attributes = self.clock.now_us, {**event.attributes, "head_us": "0"}
            event = replace(event, started_us=now, ended_us=now, piece_us=[], attributes=attributes)
        self.log.played(step, event, scope)
        self._routed[id(call)] = call, replace(step, event=event)

    def _take(self, call: Call, scope: Scope) -> RecordedStep | Divergence:
        """Give the step that `route` chose. An unrouted call, as MCP's are, can only be played."""
        with self._lock, unrecorded():
            if id(call) not in self._routed:
                step = self._match(call, scope) or self._borrow(call)
                self._play(call, step or self._stop(call, "it cannot be made live"), scope)
            return self._routed.pop(id(call))[1]

    def _go_live(self) -> None:
        with self._lock:
            if self._shared.shift_us is None:
                self._shared.shift_us = ids.now_us() - self.clock.now_us
                self._shared.from_step = self._first_unfinished()
                self.clock.go_live()

    def _first_unfinished(self) -> int:
        """A nested agent that is under way counts, as the outermost run's step that called it."""
        if self._outer:
            return self._outer._first_unfinished()
        return min(self._unfinished, default=len(self.run.steps) + 1)

    def _reserve_cost(self, call: Call, asked: Step, provider: Provider) -> None:
        budget = self._shared.budget
        named = body.get("model") if isinstance(body := parse(call.request), dict) else None
        in_url = asked.http and provider.model_in(path_of(asked.http.url))
        model = str(self._plan.model or named or in_url)
        estimate = budget.estimate(asked, model)
        if estimate is None and self._plan.max_calls is None:
            reason = (
                f"{model} has no price to hold to --max-cost: set `prices`, or give --max-calls"
            )
            self._stop(call, reason)
        if not budget.reserve(estimate or 0):
            self._stop(call, f"the next call would pass --max-cost (${budget.cap:g})")
        self._estimates.append(estimate or 0)

    def _finished(self, step: Step) -> None:
        with self._lock, unrecorded():
            is_tool = not (step.http or "child_run_id" in step.attributes)
            if kernel.in_force and is_tool and step.parent_seq is None:
                kernel.in_force.count_live_tools(-1)
            owed = self._estimates
            if (
                owed
                and step.parent_seq is None
                and chat_provider_of(step, lambda: step.request or b"")
            ):
                alone = derive.trajectory("", [readable(step, self._settings)])
                (reading,) = read_steps(alone, self._shared.budget.prices)
                self._shared.budget.settle(step, reading, owed.pop(0))
                self._shared.refusals.note(step, reading)

    def _stop(self, call: Call, reason: str) -> NoReturn:
        divergence = Divergence(None, f"{call.kind} {call.name}", self.site(), reason)
        self.diverge(divergence, may_clear=False)

    def _note(self, divergence: Divergence, may_clear: bool) -> None:
        super()._note(divergence, may_clear)
        if outer := self._outer:
            is_blank = self.run.run_id == outer.run.run_id
            outer._note(divergence if is_blank else self._located(divergence), may_clear)

    def _open_child(self, opening: Opening, scope: Scope) -> Listener:
        with self._lock, unrecorded():
            step = self._match(opening.call, scope)
            run = self._nested_run(step) if step else self._blank(opening)
            plan = self._plan
            if plan.from_step or plan.results:  # those numbers are of the outer run's steps
                plan = replace(plan, from_step=len(run.steps) + 1, results={})
            child = Fork(run, self._settings, self._load, opening.entry, plan, self._shared, self)
            place = self.log.recording.begin(opening.call._replace(inexact=None), scope)
            self._shared.unplayed.discard((self.run.run_id, step.number if step else 0))
            place.attributes["child_run_id"] = child.log.recording.run_id
            if step:
                place.attributes[PLAYED_FROM] = str(step.number)

        def ended(output: values.Encoded | None, error: Error | None, ending: Ending) -> None:
            child.end(output, error, ending)
            place.finish(output.data if output else None, error, ending)
            if step and not self.clock.live:
                self._unfinished.discard(step.number)
                self._merge_nested_outcome(child, step)

        return OutcomeListener(self._settings, child.scope, ended)

    def _blank(self, opening: Opening) -> Trajectory:
        """Make an empty run for a nested agent that the recorded run never called in this way."""
        assert self.run.started
        call, now = opening.call, self.clock.now_us
        entry = {"entry": "block" if opening.block else "function"}
        started = replace(
            self.run.started, at_us=now, agent=call.name, input=call.request, attributes=entry
        )
        return derive.trajectory(self.run.run_id, [started, RunEnded(source="", seq=1, at_us=now)])


def _samples(step: RecordedStep) -> bool:
    """Whether a step may hold a model's answer, which need not be the same another time."""
    is_chat = step.kind == "model" and not step.reading.embedding
    return is_chat or "child_run_id" in step.event.attributes
