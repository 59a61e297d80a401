"""The released commits, and a way to use each of them, or today's code, in another process."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

import runreel
from runreel.locks import locked
from tests.kit.commands import spawn

RELEASES = [
    "4beff10",
]

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


@dataclass(frozen=True)
class Version:
    library: Path
    """The folder that holds its `runreel` package."""
    source: Path

    @property
    def variables(self):
        """These put it ahead of the environment's own runreel, in child processes too."""
        return {"PYTHONPATH": str(self.library)}

    def python(self, *arguments, **variables):
        return spawn(sys.executable, *arguments, env=os.environ | self.variables | variables)

    @contextmanager
    def user(self):
        """A process that has imported this version, and runs the functions of user.py."""
        command, pipe = [sys.executable, "-P", HERE / "user.py"], subprocess.PIPE
        variables = os.environ | self.variables
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=variables) as child:
            try:
                user = _User(child)
                assert Path(user.imported_from()) == self.library / "runreel"
                yield user
            except BaseException:
                child.kill()
                raise

    def pages(self):
        paths = [self.source / "README.md", *sorted(self.source.glob("docs/*.md"))]
        return {path.name: path.read_text() for path in paths}


TODAY = Version(Path(runreel.__file__).parents[1], ROOT)


class _User:
    def __init__(self, child):
        self._child = child

    def __getattr__(self, function):
        def call(*arguments, **named):
            print(json.dumps([function, arguments, named]), file=self._child.stdin, flush=True)
            line = self._child.stdout.readline()
            assert line, f"the process ended during {function}{arguments}"
            answer, error = json.loads(line)
            assert error is None, error
            return answer

        return call


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def installed(commit, folder, repository=ROOT):
    """Build and install a commit, once for all processes. It shares today's dependencies."""
    archive, source, library = (folder / name for name in ("source.tar", "source", "library"))
    with locked(folder / "lock"):
        if not (folder / "installed").exists():
            _archive(commit, repository, archive)
            source.mkdir(exist_ok=True)
            uv = os.environ.get("UV") or "uv"
            where = ["--python", sys.executable, "--target", library]
            for command in (
                ["tar", "-xf", archive, "-C", source],
                [uv, "pip", "install", "--no-deps", "--compile-bytecode", *where, source],
            ):
                done = spawn(*command)
                assert done.status == 0, done.err
            (folder / "installed").touch()
    return Version(library, source)


def _archive(commit, repository, archive):
    try:
        done = spawn("git", "-C", repository, "archive", "--output", archive, commit)
        fault = done.err.strip() if done.status else None
    except FileNotFoundError:
        fault = "git is not installed"
    if fault is not None:
        stop = pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip
        stop(f"the release {commit} comes from git history, so this needs a full clone: {fault}")
