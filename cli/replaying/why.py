"""`runreel why`: finds the step after which a run's failure was settled."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict

from runreel.cli.options import Commands, Options, command, count, open_warehouse
from runreel.cli.output import explanations, terminal
from runreel.cli.output.progress import Progress
from runreel.cli.replaying import fork_options
from runreel.cli.replaying.seal_options import add_seal_options
from runreel.cli.replaying.stopping import unwinding_on_sigterm


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "why", why, json=True)
    add = parser.add_argument
    add("run_id", metavar="RUN_ID", help="or any unique part of it")
    add("--agent", metavar="MODULE:FUNCTION", help="the code that recorded the run")
    fork_options.add_check(parser)

    forks = parser.add_argument_group("forks, which call the model")
    forks.add_argument("--max-forks", type=count, metavar="N", help="the most (default: 60)")
    fork_options.add_limits(forks, "search")
    add_seal_options(parser, workers="as many as save time, up to 4", timeout=600)


@unwinding_on_sigterm()
def why(options: Options) -> int:
    """Find the step at fault in a failed run, by forking it on the live model."""
    from runreel.replayer.causes.explaining import explain
    from runreel.replayer.causes.forking import Request
    from runreel.replayer.causes.inquiry import MAX_FORKS
    from runreel.replayer.cohorts.engines import Engine
    from runreel.replayer.plans import Plan
    from runreel.replayer.proofs.proving import TIMEOUT_SECONDS

    most = MAX_FORKS if options.max_forks is None else options.max_forks
    warehouse = open_warehouse()
    timeout = options.timeout or TIMEOUT_SECONDS
    request = Request(
        warehouse.trajectory(options.run_id),
        Plan(warehouse.settings, options.agent, options.check, timeout).allowing(options.allow),
        fork_options.chosen(options),
        Engine(options.workers, isolate=options.isolate),
        most,
        fork_options.chosen_judge(options, warehouse.settings),
    )
    # What the agent prints must not come between the lines that a script reads.
    with Progress(most, line_seconds=5) as progress, redirect_stdout(sys.stderr):
        found = explain(
            warehouse,
            request,
            lambda done: progress.update(done, f"{done} of at most {most} forks"),
        )
    if options.json:
        terminal.json_line(asdict(found))
    else:
        terminal.say("\n".join(explanations.lines(found)))
    return int(found.finding == "not reproduced")
