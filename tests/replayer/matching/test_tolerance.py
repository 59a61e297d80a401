"""`--tolerate`: recorded answers are kept though a request's system, tools or parameters differ."""

import json
import sys
from pathlib import Path

import httpx
import pytest

import runreel
from runreel.errors import RunreelError
from runreel.replayer.cohorts.control import controlled
from runreel.replayer.results import Result
from tests.kit.commands import cli, script, spawn, sql
from tests.kit.model_server import completion

PARTS = ("system", "tools", "parameters")


def chat(system, tool, number, said):
    return {
        "model": "m",
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": said}],
        "tools": [{"type": "function", "function": {"name": "find", "description": tool}}],
        "temperature": number,
    }


def anthropic(system, tool, number, said):
    return {
        "system": [{"type": "text", "text": system}],
        "messages": [{"role": "user", "content": said}],
        "tools": [{"name": "find", "description": tool, "input_schema": {"type": "object"}}],
        "max_tokens": number,
    }


def responses(system, tool, number, said):
    return {
        "instructions": system,
        "input": [{"role": "developer", "content": system}, {"role": "user", "content": said}],
        "tools": [{"type": "function", "name": "find", "description": tool}],
        "max_output_tokens": number,
    }


def gemini(system, tool, number, said):
    return {
        "systemInstruction": {"parts": [{"text": system}]},
        "contents": [{"role": "user", "parts": [{"text": said}]}],
        "tools": [{"functionDeclarations": [{"name": "find", "description": tool}]}],
        "generationConfig": {"temperature": number},
    }


def converse(system, tool, number, said):
    return {
        "system": [{"text": system}],
        "messages": [{"role": "user", "content": [{"text": said}]}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "find", "description": tool}}]},
        "inferenceConfig": {"maxTokens": number},
    }


FORMATS = {
    "/v1/chat/completions": chat,
    "/v1/messages": anthropic,
    "/v1/responses": responses,
    "/v1beta/models/g:generateContent": gemini,
    "/model/m/converse": converse,
    "/model/m/invoke": anthropic,
    "/api/chat": chat,
}


def sender(server, path, *bodies):
    with httpx.Client(verify=False) as client:
        return [client.post(server.url + path, json=body).status_code for body in bodies]


def recorded(server, path, *bodies):
    runreel.init()
    with runreel.run("agent") as run:
        sender(server, path, *bodies)
    runreel.flush()
    return runreel.reproduce(run.id)


def replayed(run, server, path, *bodies, tolerate=PARTS):
    return runreel.replay(run, lambda: sender(server, path, *bodies), tolerate=tolerate)


@pytest.mark.parametrize("path", FORMATS)
def test_each_part_is_tolerated_only_when_named_and_the_conversation_never(server, path):
    write, old = FORMATS[path], {"system": "Help.", "tool": "Finds.", "number": 1, "said": "Hi"}
    run = recorded(server, path, write(**old))
    same = replayed(run, server, path, write(**old))
    assert (same.verdict, same.assumed) == ("reproduced", ())
    edits = [{"system": "Help more."}, {"tool": "Looks."}, {"number": 2}]
    for part, edit in zip(PARTS, edits, strict=True):
        body = write(**old | edit)
        result = replayed(run, server, path, body, tolerate=part)
        (assumed,) = result.assumed
        assert result.verdict == "reproduced"
        assert assumed.startswith(f"{part} changed") and assumed.endswith(" at step 1")
        others = [each for each in PARTS if each != part]
        assert replayed(run, server, path, body, tolerate=others).verdict == "diverged"
        assert replayed(run, server, path, body, tolerate=()).verdict == "diverged"
    result = replayed(run, server, path, write("Help more.", "Looks.", 2, "Bye"))
    assert [line[-5:] for line in result.divergence.diff] == [' "Hi"', '"Bye"']
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "path",
    ["/v1beta/models/{}:generateContent", "/model/{}/converse", "/deployments/{}/chat/completions"],
)
def test_a_model_that_the_address_names_is_a_parameter(server, path):
    body = {"messages": [], "contents": []}
    run = recorded(server, path.format("old"), body)
    result = replayed(run, server, path.format("new"), body)
    assert result.assumed == ("parameters changed (model) at step 1",)
    assert replayed(run, server, path.format("new"), body, tolerate="tools").verdict == "diverged"


@pytest.mark.parametrize("edit", [{"stream": True}, {"n": 2}, {"previous_response_id": "r"}])
def test_the_form_of_the_reply_and_a_history_on_the_server_are_no_parameters(server, edit):
    body = responses("Help.", "Finds.", 1, "Hi")
    run = recorded(server, "/v1/responses", body)
    assert replayed(run, server, "/v1/responses", body | edit).verdict == "diverged"


@pytest.mark.parametrize("path", ["/orders", "/v1/embeddings", "/v1/messages"])
def test_a_call_that_is_no_conversation_with_a_model_tolerates_nothing(server, path):
    run = recorded(server, path, {"model": "m", "input": "a", "size": 1})
    result = replayed(run, server, path, {"model": "m", "input": "a", "size": 2})
    assert result.verdict == "diverged"


def test_an_answer_that_calls_a_withdrawn_tool_is_not_kept(server):
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    server.queue.append(completion(None, [call]))
    path, body = "/v1/chat/completions", chat("Help.", "Finds.", 1, "Hi")
    result = replayed(recorded(server, path, body), server, path, body | {"tools": []})
    assert result.reason == "the recorded answer calls find, which is no longer offered"


def test_a_secret_that_was_hidden_is_no_edit_and_an_equal_step_comes_first(server, monkeypatch):
    monkeypatch.setenv("RUNREEL_REDACT", r"ACCT-\d+")
    path, secret = "/v1/chat/completions", chat("Be ACCT-1.", "Finds.", 1, "I am ACCT-2")
    one, other = (chat(system, "Finds.", 1, "Hi") for system in ("One.", "Other."))
    run = recorded(server, path, secret, one, other)
    assert replayed(run, server, path, secret, one, other).assumed == ()
    result = replayed(run, server, path, secret | {"seed": 1}, other, one)
    assert result.assumed == ("parameters changed (seed) at step 1",)


def test_a_nested_agent_tolerates_too_and_is_named(server):
    body = chat("Help.", "Finds.", 1, "Hi")
    inner = runreel.agent(name="inner")(lambda: sender(server, "/chat/completions", body))
    runreel.init()
    with runreel.run("outer") as run:
        inner()
    runreel.flush()
    body["temperature"] = 0
    result = runreel.replay(run.id, lambda: inner(), tolerate="parameters")
    assert result.assumed == (
        "parameters changed (temperature) at step 1 of the nested agent inner",
    )


def test_an_unknown_part_and_a_fork_are_refused(server):
    run = recorded(server, "/orders")
    with pytest.raises(RunreelError, match="cannot tolerate 'prompt'; the parts are system, "):
        runreel.replay(run, dict, tolerate="system,prompt")
    done = cli("replay", run.run_id, "--agent", "json:dumps", "--tolerate", "system", "--fork")
    assert done.status == 2 and "cannot also --tolerate" in done.err


def test_assumed_answers_never_show_that_a_prompt_fixed_a_run():
    def verdict(*changes, baselines=()):
        result = Result("r", "fixed", changes=changes, assumed=("system changed at step 1",))
        return controlled(result, None, baselines)

    assert "only a prompt has changed" in verdict("the file prompts/shop.txt").reason
    assert verdict("the file prompts/shop.txt", "the module shop").verdict == "fixed"
    baseline = Result("r", "reproduced", assumed=("tools changed at step 1",))
    result = verdict("the module shop", baselines=[baseline])
    assert result.assumed[1:] == ("tools changed at step 1 in the baseline",)


SHOP = """
    import json
    import runreel
    from runreel.examples import chat

    runreel.init(service="shop")

    @runreel.tool
    def find_order(order_id):
        "Finds an order."
        return {} if order_id == "A-1" else {"days": 2}

    def refund(invoice):
        "Pays back."

    def use(call, tools):
        days = find_order(**json.loads(call["function"]["arguments"]))["days"]
        return {"role": "tool", "tool_call_id": call["id"], "content": json.dumps({"days": days})}

    @runreel.agent
    def handle(ticket):
        return chat.answer("Help.", ticket, [find_order], use)[0]
"""


def test_exported_crash_tests_survive_three_edits_and_catch_the_crash_again(monkeypatch):
    from runreel.examples import stand_in

    script("shop.py", SHOP)
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(stand_in._sampler, "random", lambda: 0.5)
    with stand_in.serving():
        import shop

        shop.handle("Where is A-2?")
        with pytest.raises(KeyError):
            shop.handle("Where is A-1?")
    runreel.flush()
    assert cli("export", "--where", "true", "--to", "runs").status == 0

    def tested(source):
        script("shop.py", source)
        Path("pytest.ini").write_text(f"[pytest]\nrunreel_tolerate = {','.join(PARTS)}\n")
        command = [sys.executable, "-B", "-m", "pytest", "--disable-plugin-autoload", "-prunreel"]
        return spawn(*command, "runs", "--runreel-agent", "shop:handle")

    edited = SHOP.replace("[find_order]", "[find_order, refund]")
    edited = edited.replace("Finds an", "Looks up an").replace("Help.", "Help, and be brief.")
    red = tested(edited)
    assert red.status == 1 and "1 failed, 1 passed" in red.out and "KeyError: 'days'" in red.out
    green = tested(edited.replace('["days"]', '.get("days")'))
    assert green.status == 0 and "2 runs kept recorded answers to changed requests" in green.out

    options = ["--agent", "shop:handle", "--tolerate", "system", "--tolerate", "tools"]
    done = cli("replay", "--where", "true", *options, "--junit", "report.xml")
    told = "assumed: the same answers, though system changed at step 1; tools changed at step 1"
    assert done.status == 0 and told in done.out and told in Path("report.xml").read_text()
    assert json.dumps(sql("select verdict, assumed from replays order by 1")) == json.dumps(
        [
            ["cleared", ["system changed at step 1", "tools changed at step 1"]],
            ["reproduced", ["system changed at steps 1, 3", "tools changed at steps 1, 3"]],
        ]
    )
