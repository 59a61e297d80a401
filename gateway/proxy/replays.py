"""One replay of a run's HTTP calls: which step answers each, and the verdict. Pure."""

from dataclasses import replace
from typing import Any

from runreel.gateway.proxy.incoming import HOW_TO_REPLAY
from runreel.producers.redaction.redactor import Redactor
from runreel.producers.sdk.calls import Call
from runreel.replayer import verdicts
from runreel.replayer.matching.matcher import Matcher
from runreel.replayer.results import Divergence, passes
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import ROOT_LANE, RunEnded
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.settings import Settings


class Replay:
    """Matches an agent's calls to one run's steps, and judges the result. Not thread-safe."""

    def __init__(self, run: Trajectory, settings: Settings) -> None:
        self.run, self._settings = run, settings
        self.over = False
        self.obstacle = _obstacle(run)
        self.divergence: Divergence | None = None
        self._ended: RunEnded | None = None
        calls = replace(run, steps=[step for step in run.steps if step.event.http])
        self._matcher = Matcher(calls.steps, Redactor(settings))

    def answer(self, call: Call) -> RecordedStep | None:
        """The step that answers the call. None from the first obstacle or divergence on."""
        if self.obstacle or self.divergence:
            return None
        try:
            if step := self._matcher.take(call, ROOT_LANE):
                return step
            self.divergence = self._matcher.explain(call, ROOT_LANE, None)
        except BrokenDelta as error:
            self.obstacle = f"a recorded request cannot be rebuilt: {error}"
        return None

    def waited_too_long(self, step: RecordedStep) -> None:
        """Notes a divergence: the agent went on waiting where the recorded one hung up."""
        reason = "the recorded caller hung up on this call, and this one went on waiting"
        late = Divergence(step.number, f"{step.kind} {step.name}", None, reason)
        self.divergence = self.divergence or late

    def end(self, ended: RunEnded) -> None:
        """Ends the replay. An end with neither output nor error leaves the outcome as it was."""
        self.over = True
        if ended.output is not None or ended.error:
            self._ended = ended

    def report(self) -> dict[str, Any]:
        """The verdict so far, as `/proxy/-/verdict` gives it."""
        run, unused = self.run, self._matcher.unused()
        compared = bool(self._ended and run.ended and not (self.divergence or self.obstacle))
        recorded = run.ended or RunEnded(source="proxy", seq=2)
        playback = verdicts.Playback(
            # The proxy sees no lanes, so it cannot tell a changed order from concurrent calls.
            used=sorted(self._matcher.used.values(), key=lambda step: step.number),
            unused=unused,
            ended=None if self.divergence else self._ended or recorded,
            divergence=self.divergence,
            inexact=self.obstacle,
        )
        whole = run if run.ended else replace(run, events=[*run.events, recorded])
        judged = verdicts.judge(whole, playback, self._settings)
        return {
            "run_id": run.run_id,
            "verdict": judged.verdict,
            "passed": passes(judged.verdict, judged.failed),
            "reason": judged.reason,
            "divergence": str(self.divergence) if self.divergence else None,
            "unused": [step.number for step in unused],
            "outcome_compared": compared,
        }


def _obstacle(run: Trajectory) -> str | None:
    if run.started and run.started.inexact not in (None, HOW_TO_REPLAY):
        return run.started.inexact
    if run.ended:
        return run.gap
    lacking = next((step for step in run.steps if step.event.inexact), None)
    return f"step {lacking.number} ({lacking.name}): {lacking.event.inexact}" if lacking else None
