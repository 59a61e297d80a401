"""Serves the tools over standard input and output, with the MCP SDK."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from mcp import stdio_server, types
from mcp.server import Server
from pydantic import ValidationError

from runreel.cli.mcp_server import quoting, tools
from runreel.cli.mcp_server.paging import Pager
from runreel.cli.mcp_server.server_options import ServerOptions
from runreel.errors import RunreelError, needs_extra

if TYPE_CHECKING:
    from runreel.cli.mcp_server.session import Session

log = logging.getLogger("runreel")
_THREADS = 8


class Answers:
    """Answers a call of a tool with one page of text. Thread-safe."""

    def __init__(self, options: ServerOptions) -> None:
        self._options, self._pager = options, Pager()
        self._session: Session | None = None
        self._opening = threading.Lock()

    def call(
        self, name: str, arguments: dict[str, Any], cancelled: threading.Event
    ) -> tuple[str, bool]:
        """The page, and whether it tells of an error. It blocks, and never raises."""
        try:
            asked = _validated(name, arguments)
            if isinstance(asked, tools.More):
                return self._pager.more(asked.cursor), False
            return self._pager.first(self._opened().answer(asked, cancelled)), False
        except (RunreelError, OSError) as error:
            message = str(error)
        except Exception as error:
            log.exception("runreel: the tool %s failed", name)
            message = f"a fault in runreel, whose traceback is in the server's log: {error!r}"
        return self._pager.first(_error_lines(message)), True

    def _opened(self) -> "Session":
        with self._opening, needs_extra("`runreel mcp`"):
            from runreel.cli.mcp_server.session import Session

            self._session = self._session or Session(self._options)
            return self._session


def serve(options: ServerOptions) -> None:
    """Answer one client until it closes standard input, and end any replay that is under way."""
    with ThreadPoolExecutor(_THREADS) as threads:
        asyncio.run(_serve(Answers(options), threads))


async def _serve(answers: Answers, threads: ThreadPoolExecutor) -> None:
    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(*each) for each in tools.TOOLS.items()])

    async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        cancelled = threading.Event()
        try:
            work = threads.submit(answers.call, asked.name, asked.arguments or {}, cancelled)
            text, is_error = await asyncio.wrap_future(work)
        finally:
            cancelled.set()
        content = types.TextContent(type="text", text=text)
        return types.CallToolResult(content=[content], is_error=is_error)

    server: Server[Any] = Server(
        "runreel",
        version=version("runreel"),
        instructions=tools.INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    server.middleware.clear()  # by default it makes an OpenTelemetry span of each message
    # Meanwhile the SDK points descriptor 0 at the null device and 1 at standard error.
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def _described(name: str, tool: type[tools.Arguments]) -> types.Tool:
    schema = tool.model_json_schema()
    del schema["title"], schema["description"]
    for field in schema["properties"].values():
        del field["title"]
        if field.get("default", ...) is None:  # some clients cannot take a union with null
            del field["default"]
            field |= field.pop("anyOf")[0]
    only_reads = tool is not tools.Replay
    hints = types.ToolAnnotations(
        read_only_hint=only_reads,
        destructive_hint=False,
        idempotent_hint=only_reads,
        open_world_hint=False,
    )
    description = inspect.getdoc(tool)
    return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)


def _validated(name: str, arguments: dict[str, Any]) -> tools.Arguments:
    if (tool := tools.TOOLS.get(name)) is None:
        raise RunreelError(f"no tool is named {quoting.word(name)}; use {', '.join(tools.TOOLS)}")
    try:
        return tool.model_validate(arguments)
    except ValidationError as error:
        faults = (
            f"{quoting.word('.'.join(map(str, each['loc'])))}: {each['msg']}"
            for each in error.errors()
        )
        taken = ", ".join(tool.model_fields)
        raise RunreelError(f"{'; '.join(faults)}. {name} takes {taken}") from None


def _error_lines(message: str) -> Iterator[str]:
    """An error may quote recorded text, whose lines must not look like ours."""
    first, _, rest = message.partition("\n")
    yield f"Error: {first}"
    yield from quoting.block(rest) if rest else ()
