"""OpenTelemetry's own SDKs, with nothing set but the endpoint."""

import json
import os
from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import runreel
from runreel import settings
from tests.kit.commands import script, spawn, sql
from tests.kit.gateway import Gateway
from tests.kit.model_server import Response, completion
from tests.kit.spans import chat, tokens

PYTHON_AGENT = """
    import contextlib, json, sys

    import openai
    from openinference.instrumentation import OITracer, TraceConfig
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    tracer = OITracer(provider.get_tracer("shop"), TraceConfig())
    client = openai.OpenAI(base_url=sys.argv[1], api_key="none", max_retries=0)

    @tracer.tool
    def find_order(order_id: str) -> dict:
        return {"A-1": {"days": 2}}[order_id]

    @tracer.agent
    def handle(ticket: str) -> str:
        messages = [{"role": "user", "content": ticket}]
        while True:
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
            message = reply.choices[0].message
            if not message.tool_calls:
                return message.content
            (call,) = message.tool_calls
            found = json.dumps(find_order(**json.loads(call.function.arguments)))
            messages += [message, {"role": "tool", "tool_call_id": call.id, "content": found}]

    for ticket in ("A-1?", "A-2?", "A-3?"):
        with contextlib.suppress(Exception):
            handle(ticket)
"""
NODE_PACKAGES = {"@opentelemetry/api": "1.10.0", "@opentelemetry/sdk-node": "0.302.0"}
NODE_AGENT = """
const { NodeSDK } = require("@opentelemetry/sdk-node");
const { trace, SpanStatusCode } = require("@opentelemetry/api");

const sdk = new NodeSDK();
sdk.start();
const tracer = trace.getTracer("shop");
const usage = (n) => ({ "gen_ai.usage.input_tokens": n, "gen_ai.usage.output_tokens": n / 10 });

function within(operation, attributes, work = () => {}) {
  attributes["gen_ai.operation.name"] = operation;
  return tracer.startActiveSpan(operation, { attributes }, async (span) => {
    try {
      return await work();
    } catch (error) {
      span.recordException(error);
      span.setStatus({ code: SpanStatusCode.ERROR, message: error.message });
      throw error;
    } finally {
      span.end();
    }
  });
}

within("invoke_agent", usage(30), async () => {
  await within("chat", { "gen_ai.request.model": "gpt-4o-mini", ...usage(10) });
  await within("chat", { "gen_ai.request.model": "gpt-4o-mini", ...usage(20) });
  await within("execute_tool", { "gen_ai.tool.name": "find_order" }, () => undefined.days);
}).catch(() => sdk.shutdown());
"""


@pytest.fixture
def gateway(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with Gateway() as started:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", started.url)
        yield started


def asks_for(order_id):
    function = {"name": "find_order", "arguments": json.dumps({"order_id": order_id})}
    return completion(None, [{"id": "call-1", "type": "function", "function": function}])


def test_pythons_sdk_with_openinference_lands_flagged_runs(gateway, server):
    limited = Response(b'{"error": {"message": "Slow down."}}', status=429)
    server.queue += [asks_for("A-1"), completion("In 2 days."), asks_for("A-2"), limited]
    done = spawn(*script("agent.py", PYTHON_AGENT), server.url)
    assert (done.status, done.err) == (0, "")
    columns = "agent, input, output, flags, input_tokens, output_tokens, cost_usd > 0"
    assert sql(f"select {columns} from runs order by started_at") == [
        ("handle", "A-1?", "In 2 days.", [], 22, 6, True),
        ("handle", "A-2?", None, ["exception", "tool_error"], 11, 3, True),
        ("handle", "A-3?", None, ["exception", "rate_limit"], None, None, None),
    ]
    good = "run_id in (select run_id from runs where not failed)"
    assert sql(f"select kind, name, input, output from steps where {good} order by number") == [
        ("span", "handle", "A-1?", "In 2 days."),
        ("model", "gpt-4o-mini", "user: A-1?", '→ find_order({"order_id": "A-1"})'),
        ("tool", "find_order", '{"order_id": "A-1"}', '{"days": 2}'),
        ("model", "gpt-4o-mini", None, "In 2 days."),
    ]


def test_a_call_cut_by_the_attribute_limit_keeps_its_order_and_says_so(gateway, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", gateway.grpc_url)
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    with provider.get_tracer("shop").start_as_current_span("chat", attributes=chat()) as call:
        for number in range(70):
            call.set_attribute(f"llm.input_messages.{number}.message.role", "user")
            call.set_attribute(f"llm.input_messages.{number}.message.content", f"m{number}")
        call.set_attributes(tokens(900))
    provider.shutdown()

    assert sql("select input_tokens, output_tokens, failed, flags from runs") == [
        (None, None, False, ["partial"])
    ]
    run = runreel.reproduce(f"{call.get_span_context().trace_id:032x}")
    (step,) = run.steps
    assert step.kind == "model"
    assert step.reading.input == "\n".join(f"user: m{number}" for number in range(63))
    assert "dropped 16 attributes" in run.flags["partial"].evidence


@pytest.mark.long
def test_nodes_sdk_lands_flagged_runs_by_every_protocol(gateway):
    folder = settings.load().cache / f"otel-node-{NODE_PACKAGES['@opentelemetry/sdk-node']}"
    if not (folder / "node_modules" / ".package-lock.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "package.json").write_text(json.dumps({"dependencies": NODE_PACKAGES}))
        done = spawn("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)
        assert done.status == 0, done.err
    Path("agent.js").write_text(NODE_AGENT)
    protocol, endpoint = "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_EXPORTER_OTLP_ENDPOINT"
    for more in ({}, {protocol: "http/json"}, {protocol: "grpc", endpoint: gateway.grpc_url}):
        variables = os.environ | more | {"NODE_PATH": str(folder / "node_modules")}
        done = spawn("node", "agent.js", env=variables)
        assert done.status == 0, done.err
    columns = "input_tokens, output_tokens, step_count, flags, error[:9], tools"
    expected = 30, 3, 4, ["exception", "tool_error"], "TypeError", ["find_order"]
    assert sql(f"select {columns} from runs") == [expected] * 3
