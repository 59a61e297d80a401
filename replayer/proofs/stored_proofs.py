"""Keeps proofs in the tables `proofs` and `proof_trials`, and finds one to resume."""

import datetime as dt
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace

from runreel.errors import RunreelError
from runreel.producers import ids
from runreel.replayer.cohorts.stored_cohorts import Cohort
from runreel.replayer.proofs import deciding
from runreel.replayer.proofs.proof import Comparison, Proof, Regression
from runreel.replayer.proofs.trials import Design, Trial
from runreel.sinks.rows import Row
from runreel.stream.trajectories.readings import shortened
from runreel.warehouse.packed import Packed
from runreel.warehouse.reader import Warehouse

_SECONDS_A_COMMIT = 5.0


@dataclass(frozen=True)
class Claim:
    """What a proof is about, as its columns say. Only a proof of an equal claim is resumed."""

    cohort: str
    agent: str | None
    baseline: str
    checked_by: str | None
    times: int
    live_tools: list[str]
    allowed: list[str]
    max_calls: int | None


class StoredProof:
    """One proof's runs and trials. `add` and `fetch` may be called from any thread."""

    def __init__(self, warehouse: Warehouse, claim: Claim, design: Design, proof_id: str) -> None:
        self._warehouse, self._claim, self.design, self.id = warehouse, claim, design, proof_id
        self._lock = threading.Lock()
        self.runs = {run.run_id: run for run in warehouse.packed(design.run_ids)}
        self.trials = trials_of(warehouse, proof_id)
        self._stored, self._due = len(self.trials), time.monotonic() + _SECONDS_A_COMMIT

    @classmethod
    def begin(cls, warehouse: Warehouse, claim: Claim, cohort: Cohort) -> "StoredProof":
        """Choose the runs of a new proof. Raises RunreelError if none meets the condition."""
        chosen = Cohort(cohort.where, limit=cohort.limit).ids(warehouse)
        if not chosen:
            raise RunreelError("no run meets the condition, so there is nothing to prove")
        sql = "SELECT run_id FROM runs WHERE run_id IN (SELECT unnest(?)) AND NOT failed ORDER BY 1"
        good = [row["run_id"] for row in warehouse.rows(sql, [cohort.ids(warehouse)])]
        return cls(warehouse, claim, Design(chosen, good, claim.times), ids.new_run_id())

    @classmethod
    def resume(cls, warehouse: Warehouse, claim: Claim, part: str) -> "StoredProof":
        """Read the latest proof of this claim whose id contains `part`, with its own runs.

        Raises RunreelError if there is none.
        """
        sql = "FROM proofs WHERE cohort = ? AND contains(proof_id, ?) ORDER BY proved_at DESC"
        for row in warehouse.rows(sql, [claim.cohort, part]):
            if asdict(claim).items() <= row.items():
                return cls(warehouse, claim, design_of(row), row["proof_id"])
        raise RunreelError(
            "there is no earlier proof with these runs, versions and options to resume"
        )

    def fetch(self, run_id: str) -> Packed:
        """Give one of the proof's runs, or read another, such as a nested agent's."""
        if run_id in self.runs:
            return self.runs[run_id]
        with self._lock:
            return self._warehouse.fetch(run_id)

    def add(self, trial: Trial) -> None:
        """Keep a trial, which is durable only after the next `store_trials`."""
        self.trials.append(trial)

    def store_trials(self, when_due: bool = False) -> None:
        """Commit the trials that are new, or with `when_due` do so only every few seconds."""
        if when_due and time.monotonic() < self._due:
            return
        # Counted first: after Ctrl-C in mid-commit a trial may be missing, but is never doubled.
        new = self.trials[self._stored :]
        self._stored += len(new)
        rows = [asdict(t) | {"proof_id": self.id, "reason": shortened(t.reason)} for t in new]
        self._append("proof_trials", rows)
        self._due = time.monotonic() + _SECONDS_A_COMMIT

    def store_verdict(self, proof: Proof) -> None:
        """Commit the proof as it now stands. Its latest row is the one that holds."""
        own = {
            "run_id": self.id,
            "proved_at": dt.datetime.now(dt.UTC),
            "run_ids": list(self.design.cohort),
            "good_run_ids": list(self.design.good),
        }
        self._append("proofs", [as_row(proof) | asdict(self._claim) | own])

    def _append(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            with self._lock, self._warehouse.lake.explained():
                self._warehouse.writer.append(table, list(rows))


def trials_of(warehouse: Warehouse, proof_id: str) -> list[Trial]:
    """Read a proof's stored trials, the earliest first."""
    columns = ", ".join(f'"{each.name}"' for each in fields(Trial))
    sql = f"SELECT {columns} FROM proof_trials WHERE proof_id = ? ORDER BY stored_at"
    return [Trial(**row) for row in warehouse.rows(sql, [proof_id])]


def design_of(row: Row) -> Design:
    """Give the runs of the proof in a row of `proofs`."""
    return Design(row["run_ids"], row["good_run_ids"], row["times"])


def from_row(row: Row, trials: Sequence[Trial]) -> Proof:
    """Rebuild a stored proof. The row's figures hold, and its trials give the reasons for gaps."""
    compared = (
        Comparison(**{each.name: row[prefix + each.name] for each in fields(Comparison)})
        for prefix in ("", "good_")
    )
    counts = ("settled", "forks", "borrowing_forks", "cut_off", "cost_usd", "charged_usd")
    return replace(
        deciding.decide(design_of(row), trials),
        cohort=next(compared),
        good=next(compared),
        regressions=tuple(Regression(**each) for each in row["regressions"]),
        stopped=row.get("stopped"),
        caveats=tuple(row.get("caveats") or ()),
        **{name: row[name] for name in ("proof_id", "verdict", *counts)},
    )


def as_row(proof: Proof) -> Row:
    """Flatten a proof into columns of the `proofs` table, which holds no recorded text."""
    return {
        "proof_id": proof.proof_id,
        "verdict": proof.verdict,
        **asdict(proof.cohort),
        **{f"good_{name}": value for name, value in asdict(proof.good).items()},
        "regressions": [asdict(each) for each in proof.regressions],
        "undecided": sum(gap.count for gap in proof.undecided),
        "left_out": sum(gap.count for gap in proof.left_out),
        "settled": proof.settled,
        "forks": proof.forks,
        "borrowing_forks": proof.borrowing_forks,
        "cut_off": proof.cut_off,
        "cost_usd": proof.cost_usd,
        "charged_usd": proof.charged_usd,
        "stopped": proof.stopped,
        "caveats": list(proof.caveats),
    }
