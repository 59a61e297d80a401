"""Captures redis-py's commands and pipelines, sync and async. It connects only on first use."""

from dataclasses import replace
from types import ModuleType
from typing import Any

from runreel.producers.capture.stores import methods
from runreel.producers.capture.stores.methods import Method
from runreel.producers.patching.stand_ins import Function, wrap_method
from runreel.producers.sdk.scope import Scope
from runreel.schemas.events import REDACTED

_WITH_PASSWORDS = ("AUTH", "HELLO", "MIGRATE", "ACL SETUSER", "CONFIG SET")


def patch(module: ModuleType) -> None:
    """Take `redis.client` or `redis.asyncio.client`."""
    command = Method(
        name=_name, request=lambda _, *words, **__: {"command": _without_secrets(words)}
    )
    methods.capture(module.Redis, execute_command=command)
    watching = replace(command, state=lambda pipeline: pipeline.watching, show=_show_watching)
    methods.capture(module.Pipeline, immediate_execute_command=watching)
    wrap_method(module.Pipeline, "execute", _executing)
    wrap_method(module.Pipeline, "reset", methods.unobserved)


def _executing(original: Function) -> Function:
    def request(pipeline: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return {"commands": [_without_secrets(words) for words, _ in pipeline.command_stack]}

    def show(pipeline: Any, *_: Any) -> None:
        """As `reset` leaves it."""
        pipeline.command_stack, pipeline.scripts = [], set()
        pipeline.watching = pipeline.explicit_transaction = False

    method = Method(name="redis.pipeline", request=request, state=lambda _: True, show=show)
    return methods.captured(original, method)


def _name(_: object, command: Any, *__: Any, **___: Any) -> str:
    return f"redis.{_upper(command).split()[0][:40]}"


def _upper(word: Any) -> str:
    return (word.decode(errors="replace") if isinstance(word, bytes) else str(word)[:40]).upper()


def _without_secrets(words: tuple[Any, ...]) -> list[Any]:
    if " ".join(map(_upper, words[:2])).startswith(_WITH_PASSWORDS):
        return [words[0], REDACTED]
    if _upper(words[0]) in ("HSET", "HMSET") and len(set(words[2::2])) == len(words[3::2]):
        return [*words[:2], dict(zip(words[2::2], words[3::2], strict=True))]  # for redaction
    return list(words)


def _show_watching(pipeline: Any, watching: bool, scope: Scope) -> None:
    pipeline.watching = watching
