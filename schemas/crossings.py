"""A crossing: a place where a run meets the world and the recording does not hold the answer."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

ATTRIBUTE = "uncaptured"
"""The attribute of RunEnded that lists a run's crossings, as JSON."""

_IN_A_TOOL = "move it into a function with @runreel.tool"
_AS_A_VALUE = "read it through runreel.value or in a @runreel.tool, or before the run starts"
_KINDS = {
    "network": ("a connection to {}", _IN_A_TOOL),
    "program": ("the program {}", _IN_A_TOOL),
    "signal": ("a signal to {}", _IN_A_TOOL),
    "system": ("the system call {}", _IN_A_TOOL),
    "write": ("a change to {}", _IN_A_TOOL),
    "unlock": ("the removal of the lock {}", _IN_A_TOOL),
    "database": ("a query on {}", _IN_A_TOOL),
    "read": ("a read of {}", _AS_A_VALUE),
    "variable": ("the variable {}", _AS_A_VALUE),
    "tool": ("the unrecorded tool {}", "put @runreel.tool above it"),
    "value": (
        "an unreplayable value in {}",
        "use plain data, or leave an argument out with ignore=",
    ),
    "more": ("{}", "mend those that are listed"),
}


class Crossing(NamedTuple):
    """Something that a run did or read outside the recording, and the line that did it.

    Attributes:
        kind: network, program, signal, system, write, unlock, database, read, variable, tool or
            value. In a list that was cut short, the last is `more`.
        target: The address, program, path or name. It never holds what was sent or read.
        site: The file and line in the user's code, if known.
        function: The function that holds that line, which outlasts edits above it.
    """

    kind: str
    target: str
    site: str | None = None
    function: str | None = None

    @property
    def what(self) -> str:
        """The kind and the target in words, such as "a connection to db:5432"."""
        return _KINDS.get(self.kind, _KINDS["more"])[0].format(self.target)

    @property
    def remedy(self) -> str:
        """The change to the line that gets it recorded."""
        return _KINDS.get(self.kind, _KINDS["network"])[1]

    def __str__(self) -> str:
        return f"{self.what}, {self.site}" if self.site else self.what


def remedy_of(text: str) -> str | None:
    """The remedy for a crossing as the tables hold it, in words. None if its kind is unknown."""
    for words, remedy in _KINDS.values():
        if (opening := words.partition("{")[0]) and text.startswith(opening):
            return remedy
    return None


def written(crossings: Iterable[Crossing]) -> str:
    """Write crossings as the JSON that the attribute holds."""
    listed = [each._asdict() for each in crossings]
    return json.dumps(listed, separators=(",", ":")) if listed else "[]"


def found_in(attributes: Mapping[str, str]) -> list[Crossing] | None:
    """Read the crossings from an event's attributes.

    None if the run was not watched. Any producer may write the attribute, so nothing raises.
    """
    try:
        listed = json.loads(attributes.get(ATTRIBUTE, ""))
        return [
            Crossing._make(
                None if each.get(name) is None else str(each[name]) for name in Crossing._fields
            )
            for each in listed
            if each.get("kind") and each.get("target")
        ]
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
