"""Finds, for a call that a fork's own recording lacks, an equal call in another run."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import xxhash

from runreel.errors import UnknownRun
from runreel.producers.sdk.calls import Call
from runreel.replayer.matching import meaning
from runreel.schemas.capture_kinds import is_background
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import REDACTED, Step
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.warehouse.packed import Packed

BORROWED_FROM = "borrowed_from"
"""The attribute of a fork's step that names the run whose answer it got."""


@dataclass(frozen=True)
class Wanted:
    """A call that the fork of a run cannot answer from that run's recording."""

    key: Hashable
    run_id: str
    at_us: int

    @classmethod
    def of(cls, call: Call, run: Trajectory) -> "Wanted | None":
        """Describe a call to a lender. None if no other run's answer could stand for it."""
        key = _key(call, run)
        return None if key is None else cls(key, run.run_id, _started_us(run))


@dataclass(frozen=True)
class Loan:
    """Another run's step, with its whole request."""

    run_id: str
    step: Step


Lend = Callable[[Wanted], Loan | None]


class _Donor(NamedTuple):
    run_id: str
    number: int
    at_us: int
    has_failed: bool


class Lender:
    """Lends the answers of a cohort's tool and HTTP calls. Thread-safe.

    The cohort is read at the first request, and only a hash of each call is kept.
    """

    def __init__(
        self, cohort: Callable[[], Iterable[Packed]], fetch: Callable[[str], Packed]
    ) -> None:
        self._cohort, self._fetch = cohort, fetch
        self._donors: dict[Hashable, list[_Donor]] | None = None
        self._lock = threading.Lock()

    def lend(self, wanted: Wanted) -> Loan | None:
        """Give the equal call of another run of the same service. None if there is none.

        One that succeeded comes first, and then the nearest in time, whose world is most alike.
        """
        with self._lock:
            if self._donors is None:
                self._donors = self._index()
        others = (d for d in self._donors.get(wanted.key, ()) if d.run_id != wanted.run_id)
        best = min(others, key=lambda d: (d.has_failed, abs(d.at_us - wanted.at_us)), default=None)
        if best is None:
            return None
        steps = self._fetch(best.run_id).opened().steps
        step = next(each for each in steps if each.number == best.number)
        return Loan(best.run_id, replace(step.event, request=step.request, delta=None))

    def _index(self) -> dict[Hashable, list[_Donor]]:
        donors = defaultdict(list)
        for run in (each for packed in self._cohort() for each in self._family(packed)):
            for step in filter(_may_be_lent, run.steps):
                with suppress(BrokenDelta):
                    key = _key(Call(step.event.kind, step.name, step.request, step.event.http), run)
                    status = step.event.http and step.event.http.status
                    has_failed = bool(step.error) or (status or 0) >= 400
                    donors[key].append(
                        _Donor(run.run_id, step.number, _started_us(run), has_failed)
                    )
        return dict(donors)

    def _family(self, packed: Packed) -> Iterator[Trajectory]:
        """A run, and those of its nested agents that are stored."""
        waiting, seen = [packed], {packed.run_id}
        while waiting:
            yield (run := waiting.pop().opened())
            for step in run.steps:
                if (child := step.event.attributes.get("child_run_id")) and child not in seen:
                    seen.add(child)
                    with suppress(UnknownRun):
                        waiting.append(self._fetch(child))


def _may_be_lent(step: RecordedStep) -> bool:
    event = step.event
    is_whole = event.ending == "finished" and not event.inexact and event.parent_seq is None
    # Its request does not show the arguments that were ignored, such as whose session it is.
    hides_arguments = "objects" in event.attributes
    is_action = step.kind in ("tool", "http") and "child_run_id" not in event.attributes
    return is_whole and is_action and not (hides_arguments or is_background(event))


def _key(call: Call, run: Trajectory) -> Hashable | None:
    """A value or a store's call has none, since its name does not say what is being read.

    Neither has a call with a redacted part, which may have been anything.
    """
    said = (call.request or b"") + (call.http.url.encode() if call.http else b"")
    if call.kind not in ("tool", "http") or call.inexact or REDACTED.encode() in said:
        return None
    digest = xxhash.xxh3_128_digest(ascii(meaning.content(call)).encode())
    return run.service, meaning.target(call, any_host=False), digest


def _started_us(run: Trajectory) -> int:
    return (run.started and run.started.at_us) or 0
