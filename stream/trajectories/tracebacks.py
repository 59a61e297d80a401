"""Reads what was raised, and where, out of a recorded Python traceback."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile

from runreel.schemas.events import Error

_FRAME = re.compile(r'  File "([^"]*)", line -?\d+, in (.+)')
_CHAINED = re.compile(r"^(?:The above exception was|During handling of the above) .*:\n\n", re.M)
_MEMBER = re.compile(r"^ *+(?:\+-)?\+-{16}.*\n", re.M)
_MARGIN = re.compile(r"^ *+[|+] ?", re.M)
_GROUP = "Exception Group Traceback"
_INSTALLED = re.compile(r"/(?:site|dist)-packages/([^/]+)")
_OURS = re.compile(r"/runreel/(?:producers|replayer|schemas)/")
_STANDARD = re.compile(r"^<frozen |/lib(?:64)?/python3[\d.t]*/|[Pp]ython[^/]{0,40}/Lib/")
_UNNAMED = ("<lambda>", "<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_MAX_PATH = 500


@dataclass(frozen=True)
class Frame:
    """One call in a traceback, with the first line of its statement."""

    path: str
    function: str
    source: str = ""

    @property
    def package(self) -> str | None:
        """The installed package that holds the file, or None for any other file."""
        found = _INSTALLED.search(self.path)
        return found[1] if found else None

    @property
    def name(self) -> str:
        """Without its folder and line, which change from one release to the next."""
        *folders, file = self.path.split("/")
        module = folders[-1] if folders and file == "__init__.py" else file.removesuffix(".py")
        return f"{module}.{self.function}" if module.isidentifier() else self.function


@dataclass(frozen=True)
class Raised:
    """An exception, and the calls that led to it."""

    type: str
    message: str
    frames: list[Frame]
    """Outermost first, without runreel's own."""

    @property
    def culprit(self) -> Frame | None:
        """The innermost of the user's functions.

        If all the code is installed, the user's package is the one that the run began in.
        """
        frames = [f for f in self.frames if f.package or not _STANDARD.search(f.path)]
        own = [f for f in frames if not f.package] or [
            f for f in frames if f.package == frames[0].package
        ]
        named = [frame for frame in own if frame.function not in _UNNAMED] or own
        return named[-1] if named else None


def read(error: Error) -> Raised:
    """The last exception of a chain. Of a group, whose message says nothing, the first member."""
    last = _CHAINED.split(error.traceback or "")[-1]
    if _GROUP in last.partition("\n")[0]:
        frames: list[Frame] = []
        for member in _MEMBER.split(last):
            inner, headline = _block(_CHAINED.split(_MARGIN.sub("", member))[-1])
            frames += inner
            if headline and not headline.endswith(("sub-exception)", "sub-exceptions)")):
                name, _, message = headline.partition(": ")
                return Raised(name.rpartition(".")[2], message, frames)
    return Raised(error.type, error.message, _block(last)[0])


def _block(text: str) -> tuple[list[Frame], str]:
    """One exception's frames, and the line that names it."""
    lines = text.split("\n")
    lines = lines[1:] if lines[0].endswith("(most recent call last):") else lines
    indented = list(takewhile(lambda line: line.startswith("  "), lines))
    frames: list[Frame] = []
    for line in indented:
        if found := _FRAME.fullmatch(line):
            frames.append(Frame(found[1][-_MAX_PATH:].replace("\\", "/"), found[2]))
        elif frames and not frames[-1].source and line.startswith("    "):
            # Only the first line, since newer Pythons print more of a statement than older ones.
            frames[-1] = replace(frames[-1], source=line.strip())
    headline = lines[len(indented)] if len(indented) < len(lines) else ""
    return [frame for frame in frames if not _OURS.search(frame.path)], headline
