"""Captures the environment variables that the user's code reads."""

import functools
import os
import sys
from types import ModuleType
from typing import Any

from runreel.producers.capture.surroundings import steps
from runreel.producers.capture.surroundings.entry_points import agents_scope, unwatched
from runreel.producers.capture.surroundings.ledger import ledger_of
from runreel.producers.crossings.acts import Act
from runreel.producers.origins.environment import users_line
from runreel.producers.patching.declining import Declined
from runreel.producers.redaction import credentials
from runreel.producers.sdk.scope import Scope, capturing, current, here
from runreel.schemas.events import REDACTED


def patch(module: ModuleType) -> None:
    """Record each read of one variable. A copy of the whole environment is left to the watch."""
    environment, scope_now = type(module.environb), current.get
    declined, iterate = Declined(environment.__getitem__), environment.__iter__

    @functools.wraps(declined.function)
    def read(self: Any, key: Any) -> Any:
        if (scope := scope_now()) is not None:
            caller = sys._getframe(1)
            line = users_line(caller, scope.package)
            # `pop` goes on to delete what it has read, which must then be there.
            if line and line != here().copying and caller.f_code.co_name not in ("pop", "popitem"):
                return _read(declined, self, key)
        return declined.function(self, key)

    @functools.wraps(iterate)
    def read_all(self: Any) -> Any:
        if (scope := scope_now()) is not None:
            here().copying = users_line(sys._getframe(1), scope.package)
        return iterate(self)

    vars(read)["declined"] = declined
    environment.__getitem__, environment.__iter__ = read, read_all
    for name in ("__setitem__", "__delitem__"):
        setattr(environment, name, _owning(getattr(environment, name)))


def _owning(original: Any) -> Any:
    """A variable that the run sets is its own doing, and not the world's."""

    @functools.wraps(original)
    def change(self: Any, key: Any, *value: Any) -> None:
        original(self, key, *value)
        if scope := capturing("variables"):
            ledger_of(scope).own_variables.add(name := os.fsdecode(key))
            ledger_of(scope).variables.pop(name, None)

    return change


def _read(declined: Declined, environment: Any, key: Any) -> Any:
    scope = agents_scope("variables")
    if scope is None or not isinstance(key, str if environment is os.environ else bytes):
        return declined.function(environment, key)
    name, ledger = os.fsdecode(key), ledger_of(scope)
    if name in ledger.own_variables:
        with unwatched():
            return declined.function(environment, key)
    is_secret, act = credentials.is_secret_variable(name), Act("variable", name)

    def look() -> steps.Outcome:
        value = os.environ.get(name)
        if value and is_secret:
            credentials.remember(value)
        return {"value": REDACTED if value and is_secret else value}

    outcome = steps.read(scope, "variables", "os.environ", {"name": name}, act, look)
    if outcome is None or _is_todays_secret(scope, name, outcome):
        return declined.function(environment, key)
    value = ledger.variables[name] = outcome["value"]
    if scope.recording:
        with unwatched():
            return declined.function(environment, key)
    if value is None:
        raise KeyError(key)
    return value if isinstance(key, str) else os.fsencode(value)


def _is_todays_secret(scope: Scope, name: str, outcome: steps.Outcome) -> bool:
    """Whether a replay has the secret that the recorded run had. If not, it gets the marker."""
    with unwatched():
        return bool(scope.player and outcome["value"] == REDACTED and os.environ.get(name))
