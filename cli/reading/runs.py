"""`runreel runs`: lists stored runs."""

from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.cli.output import tables, terminal
from runreel.errors import RunreelError

_LISTED = ("run_id", "service", "started_at", "status", "failed", "step_count", "flags")
_DEFAULT_LIMIT = 50


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "runs", runs, json=True)
    add_where(parser)
    parser.add_argument("--cluster", metavar="ID", help="only the runs of this cluster")
    parser.add_argument(
        "--limit", type=count, metavar="N", help=f"default: {_DEFAULT_LIMIT}, or all with --json"
    )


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
        rows = warehouse.query(reports.runs(where, options.limit))[1]
        tables.table_or_json(_LISTED, rows, options.json)
        return
    newest = warehouse.rows(reports.runs(where, _DEFAULT_LIMIT + 1))
    tables.table(_LISTED, newest[:_DEFAULT_LIMIT])
    if len(newest) > _DEFAULT_LIMIT:
        terminal.note(f"These are the newest {_DEFAULT_LIMIT}; --limit shows more.")
