"""What the replays page shows: each pass over a cohort, and its verdicts by cause."""

from runreel.errors import RunreelError
from runreel.replayer.results import passes
from runreel.sinks.rows import Row
from runreel.viewer.filters import equals
from runreel.warehouse.reader import Warehouse

_PASSES, _GROUPS = 50, 100


def overview(warehouse: Warehouse, replay_id: str | None) -> Row:
    """The latest passes, and the causes in the one asked for, or else in the newest."""
    chosen = equals("replay_id", replay_id or "")
    latest = warehouse.rows(f"""
        SELECT replay_id, max(replayed_at) AS replayed_at, left(max(cohort), 2000) AS cohort,
               max(agent) AS agent, max(code_version) AS code_version, count(*) AS runs,
               histogram(verdict) AS verdicts,
               CASE WHEN NOT bool_or(fork_run_id IS NOT NULL AND cost_usd IS NULL)
                    THEN sum(cost_usd) END AS cost,
               count(*) FILTER (len(assumed) > 0) AS assumed, count(*) FILTER (rebuilt) AS rebuilt,
               count(DISTINCT [verdict, cause]) AS group_count
        FROM replays GROUP BY replay_id
        ORDER BY {chosen} DESC, replayed_at DESC LIMIT {_PASSES}
    """)
    if replay_id and not (latest and latest[0]["replay_id"] == replay_id):
        raise RunreelError(f"no replay has the id {replay_id!r}")
    if not latest:
        return {"passes": []}
    shown = latest[0]
    own = equals("replay_id", shown["replay_id"])
    groups = warehouse.rows(f"""
        SELECT verdict, cause, count(*) AS runs, bool_or(failed) AS failed,
               min_by({{
                   'run_id': run_id, 'reason': left(reason, 2000), 'error': left(error, 2000),
                   'output': left(output, 500), 'divergence': left(divergence, 4000)
               }}, run_id) AS sample
        FROM replays WHERE {own} GROUP BY verdict, cause
        ORDER BY runs DESC, verdict, cause LIMIT {_GROUPS}
    """)
    for group in groups:
        same = [own, equals("verdict", group["verdict"]), equals("cause", group["cause"])]
        group |= {"passed": passes(group["verdict"], group["failed"]), "where": _runs(*same)}
    return {
        "passes": sorted(latest, key=lambda each: each["replayed_at"], reverse=True),
        "shown": shown,
        "wheres": [[v, _runs(own, equals("verdict", v))] for v in shown["verdicts"] or ()],
        "groups": sorted(groups, key=lambda group: group["passed"]),
    }


def _runs(*conditions: str) -> str:
    return f"run_id IN (SELECT run_id FROM replays WHERE {' AND '.join(conditions)})"
