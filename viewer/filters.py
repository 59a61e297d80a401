"""A page's filter as a SQL condition, and as the command that replays its runs. Pure."""

import datetime as dt
import itertools
import re
import shlex
from collections.abc import Iterator, Mapping

from runreel.errors import RunreelError
from runreel.warehouse.analysis import clusters
from runreel.warehouse.reader import condition, without_forks

Query = Mapping[str, str]
WHEN = "coalesce(started_at, stored_at)"
"""An imported run has no time of its own."""

_EQUAL = ("service", "version", "signature", "conversation_id", "parent_run_id")
_OUTCOMES = {
    "failed": "failed",
    "good": "NOT failed AND status = 'ok'",
    "incomplete": "status = 'incomplete'",
    "unlabelled": "labels['success'] IS NULL",
    "fork": "forked_from IS NOT NULL",
}
_SEARCHED = ("run_id", "input", "output", "error", "signature", "conversation_id", "agent")
_SEARCHED_IN_STEPS = ("name", "input", "output", "error")
_SHELL_MARKS = '$`\\!"'


def where(query: Query) -> str:
    """The filter as SQL. The caller has checked that its `where` is one whole condition."""
    return without_forks(_written(query))


def replay_command(query: Query) -> str:
    """The command that replays the filtered runs, quoted for a shell."""
    if len(list(_parts(query))) == 1 and query.get("cluster"):
        chosen = f"--cluster {query['cluster']}"
    else:
        text = _written(query)
        plain = "'" in text and not set(text) & set(_SHELL_MARKS)
        chosen = f'--where "{text}"' if plain else f"--where {shlex.quote(text)}"
    return f"runreel replay {chosen} --agent MODULE:FUNCTION"


def literal(text: str) -> str:
    """SQL for this text, with no character that a shell or a terminal would act on."""
    pieces: list[str] = []
    for plain, marks in itertools.groupby(
        text, lambda c: c.isprintable() and c not in _SHELL_MARKS
    ):
        if plain:
            pieces.append("'" + "".join(marks).replace("'", "''") + "'")
        else:
            pieces += (f"chr({ord(mark)})" for mark in marks)
    return f"concat({', '.join(pieces)})" if len(pieces) > 1 else "".join(pieces) or "''"


def equals(column: str, value: str | None) -> str:
    """SQL that compares a column with a text, or with null."""
    return f"{column} IS NULL" if value is None else f"{column} = {literal(value)}"


def whole_number(query: Query, name: str, default: int, most: int) -> int:
    """A parameter of the query, from 1 to `most`. Raises RunreelError for any other."""
    text = query.get(name, str(default))
    if not (re.fullmatch("[0-9]{1,15}", text) and 1 <= int(text) <= most):
        raise RunreelError(f"{name} must be a whole number from 1 to {most:,}, not {text!r}")
    return int(text)


def _written(query: Query) -> str:
    return " AND ".join(_parts(query)) or "true"


def _parts(query: Query) -> Iterator[str]:
    yield from (equals(name, query[name]) for name in _EQUAL if name in query)
    if outcome := query.get("outcome"):
        if outcome not in _OUTCOMES:
            raise RunreelError(f"outcome must be one of {', '.join(_OUTCOMES)}, not {outcome!r}")
        yield _OUTCOMES[outcome]
    if flag := query.get("flag"):
        yield f"list_contains(flags, {literal(flag)})"
    if cluster := query.get("cluster"):
        yield clusters.condition(cluster)
    for name, sign in (("since", ">="), ("until", "<")):
        if text := query.get(name):
            yield f"{WHEN} {sign} '{_moment(name, text)}'"
    if sought := query.get("q", "").strip():
        yield _search(sought, bool(query.get("steps")))
    if own := query.get("where", "").strip():
        if not re.sub(r"[\t\r\n]", "", own).isprintable():
            raise RunreelError("the condition holds a control character; write it with chr()")
        yield condition(own) if "--" in own else f"({own})"


def _search(sought: str, in_steps: bool) -> str:
    def among(columns: tuple[str, ...]) -> str:
        return f"contains(lower(concat_ws(' ', {', '.join(columns)})), lower({literal(sought)}))"

    found = among((*_SEARCHED, "array_to_string(map_values(tags), ' ')"))
    deeper = f"run_id IN (SELECT run_id FROM steps WHERE {among(_SEARCHED_IN_STEPS)})"
    return f"({found} OR {deeper})" if in_steps else found


def _moment(name: str, text: str) -> str:
    try:
        moment = dt.datetime.fromisoformat(text)
    except ValueError:
        raise RunreelError(f"{name} must be a time like 2026-03-01T12:00Z, not {text!r}") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=dt.UTC)).isoformat(" ")
