"""The options of the commands that make many forks under one cap, and check each."""

import argparse
from typing import TYPE_CHECKING

from runreel.cli import judge_options
from runreel.cli.options import Options, count
from runreel.errors import RunreelError

if TYPE_CHECKING:
    from runreel.replayer.forks.checks import PaidCheck
    from runreel.replayer.forks.fork_plan import ForkPlan
    from runreel.settings import Settings


def add_check(parser: argparse.ArgumentParser) -> None:
    """Adds `--check`, and `--judge` with the options of its model."""
    add = parser.add_argument
    add("--check", metavar="MODULE:FUNCTION", help="says whether an output is good")
    add("--judge", metavar="QUESTION", help="in place of --check: a model's yes means good")
    judge_options.add_model(parser)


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


def chosen_judge(options: Options, settings: "Settings") -> "PaidCheck | None":
    """The check that `--judge` describes, if it is given. Raises RunreelError."""
    if options.judge is None:
        if options.judge_model or options.judge_url:
            raise RunreelError("give the judge its question: --judge QUESTION")
        return None
    if options.check:
        raise RunreelError("give --check or --judge, not both")
    from runreel.replayer.forks.judge_check import JudgeCheck

    judge = judge_options.chosen(options.judge, options)
    return JudgeCheck(judge, settings, may_lack_a_price=options.max_calls is not None)
