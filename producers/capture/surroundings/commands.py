"""Describes a child's command as it is recorded, and captures `os.system` and signals."""

import functools
import io
import os
import re
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

from runreel.producers.capture.surroundings import entry_points, steps, temporary
from runreel.producers.capture.surroundings.entry_points import DECLINED, unwatched
from runreel.producers.capture.surroundings.ledger import ledger_of
from runreel.producers.origins import paths
from runreel.producers.patching.stand_ins import Function
from runreel.producers.redaction import credentials
from runreel.producers.sdk.scope import Scope

_NO_SUCH_PROCESS = 1 << 23
"""Is above any real id. Replay adds it to a child's, so that no signal can reach a stranger."""
_STREAMS = {-1: "pipe", -2: "stdout", -3: "devnull", 1: "our stdout", 2: "our stderr"}
_WORD = re.compile(r"""[^\s"'<>|;&()]+""")
_NAMES_A_KEY = re.compile(r"-i|--?[\w-]*(key|cert|file|config)")
PIPE_OF = "_runreel_pipe_of"
"""The attribute by which a captured child's output says whose it is."""


class Command(NamedTuple):
    """A child that is about to start."""

    request: dict[str, Any]
    files: list[str]
    """The temporary files that it is given."""


def patch(module: ModuleType) -> None:
    """Capture `os.system`, and the signals that `os` sends to a captured child."""
    signals = {name: functools.partial(_signalled, name) for name in ("kill", "killpg")}
    entry_points.replace(module, "processes", {"system": _system, "getpgid": _group, **signals})


def described(scope: Scope, args: Any, options: Mapping[str, Any]) -> Command | None:
    """Describe a command with Popen's options. None if it cannot or may not be recorded."""
    try:
        is_line = isinstance(args, str | bytes | os.PathLike)
        if options.get("pass_fds") or not (is_line or isinstance(args, list | tuple)):
            return None
        words = [os.fsdecode(word) for word in ([args] if is_line else args)]
        request: dict[str, Any] = {"command": words[0] if is_line else words}
        for name in ("executable", "cwd"):
            if options.get(name) is not None:
                request[name] = os.fsdecode(options[name])
        if options.get("shell"):
            request["shell"] = True
        for name in ("stdin", "stdout", "stderr"):
            if options.get(name) is not None:
                request[name] = _stream(options[name], name == "stdin")
        if options.get("env") is not None:
            request["env"] = _changed_variables(scope, options["env"])
    except (TypeError, ValueError, AttributeError, OSError):  # which the real call will explain
        return None
    if _reads_a_secret(words):
        return None
    ledger_of(scope).written.clear()
    contents, files = temporary.hand_over(scope, request.values())
    return Command(request | ({"files": contents} if contents else {}), files)


def adopted(scope: Scope, recorded_id: int) -> int:
    """Note a child that has started, and give its id as the agent is to see it."""
    seen = recorded_id + _NO_SUCH_PROCESS if scope.player else recorded_id
    ledger_of(scope).children.add(seen)
    return seen


def _stream(stream: Any, is_input: bool) -> Any:
    """Name one of a child's streams. Raises ValueError if the agent could use it unseen."""
    if isinstance(stream, int) and stream in _STREAMS:
        return _STREAMS[stream]
    if stream is sys.stdout or stream is sys.stderr:
        return "ours"
    if hasattr(stream, PIPE_OF):
        return {"output_of": getattr(stream, PIPE_OF)}
    is_named = isinstance(stream, io.IOBase) and isinstance(getattr(stream, "name", 0), str)
    if is_named and not (stream.writable() if is_input else stream.readable()):
        return {"file": stream.name}
    raise ValueError("a descriptor, or a file that is read back")


def _changed_variables(scope: Scope, given: Mapping[Any, Any]) -> dict[str, str]:
    """Keep what differs from the environment as the run knows it, which any machine agrees on."""
    with unwatched():
        known = dict(os.environ) | ledger_of(scope).variables
    changed = {}
    for name, value in sorted((os.fsdecode(k), os.fsdecode(v)) for k, v in given.items()):
        if credentials.is_secret_variable(name):
            credentials.remember(value)  # the child may print it
        elif known.get(name) != value or name in ledger_of(scope).own_variables:
            changed[name] = value
    return changed


def _reads_a_secret(words: list[str]) -> bool:
    """Whether it may print a key file or `.env`, which `ssh -i key` and the like do not."""
    parts = _WORD.findall(" ".join(words))
    return any(
        paths.is_secret(part) and not (_NAMES_A_KEY.fullmatch(before) or part.startswith("-"))
        for before, part in zip(["", *parts], parts, strict=False)
    )


def _system(scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    command = described(scope, given[0], {}) if len(given) == 1 else None
    if command is None:
        return DECLINED

    def run() -> dict[str, Any]:
        return {"status": real(*args, **kwargs), "files": temporary.left_in(command.files)}

    ended = steps.change(scope, "processes", "os.system", command.request, run)
    temporary.put_back(scope, command.files, ended["files"])
    return ended["status"]


def _is_child(scope: Scope, args: tuple[Any, ...]) -> bool:
    return bool(args) and isinstance(args[0], int) and abs(args[0]) in ledger_of(scope).children


def _signalled(name: str, scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not (_is_child(scope, args) and len(args) == 2 and isinstance(args[1], int)):
        return DECLINED
    request = {"process": abs(args[0]) % _NO_SUCH_PROCESS, "signal": int(args[1])}
    return steps.change(scope, "processes", f"os.{name}", request, lambda: real(*args, **kwargs))


def _group(scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_child(scope, args):
        return DECLINED
    request = {"process": args[0] % _NO_SUCH_PROCESS}
    group = steps.change(scope, "processes", "os.getpgid", request, lambda: real(*args, **kwargs))
    return adopted(scope, group)
