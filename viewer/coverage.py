"""How much of each service replays, and what stands in the way.

There are two kinds of evidence, which are kept apart. Every recording says what it lacks. Only a
replay through unchanged code, such as `runreel verify` makes, shows that a run does reproduce.
"""

from collections import defaultdict

from runreel.schemas import crossings
from runreel.schemas.trajectory import IMPORTED
from runreel.sinks.rows import Row
from runreel.viewer import filters
from runreel.viewer.filters import Query, equals, literal
from runreel.viewer.sources import Questions, Sources
from runreel.warehouse.reader import Warehouse

_SERVICES, _OBSTACLES = 12, 3
_IS_IMPORTED = f"unreplayable IN ({', '.join(map(literal, IMPORTED))})"
_LACKS = "(unreplayable IS NOT NULL OR coalesce(len(uncaptured), 0) > 0)"
_STATES = {
    "whole": "unreplayable IS NULL AND len(uncaptured) = 0",
    "unwatched": "unreplayable IS NULL AND uncaptured IS NULL",
    "imported": _IS_IMPORTED,
    "lacking": f"{_LACKS} AND NOT coalesce({_IS_IMPORTED}, false)",
}
# Runs are counted together by the line at fault, since its paths and hosts differ from run to run.
_PLACES = "[regexp_replace(each, '^.*, ([^,]+:[0-9]+)$', '\\1', 's') FOR each IN uncaptured]"
_GAP = "regexp_replace(unreplayable, '[0-9][0-9,]*', '#', 'g')"
_SAME_CODE = (
    "SELECT run_id, arg_max({'verdict': verdict, 'cause': cause}, replayed_at) AS latest "
    "FROM replays WHERE len(changes) = 0 AND fork_run_id IS NULL "
    "AND coalesce(len(assumed), 0) = 0 GROUP BY run_id"
)


def questions(sources: Sources) -> Questions:
    """The panel's questions."""

    def answer(query: Query) -> Row:
        found = services(sources.sql, query)
        for each in found["services"]:
            each["has_agent"] = bool(sources.settings.for_service(each["service"] or "").agent)
        return found

    return {"coverage": answer}


def services(warehouse: Warehouse, query: Query) -> Row:
    """Each service's finished runs by what their recordings lack, and by how replays went.

    Those with the largest share in trouble come first. Every count has a `where` for its runs.
    """
    runs = f"(FROM {filters.chosen_runs(query)} WHERE status != 'incomplete')"
    states = ", ".join(f"count(*) FILTER ({sql}) AS {state}" for state, sql in _STATES.items())
    rows = warehouse.rows(f"SELECT service, {states} FROM {runs} GROUP BY service")
    counts = {row.pop("service"): row for row in rows}
    obstacles: dict[str | None, list[Row]] = defaultdict(list)
    if any(own["lacking"] for own in counts.values()):
        for row in _lacks(warehouse, runs):
            obstacles[row.pop("service")].append(row)
    replayed: dict[str | None, dict[str, int]] = defaultdict(lambda: {"runs": 0, "reproduced": 0})
    for row in _replays(warehouse, runs):
        replayed[row["service"]]["runs"] += row["runs"]
        if row["verdict"] == "reproduced":
            replayed[row["service"]]["reproduced"] += row["runs"]
        elif row["unexplained"]:
            obstacles[row["service"]].append(_surprise(row))
    found = [_service(name, own, replayed[name], obstacles[name]) for name, own in counts.items()]
    found.sort(key=lambda each: (-_trouble(each), -each["runs"], each["service"] or ""))
    return {"services": found[:_SERVICES], "service_count": len(found)}


def _service(
    name: str | None, counts: dict[str, int], replayed: dict[str, int], obstacles: list[Row]
) -> Row:
    own = f"{equals('service', name)} AND status != 'incomplete'"
    obstacles.sort(key=lambda each: (-each["runs"], each["what"]))
    return {
        "service": name,
        "runs": sum(counts.values()),
        "states": {
            state: {"runs": runs, "where": f"{own} AND {_STATES[state]}"}
            for state, runs in counts.items()
        },
        "replayed": replayed,
        "obstacles": [e | {"where": f"{own} AND {e['where']}"} for e in obstacles[:_OBSTACLES]],
        "obstacle_count": len(obstacles),
    }


def _trouble(service: Row) -> float:
    lacking = service["states"]["lacking"]["runs"] / service["runs"]
    tried = service["replayed"]
    return float(max(lacking, 1 - tried["reproduced"] / tried["runs"] if tried["runs"] else 0))


def _lacks(warehouse: Warehouse, runs: str) -> list[Row]:
    """What the recordings say that they lack: a crossing's line, or a gap in the run."""
    crossed = warehouse.rows(f"""
        SELECT service, place, sum(runs)::BIGINT AS runs,
               min(uncaptured[list_position(places, place)]) AS what
        FROM (
            SELECT *, {_PLACES} AS places, unnest(list_distinct(places)) AS place FROM (
                SELECT service, uncaptured, count(*) AS runs FROM {runs}
                WHERE len(uncaptured) > 0 GROUP BY ALL
            )
        ) GROUP BY service, place
    """)
    for row in crossed:
        row["where"] = f"list_contains({_PLACES}, {literal(row.pop('place'))})"
        row["remedy"] = crossings.remedy_of(row["what"])
    gaps = warehouse.rows(f"""
        SELECT service, {_GAP} AS gap, min(unreplayable) AS what, sum(runs)::BIGINT AS runs FROM (
            SELECT service, unreplayable, count(*) AS runs FROM {runs}
            WHERE NOT {_IS_IMPORTED} GROUP BY ALL
        ) GROUP BY service, gap
    """)
    for row in gaps:
        row |= {"where": f"{_GAP} = {literal(row.pop('gap'))}", "remedy": None}
    return crossed + gaps


def _replays(warehouse: Warehouse, runs: str) -> list[Row]:
    """Each run's latest replay through unchanged code, counted by its verdict and cause."""
    if not warehouse.rows(f"{_SAME_CODE} LIMIT 1"):
        return []
    return warehouse.rows(f"""
        SELECT service, latest.verdict AS verdict, latest.cause AS cause, count(*) AS runs,
               count(*) FILTER (NOT lacks) AS unexplained
        FROM (SELECT run_id, service, {_STATES["lacking"]} AS lacks FROM {runs})
        JOIN ({_SAME_CODE}) USING (run_id) GROUP BY ALL
    """)


def _surprise(group: Row) -> Row:
    """The obstacle of runs that did not reproduce, though their recordings lack nothing known."""
    same = " AND ".join(equals(f"latest.{name}", group[name]) for name in ("verdict", "cause"))
    return {
        "what": f"not reproduced by the same code: {group['cause'] or group['verdict']}",
        "runs": group["unexplained"],
        "remedy": "runreel verify names the line",
        "where": f"NOT ({_STATES['lacking']}) "
        f"AND run_id IN (SELECT run_id FROM ({_SAME_CODE}) WHERE {same})",
    }
