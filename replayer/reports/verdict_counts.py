"""Counts a cohort's verdicts by cause, in memory that does not grow with the cohort. Pure."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runreel.replayer.reports.remarks import caveats_of
from runreel.replayer.results import passes

SKIP = 125
"""The exit status by which `git bisect run` skips a commit."""
_MAX_GROUPS = 1000


@dataclass
class Group:
    """The runs that share a verdict and a cause, with the row of the first as a sample."""

    verdict: str
    cause: str | None
    sample: Mapping[str, Any]
    runs: int = 0


class VerdictCounts:
    """Counts a cohort's verdicts, causes, caveats and cost, and says whether all passed."""

    def __init__(self, strict: bool = False) -> None:
        self._strict = strict
        self.verdicts: Counter[str] = Counter()
        self.passed = True
        self.cost_usd: float | None = None
        self.unpriced_forks = 0
        """How many forks are missing from `cost_usd`."""
        self._groups: dict[tuple[str, str | None], Group] = {}
        self._for_bisect: set[str] = set()
        self._caveats: Counter[str] = Counter()

    def add(self, row: Mapping[str, Any]) -> None:
        """Count a verdict's row. Past a thousand groups, new causes count as "other causes"."""
        verdict, cause = row["verdict"], row["cause"]
        self.verdicts[verdict] += 1
        self.passed = self.passed and passes(verdict, row["failed"], self._strict)
        self._for_bisect.add(_for_bisect(row, self._strict))
        self._caveats.update(caveats_of(row))
        if row["cost_usd"] is not None:
            self.cost_usd = (self.cost_usd or 0) + row["cost_usd"]
        elif row["fork_run_id"]:
            self.unpriced_forks += 1
        if (verdict, cause) not in self._groups and len(self._groups) >= _MAX_GROUPS:
            cause = "other causes"
        self._groups.setdefault((verdict, cause), Group(verdict, cause, row)).runs += 1

    def caveats(self) -> list[str]:
        """Give a sentence for each thing that the counts of verdicts do not show."""
        return [
            f"{runs:,} run{'s' * (runs != 1)} {caveat}" for caveat, runs in self._caveats.items()
        ]

    def groups(self) -> list[Group]:
        """List the groups, those that did not pass first, and the largest first among them."""

        def rank(group: Group) -> tuple[bool, int, str]:
            passed = passes(group.verdict, group.sample["failed"], self._strict)
            return passed, -group.runs, group.cause or ""

        return sorted(self._groups.values(), key=rank)

    def bisect_status(self) -> int:
        """Give the exit status for `git bisect run`: 0 for good, 1 for bad, or else SKIP."""
        if "bad" in self._for_bisect:
            return 1
        return 0 if self._for_bisect - {"ignored"} == {"good"} else SKIP


def _for_bisect(row: Mapping[str, Any], strict: bool) -> str:
    """Class a verdict as good, bad, unknown or ignored.

    Any change to a good run is bad. A failed run that takes another path shows nothing.
    """
    if row["verdict"] == "unreplayable":
        return "unknown" if strict else "ignored"
    if passes(row["verdict"], row["failed"], strict):
        return "good"
    return "bad" if row["failed"] or not row["was_failed"] else "unknown"
