"""Answers the replayed code's calls from one recorded run."""

import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NoReturn, cast

from runreel.errors import UnknownRun
from runreel.producers.context import unrecorded
from runreel.producers.crossings.acts import Act
from runreel.producers.origins import paths
from runreel.producers.origins.code import Entry
from runreel.producers.origins.stack import origin
from runreel.producers.redaction import credentials, event_redaction
from runreel.producers.redaction.redactor import Redactor
from runreel.producers.sdk import process
from runreel.producers.sdk.agent_calls import is_opening
from runreel.producers.sdk.calls import Call, Opening
from runreel.producers.sdk.recording import Recording
from runreel.producers.sdk.reuse import setting_up
from runreel.producers.sdk.runs import RunListener
from runreel.producers.sdk.scope import Listener, ReplayStopped, Run, Scope
from runreel.replayer import readings, verdicts
from runreel.replayer.matching import alignment, timeouts, tolerance
from runreel.replayer.matching.matcher import Matcher
from runreel.replayer.matching.notes import Notes
from runreel.replayer.matching.reusable import ReusableSteps, is_reusable
from runreel.replayer.results import Alignment, Divergence
from runreel.replayer.sealing.allowances import Allowances
from runreel.replayer.sealing.guard import Guard
from runreel.replayer.virtual_clock import VirtualClock
from runreel.schemas import values
from runreel.schemas.capture_kinds import captured_in
from runreel.schemas.crossings import Crossing
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import REDACTED, Ending, Error, RunEnded, Step
from runreel.schemas.reuse import REUSABLE
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.settings import Limits, Settings

Load = Callable[[str], Trajectory]
_SLACK_US = 5_000  # cancellation reaches a call a few turns of the loop after its cause


class Replay:
    """Plays one recorded run to the code, and keeps what the code did with it.

    It is the `Player` of the run's scope, and any thread may call it. A nested agent's run gets
    another, which reports to this one. `tolerated` names the parts of a model's request that may
    differ from the recorded one.
    """

    recording: Recording | None = None

    def __init__(
        self,
        run: Trajectory,
        settings: Settings,
        load: Load,
        entry: Entry,
        outer: "Replay | None" = None,
        tolerated: Collection[str] = (),
    ) -> None:
        assert run.started and run.ended
        self.run, self._settings, self._load = run, settings, load
        self.original = run
        """The run as it is stored, which for an imported one is not the one that is played."""
        self._tolerated: Collection[str] = outer._tolerated if outer else tolerated
        self.captured = captured_in(run.started)
        self.entry = entry
        """The function that stands for the recorded one."""
        self.has_other_input = False
        """Whether code around that function has changed its arguments."""
        self.package: str = outer.package if outer else entry.package
        self.guard: Guard = (
            outer.guard
            if outer
            else Guard(self.package, Allowances(settings.allow), self._on_sealed_attempt)
        )
        self.family: list[Replay] = outer.family if outer else []
        """The outermost replay, and those of all its nested agents so far."""
        self.family.append(self)
        self._above = outer
        self._any_stopped: threading.Event = outer._any_stopped if outer else threading.Event()
        self.on_stop: Callable[[], None] = lambda: None
        self.scope = Scope(Run(run.run_id, replaying=True), player=self)
        self.entered = outer is not None
        """Whether the code has opened the run that stands for the recorded one."""
        self.raised: list[BaseException] = outer.raised if outer else []
        self.ended_us = run.ended.at_us or 0
        self.clock: VirtualClock = (
            outer.clock
            if outer
            else VirtualClock(run.started.at_us or 0, self.ended_us, self._stuck)
        )
        # The rules are those of the agent's own `init`, if its module has one.
        self._redactor = Redactor(process.settings(), credentials.in_environment())
        own = [step for step in run.steps if not is_reusable(step)]
        self._matcher = Matcher(own, self._redactor, self._tolerated)
        self.reusable = ReusableSteps(run, load, self._redactor)
        self.objects: dict[int, tuple[object, dict[str, Any]]] = outer.objects if outer else {}
        self._readings = readings.Readings(run)
        self._notes = Notes(run.ended.notes)
        self._playback = verdicts.Playback()
        self._timeouts: list[str] = []
        self._held_back: Divergence | None = None
        self._lock = threading.RLock()

    def playback(self) -> verdicts.Playback:
        """Give a snapshot of what the code has done so far."""
        with self._lock:
            used, unused = list(self._matcher.used.values()), self._matcher.unused()
            return replace(self._playback, used=used, unused=unused, timeouts=self._timeouts[:10])

    def assumed(self) -> list[str]:
        """List what was overlooked so that recorded answers could be kept, nested agents too."""
        found = []
        for each in self.family:
            assert each.run.started
            inside = "" if each is self else f" of the nested agent {each.run.started.agent}"
            with each._lock:
                found += [line + inside for line in tolerance.described(each._matcher.assumed)]
        return list(dict.fromkeys(found))

    def alignments(self) -> tuple[Alignment, ...]:
        """Say what became of this run's steps, then of nested agents' wherever that is news."""
        found = {each: each._alignment() for each in list(self.family)}
        telling = {self}
        for each in reversed(found):  # a nested agent comes after its caller
            if each._above and (each in telling or not found[each].is_exact):
                telling |= {each, each._above}
        # A fork's agent that the recording never had runs under its caller's id.
        own = (each for each in found if each is self or each.run.run_id != self.run.run_id)
        return tuple(found[each] for each in own if each in telling)

    def _alignment(self) -> Alignment:
        return verdicts.align(self.run, self.playback(), self._matcher.assumed)

    def judge(self, accepted: bool | None) -> verdicts.Judgement:
        """Give the verdict so far. `accepted` is the answer of the user's check, if any."""
        return verdicts.judge(self.run, self.playback(), self._settings, accepted)

    def route(self, call: Call, scope: Scope) -> Call | None:
        """Leave every call to `answer`, since a plain replay makes none live."""
        return None

    def awaits_calls(self) -> bool:
        """Whether the replay is still going, with recorded calls that are yet to be made."""
        return not self._stopped and any(
            s.event.ending != "cancelled" for s in self.playback().unused
        )

    def answer(self, call: Call, scope: Scope) -> Step:
        """Find the recorded step that answers a call, or raise ReplayStopped."""
        found = self._take(call, scope)
        if isinstance(found, Divergence):
            self.clock.block_until(self.ended_us)
            self._hold_back(found)
        return found.event

    async def answer_async(self, call: Call, scope: Scope) -> Step:
        """Answer a task's call. A task that the recorded run cancelled waits for that again."""
        found = self._take(call, scope)
        if isinstance(found, Divergence):
            await self.clock.until(self.ended_us + _SLACK_US)
            self.diverge(found, may_clear=False)
        return found.event

    def reading(
        self, call: Call, scope: Scope, act: Act | None, look: Callable[[], readings.Outcome]
    ) -> RecordedStep | None:
        """Find the step that answers a read of a file or variable. None means today's.

        `act` says what is read, and `look` reads it today, for the result to say if that differs.
        """
        with self._lock:
            step = self._readings.take(call, scope.lane.name, scope.lane.calls)
        if step is None or act is None:
            return step
        if act.kind == "read":
            act = Act("read", paths.resolved(act.target, entry=False))
        if self.guard.allowances.name(act):
            return None
        if self._readings.has_changed(call):
            return step
        is_implied = step.name != call.name
        is_masked = REDACTED.encode() in (step.event.response or b"")
        differs = not is_implied and readings.differs_today(readings.outcome_of(step), look)
        if (differs or is_masked or is_implied) and readings.is_todays_code(act, call, self.entry):
            return None
        if differs:
            self.guard.note_outdated(act, scope)
        # A fork's live calls need the real secret.
        return None if self.recording and is_masked and not differs else step

    def offer(self, call: Call, scope: Scope, or_failed: bool = False) -> Step | None:
        """Find a reusable step for a call, or with `or_failed` first the run's own failed one."""
        with self._lock, unrecorded():
            own = self._matcher.take(call, scope.lane.name) if or_failed else None
            step = own or self.reusable.take(call, scope.lane.name)
            return step.event if step else None

    def holds(self, call: Call) -> bool:
        """Whether a step of the run, or a reusable one, has this call's name and very request."""
        with self._lock, unrecorded():
            matchers = (self._matcher, *dict(self.reusable.matchers()).values())
            steps = (step for each in matchers for step in each.steps if step.name == call.name)
            return any(step.request == call.request for step in steps)

    def value(self, data: bytes | None, near: object) -> Any:
        """Rebuild a recorded value, or stop as unreplayable. `near` helps to find classes."""
        try:
            return (
                None
                if data is None
                else values.decode(data, near=near, on_use=self.mark_unreplayable)
            )
        except (LookupError, TypeError, ValueError) as error:
            self.stop_unreplayable(str(error))

    def exception(self, error: Error, near: object) -> BaseException:
        """Rebuild a recorded error for the caller to raise, or stop as unreplayable."""
        rebuilt = self.value(error.value, near)
        if not isinstance(rebuilt, BaseException):
            self.stop_unreplayable(f"{error} was recorded only as text")
        self.raised.append(rebuilt)
        return rebuilt

    def stop_past_recording(self, step: Step) -> NoReturn:
        """Stop, because the code wants more of a step than was recorded of it."""
        divergence = self._overrun(step)
        if self._notes.left_unfinished(step.lane):
            self.clock.block_until(step.ended_us)
            self._hold_back(divergence)
        self.diverge(divergence, may_clear=False)

    async def stop_past_recording_async(self, step: Step) -> NoReturn:
        """Stop past the recording, unless the task is cancelled when the recorded one was."""
        divergence = self._overrun(step)
        from_outside = self.run.ended and self.run.ended.ending == "cancelled"
        await self.clock.until((self.ended_us if from_outside else step.ended_us or 0) + _SLACK_US)
        self.diverge(divergence, may_clear=False)

    def recall(self, scope: Scope, what: str, caller: str, near: float | None = None) -> Any:
        """Take the recorded note of a small read, such as the clock. None if there is none."""
        with self._lock:
            return self._notes.take(scope.lane.name, scope.lane.calls, what, caller, near)

    def timeout_changed(self, old: float | None, new: float | None, matters: bool) -> None:
        """Keep a changed timeout for the diff, and stop if it `matters`.

        One matters when the recording cannot show what it would have led to.
        """
        old_text, new_text = ("none" if each is None else f"{each:.3g} s" for each in (old, new))
        site = self.site()
        with self._lock:
            self._timeouts += [f"- timeout: {old_text}", f"+ timeout: {new_text} ({site})"]
        if matters:
            reason = "a timeout has changed, and the recording does not show what would follow"
            self.diverge(Divergence(None, "a timeout", site, reason), may_clear=False)

    def stop_at_stray_tool(self, name: str) -> NoReturn:
        """Stop, because a tool was called from a thread that belongs to no run."""
        reason = "it was called from a thread that is no part of the run, so it was never recorded"
        self.diverge(Divergence(None, f"tool {name}", self.site(), reason), may_clear=False)

    def open_run(self, opening: Opening, scope: Scope) -> Listener:
        """Enter the recorded run or a nested agent's, and give what hears of its outcome."""
        name, started = opening.call.name, self.run.started
        children = {s.name for s in self._matcher.steps if "child_run_id" in s.event.attributes}
        same_name = started is not None and started.agent == name
        has_begun = any(not is_opening(step.event) for step in self._matcher.used.values())
        if not self.entered and (same_name or not (name in children or has_begun)):
            self.entered, self.entry = True, opening.entry
            if started and started.input and not opening.block:
                self.has_other_input = not verdicts.is_among(started.input, [opening.call.request])
            return OutcomeListener(self._settings, replace(scope), self.end)
        return self._open_child(opening, scope)

    def end(self, output: values.Encoded | None, error: Error | None, ending: Ending) -> None:
        """Keep the run's outcome, redacted as a recording would be.

        The first outcome counts: that of the run itself, not of code wrapped around it.
        """
        with self._lock:
            if self._playback.ended or self._stopped:
                return
            if error and self._held_back and ReplayStopped.__name__ in (error.traceback or ""):
                self._note(self._held_back, may_clear=False)  # the run needed that lane after all
                return
            self._playback.raw_output = data = output.data if output else None
            attributes = self.run.ended.attributes if self.run.ended else {}
            ended = RunEnded(
                source="replay", seq=0, output=data, error=error, attributes=attributes
            )
            try:
                self._playback.ended = cast(
                    RunEnded, event_redaction.redact_event(ended, self._redactor)
                )
                self._playback.ran_out = not self._any_stopped.is_set()
            except Exception as fault:
                self.mark_unreplayable(f"redaction raised {type(fault).__name__}")

    def diverge(self, divergence: Divergence, may_clear: bool = True) -> NoReturn:
        """Keep the first divergence, and raise ReplayStopped.

        `may_clear` is false if it cannot be what follows from getting past a failure.
        """
        self._note(divergence, may_clear)
        raise ReplayStopped(f"run {self.run.run_id} diverged {self._playback.divergence}")

    def site(self) -> str | None:
        """Give the file and line of the user's code that is calling, if there is one."""
        return origin(self.package).site

    def _on_sealed_attempt(self, attempt: Crossing) -> None:
        """Make a divergence of an attempt that the seal stopped.

        Whatever the code does next, and whatever it did before, it has not cleared a failure.
        """
        reason = f"the seal stopped it; {self.guard.remedy_for(attempt)}"
        with self._lock:
            self._note(Divergence(None, attempt.what, attempt.site, reason), may_clear=False)
            self._playback.may_clear = False
        self.on_stop()

    @property
    def _stopped(self) -> bool:
        return bool(self._playback.divergence or self._playback.inexact)

    def _take(self, call: Call, scope: Scope) -> RecordedStep | Divergence:
        """Use up the step that answers a call, or diverge.

        A Divergence comes back, and is not raised, if the lane may yet be cancelled or left. A lane
        that lost a race can get further in replay than it did: its answers are instant.
        """
        with self._lock, unrecorded():
            if self._stopped:
                raise ReplayStopped(f"the replay of run {self.run.run_id} has already stopped")
            lane = scope.lane.name
            try:
                step = self._find(call, lane)
                scope.lane.calls += not (step and REUSABLE in step.event.attributes)
                if step:
                    if scope.lane.is_shared:
                        self._playback.unordered.add(step.number)
                    if change := timeouts.change(step.event, call):
                        self.timeout_changed(*change, matters=True)
                    return step
                steps = self._matcher.used.values(), self._matcher.unused(), self.run.steps
                divergence = alignment.placed(self._explain(call, lane), lane, *steps)
            except BrokenDelta as error:
                self.stop_unreplayable(f"a recorded request cannot be rebuilt: {error}")
            if call.http and self.run.started and "http" in self.run.started.attributes:
                self.stop_unreplayable(
                    "it was recorded without runreel.init(), so its HTTP calls were not"
                )
            spent = all(step.event.lane != lane for step in self._matcher.unused())
            if not (spent and self._notes.left_unfinished(lane)):
                self.diverge(divergence)
            return divergence

    def _find(self, call: Call, lane: str) -> RecordedStep | None:
        if setting_up.get():  # its `rollback` must not use up the run's own
            return self.reusable.take(call, lane) or self._matcher.take(call, lane)
        return self._matcher.take(call, lane) or self.reusable.take(call, lane)

    def _explain(self, call: Call, lane: str) -> Divergence:
        """Against a reusable step, if only such a one has the call's name."""
        if all(step.name != call.name for step in self._matcher.unused()):
            for run_id, matcher in self.reusable.matchers():
                unused = (s for s in matcher.steps if s.event.attributes[REUSABLE] == "cached")
                if any(step.name == call.name for step in unused):
                    found = matcher.explain(call, lane, self.site())
                    return found if run_id == self.run.run_id else replace(found, step=None)
        found = self._matcher.explain(call, lane, self.site())
        if missing := self.reusable.missing:
            lack = f"run {missing[0]}, on whose set-up and caches this one may rest, is not stored"
            return replace(found, reason=f"{found.reason}; {lack}")
        return found

    def _note(self, divergence: Divergence, may_clear: bool) -> None:
        with self._lock:
            if not self._stopped:
                diff = (*self._timeouts[:10], *divergence.diff)
                self._playback.divergence = replace(self._located(divergence), diff=diff)
                self._playback.may_clear = may_clear
                self._any_stopped.set()

    def _located(self, divergence: Divergence) -> Divergence:
        """Add where in this run it lies, unless it is a nested agent's and says so already."""
        if divergence.run_id:
            return divergence
        if divergence.in_place_of is None and divergence.after is None:  # no call went unmatched
            after = None if divergence.step else alignment.last_of(self._matcher.used.values())
            divergence = replace(divergence, in_place_of=divergence.step, after=after)
        return replace(divergence, run_id=self.run.run_id)

    def _hold_back(self, divergence: Divergence) -> NoReturn:
        """End a thread that the recorded run left behind. It counts if the run waits for it."""
        self._held_back = self._held_back or divergence
        raise ReplayStopped(f"the recording of this thread ends {divergence}")

    def _overrun(self, step: Step) -> Divergence:
        own = (each for each in self.run.steps if _is_same_step(each.event, step))
        recorded = next(own, None)
        reason = (
            step.inexact
            or {
                "cancelled": "the recorded run stopped waiting for this call, so it has no answer",
                "finished": "the recorded run read no further than this",
                "cut_short": "the recorded run stopped reading this stream here",
            }[step.ending]
        )
        number, kind = (recorded.number, recorded.kind) if recorded else (None, step.kind)
        return Divergence(number, f"{kind} {step.name}", self.site(), reason)

    def _stuck(self) -> None:
        reason = "the code waits for something that never happens in the recording"
        self.diverge(Divergence(None, "the event loop", None, reason), may_clear=False)

    def mark_unreplayable(self, reason: str) -> None:
        """Make the verdict `unreplayable`, unless the replay has stopped. Does not raise."""
        with self._lock:
            if not self._stopped:
                self._playback.inexact = reason
                self._any_stopped.set()

    def stop_unreplayable(self, reason: str) -> NoReturn:
        """Mark the run as unreplayable, and raise ReplayStopped."""
        self.mark_unreplayable(reason)
        raise ReplayStopped(reason)

    def _nested_run(self, step: RecordedStep) -> Trajectory:
        try:
            with unrecorded():
                run = self._load(step.event.attributes.get("child_run_id", ""))
        except UnknownRun:
            self.stop_unreplayable(f"the run of the nested agent {step.name} is not stored")
        if run.gap:
            self.stop_unreplayable(f"the nested agent {step.name}: {run.gap}")
        return run

    def _open_child(self, opening: Opening, scope: Scope) -> Listener:
        """Start the replay of a nested agent, whose code runs against its own recording."""
        step = self._take(opening.call, scope)
        if isinstance(step, Divergence):
            self._hold_back(step)
        child = Replay(self._nested_run(step), self._settings, self._load, opening.entry, self)

        def ended(output: values.Encoded | None, error: Error | None, ending: Ending) -> None:
            child.end(output, error, ending)
            self._merge_nested_outcome(child, step)

        return OutcomeListener(self._settings, child.scope, ended)

    def _merge_nested_outcome(self, child: "Replay", step: RecordedStep) -> None:
        playback = child.playback()
        judged = child.judge(None)
        ended = playback.ended or RunEnded(source="replay", seq=0)
        with self._lock:
            self._playback.rerun[step.number] = replace(
                step.event, response=ended.output, error=ended.error
            )
            if playback.inexact:
                self.mark_unreplayable(f"the nested agent {step.name}: {playback.inexact}")
            elif playback.divergence and not self._stopped:
                call = f"{playback.divergence.call} in the nested agent {step.name}"
                self._playback.divergence = replace(playback.divergence, call=call)
                self._playback.may_clear = judged.verdict == "cleared"
            elif judged.verdict != "reproduced":
                self._playback.notes.append(f"the nested agent {step.name} is {judged.verdict}")


def _is_same_step(one: Step, other: Step) -> bool:
    return (one.source, one.seq) == (other.source, other.seq)


class OutcomeListener(RunListener):
    """Passes the outcome of a replayed run to a callback."""

    def __init__(
        self,
        settings: Limits,
        scope: Scope,
        ended: Callable[[values.Encoded | None, Error | None, Ending], None],
    ) -> None:
        super().__init__(settings)
        self.scope, self._ended = scope, ended

    def ended(self, output: values.Encoded | None, error: Error | None, ending: Ending) -> None:
        """Call the callback with the output, the error and the ending."""
        self._ended(output, error, ending)


def outcome_listener(replay: Replay, settings: Limits) -> Listener:
    """Listen for the outcome of the user's function, which need not open a run itself."""
    return OutcomeListener(settings, replay.scope, replay.end)
