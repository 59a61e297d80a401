"""The sealed process in which runs are replayed. One that hangs or crashes takes no other along.

It is sent a Job, may ask for nested runs, borrowed answers and money, and answers with Done or a
RunreelError. The pickles between it and its parent hold only runreel's own classes; the user's
values travel encoded.
"""

import faulthandler
import os
import signal
import sys
from contextlib import ExitStack, closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from runreel.errors import RunreelError
from runreel.producers import native_threads
from runreel.producers.patching.imports import when_imported
from runreel.producers.sdk import process
from runreel.replayer import git
from runreel.replayer.cohorts import doing
from runreel.replayer.cohorts.jobs import (
    DUMP,
    Breakpoint,
    Done,
    Host,
    Job,
    Loaded,
    Reserve,
    Settle,
    Spent,
    Stopped,
)
from runreel.replayer.forks.borrowing import Loan, Wanted
from runreel.replayer.forks.fork_budget import ForkBudget
from runreel.replayer.plans import Plan
from runreel.replayer.results import Result
from runreel.replayer.sealing import guard, kernel, temporary
from runreel.replayer.sealing.allowances import Allowances
from runreel.warehouse.packed import Packed


class _Parent:
    """The worker's connection to its parent, which any thread may use."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self.lock = connection, native_threads.RLock()

    def tell(self, message: object) -> None:
        with self.lock:
            self._connection.send(message)

    def ask(self, question: object) -> Any:
        with self.lock:
            self._connection.send(question)
            answer = self._connection.recv()
        if isinstance(answer, RunreelError):
            raise answer
        return answer

    def fetch(self, run_id: str) -> Packed:
        packed: Packed = self.ask(run_id)
        return packed

    def hand_back(self, *_: object, **__: object) -> None:
        self.tell(Breakpoint())
        os._exit(0)


class _ForkRequests:
    """Passes one fork's requests for money and answers to the parent, until it is closed.

    A thread may outlive the fork. It is then refused, or it would take the next job for its answer.
    """

    def __init__(self, parent: _Parent) -> None:
        self._parent, self._is_open = parent, True

    def reserve(self, estimate: float) -> bool:
        with self._parent.lock:
            return self._is_open and bool(self._parent.ask(Reserve(estimate)))

    def settle(self, estimate: float, cost: float | None) -> None:
        with self._parent.lock:
            if self._is_open:
                self._parent.tell(Settle(estimate, cost))

    def lend(self, wanted: Wanted) -> Loan | None:
        with self._parent.lock:
            return self._parent.ask(wanted) if self._is_open else None

    def close(self) -> None:
        with self._parent.lock:
            self._is_open = False


def serve(connection: Connection, supervisor: Connection, plan: Plan, dump: int) -> None:
    """Load the user's code, seal the process, and do jobs until the parent hangs up.

    `dump` is the descriptor that takes the stack of a fault.
    """
    faulthandler.enable(dump)
    faulthandler.register(DUMP, dump)
    native_threads.start(partial(_follow_parent, os.getppid()))
    os.dup2(2, 1)  # what the agent prints must not come between the lines that a script reads
    process.configure(dict(plan.arguments))
    process.leave_signals_alone()
    sys.stdout = sys.stderr
    parent = _Parent(connection)
    if os.environ.get("PYTHONBREAKPOINT") != "0":
        sys.breakpointhook = parent.hand_back
    when_imported("pdb", "runreel.replayer.cohorts.jobs")
    with suppress(EOFError, BrokenPipeError), ExitStack() as lasting:
        try:
            job = connection.recv()
            if job.may_be_offline:  # a pool's threads go on connecting after the import
                lasting.enter_context(plan.start_up(job.item, parent.fetch))
            plan.load()
            code_hash = doing.code_hash(plan)
            _seal(plan, supervisor, own=(1, 2, connection.fileno(), supervisor.fileno()))
            parent.tell(Loaded("kernel" if kernel.in_force else "python", code_hash))
            while True:
                result = plan.packed(_do(job, plan, parent))
                is_tainted = kernel.in_force is not None and kernel.in_force.is_tainted
                parent.tell(Done(result, is_tainted or bool(guard.attempt_of_a_lost_thread())))
                job = connection.recv()
        except RunreelError as error:
            parent.tell(error)


def _seal(plan: Plan, supervisor: Connection, own: tuple[int, ...]) -> None:
    allowances = Allowances(plan.settings.allow)
    if allowances.everything:
        return
    os.environ["PYTHONDONTWRITEBYTECODE"], sys.dont_write_bytecode = "1", True
    if sys.platform == "linux":
        kernel.seal(supervisor, allowances, temporary.folder(), own)


def _do(job: Job, plan: Plan, parent: _Parent) -> Result:
    with closing(_ForkRequests(parent)) as requests:
        budget = ForkBudget(
            job.fork.max_cost if job.fork else 0,
            plan.settings.prices,
            job.spent,
            lambda dollars: parent.tell(Spent(dollars)),
            shared=requests if job.shares_cap else None,
        )
        host = Host(requests.lend, parent.tell)
        return doing.do(job, plan, parent.fetch, budget, host, lambda r: parent.tell(Stopped(r)))


def _follow_parent(parent: int) -> None:
    while os.getppid() == parent:
        native_threads.sleep(1)
    os.kill(0, signal.SIGKILL)


def main() -> None:
    """Run a worker. `sys.argv` has the descriptors of the parent, the supervisor and the dump."""
    descriptors = [int(each) for each in sys.argv[1:]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    connection: Connection = Connection(descriptors[0])
    sys.path[:], private, folders, plan = connection.recv()
    if folders:
        sys.meta_path.insert(0, git.OldModules(*folders))
    if not Allowances(plan.settings.allow).everything:
        temporary.adopt(private)
    serve(connection, Connection(descriptors[1]), plan, descriptors[2])
