"""The tools that list: clusters, the runs that a search finds, and the rows of a query."""

import itertools
from collections.abc import Iterator
from typing import Any

import duckdb

from runreel.cli.mcp_server import tools
from runreel.cli.mcp_server.paging import PAGE_BREAK
from runreel.cli.mcp_server.quoting import call, joined, quoted, word
from runreel.cli.output.terminal import as_json, cell, counted
from runreel.errors import RunreelError
from runreel.sinks.rows import Row
from runreel.viewer import filters
from runreel.viewer.lists import listing
from runreel.viewer.sources import Sources
from runreel.warehouse.analysis import lives
from runreel.warehouse.analysis.clusters import find

_CLUSTERS_A_PAGE, _RUNS_A_PAGE = 15, 10
_LISTED = (
    *("run_id", "service", "version", "started_at", "status", "failed", "step_count"),
    *("signature", "input", "output"),
)


def clusters(sources: Sources, asked: tools.Clusters) -> Iterator[str]:
    """The clusters, with the number of their runs that meet the filter."""
    query = _checked(sources, asked.model_dump())
    found = find(sources.sql, filters.where(query) if query else None)
    if not found:
        yield "No failed run meets the filter." if query else "No run has failed."
        yield "A wrong answer fails a run only once it is labelled. search() lists every run."
        return
    failed = counted(sum(each["runs"] for each in found), "failed run")
    yield f"{counted(len(found), 'cluster')} of {failed}, the most urgent first. Times are UTC."
    yield f"Next: {call('run', run_id='SAMPLE')}, then {call('replay', cluster='ID')}."
    for number, cluster in enumerate(found, 1):
        yield from _cluster(cluster)
        yield from [PAGE_BREAK] * (number % _CLUSTERS_A_PAGE == 0)


def _cluster(cluster: Row) -> Iterator[str]:
    versions = [word(each, 40) for each in cluster["versions"]]
    if len(versions) > 3:
        versions = [f"{versions[0]} … {versions[-1]} ({len(versions)})"]
    yield joined(
        f"cluster {cluster['cluster']}",
        cluster["name"] and f"named {quoted(cluster['name'], 200)}",
        f"state {word(lives.in_words(cluster), 300)}",
        f"service {word(cluster['service'])}",
        counted(cluster["runs"], "run"),
        cluster["trend"] and f"trend {cluster['trend']}",
        cluster["new_in"] and f"new in {word(cluster['new_in'], 40)}",
        versions and f"versions {', '.join(versions)}",
        cluster["last_seen"] and f"last {cell(cluster['last_seen'])}",
    )
    yield f"  cause {quoted(cluster['signature'] or '', 400)}"
    yield f"  sample {word(cluster['sample'])}"


def search(sources: Sources, asked: tools.Search) -> Iterator[str]:
    """The runs that meet the filter. Each appears once, though new ones arrive between pages."""
    given = asked.model_dump()
    query = _checked(sources, given | {"q": given.pop("text"), "steps": given.pop("in_steps")})
    seen: set[str] = set()
    for number in itertools.count(1):
        found = listing.page(sources.sql, query | {"page": str(number)})
        if number == 1 and found["count"]:
            yield f"{counted(found['count'], 'run')}, {found['failures']:,} failed. Newest first:"
        elif number == 1:
            wider = " in_steps=true looks in the steps too." * ("q" in query and not asked.in_steps)
            yield f"No run meets the filter.{wider}"
        with sources.reading:
            rows = sources.by_id.stored("runs", found["run_ids"], _LISTED)
        for run_id in found["run_ids"]:
            if run_id in rows and run_id not in seen:
                seen.add(run_id)
                yield from _listed(rows[run_id][0])
                yield from [PAGE_BREAK] * (len(seen) % _RUNS_A_PAGE == 0)
        if number * found["page_size"] >= found["count"]:
            return


def _listed(run: Row) -> Iterator[str]:
    yield joined(
        f"run {word(run['run_id'])}",
        "failed" if run["failed"] else run["status"],
        " ".join(word(run[name]) for name in ("service", "version") if run[name]),
        counted(run["step_count"] or 0, "step"),
        cell(run["started_at"]),
    )
    shown = {"input": run["input"]}
    shown |= {"cause": run["signature"]} if run["failed"] else {"output": run["output"]}
    yield from (f"  {name} {quoted(text, 160)}" for name, text in shown.items() if text)


def _checked(sources: Sources, given: dict[str, Any]) -> dict[str, str]:
    """The viewer's filter for these arguments, once its SQL is known to be one condition."""
    query = {name: str(value) for name, value in given.items() if value}
    if where := query.get("where", "").strip():
        sources.sql.check(where)
    return query


def sql(sources: Sources, asked: tools.Sql) -> Iterator[str]:
    """The rows of one SELECT. It runs once, so pages agree even if its order is not fixed."""
    tree = sources.sql.database.parse(asked.query)
    if tree.get("error_type") == "parser":
        raise RunreelError(f"the SQL cannot be read: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise RunreelError("give one SELECT; this tool can only read")
    limited = f"FROM (\n{_without_semicolons(asked.query)}\n) LIMIT {tools.SQL_ROWS + 1}"
    names, found = sources.sql.query(limited)
    rows = list(found)
    if len(rows) > tools.SQL_ROWS:
        yield (
            f"Only the first {tools.SQL_ROWS:,} rows, and there are more. For the rest, end the "
            f"query with ORDER BY a unique key and OFFSET {tools.SQL_ROWS}. Columns:"
        )
    else:
        yield f"{counted(len(rows), 'row')}. Columns:"
    yield as_json(names)
    for row in rows[: tools.SQL_ROWS]:
        yield as_json(_without_blobs(list(row.values())))


def _without_semicolons(query: str) -> str:
    """One statement, fit to stand in brackets. DuckDB counts a token's place in bytes."""
    data = bytearray(query.encode())
    for place, _ in duckdb.tokenize(query):
        if data[place : place + 1] == b";":
            data[place] = ord(" ")
    return data.decode()


def _without_blobs(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_blobs, value))
    return f"<{len(value):,} bytes; hex() shows them>" if isinstance(value, bytes) else value
