"""A cause's life: what its marks add up to, and whether it has come back since its fix. Pure."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from runreel.sinks.rows import Row

State = Literal["returned", "open", "fixed", "ignored"]
"""In the order in which clusters are listed."""


@dataclass(frozen=True)
class Life:
    """What people have said of one cause. Only its runs can say that it has returned."""

    name: str | None = None
    state: State = "open"
    fixed_in: str | None = None
    marked_at: dt.datetime | None = None
    """When it got this state."""
    alerted: bool = False
    """Whether the alert of a return has been sent for this fix."""


def from_marks(marks: Iterable[Row]) -> dict[str, Life]:
    """Each marked cluster's life, from the rows of `causes` in any order, repeats and all."""
    lives: dict[str, Life] = {}
    for mark in sorted(marks, key=_turn):
        life = lives.get(mark["cluster"], Life())
        match mark["kind"]:
            case "named":
                life = replace(life, name=mark["name"])
            case "open" | "fixed" | "ignored" as state:
                life = Life(life.name, state, mark["version"], mark["marked_at"])
            case "alerted" if mark["marked_at"] == life.marked_at:
                life = replace(life, alerted=True)
        lives[mark["cluster"]] = life
    return lives


def standing(life: Life, order: Sequence[str], failures: Mapping[str | None, int]) -> Row:
    """The fields of a cluster's row that tell of its life. docs/causes.md describes them.

    Args:
        life: What its marks say.
        order: Its service's versions, oldest first.
        failures: How many runs it has in each version.
    """
    fix = life.fixed_in
    since_fix = order[order.index(fix) :] if fix is not None and fix in order else []
    returned_in = [version for version in since_fix if version in failures]
    return {
        "name": life.name,
        "state": "returned" if returned_in else life.state,
        "fixed_in": fix,
        "fix_has_run": None if fix is None else bool(since_fix),
        "returned_in": returned_in,
        "returned_runs": sum(failures[version] for version in returned_in),
    }


def in_words(cluster: Row) -> str:
    """A cluster's state, with the versions that it rests on."""
    if cluster["state"] == "returned":
        runs, (first, *later) = cluster["returned_runs"], cluster["returned_in"]
        place = f"{len(later) + 1} versions from {first} on" if later else first
        failed = f"{runs:,} {'run' if runs == 1 else 'runs'}"
        return f"marked as fixed in {cluster['fixed_in']}, but came back in {failed} of {place}"
    if cluster["state"] == "fixed":
        waits = "" if cluster["fix_has_run"] else ", which has not run yet"
        return f"fixed in {cluster['fixed_in']}{waits}"
    return str(cluster["state"])


def _turn(mark: Row) -> tuple[dt.datetime, bool, str]:
    """An alert's row has the time of its fix, and follows it. The rest settles a tie."""
    said = repr([mark[column] for column in ("kind", "name", "version")])
    return mark["marked_at"], mark["kind"] == "alerted", said
