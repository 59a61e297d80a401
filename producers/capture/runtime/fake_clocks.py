"""Lets freezegun and time-machine reach all that they would, and keeps runs' own times real."""

import functools
import time
from types import ModuleType
from typing import Any

from runreel.producers import ids
from runreel.producers.capture.runtime import clock
from runreel.producers.patching.rebinding import replace_names
from runreel.producers.patching.stand_ins import StandIn, original_of


def patch(module: ModuleType) -> None:
    """Make freezegun or time-machine work beside the captured clock."""
    (_freezegun if module.__name__ == "freezegun.api" else _time_machine)(module)


def _time_machine(module: ModuleType) -> None:
    """Take runs' times from time-machine's escape hatch, as it changes the built-in itself."""
    hatch, usual = module.escape_hatch, ids.now_ns
    ids.now_ns = lambda: hatch.time.time_ns() if hatch.is_travelling() else usual()


def _freezegun(api: Any) -> None:
    """Give every module the stand-ins, since freezegun searches for one object a function."""
    if ids.time_ns is api.fake_time_ns:  # type: ignore[attr-defined]
        real = api.real_time_ns  # runreel may have been imported while time was frozen
        ids.now_ns = functools.partial(original_of(real) if type(real) is StandIn else real)
    start, seen = api._freeze_time.start, set[int]()

    @functools.wraps(start)
    def start_freezing(freezer: Any) -> Any:
        if not api.freeze_factories and clock.is_captured():
            clock.check_replaced_clocks()
            ours = [each for each in vars(time).values() if type(each) is StandIn]
            if not seen.issuperset(map(id, ours)):
                seen.update(map(id, ours))
                by_id = {id(original_of(each)): each for each in ours}
                replace_names(by_id, lambda name: name.partition(".")[0] != "runreel")
                api._real_time_object_ids.update(seen)
                api._GLOBAL_MODULES_CACHE.clear()
        return start(freezer)

    api._freeze_time.start = start_freezing
