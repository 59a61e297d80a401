"""The layouts of the Iceberg tables. docs/tables.md describes each column.

Columns may be added; none may be changed or removed.
"""

import datetime as dt
from collections.abc import Collection

import pyarrow as pa
import xxhash

from runreel.producers.ids import minted_at

FORMAT_VERSION = 2
"""The newest that is read. A table is at 1 until it gets a delete file of ours."""
FORMAT_PROPERTY = "runreel.format-version"
DELETES_PROPERTY = "runreel.position-deletes"
_BUCKETS = 4
_YEAR_10000 = 253_402_300_800
_TEXT, _BYTES, _LONG, _TIME = (
    pa.large_string(),
    pa.large_binary(),
    pa.int64(),
    pa.timestamp("us", "UTC"),
)
_MAP = pa.map_(_TEXT, _TEXT)
_FLAG = pa.struct({"rule": _TEXT, "severity": _TEXT, "evidence": _TEXT, "step": _LONG})
TOKEN_COLUMNS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)
_ALIGNMENT = pa.struct(
    dict.fromkeys(
        ("run_id", "matched", "tolerated", "reordered", "skipped", "unreached", "outcome", "diff"),
        _TEXT,
    )
)
_USAGE = {**dict.fromkeys(TOKEN_COLUMNS, _LONG), "cost_usd": pa.float64()}
_KEPT = {"stored_at": _TIME, "shard": _TEXT}
_COMPARISON = {
    "runs": _LONG,
    **dict.fromkeys(("old_rate", "new_rate", "gain", "low", "high"), pa.float64()),
}
_REGRESSION = pa.struct(
    {
        **dict.fromkeys(("run_id", "evidence"), _TEXT),
        **dict.fromkeys(("old_failed", "new_failed", "undecided", "times"), _LONG),
    }
)
_TRIED_STEP = pa.struct(
    {
        "step": _LONG,
        "call": _TEXT,
        **dict.fromkeys(("succeeded", "failed", "undecided"), _LONG),
        "success_rate": pa.float64(),
    }
)
_FORK_RUN = pa.struct(
    {
        "fork_run_id": _TEXT,
        "from_step": _LONG,
        "succeeded": pa.bool_(),
        "borrowed": pa.large_list(_TEXT),
    }
)

SCHEMAS: dict[str, pa.Schema] = {
    "runs": pa.schema(
        {
            "run_id": _TEXT,
            "service": _TEXT,
            "version": _TEXT,
            "agent": _TEXT,
            "conversation_id": _TEXT,
            "parent_run_id": _TEXT,
            "started_at": _TIME,
            "ended_at": _TIME,
            "status": _TEXT,
            "failed": pa.bool_(),
            "flags": pa.large_list(_TEXT),
            "signature": _TEXT,
            "step_count": _LONG,
            **_USAGE,
            "tags": _MAP,
            "labels": _MAP,
            "input": _TEXT,
            "output": _TEXT,
            "error": _TEXT,
            "unreplayable": _TEXT,
            "flag_details": pa.large_list(_FLAG),
            "score": pa.float64(),
            "forked_from": _TEXT,
            "models": pa.large_list(_TEXT),
            "tools": pa.large_list(_TEXT),
            "events": pa.large_list(_BYTES),
            "steps_deleted": pa.bool_(),
            **_KEPT,
            "uncaptured": pa.large_list(_TEXT),
        }
    ),
    "steps": pa.schema(
        {
            "run_id": _TEXT,
            "source": _TEXT,
            "seq": _LONG,
            "number": _LONG,
            "kind": _TEXT,
            "name": _TEXT,
            "lane": _TEXT,
            "parent_seq": _LONG,
            "started_at": _TIME,
            "duration_ms": pa.float64(),
            "ending": _TEXT,
            "error": _TEXT,
            "model": _TEXT,
            "finish_reason": _TEXT,
            "tool_calls": pa.large_list(_TEXT),
            **_USAGE,
            "input": _TEXT,
            "output": _TEXT,
            "event": _BYTES,
            **_KEPT,
        }
    ),
    "replays": pa.schema(
        {
            "run_id": _TEXT,
            "replay_id": _TEXT,
            "replayed_at": _TIME,
            "agent": _TEXT,
            "code_version": _TEXT,
            "verdict": _TEXT,
            "failed": pa.bool_(),
            "reason": _TEXT,
            "output": _TEXT,
            "error": _TEXT,
            "divergence_step": _LONG,
            "divergence_site": _TEXT,
            "divergence": _TEXT,
            "duration_ms": pa.float64(),
            "cohort": _TEXT,
            "cause": _TEXT,
            "was_failed": pa.bool_(),
            "fork_run_id": _TEXT,
            "cost_usd": pa.float64(),
            **_KEPT,
            "seal": _TEXT,
            "allowed": pa.large_list(_TEXT),
            "stopped": pa.large_list(_TEXT),
            "live_reads": pa.large_list(_TEXT),
            "control": _TEXT,
            "changes": pa.large_list(_TEXT),
            "checked": pa.bool_(),
            "outdated": pa.large_list(_TEXT),
            "borrowed": pa.large_list(_TEXT),
            "assumed": pa.large_list(_TEXT),
            "rebuilt": pa.bool_(),
            "resampled": pa.bool_(),
            "alignment": pa.large_list(_ALIGNMENT),
            "divergence_run_id": _TEXT,
            "divergence_in_place_of": _LONG,
            "divergence_after": _LONG,
        }
    ),
    "proofs": pa.schema(
        {
            "run_id": _TEXT,
            "proof_id": _TEXT,
            "proved_at": _TIME,
            **dict.fromkeys(("verdict", "cohort", "agent", "baseline", "checked_by"), _TEXT),
            **dict.fromkeys(("times", "max_calls"), _LONG),
            "live_tools": pa.large_list(_TEXT),
            "allowed": pa.large_list(_TEXT),
            "run_ids": pa.large_list(_TEXT),
            "good_run_ids": pa.large_list(_TEXT),
            **_COMPARISON,
            **{f"good_{name}": kind for name, kind in _COMPARISON.items()},
            "regressions": pa.large_list(_REGRESSION),
            **dict.fromkeys(("undecided", "left_out", "settled"), _LONG),
            **dict.fromkeys(("forks", "borrowing_forks", "cut_off"), _LONG),
            **dict.fromkeys(("cost_usd", "charged_usd"), pa.float64()),
            **_KEPT,
            "stopped": _TEXT,
            "caveats": pa.large_list(_TEXT),
        }
    ),
    "proof_trials": pa.schema(
        {
            **dict.fromkeys(("run_id", "proof_id", "version", "outcome", "reason"), _TEXT),
            **dict.fromkeys(("round", "number", "from_step"), _LONG),
            **dict.fromkeys(("fork_run_id", "seal", "code_hash"), _TEXT),
            **dict.fromkeys(("cost_usd", "charged_usd", "duration_ms"), pa.float64()),
            "borrowed": pa.large_list(_TEXT),
            **_KEPT,
        }
    ),
    "explanations": pa.schema(
        {
            **dict.fromkeys(("run_id", "explanation_id"), _TEXT),
            "explained_at": _TIME,
            **dict.fromkeys(("agent", "checked_by", "finding", "reason", "stopped_by"), _TEXT),
            **dict.fromkeys(("step", "likeliest_step"), _LONG),
            "tried": pa.large_list(_TRIED_STEP),
            "successful_fork_id": _TEXT,
            "fork_runs": pa.large_list(_FORK_RUN),
            "undecided": pa.large_list(pa.struct({"reason": _TEXT, "forks": _LONG})),
            **dict.fromkeys(("forks", "borrowing_forks", "cut_off"), _LONG),
            "cost_usd": pa.float64(),
            "seal": _TEXT,
            **_KEPT,
        }
    ),
    "causes": pa.schema(
        {
            **dict.fromkeys(("run_id", "cluster"), _TEXT),
            "marked_at": _TIME,
            **dict.fromkeys(("kind", "name", "version"), _TEXT),
            **_KEPT,
        }
    ),
    "pending_labels": pa.schema({"run_id": _TEXT, "event": _BYTES, **_KEPT}),
    "erased": pa.schema({"run_id": _TEXT, **_KEPT}),
}

PROPERTIES = {
    "format-version": "2",
    FORMAT_PROPERTY: "1",
    DELETES_PROPERTY: "true",
    # Old metadata files get a grace period too, so maintenance deletes them.
    "write.metadata.previous-versions-max": "5",
    # The rest is for other engines that write to the tables.
    "write.parquet.compression-codec": "zstd",
    "write.parquet.row-group-limit": "2048",
    "commit.retry.num-retries": "8",
    "commit.retry.min-wait-ms": "20",
}
_METRICS = "write.metadata.metrics.column."
_METRICS_OF = {"run_id": "full"} | dict.fromkeys(
    ("input", "output", "error", "event", "divergence"), "none"
)


def properties(name: str) -> dict[str, str]:
    """The properties of a new table."""
    own = {_METRICS + c: mode for c, mode in _METRICS_OF.items() if c in SCHEMAS[name].names}
    return PROPERTIES | own


def stray_properties(given: Collection[str], columns: Collection[str]) -> list[str]:
    """Those of an older table that name a column it lacks. They stop Spark's `ALTER TABLE`."""
    return [_METRICS + c for c in _METRICS_OF if c not in columns and _METRICS + c in given]


def shard(run_id: str) -> str:
    """A run's partition. It depends on the id alone, so that a late event finds it."""
    minted = minted_at(run_id)
    if minted is not None and minted < _YEAR_10000:
        return dt.datetime.fromtimestamp(minted, dt.UTC).date().isoformat()
    return f"h{xxhash.xxh3_64_intdigest(run_id.encode()) % _BUCKETS}"
