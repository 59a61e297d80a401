"""The public `reproduce`. Importing this file makes trajectories draw themselves in a notebook."""

from runreel.schemas import trajectory
from runreel.warehouse.api import reproduce

__all__ = ["reproduce"]


def _drawn(run: trajectory.Trajectory) -> str:
    from runreel.viewer import document  # only a notebook pays for it

    return document.for_notebook(run)


trajectory.draw_with(_drawn)
