"""The real stream job or sink, with a hand on the moment of a commit.

A file named `<trap>-<pid>` in the working folder springs that trap at the next commit of rows.
BREAK names a safeguard to take out, to show that the harness notices.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from runreel.cli.main import main


def sprung(trap):
    path = Path(f"{trap}-{os.getpid()}")
    if threading.current_thread() is threading.main_thread() and path.exists():
        path.unlink()
        return True
    return False


def set_traps():
    from pyiceberg.catalog.sql import SqlCatalog
    from sqlalchemy.exc import OperationalError

    commit_table = SqlCatalog.commit_table
    journal = os.open("commits.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def trapped(self, table, requirements, updates):
        name = table.name()[-1]
        if sprung("freeze"):
            os.kill(os.getpid(), signal.SIGSTOP)
        if name == "runs" and sprung("die"):  # its steps are committed
            os.kill(os.getpid(), signal.SIGKILL)
        answer = commit_table(self, table, requirements, updates)
        version = int(answer.metadata_location.rpartition("/")[2].partition("-")[0])
        offsets = {k: int(v) for k, v in answer.metadata.properties.items() if ".offset." in k}
        os.write(journal, f"\n{json.dumps([name, version, offsets])}".encode())
        if sprung("deafen"):
            raise OperationalError("COMMIT", None, ConnectionResetError("the answer was lost"))
        return answer

    SqlCatalog.commit_table = trapped


def take_out(safeguard):
    if safeguard == "merge":  # it no longer looks at what is stored
        from runreel.sinks import writer

        commit = writer.Writer._commit_once

        def blindly(self, wanted, related, plan, progress):
            return commit(self, wanted, related, lambda s: plan({n: {} for n in s}), progress)

        writer.Writer._commit_once = blindly
    elif safeguard == "sink offsets":
        from runreel.sinks import writer

        assert writer._check_offsets
        writer._check_offsets = lambda *_: None
    elif safeguard == "stream offsets":  # as Faust's own acknowledgements would do
        from runreel.stream.partition import Partition

        Partition.safe_offset = lambda self: self.next_offset


take_out(os.environ.get("BREAK"))
if sys.argv[1] == "sink":
    set_traps()
sys.exit(main())
