"""Wraps a function so that a listener hears its outcome, be it plain, async or a generator."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Collection, Coroutine, Generator, Mapping
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType
from typing import Any

from runreel.producers.sdk.scope import Listener, Scope, current

PLAIN, COROUTINE, GENERATOR, ASYNC_GENERATOR = "plain", "coroutine", "generator", "async_generator"
STREAM = "stream"
"""No function has this shape: it is a stream inside what an agent has returned."""
_SHAPED = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
Function = Callable[..., Any]
Begin = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Function, Listener | None]]
"""Given the arguments, says what to call with them and who listens."""


class GeneratorListener(Listener):
    """Also hears of the errors that are raised inside a generator from outside it."""

    def thrown(self, error: BaseException) -> None:
        """An error is about to be raised in it: by `throw`, `close` or the block of a `with`."""


class ResultListener(Listener):
    """May go on following a result, and put another in its place."""

    def passed_on(self, result: object) -> object:
        """Hear of the call's result in place of `returned`, and give what the caller is to get."""
        raise NotImplementedError


def shape_of(function: Function) -> str:
    """Whether a function is plain, a coroutine function, or a generator of either kind."""
    if type(function) is FunctionType and not (
        function.__code__.co_flags & _SHAPED or vars(function)
    ):
        return PLAIN
    if inspect.iscoroutinefunction(function):
        return COROUTINE
    if inspect.isgeneratorfunction(function):
        return GENERATOR
    return ASYNC_GENERATOR if inspect.isasyncgenfunction(function) else PLAIN


def name_of(function: Function) -> str:
    """A function's name without its module or enclosing function, so that code can move."""
    name: str = getattr(function, "__qualname__", type(function).__qualname__)
    return name.rpartition("<locals>.")[2]


def wrap(function: Function, begin: Begin) -> Function:
    """Wrap a function in one of the same shape, since frameworks inspect that."""
    # dill pickles every global that it can reach through functions, and stops at a partial.
    begin = functools.partial(begin)

    def plain(*args: Any, **kwargs: Any) -> Any:
        called, listener = begin(args, kwargs)
        return followed(listener, called, args, kwargs) if listener else called(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from plain(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = plain(*args, **kwargs)
        resume, sent = inner.asend, None
        while True:  # `yield from` does not exist for async generators
            try:
                item = await resume(sent)
            except StopAsyncIteration:
                return
            try:
                resume, sent = inner.asend, (yield item)
            except BaseException as error:
                resume, sent = inner.athrow, error

    wrappers: dict[str, Function] = {
        PLAIN: plain,
        COROUTINE: coroutine,
        GENERATOR: generator,
        ASYNC_GENERATOR: async_generator,
    }
    return functools.wraps(function)(wrappers[shape_of(function)])


def followed(listener: Listener, function: Function, args: Any = (), kwargs: Any = None) -> Any:
    """Call the function. What it gives is followed to its end, even if that comes later."""
    turn = _Turn(listener)
    with turn:
        result = function(*args, **(kwargs or {}))
    if isinstance(result, CoroutineType):
        listener.deferred(COROUTINE)
        return _coroutine(turn, result)
    if isinstance(result, GeneratorType):
        listener.deferred(GENERATOR)
        return _generator(turn, result)
    if isinstance(result, AsyncGeneratorType):
        listener.deferred(ASYNC_GENERATOR)
        return _async_generator(turn, result)
    return _passed_on(listener, result)


def each_item(listener: Listener, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Follow a generator that no call gave."""
    return _generator(_Turn(listener), items)


def each_async_item(
    listener: Listener, items: AsyncGenerator[Any, Any]
) -> AsyncGenerator[Any, Any]:
    """Follow an async generator that no call gave."""
    return _async_generator(_Turn(listener), items)


def _passed_on(listener: Listener, result: object) -> Any:
    if isinstance(listener, ResultListener):
        return listener.passed_on(result)
    listener.returned(result)
    return result


class _Turn:
    """While the followed code runs, its scope is current. Between a generator's items it is not."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.stops: tuple[type[BaseException], ...] = ()
        self._inner: Scope | None = listener.scope or current.get()

    def __enter__(self) -> None:
        self._outer = current.get()
        current.set(self._inner)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # An abandoned coroutine is closed by the garbage collector, in the middle of another run.
        if not isinstance(error, GeneratorExit) or current.get() is self._inner:
            self._inner = current.get()
            current.set(self._outer)
        if error is not None and not isinstance(error, self.stops):
            self.listener.raised(error)


async def _coroutine(turn: _Turn, inner: Coroutine[Any, Any, Any]) -> Any:
    with turn:
        result = await inner
    return _passed_on(turn.listener, result)


def _generator(turn: _Turn, inner: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    turn.stops = (StopIteration,)
    resume: Function = inner.send
    sent: Any = None
    while True:
        try:
            with turn:
                item = resume(sent)
        except StopIteration as stop:
            _stopped(turn.listener, sent, stop.value)
            return stop.value
        turn.listener.yielded(item)
        try:
            resume, sent = inner.send, (yield item)
            if sent is not None:
                turn.listener.received()
        except BaseException as error:
            resume, sent = inner.throw, error
            _thrown(turn.listener, error)


async def _async_generator(
    turn: _Turn, inner: AsyncGenerator[Any, Any]
) -> AsyncGenerator[Any, Any]:
    turn.stops = (StopAsyncIteration,)
    resume: Function = inner.asend
    sent: Any = None
    while True:
        try:
            with turn:
                item = await resume(sent)
        except StopAsyncIteration:
            _stopped(turn.listener, sent, None)
            return
        turn.listener.yielded(item)
        try:
            resume, sent = inner.asend, (yield item)
            if sent is not None:
                turn.listener.received()
        except BaseException as error:
            resume, sent = inner.athrow, error
            _thrown(turn.listener, error)


def _thrown(listener: Listener, error: BaseException) -> None:
    if isinstance(listener, GeneratorListener):
        listener.thrown(error)


def _stopped(listener: Listener, sent: object, value: object) -> None:
    if isinstance(sent, GeneratorExit):  # it caught being closed, and returned
        listener.raised(sent)
    else:
        listener.returned(value)


class Arguments:
    """Names the arguments of a function's calls, however they were passed."""

    def __init__(self, function: Function, ignore: Collection[str], defaults: bool) -> None:
        try:
            self._signature: inspect.Signature | None = inspect.signature(function)
        except (TypeError, ValueError):
            self._signature = None
        parameters = self._signature.parameters if self._signature else {}
        first = next(iter(parameters), "")
        self.ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)
        """The names that the user asked to leave out."""
        self._left_out = self.ignored | ({first} & {"self", "cls"})
        # Other defaults are sentinels and shared resources, which say nothing about the call.
        self._defaults = {
            name: parameter.default
            for name, parameter in parameters.items()
            if defaults and isinstance(parameter.default, str | int | float | None)
        }

    def of(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments to record and those that are left out, each by name."""
        try:
            if self._signature is None:
                raise TypeError
            named = self._signature.bind(*args, **kwargs).arguments
        except TypeError:  # the call itself will raise the same, and that is recorded
            named = {"*": list(args), **kwargs} if args else dict(kwargs)
        named |= {name: value for name, value in self._defaults.items() if name not in named}
        ignored = {name: named.pop(name) for name in list(named) if name in self._left_out}
        return named, ignored
