"""A stored run that is not yet decoded, and so is cheap to hand to another process."""

from dataclasses import dataclass

from runreel.errors import RunreelError
from runreel.schemas import codec
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import Trajectory
from runreel.stream import derive


@dataclass(frozen=True)
class Packed:
    """A run's encoded events, with the flags and the score that were stored for it."""

    run_id: str
    events: list[bytes]
    flags: list[Flag]
    score: float | None

    @classmethod
    def of(cls, run: Trajectory) -> "Packed":
        """Encode a run that is in memory."""
        events = [codec.encode_event(event) for event in run.events]
        return cls(run.run_id, events, list(run.flags.values()), run.score)

    def opened(self) -> Trajectory:
        """Decode the events into a trajectory. Raises RunreelError if one is damaged."""
        try:
            events = [codec.decode_event(event) for event in self.events]
        except codec.Undecodable as error:
            raise RunreelError(f"run {self.run_id} cannot be read: {error}") from error
        return derive.trajectory(self.run_id, events, self.flags, self.score)
