"""`runreel clusters`: groups failed runs by cause."""

from collections.abc import Mapping
from typing import Any

from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.cli.output import tables, terminal

_DEFAULT_LIMIT = 20
_SHOWN_VERSIONS = 2
_CLUSTERS = ("cluster", "trend", "service", "runs", "first_seen", "last_seen", "versions", "sample")


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "clusters", clusters, json=True)
    add_where(parser)
    parser.add_argument(
        "--limit", type=count, metavar="N", help=f"default: {_DEFAULT_LIMIT}, or all with --json"
    )


def clusters(options: Options) -> None:
    """Group failed runs by cause, new causes first."""
    from runreel.warehouse.analysis.clusters import find

    found = find(open_warehouse(), options.where)
    shown = found[: _DEFAULT_LIMIT if options.limit is None and not options.json else options.limit]
    if options.json:
        for row in shown:
            terminal.json_line(row)
        return
    if not found:
        terminal.say("No failed run meets --where." if options.where else "No run has failed.")
        return
    tables.table(_CLUSTERS, map(_brief, shown), under="signature")
    if len(shown) < len(found):
        terminal.note(f"These are {len(shown)} of {len(found):,} clusters; --limit shows more.")
    terminal.note(
        f"\nNext:\n  runreel runs --cluster {found[0]['cluster']}"
        f"\n  runreel replay --cluster {found[0]['cluster']} --agent MODULE:FUNCTION"
    )


def _brief(cluster: Mapping[str, Any]) -> dict[str, Any]:
    times = {name: terminal.cell(cluster[name])[:-3] for name in ("first_seen", "last_seen")}
    versions = cluster["versions"]
    if len(versions) > _SHOWN_VERSIONS:
        versions = f"{versions[0]} … {versions[-1]} ({len(versions)})"
    return {**cluster, **times, "versions": versions}
