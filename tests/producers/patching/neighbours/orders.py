"""Runs one library's use in each order with `init`, each in a fork, and prints what came of it."""

import json
import os
import sys
import traceback
from pathlib import Path

from tests.producers.patching.neighbours.libraries import USES

BARE, ORDERS = "no runreel", ("`init` first", "`init` after the import", "`init` while it is on")


def double(number):
    return 2 * number


def outcome(name, order):
    """The work's results outside a run and in one."""

    def init_if(now):
        if now:
            import runreel

            runreel.init(service=name, version=order)

    if order != BARE:
        import runreel
    use = USES[name][0]()
    init_if(order == ORDERS[0])
    next(use)
    init_if(order == ORDERS[1])
    work = next(use)
    init_if(order == ORDERS[2])
    tool = double if order == BARE else runreel.tool(double)
    agent = (lambda: work(tool)) if order == BARE else runreel.agent(lambda: work(tool))
    results = [work(tool), agent()]
    next(use, None)
    assert order == BARE or runreel.flush()
    return results


def in_a_fork(name, order):
    folder = Path(str(len(list(Path().iterdir()))))
    folder.mkdir()
    if not (child := os.fork()):
        try:
            os.chdir(folder)
            Path("results").write_text(json.dumps(outcome(name, order)))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    return f"status {status}" if status else json.loads((folder / "results").read_text())


if __name__ == "__main__":
    print(json.dumps({order: in_a_fork(sys.argv[1], order) for order in (BARE, *sys.argv[2:])}))
