"""Each service's newest version against the one before, and whether it still runs."""

from collections.abc import Mapping

from runreel.sinks.rows import Row
from runreel.warehouse.analysis import versions
from runreel.warehouse.analysis.intervals import Rate, newcombe
from runreel.warehouse.reader import Warehouse

_TOTALS = ("version", "runs", "failures", "priced", "cost")
_AROUND_PAUSES = """
    WITH paused AS (
        SELECT unnest(?::VARCHAR[]) AS service, unnest(?::VARCHAR[]) AS newest,
               unnest(?::BIGINT[]) AS begins, unnest(?::BIGINT[]) AS latest
    )
    SELECT paused.service, count(*) FILTER (version = newest) AS own,
           count(*) FILTER (version != newest) AS others,
           count(*) FILTER (epoch_us(started_at) > latest) AS since
    FROM runs JOIN paused ON runs.service IS NOT DISTINCT FROM paused.service
    WHERE forked_from IS NULL AND version IS NOT NULL AND epoch_us(started_at) >= begins
      AND started_at >= make_timestamptz({earliest})
    GROUP BY paused.service
"""


def find(warehouse: Warehouse, services: Mapping[str | None, list[Row]]) -> dict[str | None, Row]:
    """The release of each service that has run two versions with names.

    Args:
        warehouse: It is asked only if an older version has run since the newest last did.
        services: A row for each version, oldest first, with its totals, and with `began` in ms and
            `latest` in µs. `latest` is None if no run has a time of its own.
    """
    named = {
        service: [each for each in own if each["version"] is not None]
        for service, own in services.items()
    }
    named = {service: own for service, own in named.items() if len(own) > 1}
    stopped = _stopped(warehouse, named)
    return {
        service: _compared(*own[-2:]) | {"service": service, "stopped": stopped.get(service)}
        for service, own in named.items()
    }


def is_harming(release: Row | None) -> bool:
    """Whether the newest version fails more, and still runs."""
    return bool(release and release["change"] == "worse" and not release["stopped"])


def _compared(before: Row, after: Row) -> Row:
    old, new = (Rate(each["failures"], each["runs"]) for each in (before, after))
    low, high = newcombe(old, new)
    return {
        "before": {name: before[name] for name in _TOTALS},
        "after": {name: after[name] for name in _TOTALS},
        "change": "worse" if low > 0 else "better" if high < 0 else "within chance",
    }


def _stopped(
    warehouse: Warehouse, services: Mapping[str | None, list[Row]]
) -> dict[str | None, Row]:
    """For each service whose newest version has stopped: when, and what has run since."""
    paused, running = {}, {}
    for service, own in services.items():
        newest, timed = own[-1], [each for each in own if each["latest"] is not None]
        if (latest := newest["latest"]) is None:
            continue
        running[service] = max(timed, key=lambda each: each["latest"])
        if (now := running[service]["latest"]) > latest:
            begins = versions.stretch_begins(newest["began"] * 1000, latest, now)
            paused[service] = (service, newest["version"], begins, latest)
    if not paused:
        return {}
    columns = [list(column) for column in zip(*paused.values(), strict=True)]
    return {
        (service := row["service"]): {
            "last_ran": paused[service][3] // 1000,
            "runs_since": row["since"],
            "running": running[service]["version"],
        }
        for row in warehouse.rows(_AROUND_PAUSES.format(earliest=min(columns[2])), columns)
        if versions.has_stopped(row["own"], row["others"], row["since"])
    }
