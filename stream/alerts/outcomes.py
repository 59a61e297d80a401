"""Collects which runs ended well and which failed, for the failure rates. Pure."""

import json
from dataclasses import dataclass, field
from typing import Self

import xxhash
from cachetools import LRUCache

from runreel.schemas.codec import MAX_RUN_ID
from runreel.schemas.trajectory import Trajectory

_BATCH_SECONDS = 2.0  # one message for each run would cost as much as assembling it
_BATCH_RUNS = 5_000
_REMEMBERED_FRAGMENTS = 100_000


@dataclass
class Outcomes:
    """On the outcomes topic: some runs of one service that ended at about the same time."""

    service: str
    version: str | None
    """That of the latest run to fail."""
    at: float
    """The broker's time when the first of them ended."""
    failed: dict[str, bool] = field(default_factory=dict)
    """By a hash of the run's id."""

    def encode(self) -> bytes:
        """As JSON."""
        return json.dumps(vars(self)).encode()

    @classmethod
    def decode(cls, value: bytes) -> Self:
        """Raises ValueError for anything that `encode` did not write."""
        match json.loads(value):
            case {
                "service": str(service),
                "version": str() | None as version,
                "at": int() | float() as at,
                "failed": dict(failed),
            } if 0 <= at < 1 << 40:
                return cls(service, version, at, {k: bool(v) for k, v in failed.items()})
        raise ValueError("it is not a batch of outcomes")


@dataclass
class _Begun:
    service: str
    version: str | None
    open_ended: bool
    failed: bool = False


class OutcomeBatcher:
    """Follows one partition's runs through their fragments, and batches their ends by service."""

    def __init__(self) -> None:
        self._begun: LRUCache[str, _Begun] = LRUCache(_REMEMBERED_FRAGMENTS)
        self._batches: dict[str, Outcomes] = {}
        self._runs, self._due_at = 0, 0.0
        self.offset: int | None = None
        """Where a restart must begin to make the waiting outcomes again. None if none waits."""

    def add(self, run: Trajectory, offset: int, now: float) -> None:
        """Take a whole run or a fragment, which reading from `offset` would make again."""
        begun = self._begun.pop(run.run_id, None)
        if (started := run.started) and not (begun or run.forked_from):
            version = started.version and started.version[:MAX_RUN_ID]
            begun = _Begun(started.service[:MAX_RUN_ID], version, started.open_ended)
        if begun is None:  # a fork, a late label, or a tail whose start is before the last restart
            return
        begun.failed |= run.failed
        if not (run.ended or run.fell_silent):
            self._begun[run.run_id] = begun
            return
        # The rules do not call a tail abandoned, since they cannot see that it began.
        begun.failed |= not (run.started or run.ended or begun.open_ended)
        if self.offset is None:
            self.offset, self._due_at = offset, now + _BATCH_SECONDS
        self.offset = min(self.offset, offset)
        batch = self._batches.setdefault(begun.service, Outcomes(begun.service, None, now))
        batch.failed.setdefault(xxhash.xxh3_64_hexdigest(run.run_id.encode()), begun.failed)
        if begun.failed:
            batch.version = begun.version
        self._runs += 1

    def is_due(self, now: float) -> bool:
        """Whether the waiting outcomes are old enough, or many enough, to be sent."""
        return self.offset is not None and (now >= self._due_at or self._runs >= _BATCH_RUNS)

    def take(self) -> list[Outcomes]:
        """Every waiting batch. The caller now holds `offset` in their place."""
        batches, self._batches, self._runs, self.offset = self._batches, {}, 0, None
        return list(batches.values())
