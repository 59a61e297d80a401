"""A page's filter as a SQL condition, and as the command that replays its runs. Pure."""

import datetime as dt
import itertools
import re
import shlex
from collections.abc import Collection, Iterator, Mapping

from runreel.errors import RunreelError
from runreel.schemas.control_characters import safe
from runreel.settings.groups import ReplaySettings
from runreel.warehouse.analysis import clusters, versions
from runreel.warehouse.reader import condition, without_forks
from runreel.warehouse.sql import search, statements
from runreel.warehouse.sql.advice import SHELL_MARKS, for_shell

Query = Mapping[str, str]
WHEN = versions.WHEN

_EQUAL = ("service", "version", "signature", "conversation_id", "parent_run_id", "forked_from")
_OUTCOMES = {
    "failed": "failed",
    "good": "NOT failed AND status = 'ok'",
    "incomplete": "status = 'incomplete'",
    "unlabelled": "labels['success'] IS NULL",
    "fork": "forked_from IS NOT NULL",
}
_WITH_FORKS = "(forked_from IS NULL OR forked_from IS NOT NULL)"


def where(query: Query) -> str:
    """The filter as SQL. The caller has checked that its `where` is one whole condition.

    Forks are left out, unless the filter has `forks=1` or mentions `forked_from`.
    """
    chosen = without_forks(_written(query))
    if sought := _sought(query):
        return f"{chosen} AND {search.condition(sought, bool(query.get('steps')))}"
    return chosen


def chosen_runs(query: Query) -> str:
    """The filtered runs as a subquery, which reads no file from before the period."""
    if not (since := query.get("since")):
        return f"(FROM runs WHERE {where(query)})"
    # DuckDB skips files for neither `coalesce` nor OR.
    times = (f"started_at >= '{_moment('since', since)}'", "started_at IS NULL")
    return f"({' UNION ALL '.join(f'FROM runs WHERE {e} AND {where(query)}' for e in times)})"


def replay_command(
    query: Query, settings: ReplaySettings | None = None, services: Collection[str | None] = ()
) -> str:
    """The command that replays the filtered runs, quoted for a shell.

    `services` are those of the runs; by default, the filter's own. If only some of them have an
    `agent` setting, the command leaves out the others, which `without_agent` names.
    """
    services = services or [query.get("service")]
    lacking = without_agent(settings, services)
    ready = [service for service in services if service not in lacking]
    parts = list(_parts(query))
    if ready and lacking:
        parts.append(f"service IN ({', '.join(sorted(literal(each or '') for each in ready))})")
    words, sought = [], _sought(query)
    if len(parts) == 1 and query.get("cluster"):
        words.append(f"--cluster {query['cluster']}")
    elif parts or not sought:
        words.append(f"--where {for_shell(' AND '.join(parts) or 'true')}")
    if sought:
        # After a space, a text that begins with a dash would be taken for an option.
        words.append(f"--search{'=' if sought.startswith('-') else ' '}{for_shell(sought)}")
        words += ["--in-steps"] if query.get("steps") else []
    return " ".join(["runreel replay", *words]) + agent_option(settings, ready or services)


def replay_run_command(run_id: str, service: str | None, settings: ReplaySettings) -> str:
    """The command that replays one run, quoted for a shell whatever its id holds."""
    plain = re.fullmatch(r"\w[\w.:-]*", run_id, re.ASCII)
    with_forks = f"{equals('run_id', run_id)} AND {_WITH_FORKS}"
    chosen = run_id if plain else f"--where {for_shell(with_forks)}"
    return f"runreel replay {chosen}{agent_option(settings, [service])}"


def agent_option(settings: ReplaySettings | None, services: Collection[str | None]) -> str:
    """What ends a command that runs these services' code: ` --agent M:F`, with its space.

    It is empty if they have different agents, since the command then takes each from the
    settings, and has a placeholder if one has none.
    """
    if settings is None or without_agent(settings, services or [None]):
        return " --agent MODULE:FUNCTION"
    agent, *others = {settings.for_service(each).agent or "" for each in services or [None]}
    return "" if others else f" --agent {shlex.quote(agent)}"


def without_agent(
    settings: ReplaySettings | None, services: Collection[str | None]
) -> list[str | None]:
    """Those of the services that have no `agent` setting, of their own or at the top."""
    return [each for each in services if not (settings and settings.for_service(each).agent)]


def literal(text: str) -> str:
    """SQL for this text, with no character that a shell or a terminal would act on."""
    pieces: list[str] = []
    for plain, marks in itertools.groupby(text, lambda c: c.isprintable() and c not in SHELL_MARKS):
        if plain:
            pieces.append(statements.literal("".join(marks)))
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
    if query.get("forks"):
        yield _WITH_FORKS
    if own := query.get("where", "").strip():
        if not re.sub(r"[\t\r\n]", "", own).isprintable():
            raise RunreelError("the condition holds a control character; write it with chr()")
        yield condition(own) if "--" in own else f"({own})"


def _sought(query: Query) -> str:
    """The search on one line, with each control character written as a page shows it."""
    return safe(" ".join(query.get("q", "").split()))


def _moment(name: str, text: str) -> str:
    try:
        moment = dt.datetime.fromisoformat(text)
    except ValueError:
        raise RunreelError(f"{name} must be a time like 2026-03-01T12:00Z, not {text!r}") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=dt.UTC)).isoformat(" ")
