"""Counts runs, failures and cost by version, and by bar of the chart, mostly in one scan.

A bar's width is not known until the runs have been read. So they are counted by the hour, which
adds up to any bar of an hour or more. Narrower bars span at most a day, and a second scan skips
the files of all other days.
"""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from runreel.sinks.rows import Row
from runreel.viewer import filters
from runreel.viewer.filters import WHEN, Query
from runreel.warehouse.reader import Warehouse

_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
_WIDTHS = (
    *(100, 250, 500, 1000, 2000, 5000, 15_000, 30_000),
    *(n * _MINUTE for n in (1, 2, 5, 15, 30)),
    *(n * _HOUR for n in (1, 3, 6, 12)),
    *(n * _DAY for n in (1, 2, 7, 30, 365)),
)
_BARS = 48
_SUMS = dict.fromkeys(("runs", "failures", "cost", "priced"), "sum")
_COUNTS = """count(*) AS runs, count(*) FILTER (failed) AS failures, sum(cost_usd) AS cost,
             count(cost_usd) AS priced"""


@dataclass(frozen=True)
class Tallies:
    """The counts of one filter. Each row has `runs`, `failures`, `cost` and `priced`."""

    versions: list[Row]
    """Oldest first, whatever the period, with `began` in ms and `latest` in µs."""
    bars: list[Row]
    """By `service`, `version` and `slot`, in the order of the slots."""
    start: int
    width: int
    """Both in ms."""


def at_any_time(query: Query) -> Query:
    """The filter without its period."""
    return {name: value for name, value in query.items() if name not in ("since", "until")}


def read(warehouse: Warehouse, query: Query) -> Tallies | None:
    """None if no run meets the filter."""
    where, always = filters.where(query), filters.where(at_any_time(query))
    # A version's age goes by its first run of all, even one that the filter leaves out.
    hours = warehouse.arrow(f"""
        SELECT service, version, kept, CASE WHEN chosen THEN moment // {_HOUR * 1000} END AS hour,
               min(moment) // 1000 AS began, max(moment) // 1000 AS last,
               epoch_us(max(started_at)) AS latest, count(started_at) AS timed, {_COUNTS}
        FROM (
            SELECT service, version, started_at, failed, cost_usd, epoch_us({WHEN}) AS moment,
                   ({where})::BOOLEAN AS chosen, ({always})::BOOLEAN AS kept
            FROM runs WHERE forked_from IS NULL OR kept
        ) GROUP BY ALL
    """).read_all()
    if not (chosen := hours.filter(pc.is_valid(hours["hour"]))):
        return None
    first, last = pc.min(chosen["began"]).as_py(), pc.max(chosen["last"]).as_py()
    least = (last - first) // _BARS
    width = next((each for each in _WIDTHS if each > least), (least // _HOUR + 1) * _HOUR)
    start = first // width * width
    if width < _HOUR:
        # Files can be skipped by a column, but not by an expression.
        when = "started_at" if chosen["timed"].equals(chosen["runs"]) else WHEN
        bars = warehouse.rows(f"""
            SELECT service, version, (epoch_us({when}) // 1000 - {start}) // {width} AS slot,
                   {_COUNTS}
            FROM runs WHERE {where} AND {when} >= make_timestamptz({start * 1000})
                                    AND {when} < make_timestamptz({(last + 1) * 1000})
            GROUP BY ALL
        """)
    else:
        slots = pc.divide(pc.subtract(chosen["began"], start), width)
        bars = _added(chosen.append_column("slot", slots), ["slot"], _SUMS)
    return Tallies(_versions(hours), sorted(bars, key=lambda bar: bar["slot"]), start, width)


def _versions(hours: pa.Table) -> list[Row]:
    kept = _added(hours.filter(hours["kept"]), [], _SUMS)
    totals = {(row["service"], row["version"]): row for row in kept}
    found = [
        row | totals[key]
        for row in _added(hours, [], {"began": "min", "latest": "max"})
        if (key := (row["service"], row["version"])) in totals
    ]
    return sorted(found, key=lambda row: (row["began"], row["version"] or ""))


def _added(rows: pa.Table, by: list[str], how: dict[str, str]) -> list[Row]:
    """The rows combined by service, version and `by`. `how` has each column's function."""
    groups = rows.group_by(["service", "version", *by], use_threads=False)
    names = {f"{column}_{function}": column for column, function in how.items()}
    found: list[Row] = groups.aggregate(list(how.items())).rename_columns(names).to_pylist()
    return found
