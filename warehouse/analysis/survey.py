"""Everything that is said of the clusters, from one scan of `runs`.

A trend, a return and a new cause are judged on all of a service's runs, whichever of them a
question counts. So the scan groups every run, and notes which groups meet each condition.
"""

import datetime as dt
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runreel.sinks.rows import Row
from runreel.warehouse.analysis import lives, versions
from runreel.warehouse.analysis.lives import Life
from runreel.warehouse.analysis.trends import History, Trend, trend
from runreel.warehouse.reader import Warehouse, condition

DIGITS = 8
CLUSTER_ID = f"left(sha256(concat(service, chr(31), signature)), {DIGITS})"
"""As SQL on `runs`."""
_DAY_US = 86_400_000_000
_EARLIEST, _LATEST = (each.replace(tzinfo=dt.UTC) for each in (dt.datetime.min, dt.datetime.max))


@dataclass
class _Service:
    causes: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    """Each cluster's groups of runs."""
    began: dict[str | None, int] = field(default_factory=dict)
    """Each version's first run, in ms."""
    starts: list[tuple[str | None, Any]] = field(default_factory=list)
    """Each group's version, and an array of the times of its runs that have one, in µs."""


def read(
    warehouse: Warehouse,
    marked: Mapping[str, Life],
    wheres: Sequence[str | None],
    times: bool = True,
) -> list[list[Row]]:
    """For each SQL condition, the clusters of the runs that meet it, in no order.

    A row is as in `clusters.find`, but has `sample_at`, the time of its sample, for `sample`.
    Without `times`, which takes memory for every run, each time and each trend is None.
    """
    services = _services(warehouse, wheres, times)
    trends = dict(_trends(services))
    found: list[list[Row]] = [[] for _ in wheres]
    for service in services:
        order = versions.in_order(service.began)
        new_in = {id_: _new_in(groups, service, order) for id_, groups in service.causes.items()}
        stopped = any(new_in.values()) and _has_stopped(service, order[-1])
        for cluster, groups in service.causes.items():
            failures: Counter[str | None] = Counter()
            for group in groups:
                failures[group["version"]] += group["runs"]
            rolled_back = stopped and failures.keys() == {new_in[cluster]} - {None}
            judged = {
                "trend": "gone" if rolled_back else trends.get(cluster),
                "new_in": new_in[cluster],
                "rolled_back": rolled_back,
                **lives.standing(marked.get(cluster, Life()), order, failures),
            }
            for number, rows in enumerate(found):
                if chosen := [group for group in groups if group[f"meets_{number}"]]:
                    rows.append(_counted(chosen) | judged)
    return found


def _services(warehouse: Warehouse, wheres: Sequence[str | None], times: bool) -> list[_Service]:
    # Window functions over every run would give the trends too, in minutes for a million.
    listed = "list(epoch_us(started_at))" if times else "[]::BIGINT[]"
    meets = "".join(
        f"CASE WHEN failed THEN CASE WHEN {condition(where)} THEN true END END AS meets_{number}, "
        for number, where in enumerate(wheres)
    )
    services: defaultdict[str | None, _Service] = defaultdict(_Service)
    for batch in warehouse.arrow(f"""
        SELECT * REPLACE (coalesce(epoch_us(began) // 1000, 0) AS began),
               CASE WHEN failed THEN {CLUSTER_ID} END AS cluster,
               CASE WHEN failed THEN make_timestamptz(list_min(starts)) END AS first_seen,
               CASE WHEN failed THEN make_timestamptz(list_max(starts)) END AS last_seen
        FROM (
            SELECT service, version, failed, signature, {meets}
                   failed AND unreplayable IS NULL AS replayable, count(*) AS runs,
                   min({versions.WHEN}) AS began, {listed} AS starts
            FROM runs WHERE forked_from IS NULL GROUP BY ALL
        )
    """):
        groups = batch.drop_columns("starts").to_pylist()
        for group, own in zip(groups, batch["starts"], strict=True):
            service, version, began = services[group["service"]], group["version"], group["began"]
            starts = own.values
            group["starts"] = (starts.drop_null() if starts.null_count else starts).to_numpy()
            service.began[version] = min(began, service.began.get(version, began))
            service.starts.append((version, group["starts"]))
            if group["failed"]:
                service.causes[group["cluster"]].append(group)
    return list(services.values())


def _counted(groups: list[Row]) -> Row:
    """What these groups of one cluster's runs say of it."""
    timed = [group for group in groups if group["first_seen"]]
    named = [group for group in groups if group["version"] is not None]
    named.sort(key=lambda group: (group["first_seen"] or _LATEST, group["version"]))
    sample = max(groups, key=lambda group: (group["replayable"], group["last_seen"] or _EARLIEST))
    return {name: groups[0][name] for name in ("cluster", "service", "signature")} | {
        "runs": sum(group["runs"] for group in groups),
        "first_seen": min((group["first_seen"] for group in timed), default=None),
        "last_seen": max((group["last_seen"] for group in timed), default=None),
        "versions": list(dict.fromkeys(group["version"] for group in named)),
        "sample_at": sample["last_seen"],
    }


def _new_in(groups: list[Row], service: _Service, order: list[str]) -> str | None:
    """The service's newest version, if it has older ones and brought this cause."""
    if len(order) < 2 or {group["version"] for group in groups} - {None} != {order[-1]}:
        return None
    # Runs with no version may have had it before.
    is_older = min(group["began"] for group in groups) < service.began[order[-1]]
    return None if is_older else order[-1]


def _has_stopped(service: _Service, newest: str) -> bool:
    named = [(version, own) for version, own in service.starts if version is not None and len(own)]
    own = [starts for version, starts in named if version == newest]
    others = [starts for version, starts in named if version != newest]
    if not (own and others):
        return False

    def count(arrays: list[Any], since: int) -> int:
        return sum(int((starts >= since).sum()) for starts in arrays)

    latest, now = (int(max(starts.max() for starts in each)) for each in (own, own + others))
    begins = versions.stretch_begins(service.began[newest] * 1000, latest, now)
    since = count(others, latest + 1)
    return versions.has_stopped(count(own, begins), count(others, begins), since)


def _trends(services: list[_Service]) -> Iterator[tuple[str, Trend]]:
    """The id and trend of each cluster that has a run with a time.

    Recent is the warehouse's last day, and at most the newer half of a service's runs, so that a
    young warehouse has something to compare with.
    """
    traffics = [np.sort(np.concatenate([own for _, own in each.starts])) for each in services]
    latest = max((traffic[-1] for traffic in traffics if len(traffic)), default=0)
    lately = min(latest, time.time_ns() // 1000) - _DAY_US
    for service, traffic in zip(services, traffics, strict=True):
        half = len(traffic) // 2
        recent = max(lately, traffic[half - 1]) if half else lately
        recent_traffic = int((traffic > recent).sum())
        for cluster, groups in service.causes.items():
            if len(own := np.concatenate([group["starts"] for group in groups])):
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
