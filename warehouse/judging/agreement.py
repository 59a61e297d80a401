"""Measures how far a judge agrees with persons' labels. Pure."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from runreel.warehouse.analysis.intervals import Rate, wilson
from runreel.warehouse.judging.judges import Answer


@dataclass(frozen=True)
class Agreement:
    """A judge beside persons, on the runs that both have labelled true or false.

    Attributes:
        runs: How many such runs there are.
        agreed: On how many of them the two say the same.
        low: The lower end of a 95% interval for the share that agree.
        high: Its upper end.
        kappa: Cohen's kappa, which is 0 for the agreement of chance and 1 for all. None if both
            always gave one and the same answer, which shows nothing.
        wrong_yes: Runs where the judge said yes and a person no.
        wrong_no: Runs where the judge said no and a person yes.
    """

    runs: int
    agreed: int
    low: float
    high: float
    kappa: float | None
    wrong_yes: int
    wrong_no: int


def agreement(answers: Iterable[Answer]) -> Agreement | None:
    """Compare the answers with their runs' labels. None if no answered run has one."""
    pairs = Counter((each.answer, each.person) for each in answers)
    yes, no = pairs[True, True], pairs[False, False]
    wrong_yes, wrong_no = pairs[True, False], pairs[False, True]
    if not (runs := yes + no + wrong_yes + wrong_no):
        return None
    by_chance = (yes + wrong_yes) * (yes + wrong_no) + (no + wrong_no) * (no + wrong_yes)
    room = runs * runs - by_chance
    kappa = ((yes + no) * runs - by_chance) / room if room else None
    low, high = wilson(Rate(yes + no, runs))
    return Agreement(runs, yes + no, low, high, kappa, wrong_yes, wrong_no)
