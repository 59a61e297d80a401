"""Follows what `tempfile` makes, which is real in replay too, until a child is given it.

A temporary path has another name in each execution, so its recorded name is looked up. What the
run has put there is part of a child's command. What the child leaves in a file is put back into it
in replay, and once a child has had a folder, the folder is captured like any other.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from runreel.producers.capture.surroundings import entry_points, steps
from runreel.producers.capture.surroundings.entry_points import unwatched
from runreel.producers.capture.surroundings.ledger import ledger_of
from runreel.producers.origins import paths
from runreel.producers.patching.stand_ins import Function
from runreel.producers.sdk.scope import Scope

_MOST_FILES = 100


def patch(module: ModuleType) -> None:
    """Note the names that `tempfile` gives out."""
    makers = dict.fromkeys(("mkdtemp", "mkstemp", "NamedTemporaryFile"), _made)
    entry_points.replace(module, "files", makers)
    folder = module.TemporaryDirectory
    folder.__init__ = entry_points.wrapped(folder.__init__, "files", _made_folder)


def _made(scope: Scope, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    made = real(*args, **kwargs)
    _note(scope, made[1] if isinstance(made, tuple) else getattr(made, "name", made))
    return made


def _made_folder(scope: Scope, real: Function, folder: Any, /, *args: Any, **kwargs: Any) -> None:
    real(folder, *args, **kwargs)
    _note(scope, folder.name)


def _note(scope: Scope, made: Any) -> None:
    ledger, path = ledger_of(scope), os.fsdecode(made)
    ledger.temporary[path] = False
    ledger.made[scope.lane.name] += 1
    which = {"lane": scope.lane.name, "number": ledger.made[scope.lane.name]}
    noted = steps.read(scope, "files", "tempfile.name", which, None, lambda: {"value": path})
    if scope.player and noted:
        ledger.renamed[path] = noted["value"]


def is_private(scope: Scope, path: str) -> bool:
    """Whether an absolute path is temporary, and not in a folder that a child has been given."""
    made = ledger_of(scope).temporary
    while made and path not in made and (parent := path.rpartition("/")[0]):
        path = parent
    return made.get(path) is False


def hand_over(scope: Scope, words: Iterable[object]) -> tuple[dict[str, Any], list[str]]:
    """Give a child the temporary paths that these words mention.

    Returns what is in them, by path, and the list of those that are files.
    """
    ledger, text = ledger_of(scope), "\0".join(map(str, words))
    contents: dict[str, Any] = {}
    files = []
    with unwatched():
        for path, is_given in list(ledger.temporary.items()):
            if is_given or path not in text:
                continue
            if Path(path).is_dir():
                ledger.temporary[path] = True
            else:
                files.append(path)
            contents |= {each: _content(each) for each in islice(_under(path), _MOST_FILES)}
    return contents, files


def left_in(files: list[str]) -> list[Any]:
    """Read what a child has left in the temporary files that it was given."""
    return [_content(path) for path in files]


def put_back(scope: Scope, files: list[str], contents: list[Any]) -> None:
    """In replay, make the temporary files what the child left them."""
    if scope.player is None:
        if scope.recording and any(isinstance(content, dict) for content in contents):
            scope.recording.mark_unreplayable(
                "a child left a temporary file that is too large or secret"
            )
        return
    with unwatched():
        for path, content in zip(files, contents, strict=False):
            if isinstance(content, str):
                Path(path).write_bytes(steps.as_bytes(content))


def _under(path: str) -> Iterator[str]:
    if Path(path).is_file():
        yield path
    for folder, inner, names in os.walk(path):
        inner.sort()
        yield from (f"{folder}/{name}" for name in sorted(names))


def _content(path: str) -> Any:
    """A file's text, or only its size if that may not be stored. None if it is no file."""
    with suppress(OSError):
        if not Path(path).is_file():
            return None
        size = Path(path).stat().st_size
        if size > steps.LARGEST_FILE or paths.is_secret(path):
            return {"left_out": size}
        content = Path(path).read_bytes()
        return {"left_out": size} if steps.PRIVATE_KEY in content else steps.as_text(content)
    return None
