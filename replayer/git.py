"""Asks git which files are code, and lays out an old revision beside today's data."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from runreel.errors import RunreelError
from runreel.producers.context import unrecorded


def tracks(path: Path) -> bool:
    """Whether git tracks a file. With no git or no repository it does not."""
    return path.is_file() and path.name in _tracked_in(path.parent, path.stat().st_ctime_ns)


class Checkout:
    """A revision of the repository that holds the working folder, in a folder of its own.

    What git does not track is linked in, and so is all that lies around the repository, so that
    the old code meets the same data as the new.
    """

    def __init__(self, revision: str) -> None:
        try:
            self._root = Path(_git(Path.cwd(), "rev-parse", "--show-toplevel")[0].strip())
            asked = "--verify", "--end-of-options", f"{revision}^{{commit}}"
            commit = _git(self._root, "rev-parse", *asked)[0].strip()
        except OSError as error:
            raise RunreelError(
                f"the baseline {revision!r} is neither module:function nor a git revision ({error})"
            ) from None
        self._folder = tempfile.TemporaryDirectory(prefix="runreel-baseline-")
        self._tree = Path(self._folder.name, "root").resolve().joinpath(*self._root.parts[1:])
        self._tree.mkdir(parents=True)
        index = {"GIT_INDEX_FILE": f"{self._folder.name}/.index"}
        _git(self._root, "read-tree", commit, **index)
        _git(self._root, "checkout-index", "--all", f"--prefix={self._tree}/", **index)
        self.is_todays = not _git(self._root, "diff", "--name-only", "-z", commit, "--")
        """Whether no tracked file differs from the working tree's."""
        self._link_the_rest()

    def moved(self, path: str) -> str:
        """Map a path in the repository to the same place in the old tree. Others stay."""
        place = Path(path).resolve()
        if not (Path(path).is_absolute() and place.is_relative_to(self._root)):
            return path
        there = self._tree / place.relative_to(self._root)
        return str(there.resolve())  # a virtual environment is a link, and so stays where it is

    @property
    def folders(self) -> tuple[Path, Path]:
        """The root of the repository, and that of the old tree."""
        return self._root, self._tree

    def moved_back(self, text: str) -> str:
        """Rewrite each path of the old tree in a text as it would be in the repository."""
        return text.replace(str(self._tree), str(self._root))

    def close(self) -> None:
        """Delete the old tree."""
        self._folder.cleanup()

    def _link_the_rest(self) -> None:
        staged = _git(self._root, "ls-files", "--stage", "-z")
        submodules = [line.partition("\t")[2] for line in staged if line.startswith("160000")]
        for name in (*_git(self._root, "ls-files", "--others", "--directory", "-z"), *submodules):
            self._link(Path(name))
        for real, mirrored in zip(self._root.parents, self._tree.parents, strict=False):
            with suppress(PermissionError):
                for beside in real.iterdir():
                    with suppress(FileExistsError):  # the way to the tree itself
                        (mirrored / beside.name).symlink_to(beside)

    def _link(self, name: Path) -> None:
        there = self._tree / name
        if name.name == "__pycache__":
            return
        if there.is_dir() and not there.is_symlink():
            for inner in (self._root / name).iterdir():
                self._link(name / inner.name)
        elif not os.path.lexists(there):
            there.parent.mkdir(parents=True, exist_ok=True)
            there.symlink_to(self._root / name)


class OldModules:
    """An import hook for a baseline's worker, since an editable install finds today's code."""

    def __init__(self, root: Path, tree: Path) -> None:
        self._root, self._tree = root, tree

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        """Find a module as usual, and take it from the old tree if git tracks it."""
        others = (each.find_spec(name, *where) for each in sys.meta_path if each is not self)
        spec = next(filter(None, others), None)
        if not (spec and spec.has_location and Path(spec.origin or "").is_relative_to(self._root)):
            return spec
        old = self._tree / Path(spec.origin or "").relative_to(self._root)
        is_linked = old.resolve() != old
        return spec if is_linked else spec_from_file_location(name, old)


@lru_cache(256)
def _tracked_in(folder: Path, changed_at: int) -> frozenset[str]:
    """`changed_at` makes it ask again about a file that is new."""
    try:
        return frozenset(_git(folder, "ls-files", "-z", "--", ":(glob)*"))
    except OSError:
        return frozenset()


def _git(folder: Path, *arguments: str, **variables: str) -> list[str]:
    """The parts of its output. Raises OSError with what git said."""
    variables |= {"GIT_OPTIONAL_LOCKS": "0"}
    with unrecorded():
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *arguments],
            cwd=folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    if done.returncode:
        raise OSError(f"git: {done.stderr.decode(errors='replace').strip()}")
    return [part for part in os.fsdecode(done.stdout).split("\0") if part]
