"""Rules that hold a run to the user's budgets. Each names the step that went past."""

from collections.abc import Iterable
from itertools import accumulate

from runreel.schemas.capture_kinds import is_background
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.settings import RuleSettings
from runreel.stream.rules.evidence import flag
from runreel.stream.trajectories.background import foreground
from runreel.stream.trajectories.readings import read_steps, total


def step_budget(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """The run made more than `budget_steps` steps, background steps aside."""
    budget = settings.budget_steps
    if budget is None or len(steps := foreground(run)) <= budget:
        return None
    evidence = f"{len(steps)} steps, over the budget of {budget}"
    return flag("step_budget", True, evidence, steps[budget])


def token_budget(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """The tokens that are known pass `budget_tokens`."""
    if (budget := settings.budget_tokens) is None:
        return None
    usages = [step.reading.usage for step in run.steps]
    tokens = [(u.input_tokens or 0) + (u.output_tokens or 0) if u else 0 for u in usages]
    step = _first_past(run, accumulate(tokens), budget)
    bound = "at least " if any(each.reading.unmetered for each in run.steps) else ""
    evidence = f"{bound}{sum(tokens)} tokens, over the budget of {budget}"
    return flag("token_budget", True, evidence, step) if step else None


def cost_budget(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """The costs that are known pass `budget_usd`, whatever the others may be."""
    if (budget := settings.budget_usd) is None:
        return None
    readings = read_steps(run, settings.prices)
    costs = [each.usage.cost_usd or 0 if each.usage else 0 for each in readings]
    bound = "at least " if total(readings, "cost_usd") is None else ""
    step = _first_past(run, accumulate(costs), budget)
    evidence = f"{bound}${sum(costs):.4g}, over the budget of ${budget:.4g}"
    return flag("cost_budget", True, evidence, step) if step else None


def time_budget(
    run: Trajectory, settings: RuleSettings, heard_us: int | None = None
) -> Flag | None:
    """The run outlasted `budget_seconds`. `heard_us` is its latest heartbeat, by its own clock."""
    budget, began = settings.budget_seconds, run.started.at_us if run.started else None
    if budget is None or began is None:
        return None
    ends = [((step.event.ended_us or began) - began) / 1e6 for step in run.steps]
    last = (run.ended.at_us if run.ended else heard_us) or began
    seconds = max([(last - began) / 1e6, *ends])
    if seconds <= budget:
        return None
    evidence = f"{seconds:.1f} s, over the budget of {budget:g} s"
    # A request's body is open from a run's start to its end, and would always be the one named.
    ends = [0 if is_background(s.event) else end for s, end in zip(run.steps, ends, strict=True)]
    return flag("time_budget", True, evidence, _first_past(run, ends, budget))


def _first_past(run: Trajectory, totals: Iterable[float], budget: float) -> RecordedStep | None:
    return next((s for s, used in zip(run.steps, totals, strict=True) if used > budget), None)
