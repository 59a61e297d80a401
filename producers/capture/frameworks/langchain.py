"""Records LangChain's and LangGraph's tools.

At `_run` and `_arun`, so that validation, callbacks and error handling all still run in replay.
"""

import functools
import inspect
from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks.methods import all_arguments, for_each_subclass
from runreel.producers.sdk.tools import framework_call


def patch(module: ModuleType) -> None:
    """Record the tools of every subclass of `BaseTool`, also those that are defined later."""
    for_each_subclass(module.BaseTool, functools.partial(_patch_class, module))


def _patch_class(module: ModuleType, cls: type) -> None:
    for name in ("_run", "_arun"):
        if inspect.isfunction(method := vars(cls).get(name)):
            setattr(cls, name, _recorded(module, method))


def _recorded(module: ModuleType, method: Any) -> Any:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        def arguments() -> dict[str, Any]:
            config = module._get_runnable_config_param(method)
            asked = self._filter_injected_args(kwargs).keys() - {config}
            # An injected user id says what the call means. State, stores and call ids do not.
            named = {
                name: value
                for name, value in kwargs.items()
                if name in asked or (isinstance(value, str | int | float) and "call_id" not in name)
            }
            return all_arguments(*args, **named)

        bound = functools.partial(method, self, *args, **kwargs)
        near = getattr(self, "func", None) or getattr(self, "coroutine", None) or method
        return framework_call(self.name, arguments, bound, near)

    async def call_async(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await call(self, *args, **kwargs)

    return functools.wraps(method)(call_async if inspect.iscoroutinefunction(method) else call)
