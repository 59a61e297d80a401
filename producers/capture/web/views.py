"""Gives a replayed view what its server gave it: the request, and FastAPI's dependencies."""

import importlib
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, Self

from runreel.producers.capture.state import methods
from runreel.producers.capture.web import bodies, dependencies, served
from runreel.producers.capture.web.served import Missing, Recorded
from runreel.producers.sdk import agent_calls
from runreel.producers.sdk.scope import Scope
from runreel.producers.sdk.wrapping.outcomes import Function

_FRAMEWORKS = {name: f"{__package__}.{name}" for name in ("django", "flask", "starlette")}


class Serving:
    """Stands in for the server for the length of a `with` block. For other runs it does nothing."""

    def __init__(self, agent: Function, scope: Scope) -> None:
        assert scope.player
        self._sealed = scope.player.guard.preparing
        steps = agent_calls.opening_steps(scope)
        found = [methods.decoded(steps.get(name), scope) for name in (served.STEP, bodies.STEP)]
        self._agent, self._recorded = agent, Recorded(found[0], found[1], scope)
        self._view, self._undo = ExitStack(), ExitStack()
        self._request: Any = None

    def __enter__(self) -> Self:
        if module := _FRAMEWORKS.get(self._recorded.fields.get("framework", "")):
            rebuilt = importlib.import_module(module).rebuilt
            self._undo.push(self._view)
            with self._sealed():
                self._request = rebuilt(self._recorded, self._agent, self._view, self._undo)
        return self

    def __exit__(self, *error: Any) -> None:
        with self._sealed(), suppress(PermissionError):  # Flask's teardown is no part of the run
            self._undo.__exit__(*error)

    def leave_view(self) -> None:
        """End what lasts only until the view returns, and not while its stream is read."""
        with self._sealed(), suppress(PermissionError):
            self._view.close()

    @asynccontextmanager
    async def arguments_async(self) -> AsyncIterator[dict[str, Any]]:
        """Make the arguments that the input lacks, by name, and clean them up after the block."""
        fields, scope = self._recorded.fields, self._recorded.scope
        remedy = "which was left out with ignore=; take it out of that, or use it only in a tool"
        made = {name: Missing(name, remedy, scope) for name in fields.get("ignored", ())}
        made = {name: each for name, each in made.items() if name not in self._supplied}
        if "parameter" in fields:
            made[fields["parameter"]] = self._request
        stack = AsyncExitStack()
        injector = dependencies.Injector(self._request, scope, stack)
        try:
            for name in set(fields.get("injected", ())) - set(self._supplied):
                with self._sealed():
                    made[name] = await injector.argument(self._agent, name)
            yield made
        finally:
            with self._sealed(), suppress(Exception):  # this was no part of the run
                await stack.aclose()

    @contextmanager
    def arguments(self) -> Iterator[dict[str, Any]]:
        """As `arguments_async`, for a view that must not be called inside an event loop."""
        making = self.arguments_async()
        made = _without_a_loop(making.__aenter__(), self._recorded.scope)
        try:
            yield made
        finally:
            with suppress(StopIteration):
                making.__aexit__(None, None, None).send(None)

    @property
    def _supplied(self) -> Any:
        """The arguments that the user has given, with `functools.partial`."""
        return getattr(self._agent, "keywords", ())


def _without_a_loop(coroutine: Coroutine[Any, Any, Any], scope: Scope) -> Any:
    try:
        coroutine.send(None)
        coroutine.close()
        served.stop(scope, "a dependency waits for an event loop; make the view async too")
    except StopIteration as stop:
        return stop.value
