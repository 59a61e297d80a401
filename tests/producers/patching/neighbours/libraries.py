"""One ordinary use of each library. It imports no runreel, so it can also run without.

A use is a generator. It imports its library and yields, turns it on and yields a function that does
some work, and turns it off. The work is given `tool`, and what it returns must never vary.
"""

import asyncio
import copy
import dataclasses
import datetime as dt
import inspect
import os
import pickle
import queue
import random
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import time as now
from unittest import mock

USES = {}
URL = os.environ.get("NEIGHBOUR_URL", "")
CLOCKS = (dt.datetime.now, dt.date.today, time.time, uuid.uuid4, random.random)
"""Taken before any `init`."""


def use(name, steps):
    """`steps` is how many the work makes in a run."""
    return lambda function: USES.setdefault(name, (function, steps)) and function


def _readings(tool):
    moments = dt.datetime.now(), dt.datetime.now(dt.UTC), dt.date.today(), time.time(), now()
    return [*map(str, moments), time.strftime("%Y"), time.gmtime().tm_year, tool(1)]


@use("time-machine", 1)
def time_machine():
    import time_machine

    yield
    with time_machine.travel(dt.datetime(1985, 10, 26, tzinfo=dt.UTC), tick=False):
        yield _readings
    assert dt.datetime.now().year > 2020


@use("freezegun", 1)
def freezegun():
    import sched

    import freezegun

    yield
    with freezegun.freeze_time("1985-10-26"):
        yield lambda tool: [*_readings(tool), sched._time.__name__]
    assert dt.datetime.now().year > 2020 and now() > 1.6e9


@use("unittest.mock", 1)
def unittest_mock():
    yield
    with (
        mock.patch("time.time", return_value=5.0),
        mock.patch("time.gmtime", autospec=True, return_value="then"),
        mock.patch("random.random", return_value=0.5),
        mock.patch("uuid.uuid4", return_value=uuid.UUID(int=1)),
        mock.patch.dict(os.environ, COLOUR="red"),
    ):

        def work(tool):
            with mock.patch("builtins.open", mock.mock_open(read_data="text")):
                text = open("nowhere").read()  # noqa: PTH123, SIM115
            fixed = time.time(), time.gmtime(), random.random(), str(uuid.uuid4())
            return [*fixed, os.environ["COLOUR"], text, tool(1)]

        yield work
    assert time.time() > 1.6e9 and random.random() != 0.5 and uuid.uuid4() != uuid.uuid4()


@use("pyfakefs", 1)
def pyfakefs():
    from pyfakefs.fake_filesystem_unittest import Patcher

    yield
    with Patcher() as patcher:
        patcher.fs.create_file("/made-up/a.txt", contents="fake")

        def work(tool):
            Path("/made-up/b.txt").write_text("more")
            answer = tool(1)
            time.sleep(0.3)  # long enough for the spool to be written
            with open("/made-up/a.txt") as file:  # noqa: PTH123
                return [file.read(), sorted(map(str, Path("/").rglob("*"))), answer]

        yield work
    assert not Path("/made-up").exists()


@use("responses", 2)
def responses():
    import requests
    import responses

    yield
    with responses.RequestsMock(assert_all_requests_are_fired=False) as mocked:
        mocked.get(f"{URL}/mocked", json={"from": "mock"})
        yield lambda tool: [requests.get(f"{URL}/mocked").json(), len(mocked.calls), tool(1)]


@use("respx", 2)
def respx():
    import httpx
    import respx

    yield
    with respx.mock(assert_all_called=False) as mocked:
        route = mocked.get(f"{URL}/mocked").respond(json={"from": "mock"})
        with httpx.Client(verify=False) as client:
            yield lambda tool: [client.get(f"{URL}/mocked").json(), route.call_count, tool(1)]


@use("vcrpy", 3)
def vcrpy():
    import requests
    import vcr

    yield
    with vcr.use_cassette("tape.yaml"):
        requests.get(f"{URL}/taped"), requests.get(f"{URL}/taped")
    with vcr.use_cassette("tape.yaml", record_mode="none", allow_playback_repeats=True) as tape:
        yield lambda tool: [
            *(requests.get(f"{URL}/taped").text for _ in range(2)),
            *(tape.play_count, tool(1)),
        ]


@use("gevent", 11)
def gevent():
    from gevent import monkey

    yield
    monkey.patch_all()
    import gevent
    import gevent.pool
    import urllib3

    def work(tool):
        def slowly(number):
            time.sleep(0.002 * (3 - number))
            return tool(number)

        spawned = [each.get() for each in [gevent.spawn(slowly, n) for n in range(3)]]
        with ThreadPoolExecutor(3) as pool:
            threaded = list(pool.map(slowly, range(3)))
        found = queue.Queue()
        threading.Thread(target=lambda: found.put(tool(7))).start()
        pooled = gevent.pool.Pool(2).map(slowly, range(3))
        fetched = urllib3.request("GET", f"{URL}/real").data.decode()
        return [spawned, threaded, found.get(), pooled, fetched, socket.socket.__module__]

    yield work


@use("greenlet", 2)
def greenlet():
    from greenlet import getcurrent, greenlet

    yield

    def work(tool):
        main = getcurrent()
        other = greenlet(lambda: tool(main.switch(tool(1))))
        return [other.switch(), other.switch(5), other.dead]

    yield work


@use("nest_asyncio", 2)
def nest_asyncio():
    import nest_asyncio

    yield
    nest_asyncio.apply()

    def work(tool):
        async def inner(number):
            await asyncio.sleep(0.001)
            return tool(number)

        async def outer():
            return [asyncio.run(inner(1)), await asyncio.wait_for(inner(2), 30)]

        return asyncio.run(outer())

    yield work


@use("Celery", 1)
def celery():
    from celery import Celery
    from celery.contrib.testing.worker import start_worker

    yield
    app = Celery(broker="memory://", backend="cache+memory://")
    app.conf.broker_transport_options = {"polling_interval": 0.01}
    app.conf.worker_hijack_root_logger = app.conf.worker_redirect_stdouts = False
    tools = []

    @app.task(name="direct")
    def direct(number):
        return tools[-1](number)

    @app.task(name="queued")
    def queued(number):
        return number + 1

    def work(tool):
        tools.append(tool)
        return [direct.apply([1]).get(), queued.delay(2).get(timeout=60, interval=0.01)]

    with start_worker(app, perform_ping_check=False, loglevel="ERROR"):
        yield work


@use("Sentry", 3)
def sentry():
    import requests
    import sentry_sdk

    yield
    events = []

    class Kept(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    dsn = URL.replace("//", "//key@") + "/1"
    sentry_sdk.init(dsn, transport=Kept, auto_enabling_integrations=False, release="1")

    def work(tool):
        sentry_sdk.get_isolation_scope().clear_breadcrumbs()
        text = requests.get(f"{URL}/real").text
        thread = threading.Thread(target=tool, args=[1])
        thread.start()
        thread.join()
        sentry_sdk.capture_exception(KeyError(tool(2)))
        crumbs = [each["type"] for each in events[-1]["breadcrumbs"]["values"]]
        return [text, events[-1]["exception"]["values"][0]["value"], crumbs.count("http")]

    yield work


@use("OpenTelemetry's instrumentation of requests", 2)
def opentelemetry():
    import requests
    from opentelemetry.instrumentation.requests import RequestsInstrumentor
    from opentelemetry.sdk.trace import TracerProvider, export
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    yield
    provider, kept = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(export.SimpleSpanProcessor(kept))
    RequestsInstrumentor().instrument(tracer_provider=provider)

    def work(tool):
        kept.clear()
        with provider.get_tracer("shop").start_as_current_span("all"):
            sent, answer = requests.get(f"{URL}/traceparent").text, tool(1)
        get, whole = kept.get_finished_spans()
        linked = get.parent.span_id == whole.context.span_id
        return [get.name, linked, f"{get.context.span_id:016x}" in sent, answer]

    yield work
    RequestsInstrumentor().uninstrument()


def _pickling(library):
    """A class that is pickled by value, and loaded where runreel cannot be imported."""

    def work(tool):
        late = dt.datetime.now, dt.date.today, time.time, uuid.uuid4, random.random, time.monotonic
        made = enumerate((*CLOCKS, *late))
        fields = [(f"f{n}", object, dataclasses.field(default_factory=f)) for n, f in made]
        ticket = dataclasses.make_dataclass("Ticket", fields, namespace={"__module__": "nowhere"})
        others = open, os.listdir, socket.getaddrinfo, socket.gethostbyname, asyncio.wait
        data = library.dumps([ticket, *others, uuid.uuid1, random.gauss, random.choice])
        load = (
            "import pickle, sys; sys.modules['runreel'] = None; "
            "made, *others = pickle.load(sys.stdin.buffer); "
            "print(*(type(v).__name__ for v in vars(made()).values()), "
            "*(o.__name__ for o in others))"
        )
        return [subprocess.check_output([sys.executable, "-c", load], input=data).decode(), tool(1)]

    return work


@use("cloudpickle", 1)
def cloudpickle():
    import cloudpickle

    yield
    yield _pickling(cloudpickle)


@use("dill", 1)
def dill():
    import dill

    yield
    yield _pickling(dill)


@use("joblib", 9)
def joblib():
    import joblib

    yield

    def work(tool):
        threaded = joblib.Parallel(2, prefer="threads")(joblib.delayed(tool)(n) for n in range(9))
        return [threaded, joblib.hash([time.time, dt.datetime.now, uuid.uuid4])]

    yield work


@use("pickle, copy and inspect", 1)
def standard_library():
    import sqlite3

    yield

    def described(function):
        try:
            signature = str(inspect.signature(function))
        except ValueError:
            signature = None
        kinds = inspect.isbuiltin(function), inspect.isroutine(function), inspect.ismethod(function)
        names = function.__qualname__, getattr(function, "__module__", None), function.__doc__
        return [*kinds, *names, signature, pickle.loads(pickle.dumps(function)).__name__]

    def work(tool):
        functions = time.time, dt.datetime.now, dt.date.today, open, os.mkdir, *CLOCKS[:4]
        same = [copy.deepcopy(each) == each == copy.copy(each) for each in functions]
        more = random.random, random.gauss, sqlite3.connect, sqlite3.Cursor.execute
        supported = os.mkdir in os.supports_dir_fd, CLOCKS[0] == dt.datetime.now, repr(time.time)
        return [*map(described, (*functions, *more)), same, *supported, tool(1)]

    yield work
