"""A plan for replays that cannot spend money, whatever the settings say.

Two things in an ordinary replay reach the world: what the setting `allow` lets through, and the
user's check, around which the seal is opened, and which may well ask a model. Here nothing is
allowed, and the check stays sealed. A worker imports this module when it is sent the plan.
"""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from runreel.errors import RunreelError
from runreel.producers.origins import code, stack
from runreel.replayer import runner
from runreel.replayer.agents import Function
from runreel.replayer.plans import Fetch, Item, Plan
from runreel.replayer.results import Result
from runreel.replayer.sealing import kernel
from runreel.replayer.sealing.allowances import Allowances
from runreel.replayer.sealing.guard import Guard
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings

CHECK_STOPPED = "the check could not run inside the seal"


@dataclass(frozen=True)
class SealedPlan(Plan):
    """Replays with the check sealed. If the check needs the world, no run is `fixed`."""

    _obstacles: list[str] = field(default_factory=list)
    """Why the check of the run under way gave no answer."""

    def code_for(self, run: Trajectory) -> tuple[Function, Function | None]:
        """The agent, and the check inside the seal."""
        agent, check = super().code_for(run)
        return agent, check and partial(self._check_sealed, check)

    def replay(
        self, item: Item, fetch: Fetch, on_stop: Callable[[Result], None] | None = None
    ) -> Result:
        """Replay one item in this worker. If the check gave no answer, the result says why."""
        self._obstacles.clear()
        result = super().replay(item, fetch, on_stop)
        if result.reason and (site := _raised_at(result.exception)):
            result = replace(result, reason=f"{result.reason} (raised at {site})")
        if not self._obstacles:
            return result
        why = f"{CHECK_STOPPED} ({self._obstacles[0]})"
        result = replace(result, checked=False, accepted=None)
        if result.verdict == "fixed":
            return result.as_unreplayable(CHECK_STOPPED, f"it would be fixed, but {why}")
        reason = "; ".join(filter(None, [result.reason, why]))
        return replace(result, reason=reason, failed=result.failed or result.was_failed)

    def _check_sealed(self, check: Function, output: Any, run: Trajectory) -> bool:
        """The check's answer. With an obstacle it is True, which `replay` takes back."""
        if (seal := kernel.in_force) is None:
            self._obstacles.append("only the kernel's seal can hold a check")
            return True
        package = code.entry_of(check).package
        seal.judge = Guard(package, Allowances(()), lambda act: self._obstacles.append(str(act)))
        seal.count_live_tools(0)  # with none executing, this shuts the seal that was just opened
        try:
            return runner.run_check(check, output, run) or bool(self._obstacles)
        except RunreelError as error:
            if self._obstacles:
                return True
            raise error.__cause__ or error from None  # the caller words it again
        finally:
            seal.judge = None


def _raised_at(error: BaseException | None) -> str | None:
    """The innermost line of the user's own, since a traceback does not leave the worker."""
    sites = [
        f"{stack.shown(frame.f_code.co_filename)}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__ if error else None)
        if stack.is_project(str(frame.f_globals.get("__name__")), frame.f_code.co_filename, "")
    ]
    return sites[-1] if sites else None


def plan_for(
    settings: Settings, service: str | None, agent: str | None, seconds: float
) -> SealedPlan | None:
    """The plan for one service's runs, which loads no other's code. None if it has no agent."""
    own = settings.for_service(service)
    if not (agent := agent or own.agent):
        return None
    services = {
        name: {key: value for key, value in table.items() if key not in ("agent", "check")}
        for name, table in settings.services.items()
    }
    closed = replace(settings, allow=(), agent=None, check=None, services=services)
    return SealedPlan(closed, agent, own.check, seconds)
