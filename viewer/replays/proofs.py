"""What the replays page shows of proofs: the latest ones, and one with all that it rests on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from runreel.errors import RunreelError
from runreel.replayer.proofs import deciding, report, stored_proofs
from runreel.replayer.proofs.proof import Gap, Proof
from runreel.replayer.proofs.trials import EXACT, Design, Trial
from runreel.sinks.rows import Row
from runreel.viewer.drawing import clipped
from runreel.viewer.filters import equals
from runreel.warehouse.reader import Warehouse

_PROOFS, _RUNS, _REASONS, _REASON = 20, 100, 10, 300
_ASKED = ("proved_at", "agent", "baseline", "checked_by", "times")
_UNENDED = (
    "It is still running, or was killed. These are the figures so far. If it is not running, the "
    "same command with --resume goes on."
)


def latest(warehouse: Warehouse) -> list[Row]:
    """The newest proofs, each as it last stood."""
    return warehouse.rows(f"""
        SELECT proof_id, proved_at, verdict, agent, baseline, runs, old_rate, new_rate FROM proofs
        QUALIFY row_number() OVER (PARTITION BY proof_id ORDER BY proved_at DESC) = 1
        ORDER BY proved_at DESC LIMIT {_PROOFS}
    """)


def one(warehouse: Warehouse, proof_id: str) -> Row:
    """A proof's verdict, figures, caveats and runs. Raises RunreelError if no proof has the id."""
    own = equals("proof_id", proof_id)
    found = warehouse.rows(f"""
        SELECT *, stored_at < (SELECT max(stored_at) FROM proof_trials WHERE {own}) AS is_behind
        FROM proofs WHERE {own} ORDER BY proved_at DESC LIMIT 1
    """)
    if not found:
        raise RunreelError(f"no proof has the id {proof_id!r}")
    row, trials = found[0], stored_proofs.trials_of(warehouse, proof_id)
    design, proof = stored_proofs.design_of(row), stored_proofs.from_row(row, trials)
    if row["is_behind"]:  # the row is from its start, and would say that nothing was spent
        so_far = deciding.decide(design, trials)
        proof = replace(so_far, proof_id=proof_id, verdict=proof.verdict, caveats=proof.caveats)
    return {
        **asdict(proof),
        **{name: row[name] for name in _ASKED},
        "condition": clipped(row["cohort"], 2000),
        "meaning": report.MEANINGS[proof.verdict],
        "warnings": [*[_UNENDED] * bool(row["is_behind"]), *_warnings(proof)],
        "regressions": [
            asdict(each) | {"meaning": report.EVIDENCE[each.evidence]} for each in proof.regressions
        ],
        "undecided": _gaps(proof.undecided),
        "left_out": _gaps(proof.left_out),
        "stored_forks": sum(bool(t.fork_run_id) and t.outcome != "cut off" for t in trials),
        "wheres": _wheres(own),
        "tried": _tried(design, proof, trials),
        "tried_count": len(design.run_ids),
    }


def _warnings(proof: Proof) -> Iterator[str]:
    if proof.verdict == "incomplete" and not proof.stopped:
        yield "Not every trial has been made, so the figures show nothing yet."
    yield from report.warnings(proof)
    if proof.borrowing_forks:
        yield (
            f"In {proof.borrowing_forks:,} of the forks a tool's answer was assumed: it was "
            "borrowed from an equal call in another run."
        )
    if proof.cut_off:
        yield f"Forks cut off by a rate limit, the cap or an interruption: {proof.cut_off:,}."


def _gaps(gaps: Sequence[Gap]) -> list[Row]:
    """The commonest reasons, and the rest as one."""
    shown = [*gaps[:_REASONS]]
    if rest := sum(gap.count for gap in gaps[_REASONS:]):
        shown.append(Gap(None, "other reasons", rest))
    return [asdict(gap) | {"reason": clipped(gap.reason, _REASON)} for gap in shown]


def _wheres(own: str) -> Row:
    """A list's condition for each count on the page. They need `forks=1`."""
    trials = f"FROM proof_trials WHERE {own} AND outcome"
    kept = f"run_id NOT IN (SELECT run_id {trials} = 'left out')"
    return {
        "cohort": f"run_id IN (SELECT unnest(run_ids) FROM proofs WHERE {own}) AND {kept}",
        "good": f"run_id IN (SELECT unnest(good_run_ids) FROM proofs WHERE {own}) AND {kept}",
        "forks": f"run_id IN (SELECT fork_run_id {trials} != 'cut off')",
        "left_out": f"run_id IN (SELECT run_id {trials} = 'left out')",
    }


def _tried(design: Design, proof: Proof, trials: Sequence[Trial]) -> list[Row]:
    """Each run with the trials that count: its forks, or else its replays. Regressions first."""
    by_run = defaultdict[str, list[Trial]](list)
    for trial in sorted(trials, key=lambda each: (each.round, each.number)):
        by_run[trial.run_id] += [trial] * (trial.outcome != "cut off")
    worse, cohort = [each.run_id for each in proof.regressions], set(design.cohort)
    found = []
    for run_id in [*dict.fromkeys([*worse, *design.run_ids])][:_RUNS]:
        counted = [each for each in by_run[run_id] if each.round != EXACT] or by_run[run_id]
        shown = [
            {name: getattr(each, name) for name in ("version", "round", "outcome", "fork_run_id")}
            | {"reason": clipped(each.reason, _REASON)}
            for each in counted
        ]
        found.append({"run_id": run_id, "in_cohort": run_id in cohort, "trials": shown})
    return found
