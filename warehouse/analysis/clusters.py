"""Clusters: the failed runs of one service that share a signature."""

import re
from typing import get_args

from runreel.errors import RunreelError
from runreel.sinks.rows import Row
from runreel.warehouse import reader
from runreel.warehouse.analysis import marks, survey
from runreel.warehouse.analysis.lives import State
from runreel.warehouse.analysis.survey import CLUSTER_ID, DIGITS
from runreel.warehouse.analysis.trends import Trend

IN_VIEW = 6
"""The largest cluster is always among this many first ones."""
_LISTED_TIMES = 500
_STATES = get_args(State)
_URGENCY = (*get_args(Trend), None)


def condition(cluster_id: str) -> str:
    """A SQL condition on `runs` that selects the cluster. Raises RunreelError if it is no id."""
    if not re.fullmatch(f"[0-9a-fA-F]{{{DIGITS}}}", cluster_id):
        raise RunreelError(
            f"{cluster_id!r} is not a cluster id, which is {DIGITS} hex digits; "
            "`runreel clusters` lists them"
        )
    return f"(failed AND forked_from IS NULL AND {CLUSTER_ID} = '{cluster_id.lower()}')"


def find(warehouse: reader.Warehouse, where: str | None = None) -> list[Row]:
    """A row for each cluster: by state, then the most urgent trend first, then the largest.

    The largest that is not ignored is never later than sixth. `where` chooses the runs that are
    counted. A trend, a state and `new_in` are judged without it.
    """
    (found,) = survey.read(warehouse, marks.read(warehouse.lake), [where])
    return with_samples(warehouse, ranked(found), where)


def one(warehouse: reader.Warehouse, cluster_id: str) -> Row:
    """The row that `find` has for this cluster. Raises RunreelError if there is none."""
    for row in find(warehouse, condition(cluster_id)):
        return row
    raise _unknown(cluster_id)


def mark(
    warehouse: reader.Warehouse,
    cluster_id: str,
    *,
    name: str | None = None,
    state: str | None = None,
    fixed_in: str | None = None,
) -> None:
    """Name a cause, give it a state, or both, for everyone who uses the warehouse.

    It blocks until that is stored. Raises RunreelError for an unknown cluster or a bad mark.

    Args:
        warehouse: From `open_warehouse`.
        cluster_id: As `find` gives it.
        name: One line. An empty one takes the name away, and None leaves it.
        state: `open`, `fixed` or `ignored`. None leaves it, unless `fixed_in` is given.
        fixed_in: The version that fixes the cause. It need not have run yet.
    """
    chosen = condition(cluster_id)
    state = "fixed" if state is None and fixed_in is not None else state
    marks.check(name, state, fixed_in)
    if not warehouse.rows(f"SELECT 1 FROM runs WHERE {chosen} LIMIT 1"):
        raise _unknown(cluster_id)
    marks.add(warehouse.writer, cluster_id.lower(), name, state, fixed_in)


def with_samples(warehouse: reader.Warehouse, found: list[Row], where: str | None) -> list[Row]:
    """A survey's rows for `where`, each with its newest run, a replayable one if there is any."""
    if not found:
        return []
    # Ids are most of the bytes that there are to read, and times let most files be skipped.
    times, then = {row["sample_at"] for row in found}, "true"
    if None not in times and len(times) <= _LISTED_TIMES:
        listed = ", ".join(f"TIMESTAMPTZ '{time.isoformat()}'" for time in times)
        then = f"started_at IN ({listed})"
    samples = warehouse.rows(f"""
        SELECT {CLUSTER_ID} AS cluster,
               first(run_id ORDER BY unreplayable IS NOT NULL, started_at DESC, run_id) AS sample
        FROM (
            FROM runs WHERE failed AND forked_from IS NULL AND {then} AND {reader.condition(where)}
        ) GROUP BY service, signature
    """)
    ids = {each["cluster"]: each["sample"] for each in samples}
    rests = ({name: row[name] for name in row if name != "sample_at"} for row in found)
    return [row | {"sample": ids.get(row["cluster"])} for row in rests]


def ranked(found: list[Row]) -> list[Row]:
    """A survey's rows in the order of `find`."""
    rows = sorted(found, key=_urgency)
    # A large cause that is fixed must not take the place of the largest that is not.
    largest = [_largest(rows, _STATES[:2]), _largest(rows, _STATES[:3])]
    kept = {row["cluster"] for row in largest if row}
    others = [row["cluster"] for row in rows if row["cluster"] not in kept]
    in_view = kept.union(others[: IN_VIEW - len(kept)])
    return sorted(rows, key=lambda row: row["cluster"] not in in_view)


def _urgency(row: Row) -> tuple[int, int, int, str]:
    return _STATES.index(row["state"]), _URGENCY.index(row["trend"]), -row["runs"], row["cluster"]


def _largest(rows: list[Row], states: tuple[State, ...]) -> Row | None:
    among = (row for row in rows if row["state"] in states)
    return max(among, key=lambda row: row["runs"], default=None)


def _unknown(cluster_id: str) -> RunreelError:
    return RunreelError(f"no cluster has the id {cluster_id!r}; `runreel clusters` lists them")
