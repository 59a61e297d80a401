"""Makes each exported run a pytest test.

pytest loads this in every project that has runreel installed, with or without its extras, so
the rest of runreel is imported only when such a test runs.
"""

from __future__ import annotations

import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from runreel.errors import RunreelError, needs_extra

if TYPE_CHECKING:
    from runreel.replayer.results import Result
    from runreel.schemas.trajectory import Trajectory

VERDICT = "runreel_verdict"
"""The property that carries a test's verdict, to the summary and to JUnit."""
_SUFFIX = ".run.json"
_FUNCTIONS = {
    "agent": "the agent that run files are replayed through",
    "check": "a function that says whether a replayed run's output is good",
}
_SHOWN = 500  # characters of a line
_FRAMES = 10
_MACHINERY = ("runreel.replayer.", "runreel.producers.", "runreel.schemas.", "asyncio.")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("runreel", "replaying exported runs")
    for name, text in _FUNCTIONS.items():
        group.addoption(f"--runreel-{name}", metavar="MODULE:FUNCTION", help=text)
        parser.addini(f"runreel_{name}", f"{text}, as module:function")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "runreel: the replay of an exported run")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith(_SUFFIX) or file_path.name.startswith("."):
        return None
    return RunFile.from_parent(parent, path=file_path)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """A pass can be `reproduced`, `fixed` or only `cleared`, which a row of dots does not show."""
    verdicts = Counter(
        value
        for outcome in ("passed", "failed", "skipped")
        for report in terminalreporter.stats.get(outcome, ())
        for name, value in getattr(report, "user_properties", ())
        if name == VERDICT
    )
    if verdicts:
        counts = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common())
        terminalreporter.write_line(f"runreel: {counts}")


class ReplayFailed(Exception):
    pass


class RunFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        """The file is read by its test, so a damaged one fails alone and none waits in memory."""
        item = RunTest.from_parent(self, name="replay")
        item.add_marker("runreel")
        yield item


class RunTest(pytest.Item):
    def runtest(self) -> None:
        with needs_extra("replaying a run file", "replay"), _in_project(self.config.rootpath):
            from runreel import settings
            from runreel.producers import process
            from runreel.replayer import exported, runner

            configured = settings.load()
            run, load = exported.read(self.path, configured)
            if run.unreplayable:
                self._skip(run.unreplayable)
            own = configured.for_service(run.service)
            agent, check = self._function("agent", own.agent), self._function("check", own.check)
            if agent is None:
                raise RunreelError(
                    f"name the agent for the service {run.service!r}: --runreel-agent "
                    "module:function, runreel_agent in pytest's ini file, or `agent` in "
                    "runreel.toml"
                )
            # Importing the agent may have called `runreel.init` with more settings.
            configured = settings.load(**process.arguments())
            result = runner.replay_run(run, agent, configured, load, check)
            # Otherwise the code is what does not fit, as when a parameter or a class is gone.
            if result.verdict == "unreplayable" and exported.lacks_nested(run, load):
                self._skip(result.reason or "")
        self.user_properties.append((VERDICT, result.verdict))
        if not result.passed:
            raise ReplayFailed(_printable([*_explanation(result, run), f"file: {self._shown}"]))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, ReplayFailed):
            return str(excinfo.value)
        if isinstance(excinfo.value, RunreelError):
            return _printable([f"runreel: {excinfo.value}"])
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"replay of {self.path.name}"

    @property
    def _shown(self) -> Path:
        here = self.config.invocation_params.dir
        return self.path.relative_to(here) if self.path.is_relative_to(here) else self.path

    def _skip(self, reason: str) -> None:
        self.user_properties.append((VERDICT, "unreplayable"))
        # The private flag makes pytest report the run file as the place, and not this line.
        raise pytest.skip.Exception(
            _printable([f"unreplayable: {reason}"]), _use_item_location=True
        )

    def _function(self, name: str, setting: str | None) -> Callable[..., Any] | None:
        """A path on the command line starts where it was typed, and any other at the root."""
        from runreel import references

        typed = self.config.getoption(f"runreel_{name}")
        reference: str | None = typed or self.config.getini(f"runreel_{name}") or setting
        if not reference:
            return None
        if reference.rpartition(":")[0].endswith(".py"):
            start = self.config.invocation_params.dir if typed else self.config.rootpath
            reference = str(start / reference)
        return references.load(reference)


@contextmanager
def _in_project(root: Path) -> Iterator[None]:
    """Find the project's modules and runreel.toml from whichever folder pytest was started in."""
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    with pytest.MonkeyPatch.context() as patch:
        config = root / "runreel.toml"
        if config.exists() and not (os.environ.get("RUNREEL_CONFIG") or Path(config.name).exists()):
            patch.setenv("RUNREEL_CONFIG", str(config))
        yield


def _explanation(result: Result, run: Trajectory) -> Iterator[str]:
    if result.divergence:
        yield from f"{result.verdict} {result.divergence}".split("\n")
    elif result.reason:
        yield f"{result.verdict}: {result.reason}"
    elif run.failed:
        causes = [f"{flag.rule}: {flag.evidence}" for flag in run.failures]
        cause = "; ".join(causes) or "its `success` label is false"
        yield f"{result.verdict}: the run still fails as recorded ({cause})"
    else:
        yield f"{result.verdict}: the check rejects the output"
    if result.output_text is not None:
        yield f"output: {result.output_text}"
    if result.exception:
        yield from _agents_frames(result.exception)
    if result.error:
        yield f"raised: {result.error}"


def _agents_frames(error: BaseException) -> list[str]:
    """Where the agent raised, without the frames of replay around and between its own."""
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(_MACHINERY)
    ]
    return "".join(traceback.StackSummary.extract(iter(frames[-_FRAMES:])).format()).splitlines()


def _printable(lines: list[str]) -> str:
    """Recorded text stays text: control characters are shown, never obeyed."""
    cut = (line[:_SHOWN] + "…" * (len(line) > _SHOWN) for line in lines)
    return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in cut)
