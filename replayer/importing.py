"""Answers what the agent's module asks of its stores at import, from a recorded start-up."""

from collections.abc import Iterator
from contextlib import contextmanager

from runreel.producers.origins import code
from runreel.producers.patching import libraries
from runreel.producers.sdk import start_up
from runreel.replayer.player import Load, Replay
from runreel.schemas.capture_kinds import captured_in
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings


@contextmanager
def as_recorded(run: Trajectory, load: Load, settings: Settings) -> Iterator[None]:
    """During a block, calls outside any run get the answers that this run's process got.

    A call that its start-up did not make goes to the real store, unless the connection is one that
    was made in this way, and so reaches none.
    """
    is_captured = "stores" in captured_in(run.started) - set(settings.skip_capture)
    if not (is_captured and run.ended):
        yield
        return
    libraries.capture_stores()
    with start_up.answered_by(Replay(run, settings, load, code.UNKNOWN)):
        yield
