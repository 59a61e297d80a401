"""Record every run of an agent fleet, and replay any of them exactly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from runreel.errors import RunreelError, UnknownRun, needs_extra

if TYPE_CHECKING:
    from runreel.producers.capture.stores.any_client import recorded
    from runreel.producers.delivery.fault_counts import Faults
    from runreel.producers.sdk.api import faults, flush, init, label
    from runreel.producers.sdk.links import context
    from runreel.producers.sdk.runs import agent, current_run, run
    from runreel.producers.sdk.scope import Run
    from runreel.producers.sdk.tools import tool, value
    from runreel.replayer.api import fork, replay, replay_cohort, replay_each
    from runreel.replayer.causes.api import why
    from runreel.replayer.causes.explanations import Explanation
    from runreel.replayer.proofs.api import prove
    from runreel.replayer.proofs.proof import Proof
    from runreel.replayer.results import Divergence, Result
    from runreel.schemas.crossings import Crossing
    from runreel.schemas.messages import Flag
    from runreel.schemas.trajectory import RecordedStep, Trajectory
    from runreel.viewer.notebook import reproduce
    from runreel.warehouse.frames import to_arrow, to_pandas
    from runreel.warehouse.judging.api import judge
    from runreel.warehouse.judging.cohorts import JudgeReport
    from runreel.warehouse.judging.judges import Judge

__all__ = [
    "Crossing",
    "Divergence",
    "Explanation",
    "Faults",
    "Flag",
    "Judge",
    "JudgeReport",
    "Proof",
    "RecordedStep",
    "Result",
    "Run",
    "RunreelError",
    "Trajectory",
    "UnknownRun",
    "agent",
    "context",
    "current_run",
    "faults",
    "flush",
    "fork",
    "init",
    "judge",
    "label",
    "prove",
    "recorded",
    "replay",
    "replay_cohort",
    "replay_each",
    "reproduce",
    "run",
    "to_arrow",
    "to_pandas",
    "tool",
    "value",
    "why",
]

_HOMES = {
    "producers.capture.stores.any_client": ("recorded",),
    "producers.sdk.links": ("context",),
    "producers.sdk.runs": ("agent", "current_run", "run"),
    "producers.sdk.scope": ("Run",),
    "producers.sdk.api": ("faults", "flush", "init", "label"),
    "producers.delivery.fault_counts": ("Faults",),
    "producers.sdk.tools": ("tool", "value"),
    "replayer.api": ("fork", "replay", "replay_cohort", "replay_each"),
    "replayer.causes.api": ("why",),
    "replayer.causes.explanations": ("Explanation",),
    "replayer.proofs.api": ("prove",),
    "replayer.proofs.proof": ("Proof",),
    "replayer.results": ("Divergence", "Result"),
    "schemas.crossings": ("Crossing",),
    "schemas.messages": ("Flag",),
    "schemas.trajectory": ("RecordedStep", "Trajectory"),
    "viewer.notebook": ("reproduce",),
    "warehouse.frames": ("to_arrow", "to_pandas"),
    "warehouse.judging.api": ("judge",),
    "warehouse.judging.cohorts": ("JudgeReport",),
    "warehouse.judging.judges": ("Judge",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import on first use, so that recording never loads the pipeline."""
        for home, names in _HOMES.items():
            if name in names:
                with needs_extra(f"runreel.{name}"):
                    globals()[name] = getattr(import_module(f"runreel.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'runreel' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
