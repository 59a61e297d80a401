"""What a report says beside a verdict, so that none seems to show more than it does. Pure."""

from collections.abc import Iterator, Mapping
from typing import Any

_SHOWN = 3
_LISTS = (("stopped", "stopped"), ("read live", "live_reads"), ("differs today", "outdated"))
_EXPECTED_CHANGES = ("the function ", "the module ")


def remarks(row: Mapping[str, Any]) -> Iterator[str]:
    """Yield what a reader must know beside a verdict. An older release's row has none of it."""
    told = f"{row['divergence']} {row['reason']}"
    for label, column in _LISTS:
        untold = [each for each in row.get(column) or () if each.rpartition(", ")[0] not in told]
        yield from (f"{label}: {each}" for each in untold[:_SHOWN])
        if untold[_SHOWN:]:
            yield f"{label}: {len(untold) - _SHOWN} more, which --json lists"
    if borrowed := row.get("borrowed"):
        yield f"borrowed: {borrowed[0]}" + f", and {len(borrowed) - 1} more" * (len(borrowed) > 1)
    yield from inexactness(row)
    if row["allowed"]:
        yield f"allowed: {', '.join(row['allowed'])}"
    if row["control"] == "uncontrolled":
        yield "uncontrolled: the recording does not say which code ran"
    elif row["control"] == "baseline":
        yield "control: the baseline reproduces it"
    elif row["control"] == "declared" or (row["control"] and not _has_an_edit(row)):
        more = ", …" * bool(row["changes"][_SHOWN:])
        yield f"changed: {', '.join(row['changes'][:_SHOWN])}{more}"
    if row["checked"] is False and row["verdict"] == "cleared":
        yield "the check did not run, since the run did not get to its end"


def inexactness(row: Mapping[str, Any]) -> Iterator[str]:
    """Yield each way in which the answers were not those to the very same requests."""
    if row.get("rebuilt"):
        yield "rebuilt: from an imported run, so not exact"
    if assumed := row.get("assumed"):
        yield f"assumed: the same answers, though {'; '.join(assumed)}"


def _has_an_edit(row: Mapping[str, Any]) -> bool:
    """Whether source code changed. A fix by a prompt or a package alone is worth a second look."""
    return any(change.startswith(_EXPECTED_CHANGES) for change in row["changes"])


def caveats_of(row: Mapping[str, Any]) -> Iterator[str]:
    """Yield the limits of a verdict, each as the end of a sentence that starts with "3 runs"."""
    if row["seal"] == "python":
        yield "had only the Python guard, which cannot stop unknown native code"
    if row["allowed"]:
        yield f"had the seal open to: {', '.join(row['allowed'])}"
    if row["control"] == "uncontrolled":
        yield "passed uncontrolled, from recordings that do not say which code ran; try --baseline"
    if row["checked"] is False and row["verdict"] == "cleared":
        yield "cleared without an output, so the check did not run"
    if row.get("borrowed"):
        yield "borrowed a connection's set-up or an answer from another run"
    if row.get("assumed"):
        yield "kept recorded answers to changed requests, which shows nothing about those changes"
    if row.get("rebuilt"):
        yield "had answers rebuilt from an import; parameters and output were not compared"
    if row.get("resampled") and row["verdict"] != "fixed":
        yield (
            "asked the model again, and so may have ended well or badly by chance; "
            "`runreel prove` shows whether a change made the difference"
        )
    if row["live_reads"] and row["verdict"] != "unreplayable":
        yield "read live data"
    if row.get("outdated"):
        yield "had recorded files or variables that differ today; --allow NAME takes today's"
