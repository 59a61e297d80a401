"""Ways to get between a framework and the methods that its users' classes override."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from runreel.producers.sdk.tools import framework_call
from runreel.producers.sdk.wrapping import outcomes
from runreel.producers.sdk.wrapping.outcomes import Function

_MARK = "_runreel_wrapper"


class MethodCall(NamedTuple):
    """A call of a wrapped method, which has not been made yet."""

    name: str
    method: Any
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def bound(self) -> Function:
        """The call as a function of no arguments, which has the method's shape."""
        return functools.partial(self.method.__get__(self.target), *self.args, **self.kwargs)

    def make(self) -> Any:
        """Call the method as if it had not been wrapped."""
        return self.bound()()

    def make_with(self, attribute: str, replacement: object) -> Any:
        """Call the method, and let it alone see another value for an attribute of its object."""
        return self._replace(target=Overlay(self.target, attribute, replacement)).make()

    def argument(self, position: int, name: str) -> Any:
        """One argument as the base class declares it, whatever an override calls it, or None."""
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)

    def arguments(self, *left_out: str) -> dict[str, Any]:
        """The arguments by name, however they were passed."""
        bound = self.method.__get__(self.target)
        return outcomes.Arguments(bound, left_out, defaults=False).of(self.args, self.kwargs)[0]


Handler = Callable[[MethodCall], Any]
"""Gives what the method would: a value, a coroutine or a generator."""


class Overlay:
    """An object with one attribute replaced. All other reads, and all writes, reach the object.

    A tool is shared between threads, copied and pickled, so it must not be changed itself.
    """

    def __init__(self, target: object, attribute: str, replacement: object) -> None:
        object.__setattr__(self, "parts", (target, attribute, replacement))

    def __getattribute__(self, name: str) -> Any:
        target, attribute, replacement = object.__getattribute__(self, "parts")
        return replacement if name == attribute else getattr(target, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(object.__getattribute__(self, "parts")[0], name, value)


def require(cls: type, *names: str, reads: str | None = None) -> None:
    """Raise unless the class has these methods, and each names the attribute `reads`.

    A patch that had no effect would let tools execute in replay, so it must fail instead.
    """
    for name in names:
        method = inspect.unwrap(getattr(cls, name))
        if reads and reads not in method.__code__.co_names:
            raise AttributeError(f"{cls.__name__}.{name} does not read {reads}")


def for_each_subclass(base: Any, patch_class: Callable[[type], None]) -> None:
    """Call a function with every subclass of `base`, also those that are defined later."""
    own = vars(base).get("__init_subclass__")

    def init_subclass(cls: type, /, **kwargs: Any) -> None:
        (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**kwargs)
        patch_class(cls)

    type.__setattr__(base, "__init_subclass__", classmethod(init_subclass))
    known = base.__subclasses__()
    for cls in known:
        patch_class(cls)
        known += [each for each in cls.__subclasses__() if each not in known]


def wrap_family(base: type, handlers: Mapping[str, Handler]) -> None:
    """Send the calls of these methods to their handlers, in a class and all its subclasses."""
    wrap_class(base, handlers)
    for_each_subclass(base, lambda cls: wrap_class(cls, handlers))


def wrap_class(cls: type, handlers: Mapping[str, Handler]) -> None:
    """Send a class's calls of these methods to their handlers, skipping those that it lacks."""
    for name, handler in handlers.items():
        method = inspect.getattr_static(cls, name, None)
        if not inspect.isfunction(method) or getattr(method, _MARK, None) is method:
            continue
        if getattr(method, "__isabstractmethod__", False):
            continue
        wrapper = _wrapped(name, method, handler)
        # The OpenAI Agents SDK compares a method with a second name for it.
        for each in {name, *(alias for alias, held in vars(cls).items() if held is method)}:
            type.__setattr__(cls, each, wrapper)


def _wrapped(name: str, method: Function, handler: Handler) -> Function:
    def handle(target: Any, /, *args: Any, **kwargs: Any) -> Any:
        return handler(MethodCall(name, method, target, args, kwargs))

    wrapper = outcomes.wrap(method, lambda *_: (handle, None))
    setattr(wrapper, _MARK, wrapper)  # not True, which `functools.wraps` would copy to others
    return wrapper


def as_tool(name: str, function: Function, arguments: Callable[..., Any]) -> Function:
    """Wrap a tool's own function in one of the same shape, whose calls are tool steps.

    `arguments` is given those of a call, and says what to record of them.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = functools.partial(function, *args, **kwargs)
        return framework_call(name, lambda: arguments(*args, **kwargs), bound, function)

    return outcomes.wrap(function, lambda *_: (call, None))


def all_arguments(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """Name a call's arguments for a step, with any positional ones under `input`."""
    return {"input": args[0] if len(args) == 1 else list(args), **kwargs} if args else kwargs


def is_from(thing: object, modules: Collection[str]) -> bool:
    """Whether a class or function was defined in one of these modules or packages."""
    home = f"{getattr(thing, '__module__', '')}."
    return any(home.startswith(f"{module}.") for module in modules)
