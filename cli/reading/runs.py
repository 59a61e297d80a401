"""`runreel runs`: lists stored runs."""

import itertools

from runreel.cli.options import (
    Commands,
    Options,
    add_search,
    add_where,
    command,
    count,
    open_warehouse,
    searched,
)
from runreel.cli.output import tables, terminal
from runreel.errors import RunreelError

_LISTED = ("run_id", "service", "started_at", "status", "failed", "step_count", "flags")
_DEFAULT_LIMIT = 50


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "runs", runs, json=True)
    add_where(parser)
    add_search(parser)
    parser.add_argument("--cluster", metavar="ID", help="only the runs of this cluster")
    parser.add_argument(
        "--limit", type=count, metavar="N", help=f"default: {_DEFAULT_LIMIT}, or all with --json"
    )


def runs(options: Options) -> None:
    """List runs, newest first."""
    from runreel.warehouse import reader
    from runreel.warehouse.analysis import clusters, reports
    from runreel.warehouse.sql import advice

    where = f"{reader.condition(options.where)} AND {searched(options)}"
    if options.cluster is not None:
        where = f"{clusters.condition(options.cluster)} AND {where}"
    warehouse = open_warehouse()
    if options.cluster and not warehouse.cohort(clusters.condition(options.cluster), 1):
        raise RunreelError(
            f"no cluster has the id {options.cluster}; `runreel clusters` lists them"
        )
    if options.json:
        tables.table_or_json(_LISTED, warehouse.query(reports.runs(where, options.limit))[1], True)
        return
    limit = _DEFAULT_LIMIT + 1 if options.limit is None else options.limit
    rows = warehouse.query(reports.runs(where, limit))[1]
    newest = list(itertools.islice(rows, _DEFAULT_LIMIT + 1))
    if options.limit is None:
        tables.table(_LISTED, newest[:_DEFAULT_LIMIT])
    else:
        tables.table(_LISTED, itertools.chain(newest, rows))
    if options.limit is None and len(newest) > _DEFAULT_LIMIT:
        terminal.note(f"These are the newest {_DEFAULT_LIMIT}; --limit shows more.")
    if newest or not limit:
        return
    if options.where and (meant := warehouse.likelier(options.where)):
        slips = "; ".join(meant.slips)
        terminal.note(f"Did you mean --where {advice.for_shell(meant.condition)}? ({slips})")
    if options.search and not options.in_steps:
        terminal.note("The steps were not searched; --in-steps searches them too.")
