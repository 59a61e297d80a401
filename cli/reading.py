"""`runs`, `show` and `sql`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from runreel.cli import terminal
from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.errors import RunreelError

_LISTED = ("run_id", "service", "started_at", "status", "failed", "step_count", "flags")
_DEFAULT_LIMIT = 50


def register(commands: Commands) -> None:
    parser = command(commands, "runs", runs, json=True)
    add_where(parser)
    parser.add_argument("--cluster", metavar="ID", help="only the runs of this cluster")
    parser.add_argument(
        "--limit", type=count, metavar="N", help=f"default: {_DEFAULT_LIMIT}, or all with --json"
    )

    parser = command(commands, "show", show, json=True)
    parser.add_argument("run_id", metavar="RUN_ID", help="or any unique part of it")
    parser.add_argument("--full", action="store_true", help="do not shorten long text")
    parser.add_argument("--html", action="store_true", help="print one self-contained page")

    parser = command(commands, "sql", sql, json=True)
    parser.add_argument("query", metavar="QUERY")


def runs(options: Options) -> None:
    """List runs, newest first."""
    from runreel.warehouse import reader
    from runreel.warehouse.analysis import clusters, reports

    where = options.where
    if options.cluster is not None:
        where = f"{clusters.condition(options.cluster)} AND {reader.condition(where)}"
    warehouse = open_warehouse()
    if options.cluster and not warehouse.cohort(clusters.condition(options.cluster), 1):
        raise RunreelError(
            f"no cluster has the id {options.cluster}; `runreel clusters` lists them"
        )
    if options.json or options.limit is not None:
        _print(options, _LISTED, warehouse.query(reports.runs(where, options.limit))[1])
        return
    rows = warehouse.rows(reports.runs(where, _DEFAULT_LIMIT + 1))
    terminal.table(_LISTED, rows[:_DEFAULT_LIMIT])
    if len(rows) > _DEFAULT_LIMIT:
        terminal.note(f"These are the newest {_DEFAULT_LIMIT}; --limit shows more.")


def show(options: Options) -> None:
    """Show one run, step by step."""
    from runreel.cli import transcript
    from runreel.warehouse.analysis import reports

    if options.html:
        if options.json:
            raise RunreelError("give --html or --json, not both")
        from runreel.viewer import document, stored

        print(document.page(stored.drawing(open_warehouse(), options.run_id)))
        return
    run, steps = reports.one_run(open_warehouse(), options.run_id)
    if options.json:
        terminal.json_line(run | {"steps": steps})
    else:
        print("\n".join(transcript.lines(run, steps, options.full)))


def sql(options: Options) -> None:
    """Query the runs, steps and replays tables with DuckDB."""
    _print(options, *open_warehouse().query(options.query))


def as_percentages(rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [
        {**row, "failure_rate": terminal.percent(row["failure_rate"]).rjust(12)} for row in rows
    ]


def _print(options: Options, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    if not options.json:
        terminal.table(columns, rows)
        return
    for row in rows:
        terminal.json_line(row)
