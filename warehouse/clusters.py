"""Clusters: the failed runs of one service that share a signature."""

import re
from dataclasses import fields
from typing import get_args

from runreel.errors import RunreelError
from runreel.sinks.rows import Row
from runreel.warehouse import reader
from runreel.warehouse.trends import History, Trend, trend

_DIGITS = 8
_ID = f"left(sha256(concat(service, chr(31), signature)), {_DIGITS})"
_URGENCY = (*get_args(Trend), None)

# Recent is the warehouse's last day, and at most the newer half of a service's runs, so that a
# young warehouse has something to compare with.
_HISTORIES = f"""
    WITH timed AS (
        SELECT service, started_at, CASE WHEN failed THEN {_ID} END AS cluster,
               started_at > least(max(started_at) OVER (), now()) - INTERVAL 24 HOUR AS lately,
               count(*) OVER (PARTITION BY service) AS traffic,
               rank() OVER in_time - 1 AS behind,
               traffic - count(*) OVER in_time AS ahead
        FROM runs WHERE forked_from IS NULL AND started_at IS NOT NULL
        WINDOW in_time AS (PARTITION BY service ORDER BY started_at)
    ), split AS (
        SELECT *, lately AND behind >= traffic // 2 AS recent,
               count(*) FILTER (recent) OVER (PARTITION BY service) AS recent_traffic
        FROM timed
    )
    SELECT cluster, count(*) AS runs, count(*) FILTER (recent) AS recent_runs,
           max(traffic) AS traffic, max(recent_traffic) AS recent_traffic,
           min(behind) AS traffic_before, min(ahead) AS traffic_after,
           bool_and(lately) AS began_lately
    FROM split WHERE cluster IS NOT NULL GROUP BY cluster
"""


def condition(cluster_id: str) -> str:
    """A SQL condition on `runs` that selects the cluster. Raises RunreelError if it is no id."""
    if not re.fullmatch(f"[0-9a-fA-F]{{{_DIGITS}}}", cluster_id):
        raise RunreelError(
            f"{cluster_id!r} is not a cluster id, which is {_DIGITS} hex digits; "
            "`runreel clusters` lists them"
        )
    return f"(failed AND forked_from IS NULL AND {_ID} = '{cluster_id.lower()}')"


def find(warehouse: reader.Warehouse, where: str | None = None) -> list[Row]:
    """The most urgent trend first, then the largest. A trend is judged without `where`."""
    found = warehouse.rows(f"""
        SELECT {_ID} AS cluster, service, signature, count(*) AS runs,
               min(started_at) AS first_seen, max(started_at) AS last_seen,
               list(version ORDER BY started_at, version) AS versions,
               first(run_id ORDER BY unreplayable IS NOT NULL, started_at DESC, run_id) AS sample
        FROM (FROM runs WHERE failed AND forked_from IS NULL AND {reader.condition(where)})
        GROUP BY service, signature
    """)
    trends = {
        row["cluster"]: trend(History(*(row[field.name] for field in fields(History))))
        for row in (warehouse.rows(_HISTORIES) if found else ())
    }
    for row in found:
        row["versions"] = [each for each in dict.fromkeys(row["versions"]) if each is not None]
        row["trend"] = trends.get(row["cluster"])
    found.sort(key=lambda row: (_URGENCY.index(row["trend"]), -row["runs"], row["cluster"]))
    return found
