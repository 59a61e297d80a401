"""Makes rounds of queries under one set-up, and prints the CPU seconds of each.

Arguments: the set-up, Postgres's address and Redis's port. Each line of input names a driver and
asks for a round, so that the set-ups, which are in different environments, can take turns.
"""

import json
import sqlite3
import sys
from collections.abc import Callable
from time import process_time, thread_time

import psycopg
import redis

from benchmarks.recording.tracers import TRACERS, Tracer

PLAIN, OUTSIDE, RECORDED, PEER = "plain", "outside a run", "runreel", "OpenTelemetry"
RUNS, QUERIES = 10, 20
"""A round has that many runs of that many queries."""


def _opentelemetry() -> Tracer:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor
    from opentelemetry.instrumentation.redis import RedisInstrumentor
    from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    for instrumentor in (PsycopgInstrumentor, RedisInstrumentor, SQLite3Instrumentor):
        instrumentor().instrument(skip_dep_check=True)
    return Tracer(trace.get_tracer("shop").start_as_current_span("run"), flush=provider.force_flush)


def _queries(postgres: str, redis_port: str) -> dict[str, Callable[[int], object]]:
    """Each reads one order of four fields, by its key."""
    cache = redis.Redis(port=int(redis_port), decode_responses=True)
    databases = sqlite3.connect(":memory:"), psycopg.connect(postgres, autocommit=True)
    for database in databases:
        cursor = database.cursor()
        cursor.execute("create temp table orders (id int, item text, days int, price float)")
        for key in range(QUERIES):
            cursor.execute(f"insert into orders values ({key}, 'Walking boots', 3, 79.5)")
            cache.hset(f"order:{key}", mapping={"id": key, "item": "Boots", "days": 3, "price": 79})

    def select(number: int, mark: str) -> Callable[[int], object]:
        def query(key: int) -> object:
            cursor = databases[number].cursor()  # the peer traces only what goes through one
            cursor.execute(f"select * from orders where id = {mark}", (key,))
            return cursor.fetchall()

        return query

    return {
        "sqlite3": select(0, "?"),
        "psycopg": select(1, "%s"),
        "redis": lambda key: cache.hgetall(f"order:{key}"),
    }


def main(setup: str, *servers: str) -> None:
    tracer = {PLAIN: Tracer, PEER: _opentelemetry}.get(setup, TRACERS[RECORDED])()
    queries = _queries(*servers)

    def handle(driver: str) -> None:
        for key in range(QUERIES):
            assert queries[driver](key)

    run = handle if setup == OUTSIDE else tracer.agent(handle)
    for line in sys.stdin:
        process, thread = process_time(), thread_time()
        for _ in range(RUNS):
            run(line.strip())
        thread = thread_time() - thread
        tracer.flush()
        print(json.dumps({"thread": thread, "process": process_time() - process}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
