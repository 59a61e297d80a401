"""A result as it is stored, printed and reported."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from runreel.replayer.results import Result
from runreel.stream.reading import shortened

_MAX_CAUSE, _SHOWN = 300, 3


def as_row(result: Result) -> dict[str, Any]:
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
    }


def remarks(row: Mapping[str, Any]) -> Iterator[str]:
    """What a reader must know beside the verdict. A row from an older release has none of it."""
    told = f"{row['divergence']} {row['reason']}"
    for label, column in (("stopped", "stopped"), ("read live", "live_reads")):
        untold = [each for each in row[column] or () if each.rpartition(", ")[0] not in told]
        yield from (f"{label}: {each}" for each in untold[:_SHOWN])
        if untold[_SHOWN:]:
            yield f"{label}: {len(untold) - _SHOWN} more, which --json lists"
    if row["allowed"]:
        yield f"allowed: {', '.join(row['allowed'])}"
    if row["control"] == "uncontrolled":
        yield "uncontrolled: the recording does not say which code ran"
    elif row["control"] == "baseline":
        yield "control: the baseline reproduces it"
    elif row["control"]:
        more = ", …" * bool(row["changes"][_SHOWN:])
        yield f"changed: {', '.join(row['changes'][:_SHOWN])}{more}"
    if row["checked"] is False and row["verdict"] == "cleared":
        yield "the check did not run, since the run did not get to its end"


def _texts(items: Iterable[object]) -> list[str | None]:
    return [shortened(str(item)) for item in items]
