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

# The commands by job, in the order of `--help`. Each is a module with `register(commands)`.
_COMMANDS = {
    "Try it": ("stack.demo",),
    "Look at runs": ("reading.ui", "reading.runs", "reading.show", "reading.sql", "reading.mcp"),
    "Find failures and their causes": (
        "analysis.failures",
        "analysis.clusters",
        "analysis.cause",
        "analysis.judge",
        "analysis.learn",
        "analysis.reflag",
        "analysis.cost",
    ),
    "Replay, and check a fix": (
        "replaying.verify",
        "replaying.replay",
        "replaying.why",
        "replaying.prove",
    ),
    "Move runs in and out": ("exchange.import_", "exchange.export", "exchange.flush"),
    "Run the pipeline": (
        "stack.up",
        "stack.down",
        "stack.status",
        "stack.doctor",
        "jobs.stream",
        "jobs.sink",
        "jobs.gateway",
    ),
    "Maintain and recover": (
        "upkeep.maintain",
        "upkeep.erase",
        "upkeep.dead",
        "upkeep.gaps",
        "upkeep.rebuild",
        "upkeep.upgrade",
    ),
}


class _Parser(argparse.ArgumentParser):
    """The parser of `runreel` itself, whose help lists the commands under their jobs."""

    def __init__(self) -> None:
        super().__init__(
            prog="runreel",
            description="Record every run of an agent fleet, and replay any of them exactly.",
            epilog="`runreel COMMAND --help` gives a command's options. "
            "Exit status: 0 done, 1 a replayed run failed or differed, 2 bad input or set-up.",
        )
        self._command_list = self.add_subparsers(
            dest="command", metavar="COMMAND", required=True, parser_class=argparse.ArgumentParser
        )
        self._job_of: dict[str, str] = {}
        for job, modules in _COMMANDS.items():
            for module in modules:
                import_module(f"runreel.cli.{module}").register(self._command_list)
            for name in self._command_list.choices:
                self._job_of.setdefault(name, job)

    def format_help(self) -> str:
        # argparse groups arguments but not commands, so a second parser shows them as arguments.
        shown = argparse.ArgumentParser(
            self.prog, "%(prog)s [-h] COMMAND ...", self.description, self.epilog, add_help=False
        )
        groups = {job: shown.add_argument_group(job) for job in _COMMANDS}
        for name, parser in self._command_list.choices.items():
            summary = (parser.description or "").replace("%", "%%")
            groups[self._job_of[name]].add_argument(name, help=summary)
        return shown.format_help()


def new_parser() -> argparse.ArgumentParser:
    """The parser of every command. Building it imports no pipeline library."""
    return _Parser()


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
