"""What calls cost, and what is left unknown."""

import base64
import json
import socket

import pytest

import runreel
from runreel.schemas.events import Error, Http
from runreel.schemas.providers import prices
from runreel.settings import RuleSettings
from runreel.sinks import rows
from runreel.stream import derive
from tests.kit import spans
from tests.kit.commands import sql
from tests.kit.model_server import Response, chunk, events
from tests.kit.runs import ended, record, started, step
from tests.matrix.clients import bedrock_client
from tests.matrix.providers import aws_event
from tests.schemas.providers.conversations import openai_client
from tests.schemas.providers.test_one_reader import imported

DECEMBER_2026 = 1_797_000_000_000_000
SONNET, CHAT = "claude-sonnet-4-5", "/v1/chat/completions"
HI = [{"role": "user", "content": "Hi"}]


def call(path, model, response, status=200, request=None, **fields):
    asked = {"model": model, "max_tokens": 9, "messages": HI, "input": "Hi", "contents": []} | (
        request or {}
    )
    return {
        "http": Http(method="POST", url=f"http://gateway{path}", status=status),
        "request": json.dumps(asked).encode(),
        "response": response if isinstance(response, bytes) else json.dumps(response).encode(),
        "started_us": DECEMBER_2026,
        **fields,
    }


def row(*calls, **settings):
    steps = [step(n, kind="http", format="http", **each) for n, each in enumerate(calls, 1)]
    run = derive.trajectory("r", [started(), *steps, ended(len(steps))])
    chosen = RuleSettings(**settings)
    return rows.to_rows(derive.flagged(run, chosen), chosen.prices)[0]


def claude(given, produced, **usage):
    counts = {"input_tokens": given, "output_tokens": produced, **usage}
    return call("/v1/messages", SONNET, {"usage": counts})


def completion(model, given, produced, usage=None, **body):
    counts = {"prompt_tokens": given, "completion_tokens": produced} | (usage or {})
    return call(CHAT, model, {"usage": counts, **body})


def response(*output, model="gpt-4o"):
    usage = {"input_tokens": 1000, "output_tokens": 100}
    return call("/v1/responses", model, {"status": "completed", "output": output, "usage": usage})


def stream(*bodies):
    return b"".join(events(bodies).body)


def cached_for(lifetime):
    details = {f"ephemeral_{lifetime}_input_tokens": 100_000}
    return claude(0, 0, cache_creation_input_tokens=100_000, cache_creation=details)


def reasoned(total):
    return {"completion_tokens_details": {"reasoning_tokens": 2000}, "total_tokens": total}


GPT = completion("gpt-4o", 1000, 100)
SEARCHES = claude(5000, 500, server_tool_use={"web_search_requests": 5})
EMBEDDING = call("/v1/embeddings", "text-embedding-3-large", {"usage": {"prompt_tokens": 200_000}})
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
AUDIO = {
    "promptTokenCount": 10**6,
    "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 10**6}],
}
UNCOUNTED = call(CHAT, "gpt-4o", stream(chunk({"content": "Hi"}, "stop")))
OPENING = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}
BILLS = {
    "the one-hour cache": ([cached_for("1h")], 0.60),
    "the five-minute cache": ([cached_for("5m")], 0.375),
    "web searches": ([SEARCHES], 0.0725),
    "searches and a page opened": (
        [response(SEARCH, SEARCH | {"action": {"type": "open_page"}})],
        0.0135,
    ),
    "reasoning counted apart": ([completion("grok-4", 100, 50, reasoned(2150))], 0.03105),
    "less reasoning than output": ([completion("grok-4", 100, 3000, reasoned(5100))], 0.0753),
    "reasoning counted within": ([completion("grok-4", 100, 3000, reasoned(3100))], 0.0453),
    "embeddings": ([GPT, EMBEDDING], 0.0295),
    "a long prompt's tier": ([claude(300_000, 0)], 1.80),
    "the priority tier": ([completion("gpt-4.1", 10**6, 0, service_tier="priority")], 3.5),
    "the default tier": ([completion("gpt-4.1", 10**6, 0, service_tier="default")], 2),
    "audio": (
        [call("/models/gemini-2.0-flash:generateContent", "", {"usageMetadata": AUDIO})],
        0.7,
    ),
    "a call that was refused": ([GPT, call(CHAT, "gpt-4o", {"error": "Slow."}, 429)], 0.0035),
    "a call that never connected": (
        [GPT, call(CHAT, "gpt-4o", b"", None, error=Error(type="ConnectTimeout", message=""))],
        0.0035,
    ),
    "a call that timed out": (
        [GPT, call(CHAT, "gpt-4o", b"", None, error=Error(type="ReadTimeout", message=""))],
        None,
    ),
    "a stream without usage": ([GPT, UNCOUNTED], None),
    "a stream that was left early": ([GPT, call("/v1/messages", SONNET, stream(OPENING))], None),
    "a tier with no price": ([completion("gpt-4o", 9, 9, service_tier="scale")], None),
    "a tool with no price": ([response({"type": "code_interpreter_call"})], None),
    "an image that is billed apart": ([response({"type": "image_generation_call"})], None),
    "more cached than sent": ([completion("gpt-4o", 1, 1, {"cached_tokens": 5})], None),
}


@pytest.mark.parametrize("name", BILLS)
def test_a_run_costs_what_its_provider_bills_or_null(name):
    calls, dollars = BILLS[name]
    assert row(*calls)["cost_usd"] == (dollars and pytest.approx(dollars))


def test_pricing_opens_no_connection(monkeypatch):
    opened = []
    monkeypatch.setattr(socket.socket, "connect", lambda *address: opened.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: opened.append(address))
    prices._listing.cache_clear()
    assert row(completion("gpt-4o", 7, 0), completion("mystery", 7, 0))["input_tokens"] == 14
    assert not opened


def test_own_prices_replace_those_of_tokens_and_leave_a_tools_fee():
    own = {f"{SONNET}.input": "1", f"{SONNET}.output": "2"}
    assert row(SEARCHES, prices=own)["cost_usd"] == pytest.approx(0.006 + 0.05)


def test_a_partial_sum_is_no_total_but_can_pass_a_budget():
    found = row(GPT, UNCOUNTED, budget_usd=0.001)
    assert (found["input_tokens"], found["output_tokens"], found["cost_usd"]) == (None, None, None)
    assert found["flag_details"][0]["evidence"] == "at least $0.0035, over the budget of $0.001"


def test_a_total_covers_the_calls_that_have_no_count_of_their_own():
    counts = {"prompt_tokens": 7, "completion_tokens": 1}
    said = [*HI, {"role": "assistant", "content": "A"}, *HI, {"role": "assistant", "content": "B"}]
    last_only = [*said[:-1], said[-1] | {"usage": counts}]
    calls = [spans.span(number, 1, spans.chat()) for number in (2, 3)]
    runs = [
        imported({"messages": said, "usage": counts}),
        spans.run_of(spans.span(1, attributes=spans.AGENT | spans.tokens(7)), *calls),
        imported({"messages": last_only}),
        spans.run_of(spans.span(1), spans.span(4, 1, spans.chat(7)), *calls),
    ]
    assert [rows.to_rows(run)[0]["input_tokens"] for run in runs] == [7, 7, None, None]


def test_an_embedding_after_a_reply_does_not_hide_that_it_was_the_last():
    cut = {"choices": [{"message": {"content": "Once"}, "finish_reason": "length"}]}
    found = row(call(CHAT, "gpt-4o", cut), EMBEDDING)
    assert (found["flags"], found["failed"]) == (["truncated"], True)


@pytest.mark.parametrize("status", ["completed", "failed"])
def test_a_background_response_is_one_call(status, server):
    head = {"id": "resp_1", "object": "response", "model": "gpt-4o", "output": []}
    words = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Hi"}],
    }
    last = {"status": status, "usage": {"input_tokens": 1000, "output_tokens": 100}}
    last |= {"output": [words]} if status == "completed" else {"error": {"code": "server_error"}}
    states = [{"status": "queued"}, {"status": "in_progress"}, last, last]
    server.queue.extend(Response(json.dumps(head | state).encode()) for state in states)

    @runreel.agent
    def wait():
        api = openai_client(server.url).responses
        found = api.create(model="gpt-4o", input="Hi", background=True)
        while found.status in ("queued", "in_progress"):
            found = api.retrieve(found.id)
        return api.retrieve(found.id).output_text

    runreel.init()
    run = record(wait)
    assert [each.kind for each in run.steps] == ["model", "http", "http", "http"]
    assert sql("select input_tokens, output_tokens, cost_usd, flags from runs") == [
        (1000, 100, pytest.approx(0.0035), ["model_error"] * (status == "failed"))
    ]
    assert (run.steps[0].reading.answer or "") == run.output
    assert runreel.replay(run, wait).verdict == "reproduced"


CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
COUNTS = {"input_tokens": 12, "output_tokens": 5}
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 12, "outputTokenCount": 5}}
TEXT = {"type": "text", "text": "Once upon"}
INVOKED = {
    CLAUDE: (
        {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 5, "messages": HI},
        {"type": "message", "content": [TEXT], "stop_reason": "max_tokens", "usage": COUNTS},
        [
            {"type": "message_start", "message": {"usage": COUNTS | {"output_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": TEXT | {"text": "Once"}},
            {"type": "content_block_delta", "index": 0, "delta": {"text": " upon"}},
            {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": COUNTS},
            {"type": "message_stop", **METRICS},
        ],
    ),
    "us.amazon.nova-pro-v1:0": (
        {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]},
        {"output": {"message": {"content": [{"text": "Once upon"}]}}, "stopReason": "max_tokens"},
        [
            {"messageStart": {"role": "assistant"}},
            {"contentBlockDelta": {"delta": {"text": "Once upon"}, "contentBlockIndex": 0}},
            {"messageStop": {"stopReason": "max_tokens"}},
            {"metadata": {}, **METRICS},
        ],
    ),
    "meta.llama3-1-8b-instruct-v1:0": (
        {"prompt": "Hi"},
        {"generation": "Once upon", "stop_reason": "length"},
        [{"generation": "Once"}, {"generation": " upon", "stop_reason": "length", **METRICS}],
    ),
}
READ = "select s.kind, s.model, s.input, s.output, r.input_tokens, r.output_tokens, r.flags, "
READ += "r.cost_usd > 0 from steps s join runs r using (run_id)"


@pytest.mark.parametrize("model", INVOKED)
@pytest.mark.parametrize("streams", [False, True])
def test_bedrocks_invoke_model_is_a_model_step(model, streams, server):
    request, whole, pieces = INVOKED[model]
    if streams:
        wrapped = [{"bytes": base64.b64encode(json.dumps(p).encode()).decode()} for p in pieces]
        body = [aws_event("chunk", each) for each in wrapped]
        headers = {"content-type": "application/vnd.amazon.eventstream"}
    else:
        body = json.dumps(whole).encode()
        headers = {"x-amzn-bedrock-input-token-count": 12, "x-amzn-bedrock-output-token-count": 5}
    server.queue.append(Response(body, headers=headers))

    @runreel.agent
    def ask():
        client = bedrock_client(server.url)
        invoke = client.invoke_model_with_response_stream if streams else client.invoke_model
        return len(list(invoke(modelId=model, body=json.dumps(request))["body"]))

    runreel.init()
    run = record(ask)
    assert sql(READ) == [("model", model, "user: Hi", "Once upon", 12, 5, ["truncated"], True)]
    assert runreel.replay(run, ask).verdict == "reproduced"


@pytest.mark.parametrize("path", ["/api/chat", "/api/generate"])
def test_ollamas_stream_is_a_model_step_with_no_list_price(path, server):
    import httpx

    def line(text, **more):
        said = {"message": {"content": text}} if "chat" in path else {"response": text}
        return json.dumps({"model": "gemma3", "done": bool(more), **said, **more}).encode() + b"\n"

    lines = [line("Once"), line(" upon", done_reason="length", prompt_eval_count=12, eval_count=5)]
    server.queue.append(Response(lines, headers={"content-type": "application/x-ndjson"}))
    asked = {"model": "gemma3"} | ({"messages": HI} if "chat" in path else {"prompt": "Hi"})
    runreel.init()
    record(runreel.agent(lambda: httpx.post(server.url + path, json=asked).text))
    assert sql(READ) == [("model", "gemma3", "user: Hi", "Once upon", 12, 5, ["truncated"], None)]


def test_another_service_with_a_models_path_is_plain_http():
    other = call("/api/chat", "", {"reply": "Hi"}) | {"request": b'{"text": "Hi"}'}
    assert row(GPT, other)["cost_usd"] == pytest.approx(0.0035)


def piece(name=None, arguments="", **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


WEATHER, TIME = piece("get_weather", '{"city": "Oslo"}'), piece("get_time", "{}")
SPLIT = [piece("get_weather", '{"city": '), piece(arguments='"Oslo"}')]


@pytest.mark.parametrize(
    "pieces",
    [
        [WEATHER, TIME],
        [WEATHER | {"id": "a"}, TIME | {"id": "b"}],
        [WEATHER | {"id": "a", "index": 0}, TIME | {"id": "b", "index": 0}],
        [*SPLIT, TIME],
        [SPLIT[0] | {"index": 0}, TIME | {"index": 1}, SPLIT[1] | {"index": 0}],
        [SPLIT[0] | {"id": "a"}, piece("get_weather", '"Oslo"}', id="a"), TIME],
    ],
)
def test_a_streams_calls_are_told_apart_with_or_without_an_index(pieces):
    body = stream(*(chunk({"tool_calls": [each]}) for each in pieces), chunk({}, "tool_calls"))
    tools = [{"function": {"name": name, "parameters": {}}} for name in ("get_weather", "get_time")]
    asked = call(CHAT, "gpt-4o", body, request={"tools": tools})
    [found] = derive.trajectory("r", [step(1, kind="http", format="http", **asked)]).steps
    calls = [(each.name, each.arguments) for each in found.reading.tool_calls]
    assert calls == [("get_weather", '{"city": "Oslo"}'), ("get_time", "{}")]
    assert row(asked)["flags"] == []


def gemini_calling(name, built_in):
    own = {"name": "find", "parameters": {"type": "OBJECT", "required": ["id"]}}
    request = {"contents": [], "tools": [built_in, {"functionDeclarations": [own]}]}
    reply = {"candidates": [{"content": {"parts": [{"functionCall": {"name": name}}]}}]}
    return call("/models/m:generateContent", "m", reply, request=request)


def claude_calling(name, built_in):
    reply = {"content": [{"type": "tool_use", "name": name, "input": {}}]}
    return call("/v1/messages", "m", reply, request={"tools": [built_in, {"name": "find"}]})


def gpt_calling(item, built_in):
    tools = [built_in, {"type": "function", "name": "find"}]
    return call("/v1/responses", "m", {"output": [item]}, request={"tools": tools})


CLICK = {"type": "computer_call", "call_id": "c", "action": {"type": "click"}}


@pytest.mark.parametrize(
    ("asked", "flags"),
    [
        (gemini_calling("click_at", {"computerUse": {"environment": "BROWSER"}}), []),
        (gemini_calling("find", {"computerUse": {}}), ["bad_arguments"]),
        (gemini_calling("click_at", {"googleSearch": {}}), ["unknown_tool"]),
        (claude_calling("computer", {"type": "computer_20250124", "name": "computer"}), []),
        (claude_calling("left_click", {"type": "computer_toolset_20260801"}), []),
        (claude_calling("click", {"type": "bash_20250124", "name": "bash"}), ["unknown_tool"]),
        (gpt_calling(CLICK, {"type": "computer_use_preview"}), []),
        (
            gpt_calling({"type": "function_call", "name": "x"}, {"type": "web_search"}),
            ["unknown_tool"],
        ),
    ],
)
def test_a_built_in_tool_beside_the_users_is_not_unknown(asked, flags):
    assert row(asked)["flags"] == flags
