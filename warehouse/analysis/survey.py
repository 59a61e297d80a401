"""What all of a warehouse's runs say of each cluster, whichever of them a question counts."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runreel.sinks.rows import Row
from runreel.warehouse.analysis import lives, versions
from runreel.warehouse.analysis.lives import Life
from runreel.warehouse.analysis.trends import History, Trend, trend
from runreel.warehouse.reader import Warehouse

DIGITS = 8
CLUSTER_ID = f"left(sha256(concat(service, chr(31), signature)), {DIGITS})"
"""As SQL on `runs`."""
UNSEEN: Row = {"trend": None, "new_in": None, **lives.standing(Life(), [], {})}
"""What stands for a cluster whose runs came or went between a survey and another query."""
_DAY_US = 86_400_000_000


@dataclass
class _Cause:
    failures: dict[str | None, int] = field(default_factory=dict)
    began: dict[str | None, int] = field(default_factory=dict)
    """Both by version."""
    starts: list[Any] = field(default_factory=list)


@dataclass
class _Service:
    causes: defaultdict[str, _Cause] = field(default_factory=lambda: defaultdict(_Cause))
    began: dict[str | None, int] = field(default_factory=dict)
    """Each version's first run, in ms."""
    starts: list[Any] = field(default_factory=list)
    """Arrays of the times of all its runs that have one, in µs."""


def read(warehouse: Warehouse, marked: dict[str, Life], trends: bool = True) -> dict[str, Row]:
    """By each cluster's id: its `trend`, `new_in` and the fields of its life. It scans `runs` once.

    Without `trends`, which hold every run's time in memory, each trend is None.
    """
    services = _services(warehouse, trends)
    judged = dict(_trends(list(services.values())))
    found = {}
    for service in services.values():
        order = versions.in_order(service.began)
        for cluster, cause in service.causes.items():
            found[cluster] = {
                "trend": judged.get(cluster),
                "new_in": _new_in(cause, service, order),
                **lives.standing(marked.get(cluster, Life()), order, cause.failures),
            }
    return found


def _services(warehouse: Warehouse, with_starts: bool) -> dict[str | None, _Service]:
    # Window functions over every run would give the trends too, in minutes for a million.
    listed = "list(epoch_us(started_at))" if with_starts else "[]::BIGINT[]"
    services: defaultdict[str | None, _Service] = defaultdict(_Service)
    for batch in warehouse.arrow(f"""
        SELECT service, version, CASE WHEN failed THEN {CLUSTER_ID} END AS cluster, runs,
               coalesce(epoch_us(began) // 1000, 0) AS began, starts
        FROM (
            SELECT service, version, failed, signature, count(*) AS runs,
                   min({versions.WHEN}) AS began, {listed} AS starts
            FROM runs WHERE forked_from IS NULL GROUP BY service, version, failed, signature
        )
    """):
        *plain, lists = batch.columns
        columns = (column.to_pylist() for column in plain)
        for name, version, cluster, runs, began, own in zip(*columns, lists, strict=True):
            service, times = services[name], own.values
            starts = (times.drop_null() if times.null_count else times).to_numpy()
            service.began[version] = min(began, service.began.get(version, began))
            service.starts.append(starts)
            if cluster is not None:
                cause = service.causes[cluster]
                cause.failures[version] = runs + cause.failures.get(version, 0)
                cause.began[version] = min(began, cause.began.get(version, began))
                cause.starts.append(starts)
    return services


def _new_in(cause: _Cause, service: _Service, order: list[str]) -> str | None:
    """The service's newest version, if it has older ones and brought this cause."""
    if len(order) < 2 or cause.failures.keys() - {None} != {newest := order[-1]}:
        return None
    older_without_version = None in cause.began and cause.began[None] < service.began[newest]
    return None if older_without_version else newest


def _trends(services: list[_Service]) -> Iterator[tuple[str, Trend]]:
    """The id and trend of each cluster that has a run with a time.

    Recent is the warehouse's last day, and at most the newer half of a service's runs, so that a
    young warehouse has something to compare with.
    """
    traffics = [np.sort(np.concatenate(service.starts)) for service in services]
    latest = max((traffic[-1] for traffic in traffics if len(traffic)), default=0)
    lately = min(latest, time.time_ns() // 1000) - _DAY_US
    for service, traffic in zip(services, traffics, strict=True):
        half = len(traffic) // 2
        recent = max(lately, traffic[half - 1]) if half else lately
        recent_traffic = int((traffic > recent).sum())
        for cluster, cause in service.causes.items():
            if len(own := np.concatenate(cause.starts)):
                history = History(
                    runs=len(own),
                    recent_runs=int((own > recent).sum()),
                    traffic=len(traffic),
                    recent_traffic=recent_traffic,
                    traffic_before=int(traffic.searchsorted(own.min())),
                    traffic_after=len(traffic) - int(traffic.searchsorted(own.max(), "right")),
                    began_lately=bool(own.min() > lately),
                )
                yield cluster, trend(history)
