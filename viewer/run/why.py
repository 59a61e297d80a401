"""Reads what `runreel why` last found for a run, for its page."""

from runreel.replayer.causes import stored_explanations
from runreel.stream.trajectories.readings import MAX_TEXT
from runreel.viewer.drawing import Data, clipped
from runreel.warehouse.reader import Warehouse

LEAST_CERTAINTY = 0.8
"""How likely the search must find a step before it names it. It does not store the exact figure."""
_SHOWN = (
    *("explained_at", "agent", "checked_by", "finding", "step", "likeliest_step", "reason"),
    *("tried", "fork_runs", "successful_fork_id", "forks", "borrowing_forks", "cut_off"),
)


def finding(warehouse: Warehouse, run_id: str) -> Data | None:
    """The latest search's finding and its forks' outcomes by step. None if there was no search."""
    rows = warehouse.stored("explanations", [run_id], ["run_id", *_SHOWN]).get(run_id)
    if not rows:
        return None
    row = max(rows, key=lambda each: each["explained_at"])
    certainty = None if row["step"] is None else LEAST_CERTAINTY
    return {name: row[name] for name in _SHOWN} | {"least_certainty": certainty}


def successful_answer(warehouse: Warehouse, run_id: str) -> Data:
    """What the step at fault answered in a fork that succeeded. It reads both runs whole."""
    found = stored_explanations.latest(warehouse, run_id)
    return {"successful_answer": clipped(found.successful_answer if found else None, MAX_TEXT)}
