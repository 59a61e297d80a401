"""τ-bench result files."""

from typing import Any

from runreel.producers.importers.fields import reward_labels
from runreel.producers.importers.transcript import Transcript


def recognises(record: Any) -> bool:
    """Whether it has τ-bench's `traj`."""
    return isinstance(record, dict) and "traj" in record


def transcript(record: dict[str, Any]) -> Transcript:
    """The conversation, tagged with its task and labelled by its reward."""
    # `info` is left out: it holds the reference answer, which no rule or detector may see.
    tags = {name: record.get(name) for name in ("task_id", "trial")}
    return Transcript("tau-bench", record["traj"], tags, reward_labels(record.get("reward")))
