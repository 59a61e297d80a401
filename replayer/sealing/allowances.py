"""What the user lets through the seal: hosts, paths and programs."""

import shlex
import shutil
import socket
from collections.abc import Iterable
from pathlib import Path

from runreel.errors import RunreelError
from runreel.producers.crossings.acts import Act
from runreel.producers.origins import paths
from runreel.schemas.crossings import Crossing

ALL = "all"
DNS_PORT = "53"


class Allowances:
    """Decides which acts the names given to `--allow` let through the seal.

    Each name counts as whatever it can be: a host, with or without a port, a path, a program, a
    variable.
    """

    def __init__(self, given: Iterable[str]) -> None:
        self.given = tuple(given)
        if not all(name.strip() for name in self.given):
            raise RunreelError("--allow needs a host, a path, a program, or `all`")
        self.everything = ALL in self.given
        self._paths = [str(Path(name).expanduser().resolve()) for name in self.given]
        self._programs = {Path(name).name for name in self.given}
        self._hosts = [_split(name) for name in self.given if _may_be_a_host(name)]
        self._addresses: set[tuple[str, str]] = set()

    def cover(self, act: Act) -> bool:
        """Whether an act is allowed. It may block to look up the allowed hosts, and no others."""
        kind, target = act
        if self.everything or not self.given:
            return self.everything
        if kind == "program":
            return target in self._programs
        if target.startswith("/"):
            return any(paths.is_within(database_of(target), each) for each in self._paths)
        return kind == "network" and self._reach(*_split(target))

    def name(self, act: Act) -> bool:
        """Whether a captured file or variable is allowed by its name, which `all` does not do."""
        if act.kind == "variable":
            return act.target in self.given
        named = (path for path, given in zip(self._paths, self.given, strict=True) if given != ALL)
        return any(paths.is_within(act.target, each) for each in named)

    def _reach(self, host: str, port: str) -> bool:
        if not self._hosts:
            return False
        names = {"127.0.0.1", host} if host == "localhost" else {host.removeprefix("::ffff:")}
        wanted = {(name, each) for name in names for each in (port, "")}
        if port == DNS_PORT or not wanted.isdisjoint([*self._hosts, *self._addresses]):
            return True
        if not port:  # a look-up
            return any(name in names for name, _ in self._hosts)
        self._addresses |= {(ip, own) for name, own in self._hosts for ip in _resolved(name)}
        return not wanted.isdisjoint(self._addresses)


def database_of(path: str) -> str:
    """The SQLite database whose journal or log this is, or else the path itself."""
    base, _, ending = path.rpartition("-")
    return base if ending in ("journal", "wal") and Path(base).is_file() else path


def flag_for(crossing: Crossing) -> str:
    """Write the `--allow` option that would let a crossing through."""
    if crossing.kind in ("signal", "system") or " " in crossing.target:
        return f"--allow {ALL}"
    return f"--allow {shlex.quote(crossing.target)}"


def _may_be_a_host(name: str) -> bool:
    is_variable = name.isidentifier() and name.isupper()
    return not (is_variable or "/" in name or Path(name).exists() or shutil.which(name))


def _split(address: str) -> tuple[str, str]:
    host, colon, port = address.rpartition(":")
    has_port = colon and port.isdigit() and not host.endswith(":")
    return (host.strip("[]"), port) if has_port else (address.strip("[]"), "")


def _resolved(host: str) -> set[str]:
    try:
        return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()
