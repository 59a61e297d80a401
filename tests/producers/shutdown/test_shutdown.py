"""However a process ends, its runs are stored and it ends as it would have."""

import os
import platform
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest
import requests

import runreel
from runreel import settings
from runreel.producers.delivery import spool
from runreel.producers.sdk import process
from runreel.producers.shutdown import serverless
from runreel.schemas import codec
from runreel.schemas.events import RunEnded
from runreel.schemas.messages import Batch
from tests.kit.commands import cli, script, spawn, sql, unused_address

TIMEOUT = 30
KILLED = -signal.SIGTERM
PRELUDE = """
import os, signal, sys, threading, time, runreel

began = threading.Event()

@runreel.tool
def find(seconds=0):
    if seconds:
        began.set()
    for _ in range(seconds * 20):  # one long sleep would miss a signal that came just before it
        time.sleep(0.05)

@runreel.agent
def handle(name="returned", seconds=0):
    find()
    find(seconds)
    return name

def terminate():
    os.kill(os.getpid(), signal.SIGTERM)

def in_thread(work, *arguments, join=True):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    thread.join() if join else began.wait()

def terminate_once_begun():
    threading.Thread(target=lambda: (began.wait(), terminate()), daemon=True).start()
"""
GOOD = ("ok", 2, [])
CUT_OFF = ("error", 2, ["shutdown"])


def program(source):
    return script("program.py", PRELUDE + textwrap.dedent(source))


def run(source, *arguments):
    return spawn(*program(source), *arguments, timeout=TIMEOUT)


@contextmanager
def started(command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def stored():
    return sql("select status, step_count, flags from runs order by started_at")


def outputs_in_kafka(pipeline):
    batches = [codec.decode(message.value(), Batch) for message in pipeline.read("events")]
    ends = {b.run_id: e for b in batches for e in b.events if isinstance(e, RunEnded)}
    return sorted(end.output or str(end.error).encode() for end in ends.values())


NO_HANDLER = {
    "plain": "runreel.init(); handle()",
    "no init": "handle()",
    "off the main thread": "in_thread(runreel.init); in_thread(handle)",
    "after a second init": "runreel.init(); handle(); runreel.init()",
    "handler put back": "handle(); signal.signal(15, signal.signal(15, print))",
    "loop's handler removed": """
        import asyncio
        loop = asyncio.new_event_loop()
        loop.add_signal_handler(15, print)
        handle()
        loop.close()
    """,
}


@pytest.mark.parametrize("how", NO_HANDLER)
def test_sigterm_with_no_handler_stores_the_run_and_kills(how):
    done = run(textwrap.dedent(NO_HANDLER[how]) + "\nterminate(); os.write(1, b'went on')")
    assert (done.status, done.out, done.err, stored()) == (KILLED, "", "", [GOOD])


STUCK = {
    "waiting": "libc.pthread_mutex_lock(mutex); libc.pthread_mutex_lock(mutex)",
    "holding the interpreter": "runreel.flush(); tell(); sum(range(10**15))",
}


@pytest.mark.parametrize(
    "first_run", [pytest.param("handle()", marks=pytest.mark.long), "in_thread(handle)"]
)
@pytest.mark.parametrize("how", STUCK)
def test_sigterm_kills_while_the_main_thread_is_stuck_in_c(how, first_run):
    if how != "waiting" and (platform.libc_ver()[0], platform.machine()) != ("glibc", "x86_64"):
        pytest.skip("the kill timer needs glibc on x86-64")
    source = f"""
        import ctypes
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_init(mutex, None)
        tell = lambda: sender.stdin.close()
        import subprocess
        sender = subprocess.Popen(["sh", "-c", "cat; sleep 0.1; kill $PPID"], stdin=subprocess.PIPE)
        {first_run}
        {"tell()" if how == "waiting" else ""}
        {STUCK[how]}
    """
    assert (run(source).status, stored()) == (KILLED, [GOOD])


def test_a_program_sees_only_its_own_handlers():
    source = """
        def first(*_): print("first")
        def second(*arguments): print("second"); before(*arguments)
        handle()
        print(repr(signal.getsignal(15)), repr(signal.signal(15, first)))
        before = signal.signal(15, second)
        print(before is first, signal.getsignal(15) is second)
        terminate()
        print(signal.signal(15, signal.SIG_IGN) is second)
        terminate()
        try: signal.signal(15, "nonsense")
        except TypeError as error: print(error)
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.set_wakeup_fd(-1))
        print(len(threading.enumerate()), repr(signal.signal(15, signal.SIG_DFL)))
    """
    done, without = run(source), run(source.replace("handle()", ""))
    assert (done, done.status, done.out.count("\n")) == (without, 0, 8)


HANDLERS = {
    "sys.exit(0)": 0,
    "sys.exit(3)": 3,
    "os._exit(4)": 4,
    "(signal.signal(15, signal.SIG_DFL), terminate())": KILLED,
}


@pytest.mark.parametrize("when", ["before", pytest.param("after", marks=pytest.mark.long)])
@pytest.mark.parametrize("handler", HANDLERS)
def test_a_handler_keeps_its_exit_status_and_the_run_it_ends_says_so(handler, when):
    lines = [f"signal.signal(15, lambda *_: {handler})", "runreel.init(); handle()"]
    ordered = lines if when == "before" else reversed(lines)
    done = run("\n".join([*ordered, "terminate_once_begun(); handle('cut', 60)"]))
    assert (done.status, done.err, stored()) == (HANDLERS[handler], "", [GOOD, CUT_OFF])


def test_an_event_loops_handler_lets_one_run_finish_and_cancels_another():
    done = run("""
        import asyncio

        @runreel.agent
        async def wait(event):
            find(); find()
            await (stop.wait() if event else asyncio.sleep(60))

        async def main():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            tasks = [asyncio.create_task(wait(event)) for event in (True, False)]
            await asyncio.sleep(0)
            terminate()
            await tasks[0]

        stop = asyncio.Event()
        asyncio.run(main())
    """)
    assert (done.status, done.err, stored()) == (0, "", [GOOD, CUT_OFF])


def test_an_exit_is_a_shutdown_only_if_a_signal_caused_it():
    done = run("""
        try: runreel.agent(lambda: [find(), find(), sys.exit()])()
        except SystemExit: pass
        signal.signal(signal.SIGQUIT, lambda number, frame: sys.exit())
        try: runreel.agent(lambda: [find(), find(), signal.raise_signal(signal.SIGQUIT)])()
        finally: handle("cleans up")
    """)
    assert (done.status, stored()) == (0, [GOOD, CUT_OFF, GOOD])


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [("terminate()", KILLED, "the process got SIGTERM"), ("sys.exit(5)", 5, "the process exited")],
)
def test_a_run_that_is_cut_off_says_so_and_never_replays(ending, status, cause):
    assert run(f"in_thread(handle, 'cut', 60, join=False); {ending}").status == status
    [(run_id, *row)] = sql("select run_id, failed, signature, unreplayable, error from runs")
    error = f"Shutdown: {cause} before the run ended"
    assert row == [True, "shutdown", f"a shutdown cut it off: {cause}", error]
    assert f"shutdown (failure) at step 2: cut off during tool find: {cause}" in " ".join(
        cli("show", run_id).out.split()
    )
    assert runreel.replay(run_id, lambda *_: "cut").verdict == "unreplayable"


def test_an_exit_callback_may_wait_for_a_run_and_make_another():
    source = """
        import atexit, threading
        go = threading.Event()
        atexit.register(lambda: (go.set(), thread.join(), handle()))
        import runreel
        find = runreel.tool(lambda: None)
        handle = runreel.agent(lambda: [find(), go.wait(), find()])
        thread = threading.Thread(target=handle, daemon=True)
        thread.start()
    """
    done = spawn(*script("late.py", source), timeout=TIMEOUT)
    assert (done.status, done.err, stored()) == (0, "", [GOOD, GOOD])


@pytest.mark.parametrize(("handler", "status"), [("signal.SIG_DFL", KILLED), ("leave", 7)])
def test_a_signal_that_lands_while_the_outbox_is_locked_loses_nothing(handler, status):
    done = run(f"""
        def leave(*_): os._exit(7)

        def redact(text):
            if threading.current_thread() is threading.main_thread() and not began.is_set():
                began.set()
                terminate()
            return text

        signal.signal(15, {handler})
        runreel.init(redact_function=redact)
        while not began.is_set():
            handle()
            os.write(1, b"+")
            runreel.flush()
        time.sleep(60)
    """)
    assert (done.status, stored()) == (status, [GOOD] * len(done.out))


def test_children_die_of_sigterm_and_their_parent_does_not():
    source = """
        import multiprocessing
        runreel.init()
        handle()
        context = multiprocessing.get_context("fork")
        for _ in range(20):
            child = context.Process(target=time.sleep, args=(60,))
            child.start(); child.terminate(); child.join()
            assert child.exitcode == -15
        began = context.Event()
        with context.Pool(1) as pool:
            pool.apply(handle)
            pool.apply_async(handle, ("cut", 60))
            began.wait()
            [worker] = multiprocessing.active_children()
        assert worker.exitcode == -15
    """
    done = run(source)
    assert (done.status, done.err, stored()) == (0, "", [GOOD, GOOD, CUT_OFF])


def test_as_a_containers_first_process_it_still_ignores_sigterm():
    alone = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]
    if not shutil.which("unshare") or spawn(*alone, "true").status:
        pytest.skip("this machine gives no process a namespace of its own")
    source = """
        handle(); terminate(); handle()
        signal.signal(15, signal.SIG_DFL); terminate(); handle()
        signal.signal(15, lambda *_: sys.exit(os.getpid()))
        terminate_once_begun(); handle("cut", 60)
    """
    done = spawn(*alone, *program(source), timeout=TIMEOUT)
    assert (done.status, done.err, stored()) == (1, "", [GOOD, GOOD, GOOD, CUT_OFF])


@pytest.mark.parametrize(
    "source",
    [
        "runreel.init()",
        "runreel.init(catch_sigterm=False); handle()",
        "from runreel.producers.sdk import process; process.leave_signals_alone(); handle()",
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_sigterm_is_not_caught_before_the_first_run_or_when_told_not_to(source):
    status = run(f"{source}; print(open('/proc/self/status').read())").out
    caught = int(status.partition("SigCgt:")[2].split()[0], 16)
    assert not caught >> (signal.SIGTERM - 1) & 1


def test_a_program_that_closes_every_descriptor_is_not_killed_for_it():
    done = run("""
        handle()
        runreel.init()
        os.closerange(3, 100)
        time.sleep(1.5)
        os.write(1, b"alive")
        terminate()
    """)
    assert (done.status, done.out) == (KILLED, "alive")


def test_uvicorn_answers_the_request_in_flight_and_its_run_is_good(full):
    program("""
        import asyncio
        runreel.init()

        @runreel.agent
        async def answer():
            find()
            terminate()
            await asyncio.sleep(0.15)
            find()
            return b"done"

        async def app(scope, receive, send):
            body = await answer()
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": body})
    """)
    times = 10 if full else 1
    for _ in range(times):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            options = [f"--fd={listener.fileno()}", "--lifespan=off", "program:app"]
            command = [sys.executable, "-m", "uvicorn", *options]
            with started(command, pass_fds=[listener.fileno()]) as server:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                assert (requests.get(url, timeout=TIMEOUT).text, server.wait(60)) == (
                    "done",
                    KILLED,
                )
    assert stored() == [GOOD] * times


GEVENT = {
    "init first": "runreel.init(); patch_all()",
    "patch first": "patch_all(); import runreel; runreel.init()",
    "a run first": "runreel.init(); runreel.label(RUN, 'a', 'b'); patch_all()",
}


@pytest.mark.parametrize(
    "ending", ["exit", "flush", pytest.param("sigterm", marks=pytest.mark.long)]
)
@pytest.mark.parametrize("order", GEVENT)
def test_fifty_first_runs_at_once_under_gevent_are_whole(order, ending):
    source = f"""
        import os, gevent
        from gevent.monkey import patch_all
        RUN = "01900000-0000-7000-8000-000000000000"
        {"" if order == "patch first" else "import runreel"}
        {GEVENT[order]}
        find = runreel.tool(lambda: gevent.sleep(0.001))
        handle = runreel.agent(lambda: [find(), find()])

        def work():
            handle()
            assert "{ending}" != "flush" or runreel.flush(30)

        gevent.joinall([gevent.spawn(work) for _ in range(50)], raise_error=True)
        if "{ending}" != "exit":
            os.kill(os.getpid(), 9 if "{ending}" == "flush" else 15)
    """
    done = spawn(*script("green.py", source), timeout=TIMEOUT)
    status = {"exit": 0, "flush": -signal.SIGKILL, "sigterm": KILLED}[ending]
    query = "select status, step_count, flags from runs where started_at is not null"
    assert (done.status, done.err, sql(query)) == (status, "", [GOOD] * 50)


def test_gevent_may_patch_while_the_writing_thread_is_importing():
    source = """
        import _thread, builtins, time
        import gevent.thread, gevent.threading, runreel
        from gevent.monkey import patch_all
        runreel.init()
        importing, sleep, usual = _thread.allocate_lock(), time.sleep, builtins.__import__
        importing.acquire()

        def slowly(name, importer=None, *more, **named):
            if importer and importer.get("__name__") == "runreel.schemas.chunks":
                builtins.__import__ = usual
                importing.release()
                sleep(1.5)
            return usual(name, importer, *more, **named)

        builtins.__import__ = slowly
        find = runreel.tool(lambda: None)
        runreel.agent(lambda: [find(), find()])()
        assert importing.acquire(timeout=30)
        patch_all()
        assert runreel.flush(30)
    """
    done = spawn(*script("green.py", source), timeout=TIMEOUT)
    assert (done.status, done.err) == (0, "")
    assert sql("select status, step_count, flags from runs") == [GOOD]


@pytest.mark.servers
def test_sigterm_delivers_to_kafka_before_the_process_dies(pipeline):
    done = run("handle(); in_thread(handle, 'cut', 60, join=False); terminate()")
    assert (done.status, done.err) == (KILLED, "")
    cut_off = b"Shutdown: the process got SIGTERM before the run ended"
    assert outputs_in_kafka(pipeline) == [b'"returned"', cut_off]


def test_with_kafka_away_sigterm_kills_and_leaves_the_run_in_the_spool(home):
    done = run(
        f"runreel.init(kafka='{unused_address()}', flush_seconds=0.1); handle(); terminate()"
    )
    [path] = home.rglob("*.spool")
    segment = spool.Segment(path)
    last = codec.decode(list(segment.read())[-1].value, Batch).events[-1]
    segment.close()
    assert (done.status, last.output) == (KILLED, b'"returned"')
    assert "did not take every event" in done.err


@pytest.mark.servers
@pytest.mark.parametrize("disk", ["writable", "read-only"])
def test_a_run_is_in_kafka_before_a_serverless_platform_freezes_it(
    disk, pipeline, home, monkeypatch
):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "shop")
    monkeypatch.setenv("RUNREEL_FLUSH_SECONDS", "30")
    if disk == "read-only":
        monkeypatch.setenv("RUNREEL_HOME", "/dev/null/home")
    source = "handle('cold'); handle('warm'); os.kill(os.getpid(), signal.SIGSTOP)"
    with started(program(source)) as function:
        assert os.WIFSTOPPED(os.waitpid(function.pid, os.WUNTRACED)[1])
    shutil.rmtree(home / "spool", ignore_errors=True)
    assert outputs_in_kafka(pipeline) == [b'"cold"', b'"warm"']


def test_with_kafka_away_only_the_first_outermost_run_waits_the_whole_time(monkeypatch):
    runreel.init(kafka=unused_address(), flush_each_run=True, flush_seconds=0.1)
    waits, store = [], process.outbox()._store
    monkeypatch.setattr(store, "wait", lambda s, wait=store.wait: waits.append(s) or wait(s))
    inner = runreel.agent(lambda: 1)
    assert [runreel.agent(lambda: inner() + 1)() for _ in range(3)] == [2, 2, 2]
    assert waits == [0.1, 0.01, 0.01]
    assert any("did not take a run in time" in cause for cause in runreel.faults().causes)


@pytest.mark.parametrize(
    "variable", ["AWS_LAMBDA_FUNCTION_NAME", "FUNCTION_TARGET", "FUNCTIONS_WORKER_RUNTIME"]
)
def test_a_platform_is_known_by_its_variable_unless_the_setting_says_otherwise(
    variable, monkeypatch
):
    assert not serverless.may_freeze(settings.load())
    monkeypatch.setenv(variable, "shop")
    assert serverless.may_freeze(settings.load())
    monkeypatch.setenv("RUNREEL_FLUSH_EACH_RUN", "false")
    assert not serverless.may_freeze(settings.load())
