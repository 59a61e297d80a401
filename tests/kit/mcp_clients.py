"""Calls the MCP server's tools: with the SDK's client and the real command, or in this process."""

import os
import re
import sys
import threading
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from runreel.cli.mcp_server.paging import CONTINUED, wire_size
from runreel.cli.mcp_server.server import Answers
from runreel.cli.mcp_server.server_options import ServerOptions

LIMIT = 8000


class Tools:
    """`ask` gives an answer's text, whether it is an error, and its size, which is checked."""

    def __init__(self, ask):
        self._ask, self.largest = ask, 0

    def page(self, tool, /, fails=False, **arguments):
        text, is_error, size = self._ask(tool, arguments)
        assert size < LIMIT
        assert is_error == fails, text
        self.largest = max(self.largest, size)
        return text

    def error(self, tool, /, **arguments):
        return self.page(tool, fails=True, **arguments)

    def rest(self, page):
        """The lines of this page and of all that follow it, as they were before they were cut."""
        pieces = []
        while True:
            body, _, footer = page.rpartition("\n")
            pieces.append(body.removeprefix(CONTINUED) if body[:2] == CONTINUED else f"\n{body}")
            if not (cursor := re.search(r'more\(cursor="(.*?)"\)', footer)):
                return "".join(pieces).split("\n")[1:]
            page = self.page("more", cursor=cursor[1])

    def lines(self, tool, /, **arguments):
        return self.rest(self.page(tool, **arguments))

    def text(self, tool, /, **arguments):
        """The recorded text of a whole answer."""
        return "\n".join(line[2:] for line in self.lines(tool, **arguments) if line[:2] == "| ")


def in_process(**options):
    answers = Answers(ServerOptions(**options))

    def ask(tool, arguments):
        text, is_error = answers.call(tool, arguments, threading.Event())
        return text, is_error, wire_size(text) + 400  # more than the envelope

    return Tools(ask)


@contextmanager
def over_stdio(*options, cwd=None, **client_options):
    """Its `client` is the SDK's, whose coroutines `portal` runs."""
    arguments = ["-m", "runreel", "mcp", *map(str, options)]
    command = StdioServerParameters(
        command=sys.executable, args=arguments, env=dict(os.environ), cwd=cwd
    )
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(command, **client_options)) as client,
    ):

        def ask(tool, arguments):
            result = portal.call(client.call_tool, tool, arguments)
            (content,) = result.content
            return content.text, result.is_error, len(result.model_dump_json().encode())

        tools = Tools(ask)
        tools.client, tools.portal = client, portal
        yield tools
