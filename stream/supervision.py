"""Says so when an agent raises, stops reading or blocks the event loop."""

import asyncio
import logging
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mode

from runreel.stream import faust_shell, metrics
from runreel.stream.rules import own

log = logging.getLogger("runreel.stream")
STUCK_SECONDS = 15.0
_RESTART_SECONDS = 0.02


class RestartingSupervisor(mode.OneForOneSupervisor):
    """Restarts an agent that raised, at its next message, however often that happens."""

    logger = faust_shell.LIBRARY_LOG

    async def restart_service(self, service: Any) -> None:
        """Wait a moment first: at 100 restarts a second, mode ends the process."""
        name = service.agent.name
        log.error("the agent %s raised %r, and skips that message", name, service.crash_reason)
        metrics.AGENT_ERRORS.labels(name).inc()
        await asyncio.sleep(_RESTART_SECONDS)
        await super().restart_service(service)
        self.loop.call_soon(self.wakeup)  # or mode starts the new instance only in 5 s

    async def start_service(self, service: Any) -> None:
        """Look again at once, since the agent may have raised before it was watched."""
        await super().start_service(service)
        self.loop.call_soon(self.wakeup)


async def report_stuck_agents(app: Any) -> None:
    """Until the app stops, warn of each agent that has messages waiting and takes none."""
    before: dict[str, int] = {}
    while not app.should_stop:
        waiting = {}
        for name, agent in app.agents.items():
            streams = faust_shell.streams_of(agent)
            if any(not stream.channel.empty() for stream in streams):
                waiting[name] = sum(_taken(stream) for stream in streams)
            stuck = name in waiting and waiting[name] == before.get(name)
            metrics.AGENT_STUCK.labels(name).set(stuck)
            if stuck:
                log.warning("the agent %s has taken no message for %g s", name, STUCK_SECONDS)
        before = waiting
        await app.sleep(STUCK_SECONDS)


def _taken(stream: Any) -> int:
    """`filter` and its kin hand the reading to a new stream."""
    return int(stream.get_active_stream().events_total)


@contextmanager
def reporting_a_blocked_loop(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Log where this thread is, whenever its loop runs nothing else for STUCK_SECONDS."""
    thread, done, turned = threading.get_ident(), threading.Event(), threading.Event()

    def watch() -> None:
        turned.set()
        while not done.wait(STUCK_SECONDS) and not loop.is_closed():
            if not turned.is_set():
                calls = traceback.extract_stack(sys._current_frames()[thread], limit=8)
                place = " < ".join(f"{c.name} ({c.filename}:{c.lineno})" for c in reversed(calls))
                cause = own.overdue() or f"the event loop is blocked in {place}"
                log.error("no events are read, because %s", cause)
            turned.clear()
            loop.call_soon_threadsafe(turned.set)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
