"""Makes each exported run a pytest test.

pytest loads this in every project that has runreel installed, with or without its extras, so
the rest of runreel is imported only when such a test runs.
"""

from __future__ import annotations

import os
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from runreel.errors import RunreelError, UnknownRun, needs_extra

if TYPE_CHECKING:
    from runreel.replayer.cohorts.engines import Pool
    from runreel.replayer.plans import Plan
    from runreel.replayer.results import Result
    from runreel.schemas.trajectory import Trajectory
    from runreel.settings import Settings

VERDICT = "runreel_verdict"
"""The property that carries a test's verdict, to the summary and to JUnit."""
_CAVEAT, _ASSUMED = "runreel_caveat", "runreel_assumed"
_SUFFIX = ".run.json"
_TEXTS = {
    "agent": ("MODULE:FUNCTION", "the agent that run files are replayed through"),
    "check": ("MODULE:FUNCTION", "a function that says whether a replayed run's output is good"),
    "baseline": ("M:F|REVISION", "the old code, which must reproduce a run for it to be fixed"),
    "changed": ("WHAT", "the fix lies outside the code, such as in this setting"),
    "tolerate": ("PARTS", "keep recorded answers though these changed: system,tools,parameters"),
}
_SWITCHES = {
    "workers": "replay in a worker process, which the kernel seals",
    "isolate": "replay each run in a new worker process",
    "strict": "fail a run that is only cleared, or that would be skipped",
}
_ALLOW = "let a host[:port], path or program through the seal, or `all`"
_POOLS = pytest.StashKey[dict[object, "Pool"]]()
_SHOWN = 500  # characters of a line
_FRAMES = 10
_MACHINERY = ("runreel.replayer.", "runreel.producers.", "runreel.schemas.", "asyncio.")


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the `--runreel-*` options, each with its key in the ini file."""
    group = parser.getgroup("runreel", "replaying exported runs")
    for name, (form, text) in _TEXTS.items():
        group.addoption(f"--runreel-{name}", metavar=form, help=text)
        parser.addini(f"runreel_{name}", text)
    for name, text in _SWITCHES.items():
        group.addoption(f"--runreel-{name}", action="store_true", help=text)
        parser.addini(f"runreel_{name}", text, type="bool", default=False)
    group.addoption("--runreel-allow", action="append", default=[], metavar="NAME", help=_ALLOW)
    parser.addini("runreel_allow", _ALLOW, type="linelist")


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker `runreel`."""
    config.addinivalue_line("markers", "runreel: the replay of an exported run")


def pytest_unconfigure(config: pytest.Config) -> None:
    """End the workers that the tests shared."""
    for pool in config.stash.get(_POOLS, {}).values():
        pool.close()


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Collect each `*.run.json` file that is not hidden."""
    if not file_path.name.endswith(_SUFFIX) or file_path.name.startswith("."):
        return None
    return RunFile.from_parent(parent, path=file_path)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Print the counts of verdicts, and their caveats.

    A pass can be `reproduced`, `fixed` or only `cleared`, which a row of dots does not show.
    """
    properties = [
        pair
        for outcome in ("passed", "failed", "skipped")
        for report in terminalreporter.stats.get(outcome, ())
        for pair in getattr(report, "user_properties", ())
    ]
    verdicts = Counter(value for name, value in properties if name == VERDICT)
    for caveat, runs in Counter(value for name, value in properties if name == _CAVEAT).items():
        terminalreporter.write_line(
            _printable([f"runreel: {runs} run{'s' * (runs != 1)} {caveat}"])
        )
    if verdicts:
        counts = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common())
        terminalreporter.write_line(f"runreel: {counts}")


class ReplayFailed(Exception):
    """Fails a run's test with a finished report, which is shown without a traceback."""


class RunFile(pytest.File):
    """An exported run, as pytest collects it."""

    def collect(self) -> Iterator[pytest.Item]:
        """Yield the file's one test.

        The file is read by its test, so a damaged one fails alone and none waits in memory.
        """
        item = RunTest.from_parent(self, name="replay")
        item.add_marker("runreel")
        yield item


class RunTest(pytest.Item):
    """The test that replays one exported run."""

    def runtest(self) -> None:
        """Replay the run, and fail unless its verdict passes. An unreplayable file is skipped."""
        with needs_extra("replaying a run file", "replay"), _in_project(self.config.rootpath):
            from runreel import settings
            from runreel.replayer import exported
            from runreel.replayer.rebuilding import script
            from runreel.replayer.reports import remarks, rows

            configured = settings.load()
            run, load = exported.read(self.path, configured)
            # Any service may have sent a trace, so one that has no agent is no error.
            has_agent = self._reference("agent", configured.for_service(run.service).agent)
            if reason := script.obstacle(run) if has_agent else run.unreplayable:
                self._skip(reason)
            result = self._replay(self._plan(configured, run))
            # Otherwise the code is what does not fit, as when a parameter or a class is gone.
            if result.verdict == "unreplayable" and exported.lacks_nested(run, load):
                self._skip(result.reason or "")
        row = rows.as_row(result)
        self.user_properties.append((VERDICT, result.verdict))
        self.user_properties += [(_ASSUMED, each) for each in result.assumed]
        self.user_properties += [(_CAVEAT, caveat) for caveat in remarks.caveats_of(row)]
        if not result.passed or (self._option("strict") and result.verdict == "cleared"):
            lines = [*_explanation(result, run), *remarks.remarks(row), f"file: {self._shown}"]
            raise ReplayFailed(_printable(lines))

    def _plan(self, configured: Settings, run: Trajectory) -> Plan:
        from runreel import settings
        from runreel.producers.sdk import process
        from runreel.replayer.plans import Plan

        own = configured.for_service(run.service)
        agent, check = self._reference("agent", own.agent), self._reference("check", own.check)
        if agent is None:
            raise RunreelError(
                f"name the agent for the service {run.service!r}: --runreel-agent "
                "module:function, runreel_agent in pytest's ini file, or `agent` in "
                "runreel.toml"
            )
        baseline, changed = self._reference("baseline", None), self._option("changed") or None
        plan = Plan(
            configured, agent, check, baseline=baseline, changed=changed, checks=bool(check)
        ).tolerating(self._option("tolerate"))
        if not self._in_a_worker:
            plan.code_for(run)  # importing the agent may call `runreel.init` with more settings
            plan = replace(plan, settings=settings.load(**process.arguments()))
        return plan.allowing(
            [*self.config.getini("runreel_allow"), *self.config.option.runreel_allow]
        )

    def _replay(self, plan: Plan) -> Result:
        """Replay the file in a pool that outlives the test, since a worker is slow to start."""
        from runreel.replayer.cohorts.engines import Engine, Pool

        pools, key = self.config.stash.setdefault(_POOLS, {}), (plan.agent, plan.check)
        if key not in pools:
            engine = Engine(int(self._in_a_worker), isolate=bool(self._option("isolate")))
            pools[key] = Pool(plan, _no_stored_run, engine)
        try:
            (result,) = pools[key].replay([self.path])
        except BaseException:
            pools.pop(key).close()
            raise
        return result

    @property
    def _in_a_worker(self) -> bool:
        return bool(self._option("workers") or self._option("isolate"))

    def _option(self, name: str) -> Any:
        return self.config.getoption(f"runreel_{name}") or self.config.getini(f"runreel_{name}")

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        """Show runreel's own failures as plain text, and any other with its traceback."""
        if isinstance(excinfo.value, ReplayFailed):
            return str(excinfo.value)
        if isinstance(excinfo.value, RunreelError):
            return _printable([f"runreel: {excinfo.value}"])
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Name the run file as the test's place."""
        return self.path, 0, f"replay of {self.path.name}"

    @property
    def _shown(self) -> Path:
        here = self.config.invocation_params.dir
        return self.path.relative_to(here) if self.path.is_relative_to(here) else self.path

    def _skip(self, reason: str) -> None:
        self.user_properties.append((VERDICT, "unreplayable"))
        if self._option("strict"):
            raise ReplayFailed(_printable([f"unreplayable: {reason}", f"file: {self._shown}"]))
        # The private flag makes pytest report the run file as the place, and not this line.
        raise pytest.skip.Exception(
            _printable([f"unreplayable: {reason}"]), _use_item_location=True
        )

    def _reference(self, name: str, setting: str | None) -> str | None:
        """Give an option's module:function or path.

        A path on the command line starts where it was typed, and any other at the root.
        """
        reference: str | None = self._option(name) or setting
        if reference and reference.rpartition(":")[0].endswith(".py"):
            typed = self.config.getoption(f"runreel_{name}")
            start = self.config.invocation_params.dir if typed else self.config.rootpath
            return str(start / reference)
        return reference or None


def _no_stored_run(run_id: str) -> NoReturn:
    raise UnknownRun(run_id)  # a file holds its nested runs itself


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
    """Join lines for a terminal, cut to length, with control characters shown and never obeyed."""
    cut = (line[:_SHOWN] + "…" * (len(line) > _SHOWN) for line in lines)
    return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in cut)
