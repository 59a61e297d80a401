"""The search against seeded outcomes. It is the real code, with the forks alone made up."""

import random
from collections import Counter

import pytest

from runreel.replayer.causes.inquiry import ForkOutcome, Inquiry
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.stream import derive
from tests.kit.runs import ended, reply, started


def run_of(steps):
    return derive.trajectory("r", [started(), *map(reply, range(1, steps + 1)), ended(steps)])


RUNS = {steps: run_of(steps) for steps in range(1, 41)}


def explain(rates, seed, stops=lambda step, succeeded: False, run=None, **options):
    """`rates` has the chance that a fork from each step succeeds."""
    chance = random.Random(seed)
    inquiry = Inquiry(run or RUNS[len(rates)], ForkPlan(), **options)
    while steps := inquiry.next_steps():
        for step in steps:
            succeeded = chance.random() < rates[step - 1]
            is_stopped = stops(step, succeeded)
            inquiry.add(ForkOutcome(step, None if is_stopped else succeeded))
    return inquiry.explanation()


def one_fault(before, after):
    def plant(steps, chance):
        fault = chance.randint(1, steps)
        return [before] * fault + [after] * (steps - fault), {fault}

    return plant


def two_faults(steps, chance):
    first, second = sorted(chance.sample(range(1, steps), 2))
    return [0.9] * first + [0.5] * (second - first) + [0.05] * (steps - second), {first, second}


def hard_start(steps, chance):
    """Forks do well only from the few steps between a hard part and the fault."""
    fault, stretch = chance.randint(1, steps), chance.randint(3, 10)
    return [0.7 if fault - stretch < n <= fault else 0.05 for n in range(1, steps + 1)], {fault}


def no_fault(rate):
    return lambda steps, chance: ([rate(n / steps) for n in range(steps)], set())


# The least share that must be right, and the most that may name a wrong step.
SCENES = {
    "70% to 10%": (one_fault(0.7, 0.1), 0.85, 0.03),
    "30% to 10%": (one_fault(0.3, 0.1), 0, 0.05),
    "90% to 0%": (one_fault(0.9, 0), 0.97, 0.01),
    "50% to 5%": (one_fault(0.5, 0.05), 0.5, 0.05),
    "two faults, 90% to 50% to 5%": (two_faults, 0.5, 0.06),
    "a hard start": (hard_start, 0.85, 0.03),
    "always 10%": (no_fault(lambda _: 0.1), 0, 0.06),
    "a steady fall from 90%": (no_fault(lambda done: 0.9 * (1 - done)), 0, 0.15),
}


def trials(scene, runs):
    chance, counts, forks = random.Random(scene), Counter(), []
    for seed in range(runs):
        rates, faults = SCENES[scene][0](chance.randint(10, 40), chance)
        found = explain(rates, f"{scene} {seed}")
        named = "right" if found.step in faults else "wrong"
        counts[found.finding if found.step is None else named] += 1 / runs
        forks.append(found.forks)
    shares = ", ".join(f"{name} {share:.1%}" for name, share in sorted(counts.items()))
    print(f"\n{scene}, {runs} runs: {shares}; {sum(forks) / runs:.0f} forks a run")
    return counts, max(forks)


@pytest.mark.parametrize(
    "scene", [*[*SCENES][:2], *(pytest.param(s, marks=pytest.mark.long) for s in [*SCENES][2:])]
)
def test_the_step_at_fault_is_named_and_a_wrong_one_seldom(scene, full):
    counts, most_forks = trials(scene, 1000 if full else 200)
    _, least_right, most_wrong = SCENES[scene]
    assert counts["right"] >= least_right and counts["wrong"] <= most_wrong and most_forks <= 60
    if scene == "30% to 10%":
        assert counts["unsure"] >= 0.85 and counts["wrong"] + counts["code or world"] <= most_wrong


@pytest.mark.parametrize("steps", [1, 2, 3, 40])
def test_a_certain_fault_is_found_wherever_it_lies(steps):
    for fault in range(1, steps + 1):
        found = explain([1] * fault + [0] * (steps - fault), 0)
        assert (found.step, found.finding, found.stopped_by) == (fault, "model", None)


def test_a_long_run_is_forked_from_few_of_its_steps():
    found = explain([0.9] * 700 + [0] * 300, 0, run=run_of(1000))
    assert (found.step, len(found.tried) <= 30) == (700, True)


@pytest.mark.parametrize("steps", [1, 40])
def test_when_no_fork_succeeds_the_search_ends_early_and_has_tried_the_start(steps):
    found = explain([0] * steps, 0)
    assert (found.step, found.finding, found.forks < 36) == (None, "code or world", True)
    assert (found.tried[0].step, found.tried[0].failed >= 12) == (1, True)


def test_forks_that_stop_are_not_taken_for_failures():
    found = explain([0.5] * 5 + [0] * 5, 0, stops=lambda step, succeeded: succeeded)
    assert (found.step, found.finding) == (None, "unsure")
    # The good forks from steps 4 to 8 ask for something new, so step 3 seems the last good one.
    rates, stops = [0.7] * 8 + [0] * 2, lambda step, succeeded: succeeded and step > 3
    assert sum(explain(rates, seed, stops).step == 3 for seed in range(40)) <= 2


def test_the_search_gives_up_when_no_fork_gets_to_its_end():
    found = explain([0.5] * 10, 0, stops=lambda step, succeeded: True)
    assert (found.finding, found.stopped_by, found.forks) == ("unsure", "undecided", 12)
    assert {each.success_rate for each in found.tried} == {None}


def test_too_few_forks_are_said_to_be_so_and_more_settle_a_weak_effect():
    rates = [0.35] * 6 + [0] * 14
    few = explain(rates, 0, max_forks=7)
    assert (few.step, few.stopped_by, few.forks) == (None, "max_forks", 7)
    assert "the budget did not suffice (--max-forks 7)" in few.reason
    assert sum(explain(rates, seed, max_forks=400).step == 6 for seed in range(20)) >= 18


def test_forks_that_stop_by_chance_do_not_hide_a_clear_fault():
    chance = random.Random(0)
    rates, stops = [0.9] * 6 + [0] * 6, lambda step, succeeded: chance.random() < 0.15
    assert sum(explain(rates, seed, stops).step == 6 for seed in range(20)) >= 18
