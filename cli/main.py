"""Parses the command line, and turns errors into one message and an exit status."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from runreel.cli.output import terminal
from runreel.errors import RunreelError, needs_extra

# One module a command, in the order of `--help`. Each has `register(commands)`.
_COMMANDS = (
    "stack.demo",
    "stack.up",
    "stack.down",
    "stack.status",
    "stack.doctor",
    "jobs.stream",
    "jobs.sink",
    "jobs.gateway",
    "exchange.import_",
    "exchange.flush",
    "exchange.export",
    "reading.ui",
    "reading.runs",
    "reading.show",
    "reading.sql",
    "reading.mcp",
    "analysis.failures",
    "analysis.clusters",
    "analysis.cause",
    "analysis.cost",
    "analysis.reflag",
    "analysis.judge",
    "analysis.learn",
    "replaying.replay",
    "replaying.prove",
    "replaying.why",
    "replaying.verify",
    "upkeep.maintain",
    "upkeep.erase",
    "upkeep.dead",
    "upkeep.gaps",
    "upkeep.rebuild",
    "upkeep.upgrade",
)


def new_parser() -> argparse.ArgumentParser:
    """The parser of every command. Building it imports no pipeline library."""
    parser = argparse.ArgumentParser(
        prog="runreel",
        description="Record every run of an agent fleet, and replay any of them exactly.",
        epilog="Exit status: 0 done, 1 a replayed run failed or differed, 2 bad input or set-up.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        import_module(f"runreel.cli.{name}").register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status.

    Args:
        arguments: The words after `runreel`. None means that this is the process's entry: the
            words come from `sys.argv`, and the garbage collector is tuned for the command.
    """
    if arguments is None:
        _tune_garbage_collector()
    options = new_parser().parse_args(arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with needs_extra(f"`runreel {options.command}`"):
            status: int = options.run(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (RunreelError, OSError) as error:
        terminal.note(f"runreel: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _tune_garbage_collector() -> None:
    # Imports and jobs make many objects and few cycles, so the usual collections are mostly waste,
    # as is the last one.
    gc.set_threshold(50_000, 5, 10)
    atexit.register(gc.freeze)
