"""Records Pydantic AI's function tools, after it has validated their arguments."""

import functools
from types import ModuleType
from typing import Any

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
