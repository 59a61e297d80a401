"""`runreel why`: finds the step after which a run's failure was settled."""

import math
import sys
from contextlib import redirect_stdout
from dataclasses import asdict

from runreel.cli.options import Commands, Options, command, count, open_warehouse
from runreel.cli.output import explanations, terminal
from runreel.cli.output.progress import Progress
from runreel.cli.replaying.seal_options import add_allow, positive
from runreel.cli.replaying.stopping import unwinding_on_sigterm


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "why", why, json=True)
    add = parser.add_argument
    add("run_id", metavar="RUN_ID", help="or any unique part of it")
    add("--agent", metavar="MODULE:FUNCTION", help="the code that recorded the run")
    add("--check", metavar="MODULE:FUNCTION", help="says whether an output is good")

    add = parser.add_argument_group("forks, which call the model").add_argument
    add("--max-cost", type=float, metavar="USD", help="for all forks together (default: 1)")
    add("--max-forks", type=count, metavar="N", help="the most forks to make (default: 60)")
    add("--max-calls", type=count, metavar="N", help="live calls in one fork (default: 100)")
    add("--live-tool", action="append", default=[], metavar="NAME", help="may execute; * for all")

    group = parser.add_argument_group("workers and the seal")
    add = group.add_argument
    add("--workers", type=count, metavar="N", help="default and most: 4; 0: in this process")
    add("--timeout", type=positive, metavar="SECONDS", help="for one fork (default: none)")
    add_allow(group)


@unwinding_on_sigterm()
def why(options: Options) -> int:
    """Find the step at fault in a failed run, by forking it on the live model."""
    from runreel.replayer.causes.explaining import explain
    from runreel.replayer.causes.inquiry import MAX_FORKS
    from runreel.replayer.forks.fork_plan import MAX_COST, ForkPlan
    from runreel.replayer.plans import Plan

    max_cost = MAX_COST if options.max_cost is None else options.max_cost
    max_forks = MAX_FORKS if options.max_forks is None else options.max_forks
    wanted = ForkPlan(live_tools=options.live_tool, max_cost=max_cost, max_calls=options.max_calls)
    warehouse = open_warehouse()
    plan = Plan(warehouse.settings, options.agent, options.check, options.timeout or math.inf)
    # What the agent prints must not come between the lines that a script reads.
    with Progress(max_forks, line_seconds=5) as progress, redirect_stdout(sys.stderr):
        found = explain(
            warehouse,
            warehouse.trajectory(options.run_id),
            plan.allowing(options.allow),
            wanted,
            max_forks,
            options.workers,
            lambda done: progress.update(done, f"{done} of at most {max_forks} forks"),
        )
    if options.json:
        terminal.json_line(asdict(found))
    else:
        terminal.say("\n".join(explanations.lines(found)))
    return int(found.finding == "not reproduced")
