"""Parses the command line, and turns errors into one message and an exit status."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from runreel.cli import (
    analysis,
    checking,
    exporting,
    flagging,
    importing,
    learning,
    maintaining,
    reading,
    receiving,
    recovering,
    replaying,
    services,
    terminal,
    verify,
    viewing,
)
from runreel.errors import RunreelError, needs_extra

_GROUPS = (
    *(services, receiving, checking, importing, exporting, viewing, reading, analysis, flagging),
    *(learning, replaying, verify, maintaining, recovering),
)


def new_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="runreel",
        description="Record every run of an agent fleet, and replay any of them exactly.",
        epilog="Exit status: 0 done, 1 a replayed run failed or differed, 2 bad input or set-up.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for group in _GROUPS:
        group.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = new_parser().parse_args(arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Imports and jobs make many objects and few cycles, so the usual collections are mostly waste,
    # as is the last one.
    gc.set_threshold(50_000, 5, 10)
    atexit.register(gc.freeze)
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
