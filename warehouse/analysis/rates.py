"""Failure rates with their intervals, and the comparison of two versions."""

from collections.abc import Sequence

from runreel.errors import RunreelError
from runreel.sinks.rows import Row
from runreel.warehouse.analysis import reports
from runreel.warehouse.analysis.intervals import Rate, newcombe, wilson
from runreel.warehouse.reader import Warehouse, condition
from runreel.warehouse.sql.statements import literal

# These describe how a run went. Among the runs with one signature every version fails 100% of the
# time, so a comparison counts such failures against all of the version's runs.
_OUTCOMES = ("flag", "flags", "signature", "status", "error", "failed")
_SUGGESTED = 8


def failures(warehouse: Warehouse, by: Sequence[str], where: str | None) -> list[Row]:
    """The failure rate of each group, with its 95% interval as `low` and `high`."""
    rows = warehouse.rows(reports.failures(by, where))
    for row in rows:
        row["low"], row["high"] = wilson(Rate(row["failures"], row["runs"]))
    return rows


def compare(
    warehouse: Warehouse, by: Sequence[str], where: str | None, a: str, b: str
) -> list[Row]:
    """Version `b` against version `a` in each group, the surest worsening first."""
    if a == b:
        raise RunreelError(f"--compare needs two different versions, and got {a!r} twice")
    if "version" in map(str.lower, by):
        raise RunreelError("--compare already sets versions apart; leave version out of --by")
    both = f"version IN ({literal(a)}, {literal(b)}) AND {condition(where)}"
    scope = [name for name in by if name.lower() not in _OUTCOMES]
    totals = warehouse.rows(reports.failures([*scope, "version"], both))
    for version in (a, b):
        if not any(row["version"] == version for row in totals):
            raise RunreelError(_no_runs(warehouse, version, where))
    counted = totals
    if len(scope) < len(by):
        counted = warehouse.rows(reports.failures([*by, "version"], f"failed AND {both}"))
    traffic = {(_key(row, scope), row["version"]): row["runs"] for row in totals}
    failed = {(_key(row, by), row["version"]): row["failures"] for row in counted}

    def rate(row: Row, version: str) -> Rate:
        return Rate(
            failed.get((_key(row, by), version), 0), traffic.get((_key(row, scope), version), 0)
        )

    rows = [
        {name: row[name] for name in by}
        | _side("a", a, rate(row, a))
        | _side("b", b, rate(row, b))
        | _difference(rate(row, a), rate(row, b))
        for row in {_key(row, by): row for row in counted}.values()
    ]
    return sorted(rows, key=lambda row: (row["low"] is None, -(row["low"] or 0), _key(row, by)))


def _key(row: Row, names: Sequence[str]) -> str:
    return repr([row[name] for name in names])  # a group may be a list or a map


def _side(side: str, version: str, rate: Rate) -> Row:
    return {
        f"version_{side}": version,
        f"runs_{side}": rate.runs,
        f"failures_{side}": rate.failures,
        f"failure_rate_{side}": rate.value if rate.runs else None,
    }


def _difference(a: Rate, b: Rate) -> Row:
    if not (a.runs and b.runs):
        return dict.fromkeys(("difference", "low", "high", "change"))
    low, high = newcombe(a, b)
    change = "worse" if low > 0 else "better" if high < 0 else "within chance"
    return {"difference": b.value - a.value, "low": low, "high": high, "change": change}


def _no_runs(warehouse: Warehouse, version: str, where: str | None) -> str:
    newest = warehouse.rows(f"""
        SELECT version FROM runs
        WHERE version IS NOT NULL AND forked_from IS NULL AND {condition(where)}
        GROUP BY version ORDER BY max(started_at) DESC, version LIMIT {_SUGGESTED}
    """)
    names = ", ".join(repr(row["version"]) for row in newest)
    hint = f"the newest that have some are {names}" if names else "no run has a version"
    return f"version {version!r} has no runs{' that meet --where' if where else ''}; {hint}"
