"""Decides a proof from its trials. Pure."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Literal

from runreel.replayer.proofs import planning
from runreel.replayer.proofs.proof import Comparison, Gap, Proof, ProofVerdict, Regression
from runreel.replayer.proofs.statistics import RISK, chance_of_no_fewer, paired_interval
from runreel.replayer.proofs.trials import EXACT, LAST, Design, Pair, Tally, Task, Trial

_Counting = Callable[[Pair], tuple[int, int]]
"""Gives a pair's old and new failures, with the undecided trials counted one way or the other."""
_Evidence = Literal["exact", "alone", "together", "undecided"]


def decide(design: Design, trials: Sequence[Trial]) -> Proof:
    """Give the verdict and the figures, of a whole proof or of the part that has been made.

    The new version passes only if it would with every undecided trial counted against it. It is
    called worse only if it would be with every one counted for it.
    """
    tally = Tally(design, trials)
    is_whole = not planning.next_tasks(tally)
    cohort, good = _pairs(tally, design.cohort), _pairs(tally, design.good)
    regressions = _regressions(tally, good, is_whole)
    compared = _compare(list(cohort.values())), _compare(list(good.values()))

    verdict: ProofVerdict = "unproven"
    if compared[1].high < 0 or any(each.evidence != "undecided" for each in regressions):
        verdict = "regressed"
    elif not is_whole:
        verdict = "incomplete"
    elif compared[0].high < 0:
        verdict = "worse"
    elif _interval(cohort.values(), Pair.at_best)[0] > 0:
        may_regress = regressions or _interval(good.values(), Pair.at_worst)[1] < 0
        verdict = "undecided" if may_regress or compared[0].low <= 0 else "better"

    forks = [t for t in trials if t.round != EXACT and t.outcome != "cut off"]
    settled = [r for r in cohort | good if tally.has(Task(r)) and not tally.fork_step(r)]
    counted = [*forks, *(t for run_id in settled for t in tally.of(run_id, EXACT))]
    unsure = [t for t in counted if t.outcome in ("undecided", "diverged")]
    reasons = filter(None, map(tally.left_out, design.run_ids))
    charged = sum(trial.charged_usd for trial in trials)
    return Proof(
        verdict,
        *compared,
        regressions,
        undecided=_gaps((t.version, t.reason or t.outcome) for t in unsure),
        left_out=_gaps((None, reason) for reason in reasons),
        settled=len(set(settled) - {t.run_id for t in unsure}),
        forks=len(forks),
        borrowing_forks=sum(bool(trial.borrowed) for trial in forks),
        cut_off=sum(t.outcome == "cut off" and t.round != EXACT for t in trials),
        cost_usd=None if any(trial.cost_usd is None for trial in trials) else charged,
        charged_usd=charged,
    )


def _pairs(tally: Tally, run_ids: Iterable[str]) -> dict[str, Pair]:
    kept = (run_id for run_id in run_ids if not tally.left_out(run_id))
    return {run_id: tally.pair(run_id, tally.first_round(run_id)) for run_id in kept}


def _compare(pairs: Sequence[Pair]) -> Comparison:
    low, high = _interval(pairs, Pair.at_worst)[0], _interval(pairs, Pair.at_best)[1]
    rates = [(pair.old.rate, pair.new.rate) for pair in pairs]
    known = [(old, new) for old, new in rates if old is not None and new is not None]
    if not known:
        return Comparison(len(pairs), None, None, None, low, high)
    old_rate, new_rate = map(fmean, zip(*known, strict=True))
    return Comparison(len(pairs), old_rate, new_rate, old_rate - new_rate, low, high)


def _interval(pairs: Iterable[Pair], counting: _Counting) -> tuple[float, float]:
    return paired_interval([(counting(pair)[0] - counting(pair)[1]) / pair.size for pair in pairs])


def _regressions(tally: Tally, good: Mapping[str, Pair], is_whole: bool) -> tuple[Regression, ...]:
    """Of a proof that is not whole, only those that exact replay has shown."""
    exact = {run_id: pair for run_id, pair in good.items() if not tally.fork_step(run_id)}
    last = {r: tally.pair(r, LAST) for r in planning.runs_in(tally, LAST)} if is_whole else {}
    shown = _worse(exact, last, Pair.at_best)
    possible = _worse(exact, last, Pair.at_worst) if is_whole else {}
    found = []
    for run_id in shown | possible:
        old, new = pair = (last if run_id in last else exact)[run_id]
        undecided = old.undecided + new.undecided
        evidence = shown.get(run_id, "undecided")
        found.append(Regression(run_id, evidence, old.failed, new.failed, undecided, pair.size))
    return tuple(found)


def _worse(
    exact: Mapping[str, Pair], last: Mapping[str, Pair], counting: _Counting
) -> dict[str, _Evidence]:
    """Find the runs that are worse. Those of the last round share one risk, to judge each alone."""
    found: dict[str, _Evidence] = {r: "exact" for r, p in exact.items() if counting(p) == (0, 1)}
    counts = {run_id: (*counting(pair), pair.size) for run_id, pair in last.items()}
    alone = [r for r, each in counts.items() if chance_of_no_fewer([each]) <= RISK / len(counts)]
    found |= dict.fromkeys(alone, "alone")
    others = {run_id: each for run_id, each in counts.items() if run_id not in alone}
    if chance_of_no_fewer(others.values()) <= RISK:
        found |= {run_id: "together" for run_id, (old, new, _) in others.items() if new > old}
    return found


def _gaps(reasons: Iterable[tuple[str | None, str]]) -> tuple[Gap, ...]:
    return tuple(Gap(*key, count) for key, count in Counter(reasons).most_common())
