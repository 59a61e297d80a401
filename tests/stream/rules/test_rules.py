import json
import logging
from pathlib import Path

import pytest

from runreel import settings
from runreel.errors import RunreelError
from runreel.schemas.events import Error, Silence
from runreel.stream import derive
from tests.kit.runs import ended, reply, started, step

BOOM = Error(type="TimeoutError", message="order A-17 took 30.5 s")
FIND = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}


def flags(*events, **chosen):
    run = derive.flagged(derive.trajectory("r", events), settings.load(**chosen))
    return {flag.rule: (flag.severity, flag.step) for flag in run.flags.values()}


def test_a_tool_error_that_escapes_is_a_failure():
    events = started(), step(1), step(2, error=BOOM), ended(2, error=BOOM)
    assert flags(*events) == {"exception": ("failure", 2), "tool_error": ("failure", 2)}


@pytest.mark.parametrize(
    "fault",
    [{"error": BOOM}, {"result": "Error: no such order"}, {"result": {"error": "no such order"}}],
)
def test_a_tool_error_that_the_agent_survives_is_a_warning(fault):
    assert flags(started(), step(1, **fault), ended(1)) == {"tool_error": ("warning", 1)}


@pytest.mark.parametrize("result", ["No errors: 3 rows", {"error": None}, {"error": 0.02}])
def test_an_answer_that_only_mentions_errors_is_none(result):
    assert flags(started(), step(1, result=result), ended(1)) == {}


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("a1 a1 a1", {"loop": ("failure", 2)}),
        ("a1 b1 a1 b1 a1", {"loop": ("failure", 3)}),
        ("a1 b1 c1 a1 b1 c1 a1", {"loop": ("failure", 4)}),
        ("a1 a1 a1 b1 a1", {"loop": ("failure", 2)}),
        ("a1 a1", {}),
        ("a1 b1 c1", {}),
        ("a1 a1 a1 a1 a2", {}),
        ("a1 b1 a1 b2 a1 b3 a1 b4", {}),  # waits the same each time, while a job advances
        ("a1 b1 a1 c1 a1 d1", {}),  # checks the same thing before each new piece of work
    ],
)
def test_a_loop_is_the_same_answer_to_the_same_call_with_no_progress(calls, expected):
    steps = [step(seq, arguments=c[0], result=c[1]) for seq, c in enumerate(calls.split(), 1)]
    assert flags(started(), *steps, ended(len(steps))) == expected


def test_a_loop_shows_in_the_models_calls_when_tools_are_not_recorded():
    told = [{"role": "tool", "content": "nothing"}]
    steps = [reply(n, calls={"find": "{}"}, history=told * (n - 1)) for n in range(1, 5)]
    assert flags(started(), *steps, ended(4)) == {"loop": ("failure", 2)}


def test_abandoned_takes_silence_and_is_lifted_by_the_end():
    assert flags(started(), step(1)) == {}
    assert flags(started(), step(1), Silence()) == {"abandoned": ("failure", 1)}
    assert flags(started(), step(1), Silence(), ended(1)) == {}
    assert flags(started(open_ended=True), step(1), Silence()) == {}


@pytest.mark.parametrize(
    ("rule", "bad", "raises"),
    [
        ("model_error", {"status": 500}, True),
        ("rate_limit", {"status": 429}, True),
        ("unknown_tool", {"calls": {"fnid": "{}"}, "tools": {"find": FIND}}, True),
        ("bad_arguments", {"calls": {"find": '{"id": "7"}'}, "tools": {"find": FIND}}, True),
        ("bad_arguments", {"calls": {"find": ""}, "tools": {"find": FIND}}, True),
        ("bad_arguments", {"calls": {"find": '{"id": 7'}}, True),
        ("truncated", {"finish": "length"}, False),
        ("truncated", {"finish": "length", "calls": {"find": '{"id'}}, False),
        ("refusal", {"text": "", "finish": "content_filter"}, False),
        ("empty_answer", {"text": " \n"}, False),
    ],
)
def test_a_bad_last_reply_is_a_failure_and_one_that_was_made_good_a_warning(rule, bad, raises):
    found = flags(started(), reply(1), reply(2, **bad), ended(2, error=BOOM if raises else None))
    found.pop("exception", None)
    assert found == {rule: ("failure", 2)}
    assert flags(started(), reply(1, **bad), reply(2), ended(2)) == {rule: ("warning", 1)}


def test_declining_in_words_and_an_empty_reply_after_good_work_only_warn():
    declines = reply(1, text="I'm sorry, but I can't help with that.")
    assert flags(started(), declines, ended(1)) == {"refusal": ("warning", 1)}
    done = ended(1, output=b'"booked"')
    assert flags(started(), reply(1, text=""), done) == {"empty_answer": ("warning", 1)}


def test_a_recorded_schema_fetches_nothing_and_cannot_backtrack(server):
    remote = {"$ref": f"{server.url}/schema.json"}
    slow = {"properties": {"id": {"pattern": "^(a+)+$"}}}
    arguments = json.dumps({"id": "a" * 5000 + "!"})
    for schema, expected in ((remote, {}), ({"type": 7}, {}), (slow, {"bad_arguments"})):
        asked = reply(1, calls={"find": arguments}, tools={"find": schema})
        assert set(flags(started(), asked, ended(1))) == set(expected)
    assert server.requests == []


@pytest.mark.parametrize(
    ("rule", "setting", "enough", "short"),
    [
        ("step_budget", "budget_steps", 3, 1),
        ("token_budget", "budget_tokens", 42, 27),
        ("cost_budget", "budget_usd", 1.1e-5, 5e-6),
        ("time_budget", "budget_seconds", 3, 1.5),
    ],
)
def test_a_budget_names_the_step_that_went_past_it(rule, setting, enough, short):
    began = started().at_us
    events = started(), *(reply(n, ended_us=began + n * 10**6) for n in (1, 2, 3)), ended(3)
    assert flags(*events, **{setting: enough}) == {}
    assert flags(*events, **{setting: short}) == {rule: ("failure", 2)}


def test_thresholds_and_severities_are_set_by_service():
    Path("runreel.toml").write_text(
        'budget_steps = 1\nseverities.tool_error = "failure"\n'
        '[services.shop]\nbudget_steps = 5\nseverities.exception = "off"'
    )
    events = step(1, result="Error: no"), step(2), ended(2, error=BOOM)
    assert flags(started(), *events) == {"tool_error": ("failure", 1)}
    assert set(flags(started(service="other"), *events)) == {
        "exception",
        "tool_error",
        "step_budget",
    }


RULES = '''
import runreel

def broken(run):
    run.steps.clear()
    raise SystemExit(1)

def malformed(run):
    return runreel.Flag("odd", "fatal", "")

def two_finds(run):
    """It looked twice."""
    return len(run.steps) == 2

def last(run):
    return runreel.Flag("last_step", "warning", "\\ud800", run.steps[-1].number)
'''


def test_a_users_rule_that_raises_harms_nothing_else(caplog):
    Path("house_rules.py").write_text(RULES)
    rules = [f"house_rules:{name}" for name in ("broken", "malformed", "two_finds", "last")]
    with caplog.at_level(logging.WARNING):
        for _ in "12":
            assert flags(started(), step(1), step(2), ended(2, error=BOOM), rules=rules) == {
                "exception": ("failure", None),
                "two_finds": ("failure", None),
                "last_step": ("warning", 2),
            }
    assert [r.args[0] for r in caplog.records] == rules[:2]
    assert flags(started(), step(1), step(2), rules=rules) == {}  # not yet a whole run


def test_a_rule_that_cannot_be_imported_is_a_fault_of_the_set_up():
    with pytest.raises(RunreelError, match="No module named 'nowhere'"):
        flags(started(), ended(0), rules=["nowhere:f"])
