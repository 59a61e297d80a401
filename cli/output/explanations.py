"""Lays out what `runreel why` found, for a terminal."""

import textwrap
from collections.abc import Iterator
from os.path import commonprefix
from typing import TYPE_CHECKING

from runreel.cli.output.terminal import cell, counted

if TYPE_CHECKING:
    from runreel.replayer.causes.explanations import Explanation

_WIDTH, _BAR = 100, 10
_SHOWN, _BEFORE = 400, 80  # characters of an answer, and of those before the first difference


def lines(found: "Explanation") -> Iterator[str]:
    """The finding, the success rate from each step tried, the two answers, and the spend."""
    for line in found.reason.split("\n"):
        yield from textwrap.wrap(line, _WIDTH, break_long_words=False, break_on_hyphens=False)
    if found.tried:
        yield from ("", "from step  succeeded")
    for each in found.tried:
        rate = each.success_rate
        bar = "" if rate is None else f"{rate:4.0%} {'█' * round(rate * _BAR):·<{_BAR}}"
        notes = [
            cell(each.call),
            *[f"{each.undecided} undecided"] * bool(each.undecided),
        ]
        score = f"{each.succeeded:>3} of {each.succeeded + each.failed:<3}"
        mark = "  ← at fault" * (each.step == found.step)
        yield f"{each.step:>9}  {score} {bar:<{_BAR + 5}}  {', '.join(notes)}{mark}"
    if found.step is not None:
        yield from _answers(found)
    if found.forks or found.cost_usd != 0:
        cost = "an unknown amount" if found.cost_usd is None else f"${found.cost_usd:.3g}"
        yield from ("", f"{counted(found.forks, 'fork')} cost {cost}.")
    if found.borrowing_forks:
        yield f"{counted(found.borrowing_forks, 'fork')} borrowed an answer from another run."
    if found.cut_off:
        yield f"{found.cut_off:,} more were cut off by a rate limit or the cap."
    for cause, forks in found.undecided.items():
        yield f"{forks} undecided: {cell(cause)}"
    if found.seal == "python" and found.forks:
        yield "The code had only the Python guard, which cannot stop unknown native code."


def _answers(found: "Explanation") -> Iterator[str]:
    """Long answers are shown from just before they part."""
    answers = [found.recorded_answer or "", found.successful_answer or ""]
    is_long = max(map(len, answers)) > _SHOWN
    start = max(len(commonprefix(answers)) - _BEFORE, 0) if is_long else 0  # noqa: RUF071
    yield from ("", f"The answer at step {found.step}")
    for label, answer in zip(("recorded", "successful"), answers, strict=True):
        text = (
            "…" * bool(start)
            + answer[start : start + _SHOWN]
            + "…" * bool(answer[start + _SHOWN :])
        )
        yield f"  {label:<10}  {cell(text) or '(none)'}"
    if found.successful_fork_id:
        yield f"  The whole fork: runreel show {found.successful_fork_id}"
