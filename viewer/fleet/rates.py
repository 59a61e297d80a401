"""What the fleet page shows: rates over time, each service's newest version, and lag."""

from collections import defaultdict
from collections.abc import Iterable

from runreel.errors import RunreelError
from runreel.infra import lag
from runreel.producers.delivery import spool
from runreel.settings import DeliverySettings
from runreel.sinks.rows import Row
from runreel.viewer.filters import Query
from runreel.viewer.fleet import releases, tallies
from runreel.warehouse.analysis.intervals import Rate, wilson
from runreel.warehouse.reader import Warehouse

_SERVICES = 12
_LAG_SECONDS = 3.0


def rates(warehouse: Warehouse, query: Query) -> Row:
    """Failure rates and costs over time, by service and version, with times in ms since 1970.

    A release compares all the runs of two versions, since the older may lie before the period.
    """
    if (tallied := tallies.read(warehouse, query)) is None:
        return {"runs": 0, "services": []}
    versions, bars = tallied.versions, tallied.bars
    ages = {(each["service"], each["version"]): age for age, each in enumerate(versions)}
    bars.sort(key=lambda bar: ages.get((bar["service"], bar["version"]), len(ages)))
    running = _grouped(bars, "service")
    known = _grouped((each for each in versions if each["service"] in running), "service")
    released = releases.find(warehouse, known)
    services = [_service(name, own, released.get(name)) for name, own in running.items()]
    services.sort(key=lambda each: (-each["failures"], -each["runs"], each["service"] or ""))
    # A small service that a release broke must not be crowded out by the large ones.
    urgent = sorted(services, key=lambda each: not releases.is_harming(each["release"]))
    charted = {each["service"] for each in urgent[:_SERVICES]}
    return _totals(bars) | {
        "start": tallied.start,
        "width": tallied.width,
        "slots": max((bar["slot"] for bar in bars), default=0) + 1,
        "services": [each for each in services if each["service"] in charted],
        "service_count": len(services),
        "releases": [each["release"] for each in urgent if each["release"]],
        "worst_left_out": _worst(urgent[_SERVICES:]),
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
