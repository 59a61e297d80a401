"""Options that several commands share."""

import argparse
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from runreel.errors import RunreelError

if TYPE_CHECKING:
    from runreel.settings import Settings
    from runreel.warehouse.reader import Warehouse

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Options = argparse.Namespace


def command(
    commands: Commands, name: str, run: Callable[[Options], int | None], json: bool = False
) -> argparse.ArgumentParser:
    """Adds a command, and returns its parser for more options.

    Args:
        commands: What the command's `register` was given.
        name: The word after `runreel`.
        run: Does the work, and returns the exit status or None for 0. Its docstring is the help.
        json: Whether the command takes `--json`.
    """
    summary = (run.__doc__ or "").replace("%", "%%")  # argparse formats it
    parser = commands.add_parser(name, help=summary, description=run.__doc__)
    parser.set_defaults(run=run)
    if json:
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    return parser


def add_where(parser: argparse.ArgumentParser) -> None:
    """Adds `--where`, which chooses runs by a SQL condition, to a parser from `command`.

    If the command fails for that condition, its error says what to type instead.
    """
    parser.add_argument("--where", metavar="SQL", help="a condition on the runs table")
    run = parser.get_default("run")

    @functools.wraps(run)
    def advised(options: Options) -> object:
        with advising(options.where):
            return run(options)

    parser.set_defaults(run=advised)


@contextmanager
def advising(where: str | None) -> Iterator[None]:
    """A block that uses `--where`. If that is why it fails, the error says what to type."""
    try:
        yield
    except RunreelError as error:
        if where is None:
            raise
        from runreel import settings
        from runreel.warehouse.reader import Warehouse
        from runreel.warehouse.sql import advice

        if not advice.is_of_the_sql(error):
            raise
        bad = Warehouse(settings.load()).advised(where, error)
        if not isinstance(bad, advice.BadCondition):
            raise
        raise RunreelError(bad.worded(lambda sql: f"--where {advice.for_shell(sql)}")) from error


def add_search(parser: argparse.ArgumentParser) -> None:
    """Adds `--search` and `--in-steps`, which choose runs as the viewer's search does."""
    add = parser.add_argument
    add("--search", metavar="TEXT", help='only runs that show every word, or "exact phrase"')
    add("--in-steps", action="store_true", help="search each step's text too")


def searched(options: Options) -> str:
    """The SQL condition for `--search`, which is true of every run if there is none."""
    from runreel.warehouse.sql import search

    if options.search is None and options.in_steps:
        raise RunreelError("--in-steps needs --search TEXT")
    if options.search is not None and not options.search.strip():
        raise RunreelError("--search needs a word to look for")
    return search.condition(options.search or "", options.in_steps)


def count(text: str) -> int:
    """An option's type: a whole number, 0 or more."""
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def open_warehouse() -> "Warehouse":
    """The configured warehouse. With no Kafka it first takes in the spool, which may block."""
    from runreel import settings
    from runreel.warehouse.reader import Warehouse

    warehouse = Warehouse(settings.load())
    warehouse.catch_up()
    return warehouse


@contextmanager
def job() -> Iterator["Settings"]:
    """Sets up the log of a long-running command, and gives its settings.

    A JSON log also gets the error that stopped the command.
    """
    import gc
    import logging

    from runreel import monitoring, settings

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
