"""Records LangChain's and LangGraph's tools.

At `_run` and `_arun`, so that validation, callbacks and error handling all still run in replay.
"""

import functools
import inspect
from types import ModuleType
from typing import Any

from runreel.producers.sdk.tools import framework_call


def patch(module: ModuleType) -> None:
    """Record the tools of every subclass of `BaseTool`, also those that are defined later."""
    base = module.BaseTool
    original = base.__init_subclass__.__func__

    def init_subclass(cls: type, /, **kwargs: Any) -> None:
        original(cls, **kwargs)
        _patch_class(module, cls)

    type.__setattr__(base, "__init_subclass__", classmethod(init_subclass))
    known = base.__subclasses__()
    for cls in known:
        _patch_class(module, cls)
        known += [each for each in cls.__subclasses__() if each not in known]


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
            return {"input": args[0] if len(args) == 1 else list(args), **named} if args else named

        bound = functools.partial(method, self, *args, **kwargs)
        near = getattr(self, "func", None) or getattr(self, "coroutine", None) or method
        return framework_call(self.name, arguments, bound, near)

    async def call_async(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await call(self, *args, **kwargs)

    return functools.wraps(method)(call_async if inspect.iscoroutinefunction(method) else call)
