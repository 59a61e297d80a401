"""`runreel sql`: queries the tables."""

from runreel.cli.options import Commands, Options, command, open_warehouse
from runreel.cli.output import tables


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "sql", sql, json=True)
    parser.add_argument("query", metavar="QUERY")


def sql(options: Options) -> None:
    """Query the runs, steps and replays tables with DuckDB."""
    tables.table_or_json(*open_warehouse().query(options.query), options.json)
