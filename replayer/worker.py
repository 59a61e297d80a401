"""The process in which runs are replayed, so that one which hangs or crashes takes no other along.

It is sent a run, may ask for nested ones, and answers with a Result or a RunreelError. The pickles
between it and its parent hold only runreel's own classes; the user's values travel encoded.
"""

import faulthandler
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from runreel.errors import RunreelError
from runreel.producers import process
from runreel.replayer.plans import Breakpoint, Plan
from runreel.warehouse.packed import Packed

DUMP = signal.SIGUSR2
"""Makes it write where each thread is."""


def serve(connection: Connection, plan: Plan, dump: int) -> None:
    """Until the parent hangs up. `dump` is the descriptor that takes the stack of a fault."""
    faulthandler.enable(dump)
    faulthandler.register(DUMP, dump)
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    os.dup2(2, 1)  # what the agent prints must not come between the lines that a script reads
    process.configure(dict(plan.arguments))
    sys.stdout = sys.stderr
    asking = threading.Lock()

    def fetch(run_id: str) -> Packed:
        with asking:
            connection.send(run_id)
            answer: Packed | RunreelError = connection.recv()
        if isinstance(answer, RunreelError):
            raise answer
        return answer

    def hand_back(*_: object, **__: object) -> None:
        with asking:
            connection.send(Breakpoint())
            os._exit(0)

    if os.environ.get("PYTHONBREAKPOINT") != "0":
        sys.breakpointhook = hand_back
    with suppress(EOFError, BrokenPipeError):
        try:
            plan.load()
            connection.send(None)
            while True:
                connection.send(plan.packed(plan.replay(connection.recv(), fetch)))
        except RunreelError as error:
            connection.send(error)


def _follow_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _connection = Connection(int(sys.argv[1]))
    os.set_inheritable(_connection.fileno(), False)
    sys.path[:], _plan = _connection.recv()
    serve(_connection, _plan, int(sys.argv[2]))
