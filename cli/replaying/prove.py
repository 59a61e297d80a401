"""`runreel prove`: compares two versions of an agent on recorded runs."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING

from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.cli.output import terminal
from runreel.cli.output.progress import Progress
from runreel.cli.replaying import fork_options
from runreel.cli.replaying.seal_options import add_seal_options
from runreel.cli.replaying.stopping import unwinding_on_sigterm
from runreel.errors import RunreelError
from runreel.replayer.proofs.trials import GOOD_RUNS, TIMES

if TYPE_CHECKING:
    from runreel.replayer.proofs.proving import Request
    from runreel.settings import Settings

_ROUNDS = (
    "replaying exactly",
    "forking both versions",
    "forking again the good runs that look worse",
    "judging the good runs that still look worse",
)


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "prove", prove, json=True)
    add_where(parser)
    add = parser.add_argument
    add("--cluster", metavar="ID", help="a cluster from `runreel clusters`")
    add("--limit", type=count, metavar="N", help="take at most N of the cohort")
    add("--agent", metavar="MODULE:FUNCTION", help="the new version")
    add("--baseline", required=True, metavar="M:F|REVISION", help="the old version")
    fork_options.add_check(parser)
    add("--markdown", action="store_true", help="print a pull request's comment")
    add("--resume", nargs="?", const="", metavar="PROOF_ID", help="go on with the last proof")

    forks = parser.add_argument_group("forks, which call the model")
    add = forks.add_argument
    shown = " (default: %(default)s)"
    add("--times", type=count, default=TIMES, metavar="N", help="of each run and version" + shown)
    add("--good", type=count, default=GOOD_RUNS, metavar="N", help="good runs to try too" + shown)
    fork_options.add_limits(forks, "proof")
    add("--engine", choices=("local", "ray"), default="local")
    add_seal_options(parser, workers="as many as save time, up to 32", timeout=600)


@unwinding_on_sigterm()
def prove(options: Options) -> int:
    """Show whether a new version fails less than the old one, beyond chance."""
    from runreel.replayer.proofs import proving, report

    if (options.where is None) == (options.cluster is None):
        raise RunreelError("give one of: --where (such as --where failed), --cluster")
    if options.json and options.markdown:
        raise RunreelError("give --json or --markdown, not both")
    warehouse = open_warehouse()
    request = _request(options, warehouse.settings)
    # What an agent prints must not get into the report.
    with Progress(line_seconds=5) as progress, redirect_stdout(sys.stderr):

        def show(round: int, done: int, total: int) -> None:
            progress.update(done, f"{_ROUNDS[round]}: {done:,} of {total:,}")

        try:
            proof = proving.prove(warehouse, request, show)
        except KeyboardInterrupt:
            progress.close()
            terminal.note("\nrunreel: stopped; the same command with --resume goes on from here")
            raise
    if options.json:
        terminal.json_line(asdict(proof) | {"passed": proof.passed})
    else:
        terminal.say(report.as_markdown(proof) if options.markdown else report.as_text(proof))
    return int(not proof.passed)


def _request(options: Options, settings: "Settings") -> "Request":
    from runreel.replayer.cohorts.engines import Engine
    from runreel.replayer.cohorts.stored_cohorts import Cohort
    from runreel.replayer.plans import Plan
    from runreel.replayer.proofs.proving import TIMEOUT_SECONDS, Request
    from runreel.warehouse.analysis import clusters

    where = options.where if options.cluster is None else clusters.condition(options.cluster)
    timeout = options.timeout or TIMEOUT_SECONDS
    plan = Plan(settings, options.agent, options.check, timeout, baseline=options.baseline)
    return Request(
        Cohort(where, (), options.limit, options.good),
        plan.allowing(options.allow),
        fork_options.chosen(options, options.times),
        Engine(options.workers, options.engine == "ray", isolate=options.isolate),
        fork_options.chosen_judge(options, settings),
        options.resume,
    )
