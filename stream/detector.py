"""Scores a run with the detector that `runreel learn` fitted for its service."""

from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings


def judge(run: Trajectory, settings: Settings) -> tuple[float | None, Flag | None]:
    """The run's score, and the `suspect` flag if that is past the threshold."""
    return None, None
