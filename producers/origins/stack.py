"""Reads the stack to say which line of the user's code caused a call, and on whose behalf."""

import os
import sys
from functools import lru_cache
from types import FrameType
from typing import Literal, NamedTuple

Purpose = Literal["own", "log", "import", "housekeeping"]
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep  # noqa: PTH120
_OBSERVER_MODULES = (
    "runreel.producers.sdk.scope",
    "runreel.producers.watch.",
    "runreel.producers.capture.stores.",
    "runreel.producers.capture.surroundings.",
    "runreel.producers.capture.http.http_client",
    "runreel.producers.crossings.",
    "runreel.producers.origins.",
    "runreel.replayer.sealing.",
)
_USER_CODE_WRAPPERS = (
    *("runreel.producers.sdk.wrapping.outcomes.", "runreel.producers.sdk.wrapping.streams."),
    "runreel.producers.capture.lanes.pools.",
    *("runreel.producers.capture.lanes.threads.", "runreel.producers.capture.lanes.tasks."),
    *("runreel.producers.capture.lanes.timeout_races.", "runreel.replayer.virtual_clock."),
    "runreel.producers.capture.lanes.greenlets.",
    "runreel.producers.capture.web.dependencies.",
)
_PURPOSES: dict[str, Purpose] = {
    # A captured stream may send while it is read, to acknowledge or to close.
    "runreel.producers.capture.http.httpx": "own",
    **dict.fromkeys(("logging", "loguru", "structlog", "warnings"), "log"),
    **dict.fromkeys(("ddtrace", "langfuse", "logfire", "opentelemetry.sdk", "posthog"), "log"),
    **dict.fromkeys(("prometheus_client", "sentry_sdk.transport", "sentry_sdk.worker"), "log"),
    **dict.fromkeys(("langsmith._internal", "agents.tracing", "pymongo.periodic_executor"), "log"),
    **dict.fromkeys(("importlib._bootstrap", "importlib._bootstrap_external"), "import"),
    **dict.fromkeys(("_frozen_importlib", "_frozen_importlib_external"), "import"),
    **dict.fromkeys(("ctypes.util", "gettext", "importlib.metadata", "inspect"), "housekeeping"),
    **dict.fromkeys(("linecache", "locale", "mimetypes", "platform", "traceback"), "housekeeping"),
    **dict.fromkeys(("uuid", "zoneinfo", "multiprocessing.resource_tracker"), "housekeeping"),
    **dict.fromkeys(("crewai.telemetry", "crewai_core.project", "crewai_core.telemetry"), "log"),
    **dict.fromkeys(("_pydevd_bundle", "bdb", "coverage", "debugpy", "pdb"), "housekeeping"),
}
_FUNCTIONS_WITHOUT_A_FILE = ("<stdin", "<string>", "<ipython", "<python-input")


class Origin(NamedTuple):
    """The user's line behind a call, and the modules that the call went through."""

    site: str | None
    """The innermost line of the project's code."""
    function: str | None
    through: tuple[str, ...]
    """The modules between that line and the call, innermost first."""

    @property
    def purpose(self) -> Purpose | None:
        """Why the call is no part of what the agent does, if it is not."""
        return _purpose(self.through)


def origin(package: str, frame: FrameType | None = None) -> Origin:
    """Trace the current call, or the one that `frame` is making, to the user's line.

    `package` is the agent's.
    """
    frame = frame or sys._getframe(1)
    through: list[str] = []
    while frame:
        module, path = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if module in ("runreel.replayer.runner", "asyncio.events"):
            break  # further out is whoever asked for the replay, or runs the loop
        if is_project(module, path, package):
            return Origin(f"{shown(path)}:{frame.f_lineno}", frame.f_code.co_name, tuple(through))
        if not module.startswith(_OBSERVER_MODULES):
            through.append(module)
        frame = frame.f_back
    return Origin(None, None, tuple(through))


@lru_cache(8192)
def is_project(module: str, path: str, package: str) -> bool:
    """Whether this is the user's code: in the agent's package, or else in no library."""
    if path.startswith("<"):
        return path.startswith(_FUNCTIONS_WITHOUT_A_FILE) and module == package
    if f"{module}.".startswith(f"{package}."):
        return True
    return not (module.partition(".")[0] == "runreel" or is_installed(path))


def is_ours(module: str) -> bool:
    """Whether what this module calls is runreel's own work, and not the user's that it wraps."""
    others = (*_OBSERVER_MODULES, *_USER_CODE_WRAPPERS, "runreel.examples.")
    return module.startswith("runreel.") and not f"{module}.".startswith(others)


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    return path.startswith(STANDARD_LIBRARY) or "/site-packages" in path or "/dist-packages" in path


def package_named(module: str) -> str:
    """Give the package of an agent's module, whose code is the project's even if installed."""
    return "runreel.examples" if module.startswith("runreel.") else module.partition(".")[0]


def shown(path: str) -> str:
    """Shorten a path to start from the working folder, if it is inside."""
    try:
        return path.removeprefix(os.getcwd().rstrip(os.sep) + os.sep)  # noqa: PTH109
    except OSError:
        return path


@lru_cache(4096)
def _purpose(through: tuple[str, ...]) -> Purpose | None:
    for module in through:
        for name, purpose in _PURPOSES.items():
            if f"{module}.".startswith(f"{name}."):
                return purpose
    caller = next((m for m in through if m.partition(".")[0] not in sys.stdlib_module_names), "")
    return "own" if is_ours(caller) else None
