"""What a process asks of its stores before its first run, which a replay must answer at import.

From `init` until the first run such calls are held in memory. They then become the first steps of
that run, and later runs name it (`schemas/reuse.py`). A replay puts a player here while it imports
the agent.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType

from runreel.producers.crossings.uncaptured import Uncaptured
from runreel.producers.origins.stack import is_ours, is_project
from runreel.producers.sdk import process, reuse
from runreel.producers.sdk.calls import Call, Opening
from runreel.producers.sdk.lanes import Lane
from runreel.producers.sdk.recording import Recording
from runreel.producers.sdk.scope import Player, Run, Scope
from runreel.schemas.events import Event, RunEnded, Step
from runreel.settings import MIB, CaptureSettings

_MOST_STEPS, _MOST_BYTES = 1000, 16 * MIB
_LANE, _SCRIPTS_LANE = "start-up", "start-up.script"
is_open = False
"""Whether a call outside any run may concern us. It is the only thing that such a call looks at."""
_held: "_HeldSteps | None" = None
_player: Player | None = None


class _HeldSteps:
    """The Destination of start-up's recording."""

    def __init__(self, settings: CaptureSettings) -> None:
        self.settings, self.size = settings, 0
        self.steps: list[Step] = []
        self.recording = Recording(self, Opening(Call("tool", "", None), {}, None, False), None)

    def put(self, run_id: str, event: Event) -> None:
        if isinstance(event, Step):
            self.steps.append(event)
            self.size += len(event.request or b"") + len(event.response or b"")

    def put_later(self, run_id: str, step: Callable[[], Step], size: int) -> None:
        self.put(run_id, step())

    def put_ended(self, run_id: str, ended: RunEnded, uncaptured: Uncaptured) -> None:
        pass

    def fault(self, what: str, events: int = 0, payloads: int = 0) -> None:
        process.setup_fault(f"at start-up: {what}")

    def close(self) -> None:
        self.recording.end(None, None, "finished")


def begin() -> None:
    """From `init`: hold the calls that are made from now until the first run."""
    global _held, is_open
    reuse.forget()
    _held, is_open = None, True


def scope_outside_runs(caller: FrameType) -> Scope | None:
    """Where to record or answer a call that is in no run. None lets it pass."""
    global _held, is_open
    if _player:
        return Scope(Run(""), player=_player) if _module_under(caller) != "runreel" else None
    module = _module_under(caller)
    if module == "runreel" or not (module or reuse.setting_up.get()):
        return None
    if "stores" in process.settings().skip_capture:
        return None
    held = _held = _held or _HeldSteps(process.settings())
    if len(held.steps) >= _MOST_STEPS or held.size > _MOST_BYTES:
        limit = f"{_MOST_STEPS:,} calls or {_MOST_BYTES // MIB} MiB"
        held.fault(f"stores were used for more than {limit}, so a replay's import may need them")
        is_open = False
    if not is_open or held.recording.over:
        return None
    is_script = module == "__main__" and not reuse.setting_up.get()
    return Scope(Run(""), held.recording, lane=Lane(_SCRIPTS_LANE if is_script else _LANE))


def is_importing(caller: FrameType) -> bool:
    """Whether a call outside any run comes from the top level of one of the project's modules."""
    return _module_under(caller) not in (None, "runreel")


def hand_over(recording: Recording) -> None:
    """Give what has been held to a run that is starting, and hold nothing more.

    A script's own top level is run again only if the agent is in that script.
    """
    global _held, is_open
    held, _held, is_open = _held, None, _player is not None
    if held:
        held.close()
        for step in sorted(held.steps, key=lambda step: step.seq):
            if step.lane == _LANE or recording.package == "__main__":
                recording.adopt(replace(step, lane=_LANE))


@contextmanager
def answered_by(player: Player) -> Iterator[None]:
    """Have a player answer the calls that are made outside any run, during a block."""
    global _player, is_open
    outer, _player, is_open = _player, player, True
    try:
        yield
    finally:
        _player, is_open = outer, outer is not None


def _module_under(frame: FrameType | None) -> str | None:
    """The innermost of the project's modules that is being run, or `runreel` for our own call."""
    while frame:
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if is_ours(module) and not module.startswith("runreel.producers.capture."):
            return "runreel"
        if code.co_name == "<module>" and is_project(module, code.co_filename, "__main__"):
            return module
        frame = frame.f_back
    return None


def _before_fork() -> None:
    """Each worker of a server that has loaded its app gets the steps, for its own first run."""
    if _held:
        _held.close()


os.register_at_fork(before=_before_fork)
