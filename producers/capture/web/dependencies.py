"""FastAPI's injected arguments: which are recorded, and how the others are made again."""

import inspect
import typing
from collections.abc import Callable
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from functools import lru_cache
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

from runreel.producers.capture.web.served import Missing, Served
from runreel.producers.redaction import credential_fields, masks
from runreel.producers.sdk import process
from runreel.producers.sdk.agent_calls import AgentCall
from runreel.producers.sdk.recording import encode
from runreel.producers.sdk.scope import Scope
from runreel.schemas.values.writing import is_model

_REMEDY = "let it return plain data, which is recorded, or use it only inside a tool"


class _Parameter(NamedTuple):
    """How FastAPI fills a parameter."""

    kind: Any
    marker: Any
    """Its `Depends`, `Header` or the like. None if it has none."""
    default: Any

    def is_a(self, kind: type) -> bool:
        return isinstance(self.kind, type) and issubclass(self.kind, kind)

    @property
    def is_injected(self) -> bool:
        from fastapi import Response, params
        from starlette.background import BackgroundTasks

        is_dependency = isinstance(self.marker, params.Depends)
        return is_dependency or self.is_a(Response) or self.is_a(BackgroundTasks)


def sort_out(call: AgentCall, found: Served) -> None:
    """Take out of a call's input what replay is to make again, and mask the credentials in it."""
    function = getattr(call.function, "__func__", call.function)  # so that no object is cached
    if not inspect.isfunction(function):
        return
    for name, parameter in _parameters(function).items():
        if name in call.ignored and parameter.is_injected:
            found.fields.setdefault("ignored", []).append(name)
        elif name not in call.input or name == found.fields.get("parameter"):
            continue
        elif parameter.is_injected and encode(call.input[name], process.settings()).inexact:
            found.fields.setdefault("injected", []).append(name)
            del call.input[name]
        elif parameter.marker is not None:
            call.input[name] = _masked(call.input[name], name, parameter.marker, found.secrets)


def _masked(value: Any, name: str, marker: Any, secrets: list[str]) -> Any:
    from fastapi import params
    from fastapi.security.base import SecurityBase

    is_login = isinstance(getattr(marker, "dependency", None), SecurityBase)
    if is_model(type(value)) and (is_login or isinstance(marker, params.Cookie | params.Header)):
        fields = {n: v for n, v in value if n not in ("scheme", "username")}
        return value.model_copy(
            update={n: _masked(v, n, marker, secrets) for n, v in fields.items()}
        )
    if isinstance(marker, params.Header):
        is_secret = credential_fields.is_secret((marker.alias or name).lower())
    elif isinstance(marker, params.Depends):
        is_secret = is_login or bool(credential_fields.kind_of(name))
    else:
        is_secret = isinstance(marker, params.Cookie)
    if not (is_secret and isinstance(value, str) and value):
        return value
    scheme, space, secret = (
        value.partition(" ") if value[:7].lower() == "bearer " else ("", "", value)
    )
    secrets.append(secret)
    return scheme + space + masks.for_field(secret)


class Injector:
    """Makes a view's arguments as FastAPI would, each dependency once."""

    def __init__(self, request: Any, scope: Scope, stack: AsyncExitStack) -> None:
        self._request, self._scope, self._stack = request, scope, stack
        self._made: dict[Any, Any] = {}

    async def argument(self, view: Callable[..., Any], name: str) -> Any:
        """Make one argument. If that fails, a stand-in says why once the view uses it."""
        try:
            return await self._make(name, _parameters(view)[name])
        except Exception as error:
            why = f"which could not be made again ({type(error).__name__}: {error}); {_REMEDY}"
            return Missing(f"the dependency {name}", why, self._scope)

    async def _make(self, name: str, parameter: _Parameter) -> Any:
        from fastapi import params
        from starlette.requests import HTTPConnection

        marker = parameter.marker
        if isinstance(marker, params.Depends):
            call = marker.dependency or parameter.kind
            if call not in self._made or not marker.use_cache:
                self._made[call] = await self._call(call)
            return self._made[call]
        if parameter.is_injected:
            return parameter.kind()
        if self._request is None:
            raise LookupError(f"it needs {name} from the request, which the view does not take")
        if parameter.is_a(HTTPConnection):
            return self._request
        return _from_request(self._request, name, parameter)

    async def _call(self, call: Any) -> Any:
        given = {name: await self._make(name, each) for name, each in _parameters(call).items()}
        result = call(**given)
        if inspect.isgenerator(result):
            return self._stack.enter_context(contextmanager(lambda: result)())
        if inspect.isasyncgen(result):
            manager: AbstractAsyncContextManager[Any] = asynccontextmanager(lambda: result)()
            return await self._stack.enter_async_context(manager)
        return await result if inspect.iscoroutine(result) else result


def _from_request(request: Any, name: str, parameter: _Parameter) -> Any:
    from fastapi import params
    from pydantic import TypeAdapter

    marker, alias = parameter.marker, getattr(parameter.marker, "alias", None)
    if isinstance(marker, params.Header):
        value = request.headers.get(alias or name.replace("_", "-"))
    elif isinstance(marker, params.Cookie):
        value = request.cookies.get(alias or name)
    else:
        value = request.path_params.get(name, request.query_params.get(alias or name))
    if value is not None:
        return TypeAdapter(parameter.kind).validate_python(value)
    if parameter.default is inspect.Parameter.empty:
        raise LookupError(f"it needs {name}, which the request lacks")
    return parameter.default


@lru_cache(1024)
def _parameters(call: Any) -> dict[str, _Parameter]:
    from fastapi import params

    function = inspect.unwrap(getattr(call, "__init__") if isinstance(call, type) else call)  # noqa: B009
    names = getattr(function, "__globals__", None) or getattr(function.__call__, "__globals__", {})
    found = {}
    for name, parameter in inspect.signature(call).parameters.items():
        kind, default = parameter.annotation, parameter.default
        with suppress(Exception):  # one by one, since some name what only the type checker sees
            hint = SimpleNamespace(__annotations__={name: kind})
            kind = typing.get_type_hints(hint, names, include_extras=True)[name]
        kind, *notes = typing.get_args(kind) if typing.get_origin(kind) is Annotated else [kind]
        markers = [n for n in (*notes, default) if isinstance(n, params.Depends | params.Param)]
        if isinstance(default, params.Param):
            default = parameter.empty if default.is_required() else default.default
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            kind = Any if kind is parameter.empty else kind
            found[name] = _Parameter(kind, markers[-1] if markers else None, default)
    return found
