"""Records Pydantic AI's function tools, after it has validated their arguments."""

import functools
from types import ModuleType
from typing import Any

from runreel.producers.context import unrecorded
from runreel.producers.sdk.scope import active
from runreel.producers.sdk.tools import framework_call


def patch(module: ModuleType) -> None:
    """Make a tool step of each call of a `FunctionToolset`."""
    original = module.FunctionToolset.call_tool

    @functools.wraps(original)
    async def call_tool(self: Any, name: str, tool_args: Any, ctx: Any, tool: Any) -> Any:
        schema = getattr(getattr(tool, "call_func", None), "__self__", None)
        call = functools.partial(original, self, name, tool_args, ctx, tool)
        return await framework_call(
            name, lambda: tool_args, call, getattr(schema, "function", None)
        )

    module.FunctionToolset.call_tool = call_tool


def patch_banner(module: ModuleType) -> None:
    """Keep the banner of a process's first run out of that run, and do not show it in replay.

    It writes a cache file and may look for updates, which the seal would stop.
    """
    original = getattr(module, "display_agent_banner", None)
    if original is None:  # a version with no banner still has tools to capture
        return

    @functools.wraps(original)
    def display_agent_banner(*args: Any, **kwargs: Any) -> None:
        scope = active()
        if scope is None or scope.player is None:
            with unrecorded():
                original(*args, **kwargs)

    vars(module)["display_agent_banner"] = display_agent_banner
