"""Tells SQLAlchemy's care of its pool from a run's own queries, which the drivers capture."""

import functools
from types import ModuleType
from typing import Any

from runreel.producers.capture.stores import methods, offline
from runreel.producers.patching.stand_ins import Function, wrap_method
from runreel.producers.sdk.scope import current


def patch(module: ModuleType) -> None:
    """Whether a run connects or pings depends on the pool's past, which a replay does not have."""
    from sqlalchemy.engine.default import DefaultDialect
    from sqlalchemy.pool.base import _ConnectionRecord

    wrap_method(_ConnectionRecord, "_ConnectionRecord__connect", methods.as_set_up)
    wrap_method(_ConnectionRecord, "get_connection", _replacing_offline_ones)
    wrap_method(DefaultDialect, "_do_ping_w_event", _ping)


def _ping(original: Function) -> Function:
    unrecorded = methods.unobserved(original)

    @functools.wraps(original)
    def ping(dialect: Any, connection: Any) -> Any:
        scope = offline.scope_now()
        return True if scope and scope.player else unrecorded(dialect, connection)

    return ping


def _replacing_offline_ones(original: Function) -> Function:
    """A pool outlives a replay in the user's own process, and serves a fork's live tools."""

    @functools.wraps(original)
    def get_connection(record: Any) -> Any:
        if offline.connections and offline.is_offline(record.driver_connection):
            scope = offline.scope_now()
            if not (scope and scope.player) or (current.get() and not offline.is_captured()):
                record.invalidate()
        return original(record)

    return get_connection
