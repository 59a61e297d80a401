"""What the fleet page shows: rates over time, each service's newest version, clusters and lag."""

from collections import defaultdict
from collections.abc import Iterable

from runreel.errors import RunreelError
from runreel.infra import lag
from runreel.producers.delivery import spool
from runreel.settings import DeliverySettings
from runreel.sinks.rows import Row
from runreel.viewer import filters
from runreel.viewer.filters import WHEN, Query
from runreel.warehouse.analysis import clusters
from runreel.warehouse.analysis.intervals import Rate, newcombe
from runreel.warehouse.reader import Warehouse

_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
_WIDTHS = (
    *(100, 250, 500, 1000, 2000, 5000, 15_000, 30_000),
    *(n * _MINUTE for n in (1, 2, 5, 15, 30)),
    *(n * _HOUR for n in (1, 3, 6, 12)),
    *(n * _DAY for n in (1, 2, 7, 30, 365)),
)
_BARS, _SERVICES, _CLUSTERS, _NEW_CAUSES = 48, 12, 6, 3
_LAG_SECONDS = 3.0


def rates(warehouse: Warehouse, query: Query) -> Row:
    """Failure rates and costs over time, by service and version, with times in ms since 1970."""
    where = filters.where(query)
    # A version's age goes by its first run of all, which may lie before the chosen period.
    versions = warehouse.rows(f"""
        SELECT service, version, min(moment) FILTER (chosen) AS first,
               max(moment) FILTER (chosen) AS last
        FROM (
            SELECT service, version, epoch_us({WHEN}) // 1000 AS moment, {where} AS chosen
            FROM runs WHERE forked_from IS NULL OR chosen
        ) GROUP BY service, version HAVING first IS NOT NULL ORDER BY min(moment), version
    """)
    if not versions:
        return {"runs": 0, "services": []}
    first = min(each["first"] for each in versions)
    least = (max(each["last"] for each in versions) - first) // _BARS
    width = next((each for each in _WIDTHS if each > least), least + 1)
    start = first // width * width
    bars = warehouse.rows(f"""
        SELECT service, version, (epoch_ms({WHEN}) - {start}) // {width} AS slot, count(*) AS runs,
               count(*) FILTER (failed) AS failures, sum(cost_usd) AS cost,
               count(cost_usd) AS priced
        FROM runs WHERE {where} GROUP BY ALL ORDER BY slot
    """)
    ages = {(each["service"], each["version"]): age for age, each in enumerate(versions)}
    bars.sort(key=lambda bar: ages.get((bar["service"], bar["version"]), len(ages)))
    services = [_service(name, own) for name, own in _grouped(bars, "service").items()]
    services.sort(key=lambda each: (-each["failures"], -each["runs"], each["service"] or ""))
    return _totals(bars) | {
        "start": start,
        "width": width,
        "slots": max((bar["slot"] for bar in bars), default=0) + 1,
        "services": services[:_SERVICES],
        "service_count": len(services),
    }


def causes(warehouse: Warehouse, query: Query) -> Row:
    """The most urgent clusters, and for each version the largest that no other one had."""
    found = clusters.find(warehouse, filters.where(query))
    debuts: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for cluster in sorted(found, key=lambda each: -each["runs"]):
        if len(cluster["versions"]) == 1:
            debuts[cluster["service"], cluster["versions"][0]].append(cluster)
    return {
        "count": len(found),
        "clusters": found if query.get("all") else found[:_CLUSTERS],
        "debuts": [cluster for each in debuts.values() for cluster in each[:_NEW_CAUSES]],
    }


def pipeline(settings: DeliverySettings) -> Row:
    """How much is not yet stored: the spool's bytes, or each job's lag. It may wait for Kafka."""
    if not settings.kafka:
        return {"spooled": spool.spooled_bytes(spool.folder_of(settings))}
    try:
        lags = lag.read(settings, _LAG_SECONDS)
    except RunreelError as error:
        return {"unknown": str(error)}
    return {"jobs": [{"job": e.job, "messages": e.messages, "workers": e.members} for e in lags]}


def _service(name: str | None, bars: list[Row]) -> Row:
    """Its versions are in the order of their first runs."""
    by_version = _grouped(bars, "version")
    versions: list[Row] = [{"version": v} | _totals(own) for v, own in by_version.items()]
    named = [each for each in versions if each["version"] is not None]
    release = None
    if len(named) > 1:
        before, after = named[-2:]
        old, new = (Rate(each["failures"], each["runs"]) for each in (before, after))
        low, high = newcombe(old, new)
        change = "worse" if low > 0 else "better" if high < 0 else "within chance"
        release = {"before": before, "after": after, "change": change}
    return _totals(bars) | {"service": name, "versions": versions, "bars": bars, "release": release}


def _grouped(bars: Iterable[Row], column: str) -> dict[str | None, list[Row]]:
    groups = defaultdict(list)
    for bar in bars:
        groups[bar[column]].append(bar)
    return groups


def _totals(bars: list[Row]) -> Row:
    counts = {name: sum(bar[name] for bar in bars) for name in ("runs", "failures", "priced")}
    return counts | {"cost": sum(bar["cost"] or 0 for bar in bars) if counts["priced"] else None}
