"""Says what is wrong with a condition on `runs`, and what to type instead."""

import re
import shlex
from collections.abc import Callable, Sequence

import pyarrow as pa

from runreel.errors import RunreelError, first_line
from runreel.warehouse.sql.repairs import Repair, repaired

Count = Callable[[str], int]
"""Counts the runs that meet a condition, or raises RunreelError."""

_OF_THE_SQL = re.compile(
    r"(?:the query failed: (?:Parser|Binder|Catalog|Conversion|Invalid Input) Error"
    r"|the SQL cannot be read): (?P<cause>.*)|give only a condition|a page's SQL is one condition"
)
SHELL_MARKS = '$`\\!"'
"""What a shell acts on between double quotes."""
_INTERNAL = ("events", "shard")
_EXAMPLE = "failed AND service = 'shop' AND tags['tenant'] = 'a'"


class BadCondition(RunreelError):
    """A condition that cannot be run. Its message has a line each for cause, advice and columns."""

    def __init__(self, cause: str, instead: str | None = None, columns: Sequence[str] = ()) -> None:
        super().__init__(cause, instead, columns)
        self.cause, self.instead, self.columns = cause, instead, columns

    def __str__(self) -> str:
        return self.worded(str)

    def worded(self, typed: Callable[[str], str]) -> str:
        """The message, with each condition in it as `typed` gives it, such as for a shell."""
        advice = f"Type this instead: {typed(self.instead)}" if self.instead else None
        lines = [
            f"the condition cannot be read: {self.cause}",
            advice or f"A condition is SQL, such as: {typed(_EXAMPLE)}",
            f"Columns: {', '.join(self.columns)}",
        ]
        return "\n".join(lines)


def is_of_the_sql(error: RunreelError) -> bool:
    """Whether a query failed for what it says, and not for the storage or a limit."""
    return not isinstance(error, BadCondition) and bool(_OF_THE_SQL.match(str(error)))


def fault(where: str, columns: pa.Schema, count: Count) -> BadCondition | None:
    """What is wrong with the condition, if it fails by itself. Advice is given only if it runs."""
    try:
        count(where)
    except RunreelError as error:
        if not is_of_the_sql(error):
            return None
        names = [name for name in columns.names if name not in _INTERNAL]
        repair = repaired(where, columns)
        if _counted(repair, count) is not None:
            return BadCondition("; ".join(repair.slips), repair.condition, names)
        return BadCondition(_cause(where, error), None, names)
    return None


def likelier(where: str, columns: pa.Schema, count: Count) -> Repair | None:
    """For a condition that runs and finds nothing, such as `error = NULL`: one that finds runs."""
    repair = repaired(where, columns)
    return repair if _counted(repair, count) else None


def for_shell(text: str) -> str:
    """The text as one word of a command, in the quotes that leave SQL easiest to read."""
    plain = "'" in text and not set(text) & set(SHELL_MARKS)
    return f'"{text}"' if plain else shlex.quote(text)


def _counted(repair: Repair, count: Count) -> int | None:
    try:
        return count(repair.condition) if repair.slips else None
    except RunreelError:
        return None


def _cause(where: str, error: RunreelError) -> str:
    found = _OF_THE_SQL.match(str(error))
    cause = (found and found["cause"]) or first_line(error)
    if not where.strip():
        return "it is empty"
    missing = re.match(r'Referenced column "(.*)" (?:was )?not found', cause)
    if (missing or "syntax error" in cause) and re.fullmatch(r"[\w\s]+", where):
        named = f"there is no column {missing[1]}" if missing else "it is not SQL"
        return f"{named}; to find words in a run's text, use the search"
    if missing:
        return f"there is no column {missing[1]}; a tag is written tags['{missing[1]}']"
    # That bracket is ours, around the condition.
    ends_early = 'at or near ")"' in cause and ")" not in where
    return "it stops short" if ends_early or "at end of input" in cause else cause
