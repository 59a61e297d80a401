import json

import pytest

from tests.producers.importers.test_formats import read, runs, tokens

MODEL = "gpt-4o-2024-08-06"
OPENING = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Fix it."}]


def answer(style, command):
    """The model's message, if the style has one apart, and the API's whole answer."""
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    if style == "responses":
        said = {"type": "message", "role": "assistant"}
        said["content"] = [{"type": "output_text", "text": "Next."}]
        calls = [{"type": "function_call", "call_id": command, **function}] if command else []
        used = {"input_tokens": 100, "output_tokens": 10}
        whole = {"object": "response", "status": "completed", "output": [said, *calls]}
        return None, whole | {"model": MODEL, "usage": used}
    message = {"role": "assistant", "content": "Next.", "tool_calls": None}
    if command and style == "tools":
        message["tool_calls"] = [{"id": command, "type": "function", "function": function}]
    used = {"prompt_tokens": 100, "completion_tokens": 10}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    return message, {"object": "chat.completion", "model": MODEL, "choices": choices, "usage": used}


def reply(style, command):
    message, whole = answer(style, command)
    action = {"command": command} | ({} if style == "text" else {"tool_call_id": command})
    extra = {"actions": [action], "cost": 0.25, "timestamp": 1_800_000_000.5}
    return message | {"extra": extra | {"response": whole}} if message else whole | {"extra": extra}


def result(style, command):
    return {
        "text": {"role": "user", "content": "a.py"},
        "tools": {"role": "tool", "tool_call_id": command, "content": "a.py"},
        "responses": {"type": "function_call_output", "call_id": command, "output": "a.py"},
    }[style] | {"extra": {"raw_output": "a.py", "returncode": 0}}


def file(messages, status="Submitted", **ending):
    ending = {"exit_status": status, "submission": "patch" * (status == "Submitted"), **ending}
    last = [{"role": "exit", "content": ending["submission"], "extra": ending}] if status else []
    info = {"exit_status": status, "submission": ending["submission"], "mini_version": "2.4.6"}
    about = {"trajectory_format": "mini-swe-agent-1.1", "instance_id": "shop-1"}
    return about | {"info": info, "messages": [*OPENING, *messages, *last]}


@pytest.mark.parametrize("style", ["tools", "text", "responses"])
def test_a_file_is_one_run_with_its_tokens_and_exit_status(style):
    unparsed = {"interrupt_type": "FormatError", "cost": 0.25, "response": answer(style, None)[1]}
    complaint = {"role": "user", "content": "Give one action.", "extra": unparsed}
    (run,) = runs([file([reply(style, "ls"), result(style, "ls"), complaint, reply(style, "end")])])
    assert (run.status, run.input, run.output, tokens(run)) == ("ok", "Fix it.", "patch", (300, 30))
    assert run.tags == {"exit_status": "Submitted", "instance_id": "shop-1"}
    assert [(step.arguments, step.result) for step in run.steps if step.kind == "tool"] == [
        ({"command": "ls"}, "a.py"),
        ({"command": "end"}, None),
    ]
    calls = [step for step in run.steps if step.kind == "model"]
    assert [(call.name, call.reading.usage.cost_usd) for call in calls] == [(MODEL, 0.25)] * 3
    roles = [message["role"] for message in json.loads(calls[-1].request)["messages"]]
    assert roles.count("assistant") == 1 and b"extra" not in calls[-1].request


@pytest.mark.parametrize(
    ("status", "ending", "error"),
    [
        ("LimitsExceeded", {}, ("LimitsExceeded", "")),
        ("KeyError", {"exception_str": "'a'", "traceback": "…"}, ("KeyError", "'a'")),
        ("", {}, ("Unfinished", "the file was saved before the agent ended")),
    ],
)
def test_any_other_end_is_the_runs_error(status, ending, error):
    (run,) = runs([file([reply("tools", "ls"), result("tools", "ls")], status, **ending)])
    assert (run.failed, (run.error.type, run.error.message)) == (True, error)


def test_a_message_with_no_role_is_named():
    (fault,) = read([file([{"content": "?"}])])
    assert "message 3 needs a role" in fault.cause


def test_a_file_of_the_first_version_has_its_outcome_in_info_alone():
    said = [{"role": "assistant", "content": "Next."}, {"role": "user", "content": "patch"}]
    info = {"exit_status": "Submitted", "submission": "patch", "model_stats": {"instance_cost": 2}}
    record = {"trajectory_format": "mini-swe-agent-1", "info": info, "messages": [*OPENING, *said]}
    (run,) = runs([record])
    assert (run.status, run.output, tokens(run)) == ("ok", "patch", (None, None))
    assert run.steps[1].reading.usage.cost_usd == 2
