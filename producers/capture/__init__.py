"""Patches that notice what an agent does. Outside a run each one passes straight through."""

import threading

from runreel.producers.capture.imports import failed, when_imported
from runreel.producers.scope import follow_greenlets

# Library module -> our module that patches it. Neither is imported before the program needs it.
_LANES = {
    "threading": "threads",
    "concurrent.futures.thread": "pools",
    "multiprocessing.pool": "pools",
    "asyncio": "tasks",
    "uvloop": "tasks",
    "anyio._backends._asyncio": "anyio",
    "greenlet": "greenlets",
    "gevent": "greenlets",
    "gevent.threadpool": "greenlets",
}
_CALLS = {
    "aiohttp": "aiohttp",
    "httpx": "httpx",
    "httpx2": "httpx",
    "requests.sessions": "requests",
    "urllib3": "urllib3",
    "agents.tool": "openai_agents",
    "langchain_core.tools.base": "langchain",
    "mcp.client.session": "mcp",
    "mcp.client.stdio": "mcp",
    "mcp.client.streamable_http": "mcp",
    "pydantic_ai.toolsets.function": "pydantic_ai",
    "pyfakefs.fake_filesystem_unittest": "fake_files",
}
_CHANCE = {
    "time": "clock",
    "freezegun.api": "fake_clocks",
    "time_machine": "fake_clocks",
    "random": "randomness",
    "uuid": "uuids",
    "fastuuid": "uuids",
    "pydantic_ai._uuid": "uuids",
    "uuid_utils": "uuids",
    "uuid_utils.compat": "uuids",
    "asyncio": "task_races",
    "concurrent.futures": "thread_races",
}
_installed: set[str] = set()
_installing = threading.RLock()


def install(chance: bool = True) -> None:
    """Capture calls and frameworks' tools, and with `chance` the clock, randomness and races."""
    follow_lanes()
    _install("calls")
    if chance:
        _install("chance")


def captures_calls() -> bool:
    return "calls" in _installed


def unguarded_tools() -> str | None:
    """Why a loaded framework's tools would execute in a replay, if they would."""
    frameworks = ("langchain", "mcp", "openai_agents", "pydantic_ai")
    return next((failed[name] for name in frameworks if name in failed), None)


def follow_lanes() -> None:
    """Carry a run into the threads, tasks and greenlets that it starts."""
    _install("lanes")
    follow_greenlets()


def _install(group: str) -> None:
    if group in _installed:
        return
    with _installing:
        if group not in _installed:
            _patch(group)
            _installed.add(group)


def _patch(group: str) -> None:
    for library, patcher in {"lanes": _LANES, "calls": _CALLS, "chance": _CHANCE}[group].items():
        when_imported(library, f"{__name__}.{patcher}")
