"""Turns on each tracer as its documentation says to, for the OpenAI SDK, an agent and its tools.

Each imports its library inside its function, which is what `import and init` times. Where they
send to, and how often, is in the environment that `peers.py` gives them.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Tracer(NamedTuple):
    agent: Callable[[Function], Function] = lambda function: function
    tool: Callable[[Function], Function] = lambda function: function
    flush: Callable[[], object] = lambda: None
    value: Callable[[str, Function], Any] = lambda _, read: read()
    """Only runreel records the customer's turn apart from the next prompt, as replay needs it."""


def _runreel() -> Tracer:
    import runreel

    def flush() -> None:
        if not runreel.flush(60):
            raise SystemExit(f"runreel did not deliver everything: {runreel.faults()}")

    runreel.init(service="airline")
    return Tracer(runreel.agent, runreel.tool, flush, runreel.value)


def _openinference() -> Tracer:
    from openinference.instrumentation import OITracer, TraceConfig
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    OpenAIInstrumentor().instrument(tracer_provider=provider, skip_dep_check=True)
    tracer = OITracer(provider.get_tracer("airline"), TraceConfig())
    return Tracer(tracer.agent, tracer.tool, provider.force_flush)


def _langfuse() -> Tracer:
    import langfuse.openai

    client = langfuse.Langfuse(public_key="pk", secret_key="sk", base_url=os.environ["RECEIVER"])
    return Tracer(langfuse.observe(as_type="agent"), langfuse.observe(as_type="tool"), client.flush)


def _mlflow() -> Tracer:
    import mlflow
    import mlflow.openai
    from mlflow.tracing.provider import provider

    def flush() -> None:
        provider.get().force_flush()

    mlflow.openai.autolog()
    return Tracer(mlflow.trace(span_type="AGENT"), mlflow.trace(span_type="TOOL"), flush)


OURS, NONE = "runreel", "no tracer"
PEERS = {"OpenInference": _openinference, "Langfuse": _langfuse, "MLflow": _mlflow}
TRACERS: dict[str, Callable[[], Tracer]] = {OURS: _runreel, NONE: Tracer, **PEERS}
