"""Tells which calls fill a cache, and remembers the runs of this process that made them.

A cache is known by the stack: a function behind `functools.cache` or the like, one that fills a
global that is still None or a global dict named for a cache, or a library that fetches credentials
or a tokenizer. `schemas/reuse.py` says what replay does with such steps.
"""

import dis
import itertools
import sys
from collections.abc import Hashable
from contextvars import ContextVar
from types import CodeType, FrameType, FunctionType
from typing import Any

from runreel.producers.origins.stack import is_installed
from runreel.producers.sdk.calls import Call
from runreel.schemas.reuse import MOST_EARLIER, Reuse

setting_up: ContextVar[bool] = ContextVar("runreel.setting_up", default=False)
"""True while a connection is being made and prepared."""
_CACHING_LIBRARIES = (
    *("anthropic.lib.credentials.", "azure.identity.", "botocore.credentials.", "google.auth."),
    *("google.oauth2.", "huggingface_hub.file_download.", "msal.", "tiktoken."),
)
_CACHE_TYPES = ("_lru_cache_wrapper", "cached_property", "_LRUCacheWrapper")
_MOST_CALLS, _MOST_FUNCTIONS = 256, 20_000
_functions: dict[int, tuple[CodeType, bool | tuple[str, ...]]] = {}
"""By the id of its code: whether a function caches, or the globals that it may be there to fill."""
_runs: dict[Hashable, str] = {}
_earlier: list[str] = []


def reuse_of(call: Call, entry: CodeType | None) -> Reuse | None:
    """Why the answer to the present call may outlive its run, which began in `entry`."""
    if setting_up.get():
        return "set-up"
    if call.is_cached or (call.http and call.name.endswith("/token")):
        return "cached"
    frame: FrameType | None = sys._getframe(1)
    while frame and (code := frame.f_code) is not entry:
        known = _functions.get(id(code))
        caches = known[1] if known else _look_at(code, frame.f_globals)
        if caches and (caches is True or any(frame.f_globals.get(n) is None for n in caches)):
            return "cached"
        # Further out than a task is whoever runs the loop.
        frame = None if code.co_name == "_run_once" else frame.f_back
    return None


def is_behind_a_cache(function: Any) -> bool:
    """Whether a function's name in its module leads to a cache around it."""
    return type(function) is FunctionType and _is_wrapped(function.__code__, function.__globals__)


def remember(call: Hashable, run_id: str, replaces: bool) -> None:
    """Note that a run holds a reusable answer to this call, which `replaces` an earlier run's."""
    global _earlier
    is_known = call in _runs
    if replaces if is_known else len(_runs) < _MOST_CALLS:
        _runs[call] = run_id
        _earlier = list(itertools.islice(dict.fromkeys(list(_runs.values())), MOST_EARLIER))


def earlier_runs(run_id: str) -> str:
    """The other runs that hold this process's reusable answers, as the attribute lists them."""
    return ",".join([each for each in _earlier if each != run_id])


def forget() -> None:
    """After `init`, since earlier runs may have gone to another warehouse."""
    global _earlier
    _runs.clear()
    _earlier = []


def _look_at(code: CodeType, names: dict[str, Any]) -> bool | tuple[str, ...]:
    module = f"{names.get('__name__')}."
    caches: bool | tuple[str, ...] = module.startswith(_CACHING_LIBRARIES)
    if not (caches or module.startswith("runreel.") or code.co_name == "<module>"):
        caches = _is_wrapped(code, names) or (
            not is_installed(code.co_filename) and _fills_a_global(code, names)
        )
    if len(_functions) < _MOST_FUNCTIONS:
        _functions[id(code)] = code, caches
    return caches


def _is_wrapped(code: CodeType, names: dict[str, Any]) -> bool:
    first, *others = code.co_qualname.split(".")
    found = names.get(first)
    for name in others:
        found = vars(found).get(name) if issubclass(type(found), type) else None
    if type(found) is property:
        found = found.fget
    elif type(found) is staticmethod or type(found) is classmethod:
        found = found.__func__
    if type(found) is FunctionType:
        return "cache_key" in vars(found)  # cachetools
    return type(found).__name__ in _CACHE_TYPES


def _fills_a_global(code: CodeType, names: dict[str, Any]) -> bool | tuple[str, ...]:
    tables = [n for n in code.co_names if "cache" in n.lower() and isinstance(names.get(n), dict)]
    operations = list(dis.get_instructions(code))
    if tables and any(each.opname == "STORE_SUBSCR" for each in operations):
        return True
    read = {each.argval for each in operations if each.opname == "LOAD_GLOBAL"}
    return tuple(read & {each.argval for each in operations if each.opname == "STORE_GLOBAL"})
