"""Lets `fixed` and `cleared` stand only if a change, and not the world, explains them. Pure."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from runreel.producers.origins import paths
from runreel.replayer.results import Result
from runreel.schemas.crossings import Crossing
from runreel.stream.trajectories.signatures import masked

_SHOWN = 3


def needs_control(result: Result) -> bool:
    """Whether a verdict claims a fix, which must be shown to come from a change."""
    return result.verdict in ("fixed", "cleared")


def confirmed(fork: Result, exact: Result) -> Result:
    """Call a fork fixed that may have ended well by chance, if an exact replay shows the fix."""
    if not needs_control(exact) or exact.assumed:
        return fork
    live_reads = tuple(dict.fromkeys((*exact.live_reads, *fork.live_reads)))
    fixed = replace(fork, verdict="fixed", reason=None, cause=exact.cause)
    return replace(fixed, changes=exact.changes, live_reads=live_reads)


def controlled(
    result: Result, changed: str | None, baselines: Sequence[Result] = (), is_same: bool = False
) -> Result:
    """Let a fix stand, saying what shows it, or else make it `unreplayable` with the doubt.

    `changed` is the user's word for a fix outside the code. `baselines` are replays of the same run
    through the old code, and `is_same` says that this is in fact today's.
    """
    if not needs_control(result):
        return result
    if other := next((each for each in baselines if each.verdict != "reproduced"), None):
        why = f": {other.reason}" if other.reason else ""
        cause = f"the baseline does not reproduce it (it is {other.verdict} there)"
        return result.as_unreplayable(cause, cause + why)
    if baselines and not is_same:
        its_own = [each for each in baselines[0].assumed if each not in result.assumed]
        assumed = (*result.assumed, *(f"{each} in the baseline" for each in its_own))
        return replace(result, control="baseline", assumed=assumed)
    if not changed and (doubt := _too_inexact(result)):
        advice = "--baseline shows whether the old code fails on the same answers"
        return result.as_unreplayable(doubt, f"it would be {result.verdict}, but {doubt}; {advice}")
    if (result.changes == () or is_same) and not changed:
        cause = "the same code no longer fails, so the recording lacks what made it fail"
        advice = "if the fix is a setting or the like, name it with --changed"
        return result.as_unreplayable(
            cause, f"{cause}{_listed('; it rests on', result.live_reads)}; {advice}"
        )
    if unexplained := [each for each in result.live_reads if not _is_named(each, changed)]:
        what = f"it would be {result.verdict}, but{_listed(' rests on', unexplained)}"
        advice = "--baseline shows whether the old code still fails on today's data"
        first = unexplained[0]
        cause = f"it read live data: {masked(first.what)}, {first.site}"
        return result.as_unreplayable(cause, f"{what}, which may have changed since; {advice}")
    if changed:
        return replace(result, control="declared", changes=(*(result.changes or ()), changed))
    return replace(result, control="uncontrolled" if result.changes is None else "code changed")


def _too_inexact(result: Result) -> str | None:
    """Say why answers that were rebuilt or assumed cannot show this fix by themselves."""
    if result.rebuilt:
        return "an imported run does not show that this agent ever failed on it"
    if result.assumed and result.changes and all(map(_is_of_a_prompt, result.changes)):
        return "only a prompt has changed, and no model saw the edit"
    return None


def _is_of_a_prompt(change: str) -> bool:
    return change.startswith("the file ") and paths.is_prompt(change.removeprefix("the file "))


def _is_named(read: Crossing, changed: str | None) -> bool:
    words = re.findall(r"[\w./-]*\w", changed or "")
    return read.target in words or PurePath(read.target).name in words


def _listed(opening: str, reads: Sequence[Crossing]) -> str:
    named = [f"{each.what} ({each.site})" if each.site else each.what for each in reads[:_SHOWN]]
    more = f" and {len(reads) - _SHOWN} more" if reads[_SHOWN:] else ""
    return f"{opening} {', '.join(named)}{more}" if reads else ""
