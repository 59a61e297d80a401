"""Captures LangGraph's checkpointers and stores, whatever is behind them."""

import functools
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import Handler, MethodCall
from runreel.producers.capture.frameworks.state import access
from runreel.producers.capture.runtime import notes
from runreel.producers.context import within
from runreel.producers.patching.rebinding import rebind
from runreel.producers.sdk.scope import capturing

_ADDRESS = ("thread_id", "checkpoint_ns", "checkpoint_id")
_READS = ("get_tuple", "list", "get_transcript", "get_delta_channel_history")
_WRITES = ("setup", "delete_thread", "delete_for_runs", "copy_thread", "prune")
_STORE_CALLS = ("get", "search", "put", "delete", "list_namespaces", "batch")
_SLOTTED = {"Send": "langgraph.types"} | dict.fromkeys(
    ("Item", "SearchItem"), "langgraph.store.base"
)


class Slots(NamedTuple):
    """Stands for one of LangGraph's classes that typed values cannot hold."""

    name: str
    fields: dict[str, Any]


def patch(module: ModuleType) -> None:
    """Capture every checkpointer, and note the ids of checkpoints."""
    methods.require(module.BaseCheckpointSaver, "get_tuple", "put", "put_writes")
    handlers: dict[str, Handler] = {"put": _put, "put_writes": _put_writes}
    handlers |= dict.fromkeys(_READS, _read) | dict.fromkeys(_WRITES, _write)
    methods.wrap_family(module.BaseCheckpointSaver, _with_async(handlers))
    _note_ids(sys.modules[module.uuid6.__module__])


def patch_store(module: ModuleType) -> None:
    """Make a step of each call of a store. Its writes are the agent's own, so they are compared."""
    methods.require(module.BaseStore, *_STORE_CALLS)
    methods.wrap_family(module.BaseStore, _with_async(dict.fromkeys(_STORE_CALLS, _store_call)))


def patch_runner(module: ModuleType) -> None:
    """Give a lane to the callback that saves a parallel node's writes, which would be in no run."""
    methods.require(module.FuturesDict, "__setitem__", reads="on_done")
    original = module.FuturesDict.on_done

    def on_done(futures: Any) -> Callable[..., None]:
        scope = capturing("state")
        if scope is None:
            return functools.partial(original, futures)
        lane = scope.spawn("checkpoint")

        def in_lane(*args: Any) -> None:
            with within(lane):
                original(futures, *args)
            lane.finished()

        return in_lane

    module.FuturesDict.on_done = property(on_done)  # it is looked up where the node is started


def _note_ids(module: ModuleType) -> None:
    """Each id must exceed the process's last, so noting the clock behind it is not enough."""
    original = module.uuid6

    @functools.wraps(original)
    def uuid6(*args: Any, **kwargs: Any) -> Any:
        make = functools.partial(original, *args, **kwargs)
        return notes.read("uuid6", make, str, module.UUID) if capturing("state") else make()

    rebind(module, {"uuid6": uuid6})


def _with_async(handlers: dict[str, Handler]) -> dict[str, Handler]:
    return handlers | {f"a{name}": handler for name, handler in handlers.items()}


def _read(call: MethodCall) -> Any:
    scope = capturing("state")
    if scope is None:
        return call.make()
    config = call.argument(0, "config")
    arguments = call.kwargs | {"config": _address(config)}
    if before := arguments.get("before"):
        arguments["before"] = _address(before)

    # A checkpointer may hand back the config that it was given, with its callbacks and clients.
    def store(found: Any) -> Any:
        is_given = config is not None and getattr(found, "config", None) is config
        return _stored(found._replace(config=None) if is_given else found)

    def rebuild(found: Any) -> Any:
        is_given = getattr(found, "config", "") is None
        return _rebuilt(found)._replace(config=config) if is_given else _rebuilt(found)

    name = f"checkpointer.{call.name}"
    return access.read(scope, name, call, arguments, _place(config), store, rebuild)


def _put(call: MethodCall) -> Any:
    scope = capturing("state")
    if scope is None:
        return call.make()
    config, checkpoint = call.argument(0, "config"), call.argument(1, "checkpoint")
    access.remember(scope, _place(config), dict(checkpoint.get("channel_values", {})), "values")

    def saved() -> dict[str, Any]:
        return {"configurable": _address(config) | {"checkpoint_id": checkpoint["id"]}}

    return access.write(scope, f"checkpointer.{call.name}", call, saved)


def _put_writes(call: MethodCall) -> Any:
    """Of a node's writes only its interrupts are remembered: the next checkpoint has the rest."""
    writes = call.argument(1, "writes")
    if (scope := capturing("state")) and isinstance(writes, Sequence):
        for interrupts in (value for channel, value in writes if channel == "__interrupt__"):
            slot = f"interrupts of {call.argument(2, 'task_id')}"
            access.remember(scope, _place(call.argument(0, "config")), interrupts, slot)
    return _write(call)


def _write(call: MethodCall) -> Any:
    scope = capturing("state")
    return access.write(scope, f"checkpointer.{call.name}", call) if scope else call.make()


def _store_call(call: MethodCall) -> Any:
    scope = capturing("state")
    if scope is None:
        return call.make()
    return access.read(scope, f"store.{call.name}", call, call.arguments(), "", _stored, _rebuilt)


def _address(config: Any) -> dict[str, Any]:
    given = config.get("configurable", {}) if isinstance(config, dict) else {}
    return {key: given[key] for key in _ADDRESS if key in given}


def _place(config: Any) -> str:
    address = _address(config)
    return f"thread {address.get('thread_id')} {address.get('checkpoint_ns') or ''}"


def _stored(value: Any) -> Any:
    kind = type(value)
    if _SLOTTED.get(kind.__name__) != kind.__module__:
        return _mapped(value, _stored)
    names = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    return Slots(kind.__name__, {name: _stored(getattr(value, name)) for name in names})


def _rebuilt(value: Any) -> Any:
    if not isinstance(value, Slots):
        return _mapped(value, _rebuilt)
    return getattr(sys.modules[_SLOTTED[value.name]], value.name)(**_rebuilt(value.fields))


def _mapped(value: Any, convert: access.Convert) -> Any:
    if type(value) is dict:
        return {key: convert(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(convert, value))
    is_named = isinstance(value, tuple) and hasattr(value, "_make")
    return value._make(map(convert, value)) if is_named else value
