"""The rules: each is a pure function of a run's events. Add one with a function and a line."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import Trajectory
from runreel.settings import RuleSettings
from runreel.stream.rules import budgets, loops, models, outcomes, tool_calls

Rule = Callable[[Trajectory, RuleSettings], Flag | None]

LIVE: tuple[Rule, ...] = (
    loops.loop,
    budgets.step_budget,
    budgets.token_budget,
    budgets.cost_budget,
    budgets.time_budget,
)
"""Those that mean something before the run has ended."""

RULES: tuple[Rule, ...] = (
    outcomes.shutdown,
    outcomes.exception,
    outcomes.tool_error,
    models.model_error,
    models.rate_limit,
    tool_calls.unknown_tool,
    tool_calls.bad_arguments,
    *LIVE,
    outcomes.abandoned,
    models.truncated,
    models.refusal,
    models.empty_answer,
    outcomes.partial,
)
"""The first that finds a failure names the run's signature."""


def graded(flags: Iterable[Flag | None], settings: RuleSettings) -> dict[str, Flag]:
    """The flags by rule, with the severities that the user chose."""
    kept: dict[str, Flag] = {}
    for flag in filter(None, flags):
        severity: Any = settings.severities.get(flag.rule, flag.severity)
        if severity != "off":
            kept.setdefault(flag.rule, replace(flag, severity=severity))
    return kept
