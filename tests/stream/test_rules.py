import pytest

from runreel.schemas.events import Error, Silence
from runreel.settings import Settings
from runreel.stream import derive
from runreel.stream.signatures import signature
from tests.kit.runs import ended, started, step

BOOM = Error(type="TimeoutError", message="order A-17 took 30.5 s")


def flagged(*events):
    return derive.flagged(derive.trajectory("r", events), Settings())


def flags(*events):
    return {flag.rule: (flag.severity, flag.step) for flag in flagged(*events).flags.values()}


def test_a_tool_error_that_escapes_is_a_failure():
    events = started(), step(1), step(2, error=BOOM), ended(2, error=BOOM)
    assert flags(*events) == {"exception": ("failure", 2), "tool_error": ("failure", 2)}
    assert signature(flagged(*events)) == "exception: TimeoutError: order # took # s"


@pytest.mark.parametrize("fault", [{"error": BOOM}, {"result": "Error: no such order"}])
def test_a_tool_error_that_the_agent_survives_is_a_warning(fault):
    events = started(), step(1, **fault), ended(1)
    assert (flags(*events), flagged(*events).failed) == ({"tool_error": ("warning", 1)}, False)


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("a1 a1 a1", {"loop": ("failure", 2)}),
        ("a1 b1 a1 b1 a1", {"loop": ("failure", 3)}),
        ("a1 a1", {}),
        ("a1 b1 c1", {}),
        ("a1 a1 a1 a1 a2", {}),
    ],
)
def test_a_loop_is_the_same_answer_to_the_same_call_with_no_progress(calls, expected):
    steps = [step(seq, arguments=c[0], result=c[1]) for seq, c in enumerate(calls.split(), 1)]
    assert flags(started(), *steps, ended(len(steps))) == expected


def test_abandoned_takes_silence_and_is_lifted_by_the_end():
    assert flags(started(), step(1)) == {}
    assert flags(started(), step(1), Silence()) == {"abandoned": ("failure", 1)}
    assert flags(started(), step(1), Silence(), ended(1)) == {}
    assert flags(started(open_ended=True), step(1), Silence()) == {}
