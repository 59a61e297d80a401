"""Notices the environment variables that the user's code reads."""

import functools
import sys
from types import ModuleType
from typing import Any

from runreel.producers.crossings.acts import Act
from runreel.producers.origins.environment import users_line
from runreel.producers.patching.declining import declined_by
from runreel.producers.sdk.scope import current, here
from runreel.producers.watch.noticing import notice


def patch(os: ModuleType) -> None:
    """Watch reads of `os.environ`, one variable at a time or as a whole."""
    environment, scope_now = type(os.environb), current.get
    declined, iterate = declined_by(environment.__getitem__), environment.__iter__
    get = declined.function if declined else environment.__getitem__

    @functools.wraps(get)
    def read(self: Any, key: Any) -> Any:
        scope = scope_now()
        if scope is not None and (line := users_line(sys._getframe(1), scope.package)):
            if line != here().copying:
                notice(lambda: [Act("variable", os.fsdecode(key))])
            elif scope.player:  # which is no cause for a warning, but is live data all the same
                notice(lambda: [Act("variable", "os.environ")])
        return get(self, key)

    @functools.wraps(iterate)
    def read_all(self: Any) -> Any:
        if (scope := scope_now()) is not None:
            here().copying = users_line(sys._getframe(1), scope.package)
        return iterate(self)

    if declined:  # the capture, which notes copies itself
        declined.function = read
    else:
        environment.__getitem__, environment.__iter__ = read, read_all
