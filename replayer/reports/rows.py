"""A result as it is stored, printed and reported."""

from collections.abc import Iterable
from typing import Any

from runreel.replayer.matching.alignment import as_ranges
from runreel.replayer.results import Alignment, Result
from runreel.stream.trajectories.readings import shortened

STEP_LISTS = ("matched", "tolerated", "reordered", "skipped", "unreached")
"""The fields of an entry of `alignment` that hold step numbers."""
_MAX_CAUSE = 300


def as_row(result: Result) -> dict[str, Any]:
    """Flatten a result into columns of the `replays` table, with long texts shortened."""
    divergence = result.divergence
    return {
        "run_id": result.run_id,
        "verdict": result.verdict,
        "failed": result.failed,
        "was_failed": result.was_failed,
        "reason": shortened(result.reason),
        "cause": shortened(result.cause and result.cause[:_MAX_CAUSE]),
        "output": shortened(result.output_text),
        "error": shortened(result.error),
        "divergence_step": divergence.step if divergence else None,
        "divergence_site": shortened(divergence.site) if divergence else None,
        "divergence": shortened(str(divergence)) if divergence else None,
        "fork_run_id": result.fork_run_id,
        "cost_usd": result.cost_usd,
        "duration_ms": result.duration_ms,
        "seal": result.seal,
        "allowed": _texts(result.allowed),
        "stopped": _texts(result.stopped),
        "live_reads": _texts(result.live_reads),
        "control": result.control,
        "changes": None if result.changes is None else _texts(result.changes),
        "checked": result.checked,
        "outdated": _texts(result.outdated),
        "borrowed": _texts(result.borrowed),
        "assumed": _texts(result.assumed),
        "rebuilt": result.rebuilt,
        "resampled": result.live.resampled if result.live else None,
        "alignment": [*map(_as_entry, result.alignment)] if result.alignment else None,
        "divergence_run_id": divergence.run_id if divergence else None,
        "divergence_in_place_of": divergence.in_place_of if divergence else None,
        "divergence_after": divergence.after if divergence else None,
    }


def _as_entry(aligned: Alignment) -> dict[str, Any]:
    return {
        "run_id": aligned.run_id,
        **{name: as_ranges(getattr(aligned, name)) for name in STEP_LISTS},
        "outcome": aligned.outcome,
        "diff": shortened("\n".join(aligned.diff)) or None,
    }


def _texts(items: Iterable[object]) -> list[str | None]:
    return [shortened(str(item)) for item in items]
