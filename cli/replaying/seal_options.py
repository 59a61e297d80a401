"""The options of the commands that replay: where the code runs, and what it may touch."""

import argparse

from runreel.cli.options import count


def add_seal_options(
    parser: argparse.ArgumentParser, workers: str = "one a core", timeout: int = 60
) -> None:
    """Adds `--workers`, `--isolate`, `--timeout` and `--allow`, whose help has these defaults."""
    add = parser.add_argument_group("workers and the seal").add_argument
    add("--workers", type=count, metavar="N", help=f"default: {workers}; 0: in this process")
    add("--isolate", action="store_true", help="give each run a new process")
    add("--timeout", type=_positive, metavar="SECONDS", help=f"for one run (default: {timeout})")
    add(
        "--allow",
        action="append",
        default=[],
        metavar="NAME",
        help="let a host[:port], path or program through the seal, or `all`",
    )


def _positive(text: str) -> float:
    if not 0 < (seconds := float(text)) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return seconds
