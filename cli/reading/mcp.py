"""`runreel mcp`."""

from runreel.cli.options import Commands, Options, command


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    command(commands, "mcp", mcp)


def mcp(options: Options) -> None:
    """Let a coding agent read and replay runs, over MCP."""
    raise NotImplementedError
