"""Keeps the watch beneath a capture that takes some calls and declines others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runreel.producers.patching.stand_ins import StandIn


@dataclass(slots=True)
class Declined:
    """Holds what a wrapper calls when it does not capture. The wrapper has it as `declined`."""

    function: Callable[..., Any]


def declined_by(function: Any) -> Declined | None:
    """Find where a capturing wrapper sends the calls that it declines. None for other functions."""
    inner = function.__call__ if issubclass(type(function), StandIn) else function
    return getattr(inner, "declined", None)
