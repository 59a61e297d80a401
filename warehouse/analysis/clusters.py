"""Clusters: the failed runs of one service that share a signature."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

import numpy as np

from runreel.errors import RunreelError
from runreel.sinks.rows import Row
from runreel.warehouse import reader
from runreel.warehouse.analysis.trends import History, Trend, trend

_DIGITS = 8
_ID = f"left(sha256(concat(service, chr(31), signature)), {_DIGITS})"
_URGENCY = (*get_args(Trend), None)
_DAY_US = 86_400_000_000

# Window functions over every run would say the same, in minutes for a million.
_STARTS = f"""
    SELECT service, CASE WHEN failed THEN {_ID} END AS cluster, starts FROM (
        SELECT service, failed, signature, list(epoch_us(started_at)) AS starts
        FROM runs WHERE forked_from IS NULL AND started_at IS NOT NULL GROUP BY ALL
    )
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
    """A row for each cluster, the most urgent trend first and then the largest.

    `where` chooses the runs that are counted. A trend is judged without it.
    """
    found = warehouse.rows(f"""
        SELECT {_ID} AS cluster, service, signature, count(*) AS runs,
               min(started_at) AS first_seen, max(started_at) AS last_seen,
               list(version ORDER BY started_at, version) AS versions,
               first(run_id ORDER BY unreplayable IS NOT NULL, started_at DESC, run_id) AS sample
        FROM (FROM runs WHERE failed AND forked_from IS NULL AND {reader.condition(where)})
        GROUP BY service, signature
    """)
    trends = {cluster: trend(each) for cluster, each in _histories(warehouse)} if found else {}
    for row in found:
        row["versions"] = [each for each in dict.fromkeys(row["versions"]) if each is not None]
        row["trend"] = trends.get(row["cluster"])
    found.sort(key=lambda row: (_URGENCY.index(row["trend"]), -row["runs"], row["cluster"]))
    return found


def _histories(warehouse: reader.Warehouse) -> Iterator[tuple[str, History]]:
    """Each cluster's id, with the counts from which its trend is judged.

    Recent is the warehouse's last day, and at most the newer half of a service's runs, so that a
    young warehouse has something to compare with.
    """
    services = defaultdict(list)
    for batch in warehouse.arrow(_STARTS):
        for service, cluster, starts in zip(*batch.columns, strict=True):
            services[service.as_py()].append((cluster.as_py(), starts.values.to_numpy()))
    latest = max((own.max() for groups in services.values() for _, own in groups), default=0)
    lately = min(latest, time.time_ns() // 1000) - _DAY_US
    for groups in services.values():
        traffic = np.sort(np.concatenate([own for _, own in groups]))
        half = len(traffic) // 2
        recent = max(lately, traffic[half - 1]) if half else lately
        recent_traffic = int((traffic > recent).sum())
        for cluster, own in groups:
            if cluster is not None:
                history = History(
                    runs=len(own),
                    recent_runs=int((own > recent).sum()),
                    traffic=len(traffic),
                    recent_traffic=recent_traffic,
                    traffic_before=int(traffic.searchsorted(own.min())),
                    traffic_after=len(traffic) - int(traffic.searchsorted(own.max(), "right")),
                    began_lately=bool(own.min() > lately),
                )
                yield cluster, history
