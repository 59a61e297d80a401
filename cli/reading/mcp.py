"""`runreel mcp`: serves runs and sealed replays to a coding agent."""

import os
from pathlib import Path

from runreel.cli.options import Commands, Options, command
from runreel.errors import RunreelError


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    add = command(commands, "mcp", mcp).add_argument
    add("--agent", metavar="MODULE:FUNCTION", help="the code to replay (default: the setting)")
    add("--project", type=Path, metavar="DIR", help="the folder of the agent and runreel.toml")
    add("--timeout", type=float, metavar="SECONDS", help="for one replayed run (default: 20)")
    add("--query-seconds", type=float, metavar="N", help="for one query (default: 10)")
    add("--query-megabytes", type=int, metavar="N", help="for all queries (default: 2048)")
    add("--skill", action="store_true", help="print SKILL.md, which teaches the commands, and exit")


def mcp(options: Options) -> None:
    """Let a coding agent read and replay runs, over MCP."""
    from importlib.resources import files

    from runreel.cli.mcp_server.server_options import ServerOptions

    if options.skill:
        print(files("runreel.cli.mcp_server").joinpath("SKILL.md").read_text("utf-8"), end="")
        return
    names = ("timeout", "query_seconds", "query_megabytes")
    limits = {name: value for name in names if (value := vars(options)[name]) is not None}
    for name, value in limits.items():
        if not 0 < value < 1e9:
            raise RunreelError(f"--{name.replace('_', '-')} must be a number above 0, not {value}")
    if options.agent is not None and not all(options.agent.rpartition(":")):
        raise RunreelError(f"--agent {options.agent!r} must be written as module:function")
    if options.project:
        os.chdir(options.project.expanduser())

    from runreel.cli.mcp_server.server import serve

    serve(ServerOptions(options.agent, **limits))
