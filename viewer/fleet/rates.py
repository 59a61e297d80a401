"""What the fleet page shows: rates over time, each service's newest version, and lag."""

from collections import defaultdict
from collections.abc import Iterable

from runreel.errors import RunreelError
from runreel.infra import lag
from runreel.producers.delivery import spool
from runreel.settings import DeliverySettings
from runreel.sinks.rows import Row
from runreel.viewer import filters
from runreel.viewer.filters import WHEN, Query
from runreel.viewer.fleet import releases
from runreel.warehouse.analysis.intervals import Rate, wilson
from runreel.warehouse.reader import Warehouse

_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
_WIDTHS = (
    *(100, 250, 500, 1000, 2000, 5000, 15_000, 30_000),
    *(n * _MINUTE for n in (1, 2, 5, 15, 30)),
    *(n * _HOUR for n in (1, 3, 6, 12)),
    *(n * _DAY for n in (1, 2, 7, 30, 365)),
)
_BARS, _SERVICES = 48, 12
_LAG_SECONDS = 3.0


def rates(warehouse: Warehouse, query: Query) -> Row:
    """Failure rates and costs over time, by service and version, with times in ms since 1970.

    A release compares all the runs of two versions, since the older may lie before the period.
    """
    where, always = filters.where(query), filters.where(at_any_time(query))
    # A version's age goes by its first run of all, which may lie before the chosen period.
    versions = warehouse.rows(f"""
        SELECT service, version, epoch_us(min(moment)) // 1000 AS began,
               epoch_us(max(started_at)) AS latest,
               epoch_us(min(moment) FILTER (chosen)) // 1000 AS first,
               epoch_us(max(moment) FILTER (chosen)) // 1000 AS last,
               count(*) FILTER (kept) AS runs, count(*) FILTER (kept AND failed) AS failures,
               sum(cost_usd) FILTER (kept) AS cost, count(cost_usd) FILTER (kept) AS priced
        FROM (
            SELECT service, version, started_at, failed, cost_usd, {WHEN} AS moment,
                   {where} AS chosen, {always} AS kept
            FROM runs WHERE forked_from IS NULL OR kept
        ) GROUP BY service, version ORDER BY began, version
    """)
    if not (chosen := [each for each in versions if each["first"] is not None]):
        return {"runs": 0, "services": []}
    first = min(each["first"] for each in chosen)
    least = (max(each["last"] for each in chosen) - first) // _BARS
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
    running = _grouped(bars, "service")
    known = _grouped((each for each in versions if each["service"] in running), "service")
    released = releases.find(warehouse, known)
    services = [_service(name, own, released.get(name)) for name, own in running.items()]
    services.sort(key=lambda each: (-each["failures"], -each["runs"], each["service"] or ""))
    # A small service that a release broke must not be crowded out by the large ones.
    services.sort(key=lambda each: not releases.is_harming(each["release"]))
    return _totals(bars) | {
        "start": start,
        "width": width,
        "slots": max((bar["slot"] for bar in bars), default=0) + 1,
        "services": services[:_SERVICES],
        "service_count": len(services),
        "releases": [each["release"] for each in services if each["release"]],
        "worst_left_out": _worst(services[_SERVICES:]),
    }


def at_any_time(query: Query) -> Query:
    """The filter without its period."""
    return {name: value for name, value in query.items() if name not in ("since", "until")}


def pipeline(settings: DeliverySettings) -> Row:
    """How much is not yet stored: the spool's bytes, or each job's lag. It may wait for Kafka."""
    if not settings.kafka:
        return {"spooled": spool.spooled_bytes(spool.folder_of(settings))}
    try:
        lags = lag.read(settings, _LAG_SECONDS)
    except RunreelError as error:
        return {"unknown": str(error)}
    return {"jobs": [{"job": e.job, "messages": e.messages, "workers": e.members} for e in lags]}


def _service(name: str | None, bars: list[Row], release: Row | None) -> Row:
    """Its versions are in the order of their first runs."""
    by_version = _grouped(bars, "version")
    versions: list[Row] = [{"version": v} | _totals(own) for v, own in by_version.items()]
    return _totals(bars) | {"service": name, "versions": versions, "bars": bars, "release": release}


def _worst(services: list[Row]) -> Row | None:
    """The one whose failure rate is highest, beyond what its few runs may do by chance."""
    failing = [each for each in services if each["failures"]]
    worst = max(failing, key=lambda e: wilson(Rate(e["failures"], e["runs"]))[0], default=None)
    return worst and {name: worst[name] for name in ("service", "runs", "failures")}


def _grouped(bars: Iterable[Row], column: str) -> dict[str | None, list[Row]]:
    groups = defaultdict(list)
    for bar in bars:
        groups[bar[column]].append(bar)
    return groups


def _totals(bars: list[Row]) -> Row:
    counts = {name: sum(bar[name] for bar in bars) for name in ("runs", "failures", "priced")}
    return counts | {"cost": sum(bar["cost"] or 0 for bar in bars) if counts["priced"] else None}
