"""What to do with each run of a cohort, in whichever process that happens."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runreel import references
from runreel.errors import RunreelError
from runreel.producers.sdk import process
from runreel.producers.sdk.recording import encode
from runreel.producers.sdk.wrapping import outcomes
from runreel.replayer import exported, importing
from runreel.replayer.agents import Function
from runreel.replayer.player import Load
from runreel.replayer.results import Result
from runreel.replayer.runner import replay_run, unreplayable
from runreel.replayer.sealing.allowances import Allowances
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings
from runreel.warehouse.packed import Packed

Item = Packed | Path | Trajectory
"""A stored run, an exported one, or one in memory."""
Fetch = Callable[[str], Packed]
"""Gives the stored run of a nested agent, or raises UnknownRun."""
TIMEOUT_SECONDS = 60.0
_NO_AGENT = "name the agent to replay: --agent module:function, or the setting `agent`"


@dataclass(frozen=True)
class Plan:
    """Which code replays a cohort's runs, and with what settings, check and baseline."""

    settings: Settings
    agent: Function | str | None = None
    """None takes each run's from its service's settings."""
    check: Function | str | None = None
    timeout: float = TIMEOUT_SECONDS
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """What the caller gave to `init`, which a worker starts with."""
    baseline: Function | str | None = None
    """The old code, which must reproduce a run for it to be fixed: a function or a git revision."""
    changed: str | None = None
    """The user's word for a fix that lies outside the code."""
    checks: bool = True

    def __post_init__(self) -> None:
        if not any(agent for agent, _ in self._choices()):
            raise RunreelError(_NO_AGENT)

    def portable(self) -> "Plan":
        """Copy the plan for another process, with each function as a name to import."""
        arguments = {k: _named(v) if callable(v) else v for k, v in process.arguments().items()}
        settings = replace(self.settings, redact_function=None)
        return replace(
            self,
            settings=settings,
            agent=_named(self.agent),
            check=_named(self.check),
            arguments=arguments or self.arguments,
            baseline=_named(self.baseline),
        )

    @property
    def revision(self) -> str | None:
        """The baseline, if it is a git revision."""
        is_revision = isinstance(self.baseline, str) and ":" not in self.baseline
        return str(self.baseline) if is_revision else None

    def for_baseline(self) -> "Plan":
        """Make the plan that runs the old code. At a revision the agent keeps today's name."""
        agent = self.agent if self.revision else self.baseline
        return replace(self, agent=agent, check=None, baseline=None, checks=False)

    def load(self) -> None:
        """Import the user's code. Raises RunreelError if it cannot be."""
        for choice in self._choices():
            for each in choice:
                _function(each)

    def start_up(self, item: Item, fetch: Fetch) -> AbstractContextManager[None]:
        """A block in which to `load`, so that stores answer as they did in this run's process."""
        return importing.as_recorded(*self.open(item, fetch), self.settings)

    def code_for(self, run: Trajectory) -> tuple[Function, Function | None]:
        """Import the agent and the check for a run's service, or raise RunreelError."""
        agent, check = map(_function, self._choice(run.service))
        if agent is None:
            raise RunreelError(f"{_NO_AGENT} for the service {run.service}")
        return agent, check

    def open(self, item: Item, fetch: Fetch) -> tuple[Trajectory, Load]:
        """Read an item's run, and give it with the function that loads its nested runs."""
        if isinstance(item, Path):
            return exported.read(item, self.settings)
        run = item if isinstance(item, Trajectory) else item.opened()
        return run, lambda run_id: fetch(run_id).opened()

    def replay(
        self, item: Item, fetch: Fetch, on_stop: Callable[[Result], None] | None = None
    ) -> Result:
        """Replay one item in this thread.

        The verdict has yet to pass `cohorts.control`. `on_stop` is as for `replay_run`.
        """
        run, load = self.open(item, fetch)
        if run.unreplayable:
            return unreplayable(run, run.unreplayable)
        agent, check = self.code_for(run)
        return self.with_agent(run, replay_run(run, agent, self.settings, load, check, on_stop))

    def packed(self, result: Result) -> Result:
        """Prepare a result for another process, with its output and exception encoded as one."""
        pair = encode([result.output, result.exception], self.settings)
        return replace(result, output=pair.data, exception=None)

    def allowing(self, names: Sequence[str]) -> "Plan":
        """Copy the plan, letting these through the seal beside those in the settings."""
        given = (names,) if isinstance(names, str) else tuple(map(str, names))
        settings = replace(self.settings, allow=(*self.settings.allow, *given))
        Allowances(settings.allow)  # so that a bad one is refused before any run
        return replace(self, settings=settings)

    def with_agent(self, run: Trajectory, result: Result) -> Result:
        """Add to a result the name and the version of the agent that gave it."""
        agent = self._choice(run.service)[0]
        if callable(agent):
            agent = f"{getattr(agent, '__module__', '')}:{outcomes.name_of(agent)}"
        return replace(result, agent=agent, code_version=process.settings().version)

    def _choice(self, service: str | None) -> tuple[Function | str | None, Function | str | None]:
        own = self.settings.for_service(service)
        return self.agent or own.agent, (self.check or own.check) if self.checks else None

    def _choices(self) -> list[tuple[Function | str | None, Function | str | None]]:
        return [self._choice(service) for service in (None, *self.settings.services)]


def _named(given: Function | str | None) -> str | None:
    if not callable(given):
        return given
    module, name = getattr(given, "__module__", ""), getattr(given, "__qualname__", "")
    with suppress(ImportError, AttributeError, ValueError):
        if module != "__main__" and pkgutil.resolve_name(f"{module}:{name}") is given:
            return f"{module}:{name}"
    raise RunreelError(f"a worker cannot import {given!r}; move it to the top of a module")


def _function(given: Function | str | None) -> Function | None:
    return references.load(given) if isinstance(given, str) else given
