"""`runreel replay`: replays or forks runs through code."""

import argparse
import math
import os
import shlex
import sys
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runreel.cli.options import (
    Commands,
    Options,
    add_search,
    add_where,
    advising,
    command,
    count,
    open_warehouse,
    searched,
)
from runreel.cli.output import terminal
from runreel.cli.output.verdicts import VerdictPrinter
from runreel.cli.replaying.seal_options import add_seal_options
from runreel.cli.replaying.stopping import unwinding_on_sigterm
from runreel.errors import RunreelError, UnknownRun, needs_extra

if TYPE_CHECKING:
    from runreel.replayer.cohorts.engines import Engine
    from runreel.replayer.plans import Plan
    from runreel.replayer.results import Result

_FORK_OPTIONS = ("from_step", "times", "model", "results", "live_tools", "max_cost", "max_calls")
Started = tuple[int, Iterable[Mapping[str, Any]], Generator["Result", None, None]]
"""How many runs are left, the verdicts from before a resume, and the results to come."""


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "replay", replay, json=True)
    parser.add_argument("run_ids", nargs="*", metavar="RUN_ID")
    add_where(parser)
    add_search(parser)
    add = parser.add_argument
    add("--cluster", metavar="ID", help="a cluster from `runreel clusters`")
    add("--from", dest="paths", action="append", type=Path, metavar="DIR", help="exported runs")
    add("--agent", metavar="MODULE:FUNCTION", help="the code to replay through")
    add("--check", metavar="MODULE:FUNCTION", help="says whether an output is good")
    add("--limit", type=count, metavar="N", help="replay at most N of the cohort")
    add("--good", type=count, default=0, metavar="N", help="also N good runs, to show regressions")
    add("--code-version", help="stored with the verdicts (default: the version)")

    add = parser.add_argument_group("evidence").add_argument
    add("--baseline", metavar="M:F|REVISION", help="the old code, which must reproduce each run")
    add("--changed", metavar="WHAT", help="the fix lies outside the code, such as in this setting")
    add(
        "--tolerate",
        action="append",
        default=[],
        metavar="PARTS",
        help="keep recorded answers though these changed: system,tools,parameters",
    )
    add("--strict", action="store_true", help="fail on `cleared` and on skipped runs too")
    add_seal_options(parser)

    add = parser.add_argument_group("cohorts").add_argument
    add("--engine", choices=("local", "ray"), default="local")
    add("--resume", nargs="?", const="", metavar="REPLAY_ID", help="go on with the last replay")
    add("--all", action="store_true", help="print every run, not one of each cause")
    add("--junit", type=Path, metavar="FILE", help="also write a JUnit report")
    add("--bisect", action="store_true", help="exit with 125 if the code cannot be judged")

    add = parser.add_argument_group(
        "forks, which call the model; any option implies --fork"
    ).add_argument
    add("--fork", action="store_true", help="go live at the first divergence")
    add("--from-step", type=count, metavar="N", help="go live at this step at the latest")
    add("--times", type=count, metavar="N", help="fork each run N times")
    add("--model", help="ask this model of the same provider")
    add("--set-result", dest="results", action="append", type=_result, metavar="STEP=JSON")
    add(
        "--live-tool",
        dest="live_tools",
        action="append",
        metavar="NAME",
        help="may execute; * for all",
    )
    add("--max-cost", type=float, metavar="USD", help="for all forks together (default: 1)")
    add("--max-calls", type=count, metavar="N", help="live calls in one fork (default: 100)")


@unwinding_on_sigterm()
def replay(options: Options) -> int:
    """Replay runs through your code, with no model or tool call."""
    if not (options.bisect or _under_git_bisect()):
        return _replay(options, bisecting=False)
    from runreel.references import Unloadable

    # Two commits that are checked out within a second could otherwise share a stale .pyc.
    os.environ["PYTHONDONTWRITEBYTECODE"], sys.dont_write_bytecode = "1", True
    try:
        with advising(options.where):
            return _replay(options, bisecting=True)
    except (RunreelError, OSError) as error:
        terminal.note(f"runreel: {error}")
        return 125 if isinstance(error, Unloadable) else 128  # which ends the search


def _replay(options: Options, bisecting: bool) -> int:
    with needs_extra("`runreel replay`", "replay" if options.paths else None):
        from runreel import settings
        from runreel.replayer.plans import TIMEOUT_SECONDS, Plan
        from runreel.replayer.reports import junit
        from runreel.replayer.reports.rows import as_row

    given = [options.run_ids, options.where is not None, options.cluster, options.paths]
    if sum(map(bool, given)) != 1 and (any(given) or options.search is None):
        raise RunreelError(
            "give one of: run ids, --where (such as --where failed), --cluster, --from, --search"
        )
    if (options.search is not None or options.in_steps) and (options.run_ids or options.paths):
        raise RunreelError("--search goes alone, or with --where or --cluster")
    engine = _engine(options)
    # A fork waits for a real model, and whoever replays one run at a terminal can stop it.
    is_attended = engine.fork or (len(options.run_ids) == 1 and not options.good and os.isatty(0))
    plan = Plan(
        settings.load(),
        options.agent,
        options.check,
        options.timeout or (math.inf if is_attended else TIMEOUT_SECONDS),
        baseline=options.baseline,
        changed=options.changed,
    )
    plan = plan.allowing(options.allow).tolerating(options.tolerate)
    left, earlier, results = (_of_files if options.paths else _of_warehouse)(options, plan, engine)
    expected = left * (engine.fork.times if engine.fork else 1)
    printer = VerdictPrinter(expected, options.json, options.all, options.strict)
    with closing(printer), ExitStack() as stack:
        report = None
        if options.junit:
            report = stack.enter_context(closing(junit.Report(options.junit, options.strict)))
        for row in earlier:
            printer.recall(row)
            if report:
                report.add(row)
        # What the agent prints must not come between the lines that a script reads.
        stack.enter_context(redirect_stdout(sys.stderr if options.json else sys.stdout))
        try:
            for result in stack.enter_context(closing(results)):
                printer.add(row := as_row(result))
                if report:
                    report.add(row)
        except KeyboardInterrupt:
            printer.close()
            if not options.paths:
                terminal.note(
                    "\nrunreel: stopped; the same command with --resume goes on from here"
                )
            raise
    tally = printer.finish()
    return tally.bisect_status() if bisecting else int(not tally.passed)


def _engine(options: Options) -> "Engine":
    from runreel.replayer.cohorts.engines import Engine
    from runreel.replayer.forks.fork_plan import ForkPlan

    asked = {name: value for name in _FORK_OPTIONS if (value := vars(options)[name]) is not None}
    asked |= {"results": dict(asked["results"])} if "results" in asked else {}
    fork = ForkPlan(**asked) if asked or options.fork else None
    if fork and options.tolerate:
        raise RunreelError("a fork asks the model about an edit, so it cannot also --tolerate it")
    if options.engine == "ray" and (fork or options.paths):
        raise RunreelError("Ray replays stored runs; forks and --from run on this machine")
    stays = options.workers is None and not options.isolate and _under_a_debugger()
    workers = 0 if stays else options.workers
    return Engine(workers, options.engine == "ray", fork, options.isolate)


def _under_a_debugger() -> bool:
    """pdb, or the one in VS Code and PyCharm, whose breakpoints a worker would not have."""
    return "pydevd" in sys.modules or getattr(sys.gettrace(), "__module__", None) == "bdb"


def _of_warehouse(options: Options, plan: "Plan", engine: "Engine") -> Started:
    from runreel.replayer.cohorts.stored_cohorts import Cohort, CohortReplay, latest
    from runreel.warehouse.analysis import clusters
    from runreel.warehouse.reader import condition

    where = clusters.condition(options.cluster) if options.cluster else options.where
    title = None
    if options.search is not None or options.in_steps:
        sought = f"--search {shlex.quote(options.search or '')}{' --in-steps' * options.in_steps}"
        title = f"{where} {sought}" if where else sought
        where = f"{condition(where)} AND {searched(options)}"
    warehouse = open_warehouse()
    run_ids = sorted(set(map(warehouse.resolve, options.run_ids)))
    cohort = Cohort(where, run_ids, options.limit, options.good, title)
    resumed = options.resume is not None
    replay_id = latest(warehouse, cohort, options.agent, options.resume) if resumed else None
    replaying = CohortReplay(warehouse, cohort, replay_id)
    census = replaying.count_remaining()
    if options.cluster and not (census or resumed or options.limit == 0 or options.search):
        raise RunreelError(f"no run is in cluster {options.cluster}; `runreel clusters` lists them")
    if len(census) > 1 and (options.agent or not plan.settings.services):
        terminal.note(
            f"runreel: these runs come from several agents ({', '.join(sorted(census)[:5])}), and "
            "a verdict means little unless --agent is a version of the run's own"
        )
    results = replaying.results(plan, engine, options.code_version)
    return sum(census.values()), replaying.earlier(), results


def _of_files(options: Options, plan: "Plan", engine: "Engine") -> Started:
    from runreel.replayer import exported
    from runreel.replayer.cohorts import engines

    if options.good or options.resume is not None:
        raise RunreelError("--good and --resume need the warehouse, which --from does not open")

    def fetch(run_id: str) -> Any:
        raise UnknownRun(run_id)  # a file holds its nested runs itself

    files = list(exported.files(options.paths))[: options.limit]
    return len(files), (), engines.replay(files, plan, fetch, engine)


def _under_git_bisect() -> bool:
    """Git sets the variable for the commands that it runs."""
    folders = (Path.cwd(), *Path.cwd().parents) if "GIT_EXEC_PATH" in os.environ else ()
    return any((folder / ".git" / "BISECT_START").exists() for folder in folders)


def _result(text: str) -> tuple[int, str]:
    number, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} must be written as STEP=JSON")
    return count(number), value
