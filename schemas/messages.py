"""What travels on each topic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from runreel.schemas.events import Event, RunStarted


@dataclass(frozen=True)
class Flag:
    """What one rule found in a run.

    Attributes:
        rule: The rule's name.
        severity: A `failure` makes the run a failed one, and a `warning` does not.
        evidence: What was found, for a person to read.
        step: The number of the step at which it was found, if it was at one.
    """

    rule: str
    severity: Literal["failure", "warning"]
    evidence: str
    step: int | None = None


@dataclass(frozen=True)
class Batch:
    """On the events topic: some events of one run."""

    run_id: str
    events: Sequence[Event]


@dataclass(frozen=True)
class Assembled:
    """On the runs topic: a whole run, or a fragment. Its Avro name is Trajectory."""

    run_id: str
    events: Sequence[Event]
    flags: Sequence[Flag]
    score: float | None = None

    @property
    def origins(self) -> set[str]:
        """The runs that this is a child or a fork of."""
        starts = (event for event in self.events if isinstance(event, RunStarted))
        return {i for e in starts for i in (e.parent_run_id, e.attributes.get("forked_from")) if i}


@dataclass(frozen=True)
class Chunk:
    """On any topic: a part of a message that is too large for Kafka."""

    digest: bytes
    index: int
    count: int
    data: bytes


@dataclass(frozen=True)
class Alert:
    """On the flags topic: a flag of one run, or of a whole service if `run_id` is None."""

    run_id: str | None
    service: str | None
    version: str | None
    flag: Flag


@dataclass(frozen=True)
class DeadLetter:
    """On the dead topic: a message that could not be used, where it was, and why."""

    topic: str
    partition: int
    offset: int
    cause: str
    key: bytes | None
    value: bytes | None


Message = Batch | Assembled | Chunk | Alert | DeadLetter
