"""Which tools are named as unrecorded, from the steps of real clients and frameworks."""

import asyncio
import contextlib
import functools
import inspect
import json
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pydantic
import pytest

import runreel
from runreel.producers.crossings.tool_results import UnrecordedTools
from runreel.producers.delivery import packing
from runreel.schemas.events import Http, Step
from tests.kit import runs
from tests.kit.model_server import Response, chunk, completion, events
from tests.matrix import cells, clients, providers, world

pytestmark = pytest.mark.usefixtures("nothing_else_captured")


def names_in(steps):
    watcher = UnrecordedTools()
    return [name for step in steps for name in watcher.see(step)]


@pytest.fixture
def named(monkeypatch):
    """Runs an agent, and gives the names from its steps as the writing thread has them."""
    seen, prepared = {}, packing.Packer.prepared

    def noting(packer, events):
        ready = prepared(packer, events)
        seen.setdefault(packer.run_id, []).extend(e for e in ready if isinstance(e, Step))
        return ready

    monkeypatch.setattr(packing.Packer, "prepared", noting)
    runreel.init()

    def run(agent, *arguments):
        with runreel.run("agent") as started:
            if inspect.iscoroutine(result := agent(*arguments)):
                asyncio.run(result)
        runreel.flush()
        assert seen[started.id]
        return names_in(seen[started.id])

    return run


def calling(*calls):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    return completion(
        None,
        [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)],
    )


def loop(server, execute, history=(), **options):
    client = openai.OpenAI(base_url=server.url, api_key="key")
    messages = [*history, {"role": "user", "content": "Hi"}]
    create = functools.partial(client.chat.completions.create, model="m", **options)
    while (reply := create(messages=messages).choices[0].message).tool_calls:
        messages.append(reply)
        for call in reply.tool_calls:
            result = execute(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


FIND, REFUND = ("find", {"order": "A-17"}), ("refund", {"amount": 950})


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, marks=[pytest.mark.long] * (row == "LiteLLM"))
        for row in cells.ROWS
        if row != "MCP client"
    ],
)
def test_a_cell_of_the_client_table_gives_a_name_only_without_its_decorator(
    row, named, server, monkeypatch
):
    """The other columns of the rows before the frameworks ask for no tool."""
    monkeypatch.setenv("MATRIX_LIVE", "1")
    server.answer = providers.answer
    own_tools = row in ("LangGraph", "OpenAI Agents SDK", "Pydantic AI")

    def cell(column):
        with contextlib.suppress(*[Exception] * (column == "errors")):
            if inspect.iscoroutine(result := cells.ROWS[row](column, server.url)):
                asyncio.run(result)

    # In a thread, since `run_sync` leaves an event loop behind in its own.
    with ThreadPoolExecutor(1) as pool:
        for column in cells.COLUMNS if own_tools else ["tools"]:
            assert pool.submit(named, cell, column).result() == []
    if not own_tools:
        monkeypatch.setattr(clients, "weather", world.weather)
        assert named(cell, "tools") == ["weather"]


def streamed_chat(server, weather):
    server.answer = providers.answer
    messages = [{"role": "user", "content": world.prompt("tools")}]
    client = openai.OpenAI(base_url=server.url, api_key="key")
    calls, results = [], []
    for piece in client.chat.completions.create(model="m", messages=messages, stream=True):
        for call in piece.choices[0].delta.tool_calls or ():  # run while the stream is open
            calls.append(call.model_dump())
            result = weather(**json.loads(call.function.arguments))
            results.append({"role": "tool", "tool_call_id": call.id, "content": result})
    messages += [{"role": "assistant", "tool_calls": calls}, *results]
    list(client.chat.completions.create(model="m", messages=messages, stream=True))


def streamed_responses(server, weather):
    server.answer = providers.answer
    create = openai.OpenAI(base_url=server.url, api_key="key").responses.create
    reply = list(create(model="m", input=world.prompt("tools"), stream=True))[-1].response
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": weather("Oslo")}
        for call in reply.output
    ]
    list(create(model="m", input=results, previous_response_id=reply.id, stream=True))


def streamed_anthropic(server, weather):
    import anthropic

    start = json.loads(providers.messages([], False).body) | {"content": []}
    block = {"type": "tool_use", "id": "c0", "name": "weather", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": '{"city": "Oslo"}'}
    parts = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_stop"},
    ]
    server.queue.extend([events(parts, False, True), providers.messages([], False)])
    client = anthropic.Anthropic(base_url=server.url, api_key="key")
    messages = [{"role": "user", "content": "Hi"}]
    with client.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
        [use] = stream.get_final_message().content
    result = {"type": "tool_result", "tool_use_id": use.id, "content": weather(**use.input)}
    messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    client.messages.create(model="m", max_tokens=9, messages=messages)


def streamed_gemini(server, weather):
    from google import genai

    server.answer = providers.answer
    client = genai.Client(api_key="key", http_options={"base_url": server.url})
    ask = functools.partial(client.models.generate_content_stream, model="m")
    asked = [each.candidates[0].content for each in ask(contents=world.prompt("tools"))]
    results = [
        {"function_response": {"name": "weather", "response": {"result": weather(**call.args)}}}
        for call in (each.parts[0].function_call for each in asked)
    ]
    list(ask(contents=[*asked, {"role": "user", "parts": results}]))


def streamed_bedrock(server, weather):
    use = {"toolUseId": "c0", "name": "weather"}
    delta = {"toolUse": {"input": '{"city": "Oslo"}'}}
    pieces = [
        providers.aws_event("contentBlockStart", {"start": {"toolUse": use}}),
        providers.aws_event("contentBlockDelta", {"delta": delta}),
    ]
    headers = {"content-type": "application/vnd.amazon.eventstream"}
    server.queue.extend([Response(pieces, headers=headers), providers.converse([], False)])
    client = clients.bedrock_client(server.url)
    messages = [{"role": "user", "content": [{"text": "Hi"}]}]
    list(client.converse_stream(modelId="m", messages=messages)["stream"])
    result = {"toolUseId": "c0", "content": [{"text": weather("Oslo")}]}
    messages += [
        {"role": "assistant", "content": [{"toolUse": use | {"input": {"city": "Oslo"}}}]},
        {"role": "user", "content": [{"toolResult": result}]},
    ]
    client.converse(modelId="m", messages=messages)


@pytest.mark.parametrize(
    "agent",
    [streamed_chat, streamed_responses, streamed_anthropic, streamed_gemini, streamed_bedrock],
)
def test_a_streamed_call_is_followed(agent, named, server):
    assert named(agent, server, world.weather) == ["weather"]
    assert named(agent, server, clients.weather) == []
    assert named(agent, server, runreel.tool(world.weather, name="lookup")) == []


class Shop:
    @runreel.tool
    def find(self, order):
        return "found"

    @runreel.tool
    def lookup(self, order):
        return {"days": 2}


@runreel.tool
def call_tool(name, args):
    return "done"


@runreel.agent
def clerk(order):
    return "found"


RECORDED_FINDS = {
    "own name": runreel.tool(lambda order: "found", name="find"),
    "method": Shop().find,
    "method of another name": lambda order: f"In {Shop().lookup(order)['days']} days.",
    "generic": lambda order: call_tool("find", {"order": order}),
    "value": lambda order: runreel.value("database", lambda: "found"),
    "nested agent": clerk,
}


@pytest.mark.parametrize("how", RECORDED_FINDS)
def test_of_two_calls_only_the_one_with_no_step_is_named(how, named, server):
    def execute(name, arguments):
        return RECORDED_FINDS[how](**arguments) if name == "find" else "refunded"

    server.queue.append(calling(FIND))
    assert named(loop, server, execute) == []
    server.queue.extend([calling(FIND, REFUND), calling(REFUND)])
    assert named(loop, server, execute) == ["refund"]


def test_a_step_that_could_be_either_call_names_neither(named, server):
    server.queue.append(calling(FIND, REFUND))
    opaque = runreel.tool(lambda: None, name="opaque")
    assert named(loop, server, lambda name, _: (name == "find" and opaque()) or "done") == []


def test_a_recorded_tool_that_is_answered_from_a_cache_is_not_named(named, server):
    server.queue.extend([calling(FIND), calling(FIND)])
    find = functools.cache(RECORDED_FINDS["own name"])
    assert named(loop, server, lambda _, arguments: find(**arguments)) == []


def test_a_tool_that_outlasts_the_next_prompt_is_not_named(named, server):
    server.queue.append(calling(FIND))
    began, release = threading.Event(), threading.Event()
    slow = runreel.tool(lambda: began.set() or release.wait(30), name="slow")

    def agent():
        with ThreadPoolExecutor(1) as pool:
            loop(server, lambda *_: pool.submit(slow) and began.wait(30) and "Still working.")
            release.set()

    assert named(agent) == []


def test_a_loop_inside_a_tool_is_ignored(named, server):
    server.queue.append(calling(FIND))
    assert named(runreel.tool(lambda: loop(server, lambda *_: "found"))) == []


def test_conversations_side_by_side_are_told_apart(named, server):
    server.answer = lambda _, body: completion() if b"found" in body else calling(FIND)
    together = threading.Barrier(4)

    def agent(find):
        def execute(_, arguments):
            together.wait(30)
            return find(**arguments)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: loop(server, execute), range(4)))

    assert named(agent, lambda order: "found") == ["find"]
    assert named(agent, clerk) == []


def test_results_from_an_earlier_run_do_not_count(named, server):
    asked = json.loads(calling(FIND).body)["choices"][0]["message"]
    history = [asked, {"role": "tool", "tool_call_id": "c0", "content": "found"}]
    client = openai.OpenAI(base_url=server.url, api_key="key")
    server.queue.extend([calling(FIND), calling(FIND)])
    ask = functools.partial(client.chat.completions.create, model="m", messages=history)
    assert named(lambda: [ask(), ask(), ask()]) == []
    server.queue.append(calling(FIND))
    assert named(loop, server, lambda *_: "found", history) == ["find"]


@pytest.mark.parametrize(
    ("call", "said", "names"),
    [
        (FIND, "found", ["find"]),
        (REFUND, "I cannot do that.", []),
        (("find", {}), "Which order?", []),
        (FIND, "Error: order must be a number", []),
    ],
)
def test_a_loops_own_refusal_is_no_result(call, said, names, named, server):
    function = {"name": "find", "parameters": {"type": "object", "required": ["order"]}}
    tools = [{"type": "function", "function": function}]
    server.queue.append(calling(call))
    assert named(lambda: loop(server, lambda *_: said, tools=tools)) == names


@pytest.mark.parametrize("how", ["as_tool", "handoff", "renamed handoff"])
def test_the_agents_sdks_sub_agents_are_not_named(how, named, server):
    import agents

    async def handle():
        client = openai.AsyncOpenAI(base_url=server.url, api_key="key")
        model = agents.OpenAIChatCompletionsModel("gpt-4o-mini", client)
        tools = [agents.function_tool(world.weather)]
        helper = agents.Agent(name="helper", model=model, tools=tools * (how != "as_tool"))
        link, call = {
            "as_tool": ({"tools": [helper.as_tool("ask", "")]}, ("ask", {"input": "Well?"})),
            "handoff": ({"handoffs": [helper]}, ("transfer_to_helper", {})),
            "renamed handoff": ({"handoffs": [agents.handoff(helper, "go")]}, ("go", {})),
        }[how]
        server.queue.append(calling(call))
        await agents.Runner.run(agents.Agent(name="lead", model=model, **link), "Hi")

    assert named(handle) == []
    assert len(server.requests) >= 2


class Forecast(pydantic.BaseModel):
    degrees: int


def test_pydantic_ais_output_tools_and_retries_are_not_named(named, server):
    from pydantic_ai import Agent, ToolOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=server.url, api_key="key"))
    output = ToolOutput(Forecast, name="report")
    agent = Agent(model, tools=[world.weather], output_type=output, retries=5)
    good = ("report", {"degrees": 4})
    refused = [("weather", {"city": 7}), ("climate", {}), ("report", {"degrees": "warm"})]
    server.queue.extend(map(calling, [*refused, good, good]))

    async def two_turns():
        first = await agent.run("Hi")
        await agent.run("Again", message_history=first.all_messages())

    assert named(two_turns) == []
    assert not server.queue


def test_langgraphs_refusals_are_not_named(named, server):
    server.queue.extend([calling(("climate", {})), calling(("weather", {"city": [7]}))])
    assert named(cells.ROWS["LangGraph"], "sync", server.url) == []
    assert len(server.requests) == 3


def exchange(seq, path, request, response):
    http = Http(method="POST", url=f"https://model.test{path}", status=200)
    request, response = (
        each if isinstance(each, bytes) else json.dumps(each).encode()
        for each in (request, response)
    )
    fields = {"request": request, "response": response, "http": http}
    return Step(source="a", seq=seq, kind="http", name="POST", format="http", **fields)


SHELL = [
    {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}},
    {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "a.txt"}]},
]
SEARCH = [
    {"type": "server_tool_use", "id": "c", "name": "web_search", "input": {"query": "x"}},
    {"type": "web_search_tool_result", "tool_use_id": "c", "content": []},
]
GROUNDING = [
    {"toolUse": {"toolUseId": "c", "name": "nova_grounding", "input": {}}},
    {"toolResult": {"toolUseId": "c", "content": [{"text": "[HIDDEN]"}]}},
]


@pytest.mark.parametrize(
    ("path", "reply", "prompt", "names"),
    [
        ("/v1/messages", {"content": SEARCH}, {"messages": [{"content": SEARCH}]}, []),
        ("/model/m/converse", {"output": GROUNDING}, {"messages": [{"content": GROUNDING}]}, []),
        ("/v1/responses", {"output": SHELL}, {"input": SHELL}, []),
        ("/v1/responses", {"output": SHELL[:1]}, {"input": SHELL}, ["shell"]),
    ],
)
def test_a_providers_tool_is_named_only_if_the_client_ran_it(path, reply, prompt, names):
    assert names_in([exchange(1, path, {}, reply), exchange(2, path, prompt, {})]) == names


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b'\xff"name": "find"',
        b'{"name": "find", "a":' + b"[" * 100_000,
        b'[{"type": "tool_use", "name": "find", "id": {}}, {"toolUse": 3}]',
        b'data: {"name": "find", "functionResponse": 1}\n\n',
    ],
    ids=range(5),
)
def test_a_malformed_body_names_nothing(body):
    steps = [exchange(seq, "/v1/messages", body, body) for seq in (1, 2, 10**12)]
    assert names_in([*steps, replace(steps[0], request=None, response=None)]) == []


def test_calls_that_are_never_answered_take_bounded_memory():
    watcher = UnrecordedTools()
    tracemalloc.start()
    try:
        for seq in range(1, 100):
            reply = calling((f"tool{seq}", {})).body
            watcher.see(exchange(2 * seq, "/chat/completions", bytes(1 << 20), reply))
        assert tracemalloc.get_traced_memory()[0] < 20 << 20
    finally:
        tracemalloc.stop()


def words(count):
    return b"".join(events([chunk({"content": "word "})] * count).body)


@pytest.mark.parametrize(
    ("path", "reply", "tool"),
    [
        ("/chat/completions", completion("word " * 200).body, None),
        ("/chat/completions", words(100), None),
        ("/chat/completions", providers.chat(["Oslo"], False).body, "weather"),
        ("/chat/completions", providers.chat(["Oslo"], False).body, "Shop.lookup"),
        ("/responses", providers.responses(["Oslo"], False).body, "weather"),
        ("/messages", providers.messages(["Oslo"], False).body, "weather"),
        ("/m:generateContent", providers.gemini(["Oslo"], False).body, "weather"),
        ("/converse", providers.converse(["Oslo"], False).body, "weather"),
    ],
    ids=["text", "stream", "chat", "renamed", "responses", "anthropic", "gemini", "bedrock"],
)
def test_nothing_is_parsed_where_all_is_well(path, reply, tool, monkeypatch):
    """With -s it prints the cost of a model call and its tool step, in runs of ten calls."""
    prompt = {"messages": [{"role": "user", "content": "word " * 4000}]}
    steps = []
    for _ in range(10):
        steps.append(exchange(len(steps) + 1, path, prompt, reply))
        steps += [runs.step(len(steps) + 1, tool)] if tool else []
    parsed, seconds = [], []
    with monkeypatch.context() as patched:
        patched.setattr(json, "loads", parsed.append)
        for _ in range(200):
            began = time.perf_counter()
            names_in(steps)
            seconds.append(time.perf_counter() - began)
    assert parsed == []
    print(f"{sorted(seconds)[100] * 1e5:.1f} µs a call, with a reply of {len(reply):,} bytes")
