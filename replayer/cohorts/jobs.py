"""What a worker and its parent send each other, beside stored runs and errors."""

import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from runreel.producers.delivery.backlog import PackedEvents
from runreel.producers.sdk import process
from runreel.replayer.forks.borrowing import Lend
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.replayer.plans import Item
from runreel.replayer.results import Result, Seal

DUMP = signal.SIGUSR2
"""Makes a worker write where each thread is."""


@dataclass(frozen=True)
class Job:
    """One run to replay, or to fork once."""

    item: Item
    fork: ForkPlan | None = None
    spent: float = 0.0
    """By the command's forks so far."""
    shares_cap: bool = False
    """Ask the parent before each model call, since other forks spend at the same time."""
    outcome: bytes | None = None
    """Only run the check, on the packed output of another version's replay of this run."""
    needs_stores: bool = False
    """A later job of the same process may execute tools."""

    @property
    def may_be_offline(self) -> bool:
        """Whether the agent can be imported with no real store, which a live tool would need."""
        return not (self.needs_stores or (self.fork and self.fork.live_tools))


def _store(messages: PackedEvents) -> None:
    process.outbox().put_packed(messages)


@dataclass(frozen=True)
class Host:
    """What the process that starts a fork does for it. It is never sent."""

    lend: Lend | None = None
    keep: Callable[[PackedEvents], None] = _store
    """Takes the fork's messages. By default they are stored like any run's."""


@dataclass(frozen=True)
class Loaded:
    """From the worker: it has imported the user's code, and is sealed."""

    seal: Seal
    code_hash: str = ""
    """Of the project's modules and prompt files, as they were loaded."""


@dataclass(frozen=True)
class Reserve:
    """From the worker: may a call of this estimate be made? The parent answers with a bool."""

    estimate: float


@dataclass(frozen=True)
class Settle:
    """From the worker: what a reserved call really cost, or None if that is unknown."""

    estimate: float
    cost: float | None


@dataclass(frozen=True)
class Spent:
    """From the worker: the new total that the forks have spent."""

    dollars: float


@dataclass(frozen=True)
class Stopped:
    """The seal has stopped an attempt. This is the result, should the code never return."""

    result: Result


@dataclass(frozen=True)
class Done:
    """From the worker: the packed result of its job."""

    result: Result
    is_used_up: bool
    """The run has left the worker unfit for another."""


class Breakpoint:
    """From the worker: the run needs a debugger, and so the terminal."""


def patch(pdb: ModuleType) -> None:
    """Make `pdb.set_trace()` a breakpoint like any other, since a worker has no terminal."""
    if sys.breakpointhook is not sys.__breakpointhook__:
        vars(pdb)["set_trace"] = sys.breakpointhook
