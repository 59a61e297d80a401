"""Options that several commands share."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from runreel.settings import Settings
    from runreel.warehouse.reader import Warehouse

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Options = argparse.Namespace


def command(
    commands: Commands, name: str, run: Callable[[Options], int | None], json: bool = False
) -> argparse.ArgumentParser:
    """The function's docstring is the command's help."""
    summary = (run.__doc__ or "").replace("%", "%%")  # argparse formats it
    parser = commands.add_parser(name, help=summary, description=run.__doc__)
    parser.set_defaults(run=run)
    if json:
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    return parser


def add_where(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--where", metavar="SQL", help="a condition on the runs table")


def count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def open_warehouse() -> "Warehouse":
    from runreel import settings
    from runreel.warehouse.reader import Warehouse

    warehouse = Warehouse(settings.load())
    warehouse.catch_up()
    return warehouse


@contextmanager
def job() -> Iterator["Settings"]:
    """The settings of a long-running command, whose log also gets the reason that it stopped."""
    import gc
    import logging

    from runreel import monitoring, settings
    from runreel.errors import RunreelError

    loaded = settings.load()
    monitoring.log_to_stderr(loaded.log_format)
    gc.freeze()
    try:
        yield loaded
    except Exception as error:
        if loaded.log_format != "json":
            raise
        logging.getLogger("runreel").error("%s", error, exc_info=type(error) is not RunreelError)
        raise SystemExit(2) from None
