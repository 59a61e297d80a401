"""What the replays page shows: each pass over a cohort, and its verdicts by cause.

A pass has a row for each try. With `--times` a run has several, each stored as a fork, so `runs`
counts tries, `forks` those that are forks, and `recorded` the runs that they began from.
"""

from runreel.errors import RunreelError
from runreel.replayer.results import passes
from runreel.sinks.rows import Row
from runreel.viewer.filters import equals
from runreel.warehouse.reader import Warehouse

_PASSES, _GROUPS = 50, 100
_STILL_FAILS = "coalesce(failed AND verdict IN ('reproduced', 'changed'), false)"
"""Only these verdicts leave open whether the run fails."""


def overview(warehouse: Warehouse, replay_id: str | None) -> Row:
    """The latest passes, and the causes in the one asked for, or else in the newest."""
    chosen = equals("replay_id", replay_id or "")
    latest = warehouse.rows(f"""
        SELECT replay_id, max(replayed_at) AS replayed_at, left(max(cohort), 2000) AS cohort,
               max(agent) AS agent, max(code_version) AS code_version, count(*) AS runs,
               count(fork_run_id) AS forks, count(DISTINCT run_id) AS recorded,
               histogram(verdict) AS verdicts,
               histogram(verdict) FILTER ({_STILL_FAILS}) AS still_failing,
               CASE WHEN NOT bool_or(fork_run_id IS NOT NULL AND cost_usd IS NULL)
                    THEN sum(cost_usd) END AS cost,
               count(*) FILTER (len(assumed) > 0) AS assumed, count(*) FILTER (rebuilt) AS rebuilt,
               count(*) FILTER (resampled AND verdict != 'fixed') AS resampled,
               count(DISTINCT (verdict, cause, {_STILL_FAILS})) AS group_count
        FROM replays GROUP BY replay_id
        ORDER BY {chosen} DESC, replayed_at DESC LIMIT {_PASSES}
    """)
    if replay_id and not (latest and latest[0]["replay_id"] == replay_id):
        raise RunreelError(f"no replay has the id {replay_id!r}")
    if not latest:
        return {"passes": []}
    for each in latest:
        each["outcomes"] = _outcomes(each)
    shown = latest[0]
    own = equals("replay_id", shown["replay_id"])
    return {
        "passes": sorted(latest, key=lambda each: each["replayed_at"], reverse=True),
        "shown": shown,
        "wheres": [[v, _tries(own, equals("verdict", v))] for v in shown["verdicts"] or ()],
        "groups": _groups(warehouse, own),
    }


def _outcomes(replay: Row) -> list[Row]:
    """A pass's tries by verdict, with those that still fail apart, the most first."""
    own, failing = equals("replay_id", replay["replay_id"]), dict(replay["still_failing"] or {})
    found = [
        {"verdict": v, "still_fails": fails, "runs": runs, "where": _tries(own, _outcome(v, fails))}
        for v, total in dict(replay["verdicts"] or {}).items()
        for fails, runs in ((True, failing.get(v, 0)), (False, total - failing.get(v, 0)))
        if runs
    ]
    return sorted(found, key=lambda each: -each["runs"])


def _groups(warehouse: Warehouse, own: str) -> list[Row]:
    """The tries by verdict and cause, with those that did not pass first."""
    groups = warehouse.rows(f"""
        SELECT verdict, cause, {_STILL_FAILS} AS still_fails, count(*) AS runs,
               count(fork_run_id) AS forks, count(DISTINCT run_id) AS recorded,
               bool_or(failed) AS failed,
               min_by({{
                   'run_id': run_id, 'fork_run_id': fork_run_id, 'reason': left(reason, 2000),
                   'error': left(error, 2000), 'output': left(output, 500),
                   'divergence': left(divergence, 4000)
               }}, run_id) AS sample
        FROM replays WHERE {own} GROUP BY verdict, cause, still_fails
        ORDER BY verdict IN ('reproduced', 'fixed', 'cleared') AND NOT bool_or(failed),
                 runs DESC, verdict, cause
        LIMIT {_GROUPS}
    """)
    for group in groups:
        same = [
            own,
            _outcome(group["verdict"], group["still_fails"]),
            equals("cause", group["cause"]),
        ]
        group |= {"passed": passes(group["verdict"], group["failed"]), "where": _tries(*same)}
    return groups


def _outcome(verdict: str, still_fails: bool) -> str:
    if verdict not in ("reproduced", "changed"):
        return equals("verdict", verdict)
    return f"{equals('verdict', verdict)} AND {'failed' if still_fails else 'failed IS NOT TRUE'}"


def _tries(*conditions: str) -> str:
    """A list's condition for these tries: each one's fork, or else its run. It needs `forks=1`."""
    chosen = " AND ".join(conditions)
    return f"run_id IN (SELECT coalesce(fork_run_id, run_id) FROM replays WHERE {chosen})"
