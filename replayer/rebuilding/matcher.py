"""Finds what in an imported run answers a call, by its meaning. Pure."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from runreel.producers.redaction.redactor import Redactor
from runreel.producers.sdk.calls import Call
from runreel.replayer.matching import diffs, tolerance
from runreel.replayer.matching.equality import fits_either
from runreel.replayer.matching.matcher import DIFFERS, Matcher
from runreel.replayer.rebuilding import Lacking, gist, replies, tool_results
from runreel.replayer.rebuilding.gist import Gist
from runreel.replayer.rebuilding.script import Script, ToolAnswer, UserTurn, prompt_of
from runreel.replayer.results import Divergence
from runreel.schemas import providers, values
from runreel.schemas.events import Step
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.provider import UNREADABLE, Provider
from runreel.schemas.trajectory import RecordedStep

_INTO_A_TOOL = "move it into a @runreel.tool that the trace has, or do without it"


class ScriptMatcher(Matcher):
    """Gives each call a step that is made for it from an imported run. Not thread-safe.

    `turns_given` counts the user's turns that the agent has got as its arguments.
    """

    def __init__(
        self, script: Script, turns_given: int, redactor: Redactor, tolerated: Collection[str]
    ) -> None:
        super().__init__(script.run.steps, redactor, tolerated)
        self._script = script
        self._models, self._tools = list(script.models), list(script.tools)
        self._turns = list(script.turns[turns_given:])
        self._user: str | None = None
        """The name of the value by which the agent reads the user's turns."""

    def take(self, call: Call, lane: str) -> RecordedStep | None:
        """Use up what answers the call. None if it differs; Lacking if the run cannot say."""
        if call.http:
            return self._take_model(call)
        return self._take_turn(call) if call.kind == "value" else self._take_tool(call)

    def unused(self) -> list[RecordedStep]:
        """List the model calls, and the tool calls with an outcome, that were not asked for.

        A tool with steps inside may be answered whole or be left to run, so either will do.
        """
        tools = [
            each.step
            for each in self._tools
            if each.step and (each.told or each.step.error or each.step.response is not None)
        ]
        around = self._script.tools_around
        entered = {tool for number in self.used for tool in around(number)}
        left = [
            step
            for step in (*self._models, *tools)
            if step.number not in entered and self.used.keys().isdisjoint(around(step.number))
        ]
        return sorted(left, key=lambda step: step.number)

    def unheard_turn(self) -> UserTurn | None:
        """Give the user's turn that comes next, if the agent has never read one as a value."""
        is_due = self._user is None and self.used and self._next_model() and self._is_users_turn()
        return self._turns[0] if is_due else None

    def explain(self, call: Call, lane: str, site: str | None) -> Divergence:
        """Say why `take` found nothing, against the next step of the call's kind."""
        name = f"{'model' if call.http else call.kind} {call.name}"
        if call.http and (step := self._next_model()):
            sides = gist.of(prompt_of(step), is_traced=True), self._gists(call)[-1]
            shown = [self._compared(each, sides[0]) for each in sides]
            return Divergence(step.number, name, site, DIFFERS, diffs.lines(*shown))
        named = (each for each in self._tools if each.name == call.name)
        if call.kind == "tool" and (answer := next(named, None)):
            diff = diffs.lines(answer.arguments or {}, self._arguments(call, answer)[-1])
            return Divergence(answer.number, name, site, DIFFERS, diff)
        if unused := self.unused():
            diff = (f"- {unused[0].kind} {unused[0].name}", f"+ {name}")
            return Divergence(unused[0].number, name, site, "another call was recorded here", diff)
        return Divergence(None, name, site, "the recording ends before this call")

    def _take_model(self, call: Call) -> RecordedStep | None:
        assert call.http
        asked = self._gists(call)
        for step in self._fitting(self._models, asked):
            event = replies.step_for(step, _provider(call), parse(call.request), call.http)
            self._models.remove(step)
            self._turns = [turn for turn in self._turns if turn.number > step.number]
            # Rules see the user's turns, however the agent came by them.
            for spoken in (self._script.step(turn.number) for turn in self._script.turns):
                if spoken.number < step.number and spoken.kind == "value":
                    self.used.setdefault(spoken.number, spoken)
            return self._use(step, event)
        for step in self._fitting(self._script.failed_models, asked):
            raise Lacking(
                f"step {step.number} failed ({step.error}), and the trace lacks what the "
                "provider sent"
            )
        return None

    def _fitting(
        self, steps: Collection[RecordedStep], asked: tuple[Gist, Gist]
    ) -> Iterator[RecordedStep]:
        """Yield the steps with this prompt, noting for each what that assumes."""
        for step in steps:
            old = gist.of(prompt_of(step), is_traced=True)
            if fits_either(*(self._compared(each, old) for each in (old, *asked))):
                if not fits_either(*(each.system for each in (old, *asked))):
                    how = "changed" if old.system else "is not in the trace"
                    self.assumed[step.number] = [f"{tolerance.SYSTEM} {how}"]
                yield step

    def _compared(self, prompt: Gist, recorded: Gist) -> dict[str, Any]:
        """Many tracers leave the system prompt out, so one that was not recorded may be any."""
        counts = recorded.system and tolerance.SYSTEM not in self._tolerated
        return {"system": prompt.system if counts else None, "conversation": prompt.turns}

    def _gists(self, call: Call) -> tuple[Gist, Gist]:
        """Reduce a model call's prompt, as it was made and redacted."""
        provider, redacted = _provider(call), self._redacted(call).request
        try:
            as_made = gist.of(provider.prompt(parse(call.request)))
            is_same = redacted == call.request
            return as_made, as_made if is_same else gist.of(provider.prompt(parse(redacted)))
        except UNREADABLE as error:
            raise Lacking(f"the messages of {call.name} cannot be read: {error!r}") from error

    def _take_tool(self, call: Call) -> RecordedStep | None:
        for answer in self._tools:
            if answer.name != call.name:
                continue
            if fits_either(answer.arguments or {}, *self._arguments(call, answer)):
                event = tool_results.step_for(answer, call)
                self._tools.remove(answer)
                if answer.step:
                    return self._use(answer.step, event)
                return replace(self._script.step(answer.number), event=event)
        return None

    def _arguments(self, call: Call, answer: ToolAnswer) -> list[Any]:
        """Give a tool call's arguments, as they were made and redacted."""
        both = call, self._redacted(call)
        return [tool_results.arguments(each, answer.arguments) for each in both]

    def _take_turn(self, call: Call) -> RecordedStep | None:
        if self._is_users_turn() and self._user in (None, call.name):
            self._user, turn = call.name, self._turns.pop(0)
            said = values.encode(turn.content).data
            event = Step(source="", seq=0, kind="value", name=call.name, response=said)
            return replace(self._script.step(turn.number), event=event)
        if self._user == call.name:
            return None
        raise Lacking(f"the trace has no value {call.name}, only the user's turns; {_INTO_A_TOOL}")

    def _is_users_turn(self) -> bool:
        upcoming = self._next_model()
        return bool(self._turns) and not (upcoming and upcoming.number < self._turns[0].number)

    def _next_model(self) -> RecordedStep | None:
        return next((step for step in self.unused() if step.kind == "model"), None)

    def _use(self, step: RecordedStep, event: Step) -> RecordedStep:
        self.used[step.number] = step
        return replace(step, event=event)


def _provider(call: Call) -> Provider:
    """Give the format of a model call, or raise Lacking if no reply can be written in it."""
    asked = Step(source="", seq=0, kind=call.kind, name=call.name, http=call.http)
    provider = providers.provider_of(asked, lambda: call.request or b"")
    if provider is None:
        raise Lacking(f"the trace does not hold the call {call.name}; {_INTO_A_TOOL}")
    if not replies.can_write(provider):
        raise Lacking(
            f"an imported run answers only OpenAI's Chat Completions and Anthropic's Messages, "
            f"and the agent called {call.name}"
        )
    return provider
