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
    found = counted(warehouse, where)
    return ranked(found, survey.read(warehouse, marks.read(warehouse.lake))) if found else []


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


def counted(warehouse: reader.Warehouse, where: str | None) -> list[Row]:
    """The clusters of the runs that meet `where`, with only what those runs say of them."""
    found = warehouse.rows(f"""
        SELECT {CLUSTER_ID} AS cluster, service, signature, count(*) AS runs,
               min(started_at) AS first_seen, max(started_at) AS last_seen,
               list(version ORDER BY started_at, version) AS versions,
               first(run_id ORDER BY unreplayable IS NOT NULL, started_at DESC, run_id) AS sample
        FROM (FROM runs WHERE failed AND forked_from IS NULL AND {reader.condition(where)})
        GROUP BY service, signature
    """)
    for row in found:
        row["versions"] = [each for each in dict.fromkeys(row["versions"]) if each is not None]
    return found


def ranked(found: list[Row], surveyed: dict[str, Row]) -> list[Row]:
    """The rows of `counted`, completed by a survey and put in the order of `find`."""
    rows = [row | surveyed.get(row["cluster"], survey.UNSEEN) for row in found]
    rows.sort(key=_urgency)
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
