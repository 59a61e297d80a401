"""Captures `os.listdir` and `os.scandir`, and so `walk`, `glob` and `iterdir`."""

import errno
import os
import stat
from collections.abc import Iterable
from itertools import islice
from typing import Any, Self

from runreel.producers.capture.surroundings import disk, steps
from runreel.producers.capture.surroundings.entry_points import DECLINED
from runreel.producers.patching.stand_ins import Function
from runreel.producers.sdk.scope import Scope

_MOST_ENTRIES = 10_000
Status = list[int] | int
"""A file's status, or the number of the error that asking for it gave."""
_TOO_MANY = {"left_out": f"it has more than {_MOST_ENTRIES:,} entries"}


def listed(scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Record or answer a call of `os.listdir`."""
    if (place := _folder(scope, args, kwargs)) is None:
        return DECLINED

    def look() -> steps.Outcome:
        names = real(*args, **kwargs)
        return (
            {"value": list(map(os.fsdecode, names))} if len(names) <= _MOST_ENTRIES else _TOO_MANY
        )

    outcome = disk.read(scope, "os.listdir", place, look)
    return DECLINED if outcome is None else [_like(place, name) for name in outcome["value"]]


def scanned(scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Record or answer a call of `os.scandir`, with each entry's status."""
    if (place := _folder(scope, args, kwargs)) is None:
        return DECLINED
    entries: list[os.DirEntry[Any]] = []

    def look() -> steps.Outcome:
        with real(*args, **kwargs) as found:
            entries.extend(islice(found, _MOST_ENTRIES + 1))
        if len(entries) > _MOST_ENTRIES:
            return _TOO_MANY
        names = [os.fsdecode(entry.name) for entry in entries]
        return {"value": names, "entries": list(map(_statuses, entries))}

    if (outcome := disk.read(scope, "os.scandir", place, look)) is None:
        return DECLINED
    if scope.recording:
        return _Entries(entries)
    pairs = zip(outcome["value"], outcome["entries"], strict=True)
    return _Entries(_Entry(place.given, _like(place, name), *found) for name, found in pairs)


def _folder(scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> disk.Place | None:
    path = args[0] if args else kwargs.get("path")
    return disk.place_of(scope, "." if path is None else path)


def _like(place: disk.Place, name: str) -> str | bytes:
    return os.fsencode(name) if isinstance(place.given, bytes) else name


def _statuses(entry: os.DirEntry[Any]) -> list[Status]:
    """The status of an entry, and of a link's target. The entry's own `stat` would cache them."""
    found: list[Status] = []
    for follow in (False, True) if entry.is_symlink() else (False,):
        try:
            found.append(disk.status_as_list(os.stat(entry.path, follow_symlinks=follow)))  # noqa: PTH116
        except OSError as error:
            found.append(error.errno or errno.ENOENT)
    return found


class _Entries:
    """What `os.scandir` returns: an iterator that can be closed, by `with` too."""

    def __init__(self, entries: Iterable[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class _Entry:
    """A recorded `os.DirEntry`, a class of which Python code cannot make instances."""

    def __init__(self, folder: Any, name: Any, *statuses: Status) -> None:
        self.name, self.path = name, os.path.join(folder, name)  # noqa: PTH118
        self._statuses = statuses

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return os.DirEntry

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        if isinstance(found := self._statuses[-1 if follow_symlinks else 0], int):
            raise OSError(found, os.strerror(found), self.path)
        return disk.status_from(found)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._mode(False))

    def is_junction(self) -> bool:
        return False

    def _mode(self, follow_symlinks: bool) -> int:
        try:
            return self.stat(follow_symlinks=follow_symlinks).st_mode
        except FileNotFoundError:
            return 0
