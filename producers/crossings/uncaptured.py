"""Collects the crossings of one run that is being recorded, and reports each as a fault."""

import sys
from collections.abc import Callable, Iterable

from runreel.producers.crossings import clock_gaps
from runreel.producers.crossings.acts import Act
from runreel.producers.origins import callers, code, paths
from runreel.producers.origins.stack import Origin, shown
from runreel.schemas.crossings import Crossing

_MOST, _MOST_A_LINE, _MOST_FILES, _LONGEST_TARGET = 50, 5, 100, 300
_MORE = Crossing("more", f"more than these {_MOST}")
_causes: dict[tuple[str, str | None], str] = {}
"""A line is logged once, though its paths or hosts differ from run to run."""


class Uncaptured:
    """What one run has done outside its recording, and the project's files that it has read."""

    def __init__(self, entry: code.Entry, fault: Callable[[str], None], is_whole: bool) -> None:
        self.entry, self._fault = entry, fault
        self.is_whole = is_whole
        """Whether the watch is on, so that an empty list means none."""
        self.crossings: list[Crossing] = []
        self.files: set[str] = set()
        """Those of the project that the run read, which may be part of its code."""
        self._temporary: list[str] = []
        for cause in clock_gaps.causes(entry.package):
            fault(cause)

    def notice(self, acts: Iterable[Act], origin: Callable[[], Origin]) -> None:
        """Keep what a call does, unless it is nothing that a replay would need or stop."""
        for kind, target in acts if self.is_whole else ():
            if kind == "lookup" or (kind == "read" and paths.is_fixed(target)):
                continue
            source, is_file = origin(), kind in ("read", "write", "database")
            if not (source.purpose or (is_file and self._is_harmless(kind, target, source))):
                self.add(Crossing(kind, shown(target), source.site, source.function))

    def add(self, crossing: Crossing) -> None:
        """Keep a crossing, and report it as a fault if it is new."""
        if not self.keep(crossing):
            return
        cause = f"not captured: {crossing}; to replay such runs, {crossing.remedy}"
        named = crossing.kind in ("tool", "variable")
        self._fault(cause if named else _causes.setdefault((crossing.kind, crossing.site), cause))

    def keep(self, crossing: Crossing) -> bool:
        """Keep a crossing without a fault. False if the run has it already, or enough like it."""
        crossing = crossing._replace(target=crossing.target[:_LONGEST_TARGET])
        line = crossing.kind, crossing.site
        alike = [each for each in self.crossings if (each.kind, each.site) == line]
        # One connection shows as a name, an address and a peer.
        if crossing in alike or len(alike) >= (1 if crossing.kind == "network" else _MOST_A_LINE):
            return False
        self.crossings[_MOST:] = [crossing if len(self.crossings) < _MOST else _MORE]
        return True

    def _is_harmless(self, kind: str, path: str, source: Origin) -> bool:
        if kind == "write" and "tempfile" in source.through and _is_in_the_temporary_folder(path):
            self._temporary.append(path)
        if any(paths.is_within(path, made) for made in reversed(self._temporary)):
            return True
        if kind != "read":
            return paths.may_change(path)
        if is_for_a_client(source):
            return True
        relative = self.note_read(path)
        return bool(relative and paths.is_prompt(relative))

    def note_read(self, path: str) -> str | None:
        """Note a file that may be part of the run's code, and give its name in the project."""
        relative = self.entry.relative(path)
        if relative and len(self.files) < _MOST_FILES:
            self.files.add(path)
        return relative


def is_for_a_client(source: Origin) -> bool:
    """Whether an HTTP or model client makes this read, of its own certificates or settings."""
    return any(callers.is_client(module.partition(".")[0]) for module in source.through)


def _is_in_the_temporary_folder(path: str) -> bool:
    """Whether a path is in `tempfile`'s folder, or is a probe while it is still choosing one."""
    folder = sys.modules["tempfile"].tempdir
    return folder is None or paths.is_within(path, paths.resolved(str(folder), entry=False))
