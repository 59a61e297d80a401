"""Says whether a run can be replayed, and with which command. Pure."""

from runreel.replayer.rebuilding import script
from runreel.schemas.providers.provider import UNREADABLE
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings
from runreel.viewer import filters
from runreel.viewer.drawing import Data, clipped, is_brief


def offer(run: Trajectory, settings: Settings) -> Data:
    """The `command` that replays the run, or else the `obstacle` that no code could get past.

    Whether a long imported run has all its prompts is left to the command, as `unchecked` says.
    """
    unchecked = run.imported and not is_brief(run)
    try:
        obstacle = None if unchecked else script.obstacle(run)
    except UNREADABLE:  # a trace may hold anything, and must still be shown
        obstacle, unchecked = None, True
    if obstacle:
        return {"obstacle": clipped(obstacle, 1000)}
    return {
        "command": filters.replay_run_command(run.run_id, run.service, settings),
        "lacks_agent": bool(filters.without_agent(settings, [run.service])),
        "rebuilt": run.imported,
        "unchecked": unchecked,
    }
