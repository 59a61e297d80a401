"""The options of the commands that make many forks under one cap."""

import argparse
from typing import TYPE_CHECKING

from runreel.cli.options import Options, count

if TYPE_CHECKING:
    from runreel.replayer.forks.fork_plan import ForkPlan


def add_limits(group: "argparse._ActionsContainer", whole: str) -> None:
    """Adds `--max-cost`, which is for the `whole`, and `--max-calls` and `--live-tool`."""
    add = group.add_argument
    add("--max-cost", type=float, metavar="USD", help=f"for the whole {whole} (default: 1)")
    add("--max-calls", type=count, metavar="N", help="live calls in one fork (default: 100)")
    add("--live-tool", action="append", default=[], metavar="NAME", help="may execute; * for all")


def chosen(options: Options, times: int = 1) -> "ForkPlan":
    """The forks that those options describe. Raises RunreelError."""
    from runreel.replayer.forks.fork_plan import MAX_COST, ForkPlan

    return ForkPlan(
        times=times,
        live_tools=options.live_tool,
        max_cost=MAX_COST if options.max_cost is None else options.max_cost,
        max_calls=options.max_calls,
    )
