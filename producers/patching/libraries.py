"""Says which module captures which library. Outside a run each patch passes straight through."""

import threading
from collections.abc import Collection

from runreel.producers.patching.imports import failed, when_imported
from runreel.schemas.capture_kinds import KINDS

# Library module -> our module that patches it. Neither is imported before the program needs it.
_LANES = {
    "threading": "lanes.threads",
    "concurrent.futures.thread": "lanes.pools",
    "multiprocessing.pool": "lanes.pools",
    "asyncio": "lanes.tasks",
    "uvloop": "lanes.tasks",
    "anyio._backends._asyncio": "lanes.anyio",
    "greenlet": "lanes.greenlets",
    "gevent": "lanes.greenlets",
    "gevent.monkey": "lanes.greenlets:patch_monkey",
    "gevent.threadpool": "lanes.greenlets",
}
_CALLS = {
    "aiohttp": "http.aiohttp",
    "httpx": "http.httpx",
    "httpx2": "http.httpx",
    "requests.sessions": "http.requests",
    "urllib3": "http.urllib3",
    "agents.tool": "frameworks.openai_agents",
    "langchain_core.tools.base": "frameworks.langchain",
    "mcp.client.session": "frameworks.mcp",
    "mcp.client.stdio": "frameworks.mcp",
    "mcp.client.streamable_http": "frameworks.mcp",
    "pydantic_ai._display": "frameworks.pydantic_ai:patch_banner",
    "pydantic_ai.toolsets.function": "frameworks.pydantic_ai",
    "pyfakefs.fake_filesystem_unittest": "runtime.fake_files",
}
_CHANCE = {
    "time": "runtime.clock",
    "freezegun.api": "runtime.fake_clocks",
    "time_machine": "runtime.fake_clocks",
    "random": "runtime.randomness",
    "uuid": "runtime.uuids",
    "fastuuid": "runtime.uuids",
    "pydantic_ai._uuid": "runtime.uuids",
    "uuid_utils": "runtime.uuids",
    "uuid_utils.compat": "runtime.uuids",
    "asyncio": "lanes.task_races",
    "concurrent.futures": "lanes.thread_races",
}

# The kinds that `skip_capture` can turn off. Each patch asks `scope.capturing(kind)`.
_FILES = {
    "io": "surroundings.open_files",
    "os": "surroundings.folders",
    "pathlib": "surroundings.folders",
    "shutil": "surroundings.folders",
    "tempfile": "surroundings.temporary",
}

_FRAMEWORKS: dict[str, str] = {
    "agno.tools.function": "frameworks.agno",
    "autogen_core.tools._base": "frameworks.autogen",
    "crewai.memory.storage.kickoff_task_outputs_storage": "frameworks.state.crewai_outputs",
    "crewai.tools.base_tool": "frameworks.crewai",
    "dspy": "frameworks.state.dspy_cache:patch_first_use",
    "dspy._vendor.lm15.transports": "http.lm15",
    "dspy.adapters.types.tool": "frameworks.dspy",
    "dspy.clients.cache": "frameworks.state.dspy_cache",
    "google.adk.platform.time": "frameworks.adk:patch_clock",
    "google.adk.tools.base_tool": "frameworks.adk",
    "llama_index.core.tools.function_tool": "frameworks.llama_index",
    "smolagents.tools": "frameworks.smolagents",
    "strands.tools.decorator": "frameworks.strands",
    "strands.tools.tools": "frameworks.strands:patch_module_tools",
}

_PROCESSES = {
    "os": "surroundings.commands",
    "subprocess": "surroundings.popen",
    "asyncio": "surroundings.loop_processes",
    "uvloop": "surroundings.loop_processes",
}

_STATE: dict[str, str] = {
    "builtins": "state.methods",
    "django.http.response": "web.django",
    "flask": "web.flask",
    "starlette.responses": "web.starlette",
    "agents.memory.session": "frameworks.state.openai_sessions",
    "agents.run": "frameworks.state.openai_sessions:patch_runner",
    "google.adk.sessions.base_session_service": "frameworks.state.adk_sessions",
    "langgraph.checkpoint.base": "frameworks.state.langgraph",
    "langgraph.pregel._runner": "frameworks.state.langgraph:patch_runner",
    "langgraph.store.base": "frameworks.state.langgraph:patch_store",
}

_STORES = {
    "aiosqlite.core": "stores.drivers.aiosqlite",
    "asyncpg": "stores.drivers.asyncpg",
    "grpc": "stores.drivers.grpc",
    "psycopg": "stores.drivers.psycopg",
    "psycopg2": "stores.drivers.psycopg2",
    "pymysql.connections": "stores.drivers.pymysql",
    "redis.asyncio.client": "stores.drivers.redis",
    "redis.client": "stores.drivers.redis",
    "sqlalchemy": "stores.drivers.sqlalchemy",
    "sqlalchemy.dialects.postgresql.asyncpg": "stores.drivers.asyncpg:patch_sqlalchemy",
    "sqlite3": "stores.drivers.sqlite",
}

_STREAMS: dict[str, str] = {
    "anthropic._streaming": "web.model_streams",
    "django.http.response": "web.django",
    "flask": "web.flask",
    "openai._streaming": "web.model_streams",
    "starlette.responses": "web.starlette",
}

_URLLIB = {"http.client": "http.http_client"}

_VARIABLES = {"os": "surroundings.variables"}

_GROUPS = {
    "lanes": _LANES,
    "calls": _CALLS,
    "chance": _CHANCE,
    "files": _FILES,
    "frameworks": _FRAMEWORKS,
    "processes": _PROCESSES,
    "state": _STATE,
    "stores": _STORES,
    "streams": _STREAMS,
    "urllib": _URLLIB,
    "variables": _VARIABLES,
}
_installed: set[str] = set()
_installing = threading.RLock()


def install(chance: bool = True, skipped: Collection[str] = ()) -> None:
    """Capture calls, each kind that is not `skipped`, and with `chance` the clock and races."""
    follow_lanes()
    _install("calls")
    if chance:
        _install("chance")
    for kind in KINDS:
        if kind not in skipped:
            _install(kind)


def capture_stores() -> None:
    """Capture only the stores, for a replay that is about to import the agent."""
    _install("stores")


def captured_kinds(skipped: Collection[str]) -> frozenset[str]:
    """The kinds of capture that are in place, less those that the settings turn off."""
    return frozenset(_installed.intersection(KINDS).difference(skipped))


def captures_calls() -> bool:
    """Whether HTTP clients and frameworks' tools are being captured."""
    return "calls" in _installed


def unguarded_tools(captured: Collection[str] = KINDS) -> str | None:
    """Say why a loaded framework's tools would execute in a replay. None if none would.

    `captured` has the kinds that the run was recorded with.
    """
    frameworks = ["langchain", "mcp", "openai_agents", "pydantic_ai"]
    if "frameworks" in captured:
        frameworks += "adk", "agno", "autogen", "crewai", "dspy", "llama_index"
        frameworks += "smolagents", "strands"
    return next((failed[name] for name in frameworks if name in failed), None)


def follow_lanes() -> None:
    """Carry a run into the threads, tasks and greenlets that it starts."""
    _install("lanes")


def _install(group: str) -> None:
    if group in _installed:
        return
    with _installing:
        if group not in _installed:
            _patch(group)
            _installed.add(group)


def _patch(group: str) -> None:
    for library, patcher in _GROUPS[group].items():
        when_imported(library, f"runreel.producers.capture.{patcher}")
