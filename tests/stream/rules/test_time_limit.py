"""A user's rule that hangs, in each way that one can."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import runreel
from runreel import settings
from runreel.replayer import verdicts
from runreel.stream import derive
from runreel.stream.rules import own, time_limit
from tests.kit.commands import eventually, sql
from tests.kit.runs import record, whole

RULES = """
import re, signal, socket, threading, time
asked = []

def spins(run):
    while True:
        pass

def sleeps(run):
    asked.append(run.run_id)
    if run.input != {"text": "fine"}:
        time.sleep(3600)

def locks(run):
    threading.Event().wait()

def listens(run):
    near, far = socket.socketpair()
    with near, far:
        near.recv(1)

def backtracks(run):
    return re.match("(a+)+$", "a" * 60 + "b")

def retries(run):
    while True:
        try:
            time.sleep(3600)
        except Exception:
            pass

def swallows(run):
    try:
        time.sleep(3600)
    except BaseException:
        return "a finding that it would not have made"

def slow(run):
    time.sleep(0.2)
    return True

def quick(run):
    return True
"""


@pytest.fixture(autouse=True)
def hanging_rules():
    Path("hanging.py").write_text(RULES)
    yield
    own._hung_at.clear()
    own._load.cache_clear()


def chosen(*names, seconds=0.05):
    return settings.load(rules=[f"hanging:{name}" for name in names], rule_seconds=seconds)


def flags(*names, **limit):
    return derive.judged("r", whole("r").events, chosen(*names, **limit)).flags


@pytest.mark.parametrize(
    "name", ["spins", "sleeps", "locks", "listens", "backtracks", "retries", "swallows"]
)
def test_a_rule_that_hangs_is_stopped_and_named_with_its_run(name, caplog):
    handler = signal.getsignal(signal.SIGALRM)
    [found] = flags(name).values()
    assert (found.rule, found.severity) == ("rule_timeout", "warning")
    assert f"the rule {found.evidence} on run r" in caplog.text
    assert found.evidence == f"hanging:{name} took over rule_seconds (0.05)"
    assert signal.getsignal(signal.SIGALRM) == handler
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_outside_the_main_thread_it_is_left_behind_and_its_loop_is_ended():
    before = set(threading.enumerate())
    with ThreadPoolExecutor(1) as pool:
        assert list(pool.submit(flags, "spins").result()) == ["rule_timeout"]
        assert list(pool.submit(flags, "quick", seconds=60).result()) == ["quick"]
        with pytest.raises(ZeroDivisionError):
            pool.submit(time_limit.call, lambda: 1 / 0, 60).result()
    eventually(lambda: set(threading.enumerate()) - before, set())


def test_a_programs_own_timer_is_left_running():
    signal.setitimer(signal.ITIMER_REAL, 3000)
    try:
        assert list(flags("spins")) == ["rule_timeout"]
    finally:
        assert signal.setitimer(signal.ITIMER_REAL, 0)[0] > 2000


def test_a_rule_that_keeps_hanging_is_left_out_for_a_while_and_each_run_says_so(monkeypatch):
    now = [0]
    monkeypatch.setattr(own, "time", SimpleNamespace(monotonic=lambda: now[0]))
    said = [flags("sleeps")["rule_timeout"].evidence for _ in range(5)]
    assert ["left out" in each for each in said] == [False] * 3 + [True] * 2
    assert list(flags("sleeps", "quick", seconds=60)) == ["quick", "rule_timeout"]
    now[0] = 1
    assert "took over" in flags("sleeps")["rule_timeout"].evidence


def test_a_replay_waits_for_a_slow_rule():
    for _ in range(3):
        assert list(flags("slow")) == ["rule_timeout"]
    run = derive.trajectory("r", whole("r").events)
    assert list(verdicts.flagged(run, chosen("slow")).flags) == ["slow"]


def test_the_embedded_mode_stores_that_run_and_the_rest(monkeypatch):
    monkeypatch.setenv("RUNREEL_RULES", "hanging:sleeps")
    monkeypatch.setenv("RUNREEL_RULE_SECONDS", "1")
    runreel.init()
    handle = runreel.agent(lambda text: text)
    handle("stuck")
    record(handle, "fine")
    assert sql("select flags from runs order by started_at") == [(["rule_timeout"],), ([],)]
