"""Notices child processes, and signals to other processes."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from types import ModuleType
from typing import Any

from runreel.producers.crossings.acts import Act
from runreel.producers.watch.files import replace_in_os
from runreel.producers.watch.noticing import notice_methods

_SHELLS = ("sh", "bash", "dash", "zsh")
_PLAIN_COMMAND = re.compile(r" *([\w./-]+)( [^;&|<>()`\n]*)?")


def patch(module: ModuleType) -> None:
    """Watch the ways in which `module` starts a process or sends a signal."""
    if module.__name__ in ("subprocess", "gevent.subprocess"):
        notice_methods(module.Popen, ["__init__"], _opened)
    elif module.__name__ == "multiprocessing.process":
        notice_methods(module.BaseProcess, ["start"], _forked)
    elif module.__name__ == "uvloop":
        notice_methods(module.Loop, ["subprocess_exec", "subprocess_shell"], _on_a_loop)
    else:
        replace_in_os(
            {
                "system": lambda command: [Act("program", program_of(["sh", "-c", command]))],
                **dict.fromkeys(("execv", "execve", "posix_spawn", "posix_spawnp"), _executed),
                **dict.fromkeys(("fork", "forkpty"), _forked),
                **dict.fromkeys(("kill", "killpg"), _signalled),
            }
        )


def program_of(command: Sequence[Any]) -> str:
    """Name the program that a command line runs, never with its arguments.

    For a shell that is given one plain command, it is that command's program.
    """
    words = [os.fsdecode(word) for word in command[:3]]
    is_shell = PurePath(words[0]).name in _SHELLS and words[1:2] == ["-c"]
    plain = _PLAIN_COMMAND.fullmatch(words[-1]) if is_shell and words[2:] else None
    return PurePath(plain[1] if plain else words[0]).name


def _opened(process: Any, args: Any, *_: Any, **options: Any) -> list[Act]:
    command = [args] if isinstance(args, str | bytes | os.PathLike) else args
    shell = ["sh", "-c"] if options.get("shell") else []
    return [Act("program", program_of([*shell, *command[:3]]))]


def _on_a_loop(loop: Any, protocol: Any, command: Any, *_: Any, **__: Any) -> list[Act]:
    return [Act("program", program_of(["sh", "-c", command]))]


def _executed(path: Any, argv: Any, *_: Any, **__: Any) -> list[Act]:
    return [Act("program", program_of([path, *argv[1:3]]))]


def _forked(*_: Any) -> list[Act]:
    return [Act("program", "python")]


def _signalled(pid: int, signal: int) -> list[Act]:
    if not signal or pid == os.getpid():
        return []
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # only a child's works
    except (OSError, AttributeError):
        return [Act("signal", "another process")]
    return []
