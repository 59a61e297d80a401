"""`runreel doctor`: runs every check side by side, and waits for none beyond a deadline.

No check leaves anything behind: no folder, catalog, bucket, topic or consumer group.
"""

import os
import threading
import time
from collections.abc import Iterator

from runreel import settings as configuration
from runreel.errors import RunreelError, first_line, needs_extra
from runreel.infra.doctor import broker, disk, setup
from runreel.infra.doctor.findings import Finding, fault, warning
from runreel.settings import Settings


def examine(seconds: float) -> list[Finding]:
    """Every finding. A check that takes over `seconds` is reported as a fault."""
    faults: list[str] = []
    settings = configuration.load(on_fault=faults.append)
    found = [
        *setup.of_settings(settings, faults),
        *setup.of_variables(os.environ),
        *setup.of_packages(),
    ]
    checks = {
        "rules": setup.of_rules(settings),
        "home": disk.of_home(settings),
        "spool": disk.of_spool(settings, time.time()),
        "kafka": broker.examine(settings, seconds * 0.8),
        "warehouse": _warehouse(settings),
    }
    return found + _within(seconds, checks)


def _warehouse(settings: Settings) -> Iterator[Finding]:
    """Imports at once, so that a slow import is not taken for a silent server."""
    try:
        with needs_extra("checking the warehouse"):
            from runreel.infra.doctor import warehouse
    except RunreelError as error:
        advice = "nothing, if this machine only records to Kafka"
        return iter([warning("warehouse", str(error), advice)])
    return warehouse.examine(settings)


def _within(seconds: float, checks: dict[str, Iterator[Finding]]) -> list[Finding]:
    """Daemon threads, since a pool's are waited for at exit, and a client may never return."""
    said: dict[str, list[Finding]] = {name: [] for name in checks}
    threads = {
        name: threading.Thread(target=_collect, args=(name, check, said[name]), daemon=True)
        for name, check in checks.items()
    }
    for thread in threads.values():
        thread.start()
    deadline, found = time.monotonic() + seconds, []
    for name, thread in threads.items():
        thread.join(max(0, deadline - time.monotonic()))
        late = thread.is_alive()
        found += said[name]
        if late:
            advice = "look for a server or an import that hangs, or allow more with --timeout"
            found.append(fault(name, f"the check did not finish in {seconds:g} s", advice))
    return found


def _collect(name: str, check: Iterator[Finding], said: list[Finding]) -> None:
    try:
        for finding in check:
            said.append(finding)
    except Exception as error:  # the other checks still have something to say
        detail = f"the check stopped: {type(error).__name__}: {first_line(error)}"
        said.append(fault(name, detail, "correct that, and run `runreel doctor` again"))
