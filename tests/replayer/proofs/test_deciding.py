"""The real planning and deciding code, against a seeded stand-in for the agent and its model."""

import math
import random
from dataclasses import replace

import pytest
from scipy import stats

from runreel.replayer.proofs import report
from runreel.replayer.proofs.deciding import decide
from runreel.replayer.proofs.planning import next_tasks
from runreel.replayer.proofs.proof import Gap
from runreel.replayer.proofs.statistics import chance_of_no_fewer, paired_interval
from runreel.replayer.proofs.trials import EXACT, GOOD_RUNS, Design, Tally, Trial

FAILED = [f"failed-{n}" for n in range(30)]
GOOD = [f"good-{n}" for n in range(GOOD_RUNS)]
BROKEN = GOOD[::5]
DESIGN = Design(FAILED, GOOD)


def conduct(outcome, design=DESIGN):
    """A proof of a prompt's edit. `outcome(run_id, version)` is that of one fork."""
    trials = []
    while tasks := next_tasks(Tally(design, trials)):
        for task in tasks:
            if task.round == EXACT:
                trials.append(Trial(task.run_id, EXACT, "old", 1, "failed"))
                trials.append(Trial(task.run_id, EXACT, "new", 1, "diverged", from_step=1))
            else:
                trials.append(Trial(*task[:4], outcome(task.run_id, task.version)))
    return decide(design, trials), trials


def world(seed, new_rate, broken_rate=None, are_related=False):
    """The old version fails 30% of its forks. If they are related, each run has its own rate."""
    draw = random.Random(seed)
    own = {run: draw.betavariate(0.6, 1.4) if are_related else 0.3 for run in FAILED + GOOD}

    def outcome(run_id, version):
        rate = own[run_id] * (new_rate / 0.3 if version == "new" else 1)
        if broken_rate and version == "new" and run_id in BROKEN:
            rate = broken_rate
        return "failed" if draw.random() < rate else "good"

    return outcome


@pytest.mark.parametrize("are_related", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("new_rate", "broken_rate", "least", "most"),
    [
        pytest.param(0.3, None, 0, 10, id="no effect"),
        pytest.param(0.05, None, 160, 200, id="from 30% to 5%"),
        pytest.param(0.05, 1.0, 0, 20, id="breaks a fifth"),
        pytest.param(0.05, 0.8, 0, 20, id="mostly breaks a fifth", marks=pytest.mark.long),
    ],
)
def test_how_many_of_200_proofs_pass(new_rate, broken_rate, least, most, are_related, full):
    """Without --full it makes a twentieth of them."""
    part = 1 if full else 20
    seeds = range(200 // part)
    proofs = [conduct(world(seed, new_rate, broken_rate, are_related))[0] for seed in seeds]
    passed = sum(proof.passed for proof in proofs)
    regressed = sum(proof.verdict == "regressed" for proof in proofs)
    forks = sum(proof.forks for proof in proofs) / len(proofs)
    print(f"{passed} passed and {regressed} regressed, with {forks:.0f} forks each")
    assert least // part <= passed <= math.ceil(most / part)
    assert broken_rate or regressed <= math.ceil(10 / part)


def perfect(run_id, version):
    return "failed" if version == "old" and run_id in FAILED else "good"


def test_many_forks_of_few_runs_prove_nothing():
    assert conduct(perfect, Design(FAILED[:4], [], times=50))[0].verdict == "unproven"
    assert conduct(perfect, Design(FAILED[:5], [], times=1))[0].verdict == "better"


def test_a_version_that_fails_more_is_worse():
    proof, _ = conduct(lambda run_id, v: perfect(run_id, "old" if v == "new" else "new"))
    assert (proof.verdict, proof.cohort.gain, proof.regressions) == ("worse", -1, ())


@pytest.mark.parametrize("hidden", [("new", "failed"), ("old", "good")])
def test_an_edit_with_no_effect_does_not_pass_by_leaving_forks_undecided(hidden):
    def hiding(outcome):
        return lambda run, v: "undecided" if (v, found := outcome(run, v)) == hidden else found

    proofs = [conduct(hiding(world(seed, 0.3)), Design(FAILED, []))[0] for seed in range(40)]
    assert all(proof.cohort.gain > 0 for proof in proofs)
    assert sum(proof.passed for proof in proofs) <= 2


@pytest.mark.parametrize("versions", [("new",), ("old", "new")])
def test_a_good_run_that_stays_undecided_keeps_a_fix_from_passing_and_is_not_blamed(versions):
    proof, _ = conduct(
        lambda r, v: "undecided" if r == GOOD[0] and v in versions else perfect(r, v)
    )
    assert (proof.verdict, proof.cohort.low > 0) == ("undecided", True)
    assert [(each.run_id, each.evidence) for each in proof.regressions] == [(GOOD[0], "undecided")]


def test_good_runs_that_are_each_a_little_worse_regress_together():
    draw = random.Random(0)

    def outcome(run_id, version):
        is_hit = version == "new" and run_id in GOOD and draw.random() < 0.25
        return "failed" if is_hit else perfect(run_id, version)

    proof, _ = conduct(outcome)
    assert (proof.verdict, proof.good.high < 0) == ("regressed", True)
    assert "together" in {each.evidence for each in proof.regressions}


def test_no_part_of_a_proof_passes_and_each_goes_on_with_what_is_missing():
    proof, trials = conduct(world(1, 0.05))
    assert proof.passed and trials[-1].round > 1
    for count in (0, 1, 160, 340, 640, len(trials) - 1):
        assert decide(DESIGN, trials[:count]).verdict == "incomplete"
        assert next_tasks(Tally(DESIGN, trials[:count]))[0][:2] == (
            trials[count].run_id,
            trials[count].round,
        )


def test_the_test_is_fishers_and_the_interval_nears_students():
    for old, new in ((0, 10), (3, 9), (5, 5), (7, 2), (0, 0), (10, 10)):
        fishers = stats.fisher_exact([[new, 10 - new], [old, 10 - old]], "greater").pvalue
        assert chance_of_no_fewer([(old, new, 10)]) == pytest.approx(fishers)
    assert chance_of_no_fewer([(0, 1, 1)] * 5) == pytest.approx(1 / 32)
    differences = [1, 1 / 3, 0, 0, -2 / 3] * 400
    students = stats.ttest_1samp(differences, 0).confidence_interval()
    assert paired_interval(differences) == pytest.approx(students, abs=0.001)


def test_recorded_text_stays_text_in_a_comment():
    hostile = "`` @all\n\n# <img src=x> `"
    proof = replace(conduct(perfect)[0], undecided=(Gap("new", hostile, 2),))
    line = "- 2 of the new version: ``` `` @all # <img src=x> ` ```"
    assert line in report.as_markdown(proof).splitlines()
