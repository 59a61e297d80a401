"""The replay of an imported run, which compares only what an import can show."""

from collections.abc import Collection
from dataclasses import replace

from runreel.producers.origins import code
from runreel.producers.sdk.calls import Call, Opening
from runreel.producers.sdk.scope import Listener, Scope
from runreel.replayer import verdicts
from runreel.replayer.agents import Function
from runreel.replayer.player import Load, OutcomeListener, Replay
from runreel.replayer.rebuilding import Lacking, inputs, script
from runreel.replayer.rebuilding.matcher import ScriptMatcher
from runreel.replayer.results import Alignment
from runreel.schemas import values
from runreel.schemas.events import Error, Event
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.settings import Settings


class RebuiltReplay(Replay):
    """Plays an imported run to one agent. Making one raises Lacking if that cannot be done."""

    _matcher: ScriptMatcher

    def __init__(
        self,
        imported: Trajectory,
        settings: Settings,
        load: Load,
        agent: Function,
        tolerated: Collection[str] = (),
    ) -> None:
        read = script.read(imported)
        given, started = inputs.for_agent(agent, read, imported.input), read.run.started
        assert started
        begun = replace(started, input=values.encode(given.arguments).data)
        events: list[Event] = [begun if each is started else each for each in read.run.events]
        super().__init__(replace(read.run, events=events), settings, load, code.entry_of(agent))
        self.original = imported
        self._matcher = ScriptMatcher(read, given.turns, self._redactor, tolerated)

    def judge(self, accepted: bool | None) -> verdicts.Judgement:
        """Give the verdict, whatever the order of calls: a trace does not say which were racing."""
        playback = self.playback()
        playback.used = sorted(playback.used, key=lambda step: step.number)
        ended = playback.ended
        if ended and _tells_of(self.run.error, ended.error):
            playback.ended = replace(ended, error=self.run.error)
        elif ended and not ended.error and (turn := self._matcher.unheard_turn()):
            playback.inexact = playback.inexact or (
                f"the user speaks again at step {turn.number}, but the agent has returned; "
                "replay it in a loop that reads each turn with runreel.value"
            )
        return verdicts.judge(self.run, playback, self._settings, accepted)

    def open_run(self, opening: Opening, scope: Scope) -> Listener:
        """Let every agent's code run in this one run, whose outcome is that of the outermost."""
        return OutcomeListener(self._settings, replace(scope), lambda *_: None)

    def _alignment(self) -> Alignment:
        """As for the verdict, the order of calls does not count. Nor can the output be compared."""
        playback = self.playback()
        playback.unordered = {step.number for step in playback.used}
        found = verdicts.align(self.run, playback, self._matcher.assumed)
        return replace(found, outcome=None, diff=())

    def _find(self, call: Call, lane: str) -> RecordedStep | None:
        try:
            return self._matcher.take(call, lane)
        except Lacking as error:
            self.stop_unreplayable(str(error))


def _tells_of(traced: Error | None, raised: Error | None) -> bool:
    """Whether a trace's error is this one. Some tracers keep no type, or wrap the message."""
    if not (traced and raised):
        return False
    is_typed = traced.type == "Error" or raised.type in str(traced)
    return is_typed and (raised.message.strip("'") or raised.type) in str(traced)
