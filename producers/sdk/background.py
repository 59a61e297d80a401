"""Background steps: what ordinary code does beside its model and tools, recorded whole.

Such a step has the kind `value`. A fork never makes one live.
"""

from typing import Any

from runreel.producers.sdk import process
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import OpenStep, encode
from runreel.producers.sdk.scope import Scope
from runreel.producers.sdk.tools import Answer, StepListener
from runreel.producers.sdk.wrapping import outcomes
from runreel.producers.sdk.wrapping.outcomes import Function
from runreel.schemas.capture_kinds import BACKGROUND, CaptureKind


def call_of(name: str, arguments: object) -> Call:
    """The call by which a background step is recorded and found again."""
    request = encode(arguments, process.settings())
    return Call("value", name, request.data, None, request.inexact)


def begin(scope: Scope, kind: CaptureKind, call: Call, form: str = "value") -> OpenStep:
    """Open a background step in a scope that is being recorded."""
    assert scope.recording
    step = scope.recording.begin(call, scope, form)
    step.attributes[BACKGROUND] = kind
    return step


def recorded_call(
    scope: Scope, kind: CaptureKind, call: Call, function: Function, near: object = None
) -> Any:
    """Give `function()` and record its outcome, or in replay give that outcome without calling.

    The function may give a coroutine or a generator. Nothing that it does is captured or watched.
    """
    if scope.player:
        return Answer(scope.player, call, scope, outcomes.shape_of(function), near or function)()
    return outcomes.followed(StepListener(begin(scope, kind, call), scope), function)
