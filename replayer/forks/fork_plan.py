"""What the user asks of a fork, and whether a given run allows it. Pure."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from runreel.errors import RunreelError
from runreel.schemas.events import Step
from runreel.schemas.trajectory import RecordedStep, Trajectory

MAX_COST = 1.0
MAX_CALLS = 100


@dataclass(frozen=True, kw_only=True)
class ForkPlan:
    """Where a fork goes live, what it changes, and how much it may do and spend."""

    from_step: int | None = None
    """Without it a fork goes live at its first divergence."""
    times: int = 1
    model: str | None = None
    results: Mapping[int, str] = field(default_factory=dict)
    """By step number, the JSON that a tool is to answer in place of what it did."""
    live_tools: Sequence[str] = ()
    max_cost: float = MAX_COST
    max_calls: int | None = None
    """Live calls in one fork. Giving it also allows a model that has no price."""
    returns_events: bool = False
    """Put the fork's events in its result, for a check that reads the whole run."""

    def __post_init__(self) -> None:
        if self.times < 1 or (self.from_step is not None and self.from_step < 1):
            raise RunreelError("--times and --from-step count from 1")
        if not 0 <= self.max_cost < float("inf"):
            raise RunreelError("--max-cost must be an amount in dollars")
        for number, text in self.results.items():
            try:
                json.loads(text)
            except (ValueError, RecursionError) as error:
                raise RunreelError(f"the result for step {number} is not JSON: {error}") from None

    def permits(self, name: str) -> bool:
        """Whether a call of this name may really execute, by `live_tools`."""
        return any(name == each or fnmatchcase(name, each) for each in self.live_tools)

    def obstacle(self, run: Trajectory) -> str | None:
        """Say why the plan does not fit this run. None if it does."""
        steps = {step.number: step for step in run.steps if step.event.parent_seq is None}
        if self.from_step and self.from_step > max(steps, default=0):
            return f"its last step is {max(steps, default=0)}, so none is {self.from_step} or later"
        for number in self.results:
            step = steps.get(number)
            whole = step and step.event.format != "values"
            if (
                not (step and whole)
                or step.kind == "model"
                or "child_run_id" in step.event.attributes
            ):
                return f"step {number} is not a tool, value or HTTP call with one result to set"
        return None

    def starts_at(self, step: RecordedStep) -> bool:
        """Whether the fork is to be live at this step, even though the recording answers it."""
        if self.from_step is not None:
            return step.number >= self.from_step
        swaps_model = bool(self.model) and not self.results
        return swaps_model and step.kind == "model" and not step.reading.embedding

    def edited(self, step: RecordedStep) -> Step:
        """Give the step's event, with the user's result in place of its own if one is set."""
        event = step.event
        if step.number not in self.results:
            return event
        headers = ["content-type", "application/json"]
        return replace(
            event,
            response=self.results[step.number].encode(errors="backslashreplace"),
            error=None,
            ending="finished",
            pieces=[],
            piece_us=[],
            http=event.http and replace(event.http, status=200, headers=headers),
            attributes={k: v for k, v in event.attributes.items() if k != "reason"},
        )
