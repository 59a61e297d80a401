"""Works out which code is running: the function, the project's modules and prompts, the packages.

A run takes only an Entry. Each module is hashed once, and the rest is done behind the agent.
"""

import inspect
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import xxhash

from runreel.producers.origins import paths
from runreel.producers.origins.stack import is_project, package_named, shown
from runreel.schemas.code import Code

_LARGEST_FILE = 4 << 20
_MOST_PROMPTS = 200
_OUR_PACKAGES = ("confluent_kafka", "fastavro", "platformdirs", "runreel", "xxhash")


class Entry(NamedTuple):
    """The function in which a run began."""

    code: CodeType | None
    names: dict[str, Any]
    """The globals of its module."""

    @property
    def package(self) -> str:
        """The function's top-level package, whose code counts as the project's."""
        return _package(self.names.get("__name__"))

    @property
    def site(self) -> str | None:
        """The file and first line of the function. None if the function is unknown."""
        return self.code and f"{shown(self.code.co_filename)}:{self.code.co_firstlineno}"

    def roots(self) -> list[Path]:
        """List the folders that the project's files are named from: import root, working folder."""
        file = _file_of(self.names)
        depth = _name_of(self.names).count(".") + str(file).endswith("__init__.py")
        imported_from = Path(file).resolve().parents[depth : depth + 1] if file else ()
        return [*imported_from, Path.cwd()]

    def relative(self, path: str) -> str | None:
        """Name a file from the project's root. None for one that is outside it, or hidden."""
        for root in self.roots():
            if root != root.parent and paths.is_within(path, str(root)):
                name = Path(path).relative_to(root).as_posix()
                return None if name.startswith(".") or "/." in name else name
        return None


UNKNOWN = Entry(None, {})


def entry_of(function: Any) -> Entry:
    """Find the user's own function inside any decorators, partials and bound methods."""
    with suppress(Exception):
        for _ in range(20):
            function = inspect.unwrap(function)
            if isinstance(function, FunctionType):
                return Entry(function.__code__, function.__globals__)
            inner = getattr(function, "__func__", None) or getattr(function, "func", None)
            function = inner or type(function).__call__
    return UNKNOWN


def entry_at(frame: FrameType | None) -> Entry:
    """Find the function that holds a `with` block, from a frame inside runreel or contextlib."""
    while frame and frame.f_globals.get("__name__") in ("contextlib", "runreel.producers.sdk.runs"):
        frame = frame.f_back
    return Entry(frame.f_code, frame.f_globals) if frame else UNKNOWN


def hash_loaded_modules(entry: Entry) -> None:
    """Hash the project's modules as the agent is defined. Never raises.

    A deployment may replace the files before the agent runs.
    """
    with suppress(Exception), _lock:
        _loaded(entry.package).refresh()


def running(entry: Entry, read: Iterable[str] = ()) -> Code | None:
    """Describe the code behind a run that began at `entry` and read these files.

    It reads the disk. None means that the function is unknown.
    """
    if entry.code is None:
        return None
    with _lock:
        loaded = _loaded(entry.package)
        loaded.refresh()
        files, functions, packages = dict(loaded.prompts(entry)), loaded.functions, loaded.packages
    for path in read:
        if name := entry.relative(path):
            files[name] = digest(Path(path))
    has_file = _file_of(entry.names)
    return Code(
        function=f"{_name_of(entry.names)}:{entry.code.co_qualname}",
        body=str(entry.code.co_firstlineno) if has_file else _hashed(_meaning(entry.code).encode()),
        calls=" ".join(sorted(functions.keys() & set(_names_in(entry.code)))),
        modules=loaded.digests,
        files={name: hashed for name, hashed in files.items() if hashed is not None},
        packages=packages,
    )


def definition_of(name: str, entry: Entry) -> str | None:
    """Find the line of the project that defines a function of this name, if any does."""
    with _lock:
        loaded = _loaded(entry.package)
        loaded.refresh()
        return Entry(loaded.functions.get(name), {}).site


def globals_of_type(package: str, kind: type) -> list[Any]:
    """List the objects of a class that the project's modules hold by name."""
    with _lock:
        loaded = _loaded(package)
        loaded.refresh()
        found = [each for names in loaded.own.values() for each in list(names.values())]
    kinds = {each for each in set(map(type, found)) if issubclass(each, kind)}
    return [each for each in found if type(each) in kinds]


def digest(path: Path) -> str | None:
    """Hash a file, whatever its line ends.

    It is empty for a missing file, and None for a folder or a large file.
    """
    try:
        found = path.stat()
        if not path.is_file() or found.st_size > _LARGEST_FILE:
            return None
        return _hashed(path.read_bytes().replace(b"\r\n", b"\n"))
    except OSError:
        return ""


class _Loaded:
    """A process's modules. Each is hashed when first seen, as later edits are not what runs."""

    def __init__(self, package: str) -> None:
        self._package, self._count = package, 0
        self._seen: dict[str, tuple[object, str | None]] = {}
        self.own: dict[str, dict[str, Any]] = {}
        self._prompts: dict[str, dict[str, str | None]] = {}
        self.digests: dict[str, str] = {}
        self._modules: dict[str, Any] = {}

    def refresh(self) -> None:
        reloaded = any(_loading_of(name) is not self._seen[name][0] for name in self.own)
        if len(sys.modules) == self._count and not reloaded:
            return
        modules = sys.modules.copy()
        self._count, self.own, self._prompts = len(modules), {}, {}
        for name, module in modules.items():
            names = _globals_of(module)
            if (file := _file_of(names)) and is_project(name, file, self._package):
                if self._seen.get(name, (self,))[0] is not _loading_of(name):
                    self._seen[name] = _loading_of(name), digest(Path(file))
                self.own[name] = names
        hashed = {_name_of(names): self._seen[name][1] for name, names in self.own.items()}
        self.digests = {name: found for name, found in sorted(hashed.items()) if found}
        self._modules = modules
        for name in ("functions", "packages"):
            vars(self).pop(name, None)

    @cached_property
    def functions(self) -> dict[str, CodeType]:
        return dict(pair for names in self.own.values() for pair in _defined(names))

    @cached_property
    def packages(self) -> dict[str, str]:
        return dict(sorted(_packages(self._modules)))

    def prompts(self, entry: Entry) -> dict[str, str | None]:
        """Hash the prompts beside the project's modules, which may be read before any run."""
        module = _name_of(entry.names)
        if module not in self._prompts:
            folders = {Path(_file_of(names)).resolve().parent for names in self.own.values()}
            found = (path for folder in sorted(folders) for path in _near(folder))
            named = ((entry.relative(str(path)), path) for path in found)
            chosen = [(name, path) for name, path in named if name and paths.is_prompt(name)]
            self._prompts[module] = {name: digest(path) for name, path in chosen[:_MOST_PROMPTS]}
        return self._prompts[module]


_lock = threading.RLock()
_loaded = cache(_Loaded)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


@lru_cache(256)
def _package(module: object) -> str:
    return package_named(str(module))


def _globals_of(module: object) -> dict[str, Any]:
    """Give a module's globals, without waking a lazy module."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def _loading_of(name: str) -> object:
    """Give an object that is replaced whenever the module is imported again."""
    module = sys.modules.get(name)
    return _globals_of(module).get("__spec__") or module


def _file_of(names: dict[str, Any]) -> str:
    """Find a module's file, even for a script, which loses `__file__` before the exit handlers."""
    file = names.get("__file__")
    if file is None and names.get("__name__") == "__main__":
        file = getattr(names.get("__loader__"), "path", None)
    return file if isinstance(file, str) and not file.startswith("<") else ""


def _name_of(names: dict[str, Any]) -> str:
    """Name a module. A script has the name that it would be imported by."""
    name = str(names.get("__name__"))
    if name not in ("__main__", "__mp_main__"):
        return name
    return getattr(names.get("__spec__"), "name", None) or Path(_file_of(names) or name).stem


def _defined(names: dict[str, Any]) -> Iterator[tuple[str, CodeType]]:
    """A module's own functions and methods."""
    found = list(names.values())
    classes = [each for each in found if issubclass(type(each), type)]
    own = [each for each in classes if vars(each).get("__module__") == names.get("__name__")]
    for each in [*found, *(member for kind in own for member in list(vars(kind).values()))]:
        if type(each) is FunctionType and (entry := entry_of(each)).names is names and entry.code:
            yield entry.code.co_name, entry.code


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _meaning(code: CodeType) -> str:
    constants = [_meaning(c) if isinstance(c, CodeType) else ascii(c) for c in code.co_consts]
    return ascii([code.co_code, code.co_names, constants])


def _near(folder: Path) -> Iterator[Path]:
    """Yield a folder's prompt files, and all under its subfolders that are named for prompts."""
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if paths.is_prompt(path.name):
                yield path
            elif paths.is_prompt(f"{path.name}/.txt") and path.is_dir():
                yield from sorted(path.rglob("*"))


def _packages(modules: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for folder in reversed(sys.path):
        for name, version, provided in _installed_in(folder):
            if name not in _OUR_PACKAGES and not modules.keys().isdisjoint(provided):
                yield name, version


@cache
def _installed_in(folder: str) -> list[tuple[str, str, list[str]]]:
    """List installed packages' names, versions and modules, from the names of their folders.

    `importlib.metadata` would take a second.
    """
    found = []
    for info in Path(folder).glob("*-*.dist-info"):
        name, _, version = info.stem.partition("-")
        provided = [name := name.lower(), name.replace("_", ".")]
        with suppress(OSError, ValueError):
            provided += (info / "top_level.txt").read_text().split()
        found.append((name, version, provided))
    return found


def _hashed(data: bytes) -> str:
    return xxhash.xxh32_hexdigest(data)
