"""Finds runs: a page of a cohort, a run's neighbours, and what a filter can choose."""

from runreel.sinks.rows import Row
from runreel.viewer import filters
from runreel.viewer.filters import WHEN, Query, literal
from runreel.warehouse.reader import Warehouse

PAGE = 50
_PLACE = f"{{'at': epoch_us({WHEN}), 'id': run_id}}"
_MAX_PAGES, _CHOICES = 2000, 200


def page(warehouse: Warehouse, query: Query) -> Row:
    """One page of the filtered runs, newest first, and their counts.

    One scan both counts and picks, since a search has to read every text.
    """
    number = filters.whole_number(query, "page", 1, _MAX_PAGES)
    # Unless a service has settings of its own, those at the top serve all.
    services = "list(DISTINCT service)" if warehouse.settings.services else "[NULL::VARCHAR]"
    (found,) = warehouse.rows(f"""
        SELECT count(*) AS count, count(*) FILTER (failed) AS failures,
               {services} AS services,
               max({_PLACE}, {number * PAGE})[{(number - 1) * PAGE + 1}:] AS places
        FROM runs WHERE {filters.where(query)}
    """)
    lacking = filters.without_agent(warehouse.settings, seen := found["services"] or ())
    return {
        "count": found["count"],
        "failures": found["failures"],
        "page": number,
        "page_size": PAGE,
        "run_ids": [place["id"] for place in found["places"] or ()],
        "command": filters.replay_command(query, warehouse.settings, seen),
        "left_out": sorted(lacking, key=str) if len(lacking) < len(seen) else [],
    }


def choices(warehouse: Warehouse) -> Row:
    """The commonest values of each filter."""
    rows = warehouse.rows("SELECT service, version, flags, count(*) AS n FROM runs GROUP BY ALL")
    rows.sort(key=lambda row: -row["n"])
    values = {
        "service": [row["service"] for row in rows],
        "version": [row["version"] for row in rows],
        "flag": [flag for row in rows for flag in row["flags"] or ()],
    }
    return {k: sorted([*dict.fromkeys(filter(None, v))][:_CHOICES]) for k, v in values.items()}


def neighbours(warehouse: Warehouse, query: Query, run: Row) -> Row:
    """The runs before and after this one in the list, even if a label has taken it out."""
    at = (run["started_at"] or run["stored_at"]).isoformat()
    here = f"{{'at': epoch_us(TIMESTAMPTZ '{at}'), 'id': {literal(run['run_id'])}}}"
    (found,) = warehouse.rows(f"""
        SELECT (max(place) FILTER (place < {here})).id AS next,
               (min(place) FILTER (place > {here})).id AS previous
        FROM (SELECT {_PLACE} AS place FROM runs WHERE {filters.where(query)})
    """)
    return found
