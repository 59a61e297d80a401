"""Tells whose code is calling: the user's, a known framework's, or mere plumbing.

By package name and not by path, since the user's agent may be installed in production and run from
a checkout in replay.
"""

import sys
from functools import lru_cache
from types import FrameType

USER = ""
_FRAMEWORKS = frozenset(
    (
        *("agents", "langchain", "langchain_core", "langchain_openai", "langchain_anthropic"),
        *("langgraph", "litellm", "pydantic_ai", "pydantic_graph", "uuid_utils"),
    )
)
# What these read of the clock and of randomness stays below the transport or inside themselves.
_CLIENTS = frozenset(
    (
        *("aiohttp", "anthropic", "boto3", "botocore", "google", "httpcore", "httpcore2", "httpx"),
        *("httpx2", "langsmith", "logfire", "loguru", "mcp", "openai", "opentelemetry", "requests"),
        *("aiosqlite", "psycopg_pool"),
        *("sentry_sdk", "structlog", "urllib3", "_pytest", "_pydevd_bundle", "debugpy", "pydevd"),
    )
)
# The rest of ADK counts as the client "google", under which name its lanes are stored.
_ADK_CLOCK_AND_IDS = ("google.adk.platform.time", "google.adk.platform.uuid")
_LOOPS = ("anyio", "gevent", "greenlet", "uvloop")
_PLUMBING = frozenset(("runreel", *_LOOPS, *sys.stdlib_module_names)) - {"__main__"}
WRAPPERS = ("opentelemetry.instrumentation.threading", "sentry_sdk.integrations.threading")
"""These wrap `Thread.start` and `submit` for everyone, and start nothing of their own."""


@lru_cache(4096)
def owner(module: str) -> str | None:
    """Say whose a module is: USER, a library's name, or None for plumbing serving its caller."""
    package = module.partition(".")[0]
    if package in _PLUMBING and not module.startswith("runreel.examples"):
        return None
    if module.startswith(WRAPPERS):
        return None
    if module.startswith(_ADK_CLOCK_AND_IDS):
        return "adk"
    return package if package in _FRAMEWORKS or package in _CLIENTS else USER


def is_client(library: str) -> bool:
    """Whether a package is a client, logger or debugger, whose own reads are never noted."""
    return library in _CLIENTS


def note_name(owner: str | None, what: str) -> str | None:
    """Name the note for this owner's read or timer. None if it needs no note."""
    if owner is None or is_client(owner):
        return None
    return f"{owner}:{what}" if owner else what


def module_of(frame: FrameType) -> str:
    """Name the module whose code a frame is running."""
    return str(frame.f_globals.get("__name__"))


def responsible() -> tuple[str, str]:
    """Find the owner and function of the innermost frame that is not plumbing, within this task."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (module := module_of(frame)) != "asyncio.events":
        if module == "asyncio.runners" and frame.f_code.co_name == "run" and _in_a_task():
            break  # uvloop runs tasks from C, so this is the first sign of having left one
        if (found := owner(module)) is not None:
            return found, frame.f_code.co_name
        frame = frame.f_back
    return USER, ""


def _in_a_task() -> bool:
    return sys.modules["asyncio"]._get_running_loop() is not None
