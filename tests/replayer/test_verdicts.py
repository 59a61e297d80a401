import contextlib
import socket
import threading
import urllib.request
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

import httpx2
import pytest

import runreel
from runreel.schemas.events import RunEnded
from runreel.stream import derive
from tests.kit.commands import script, spawn, sql
from tests.kit.runs import latest, record

executed = []


@dataclass
class Order:
    id: str
    days: int | None


class Gone(Exception):
    pass


@runreel.tool
def find(order_id: str) -> Order:
    executed.append(order_id)
    if order_id == "gone":
        raise Gone(order_id)
    return Order(order_id, None if order_id == "late" else 2)


@runreel.tool
def notify(text):
    executed.append(text)


@runreel.agent
def handle(order_id):
    hours = find(order_id).days * 24
    notify(f"{hours} hours")
    return hours


def verdict(run, agent, **options):
    executed.clear()
    result = runreel.replay(run, agent, **options)
    assert executed == []
    return result


@pytest.mark.parametrize(
    ("order_id", "raised"), [("A", type(None)), ("late", TypeError), ("gone", Gone)]
)
def test_the_same_code_reproduces_good_and_bad_runs_and_records_nothing(order_id, raised):
    result = verdict(record(handle, order_id), handle)
    assert (result.verdict, type(result.exception)) == ("reproduced", raised)
    assert result.failed == (order_id != "A")
    runreel.flush()
    assert sql("select count(*) from runs") == [(1,)]


def test_fixed_needs_the_steps_before_the_failure_and_the_check():
    run = record(handle, "late")

    def fixed(order_id):
        return find(order_id).days or "unknown"

    assert (verdict(run, fixed).verdict, verdict(run, fixed).output) == ("fixed", "unknown")
    assert verdict(run, fixed, check=lambda output: output != "unknown").verdict == "changed"
    skipping = verdict(run, lambda order_id: "unknown")
    assert (skipping.verdict, skipping.unused) == ("changed", (1,))


def test_cleared_is_a_new_call_after_the_failure_and_not_before():
    run = record(handle, "late")
    assert verdict(run, lambda order_id: notify(find(order_id).days)).verdict == "cleared"
    assert verdict(run, lambda order_id: notify("first")).verdict == "diverged"


def test_a_loop_is_fixed_without_its_repeats():
    run = record(runreel.agent(lambda: [find("A").id for _ in range(4)]))
    assert verdict(run, lambda: find("A").id).verdict == "fixed"
    assert verdict(run, lambda: [find("A").id for _ in range(5)]).verdict == "diverged"


def test_a_good_run_can_regress_or_change():
    run = record(handle, "A")
    assert verdict(run, lambda order_id: find(order_id).days / 0).verdict == "regressed"
    assert verdict(run, lambda order_id: handle.__wrapped__(order_id) + 1).verdict == "changed"
    swapped = verdict(run, lambda order_id: notify("48 hours") or find(order_id).days * 24)
    assert (swapped.verdict, swapped.reason) == ("changed", "step 1 came after step 2")


def test_only_a_check_can_fix_a_run_that_failed_by_its_label():
    run_id = record(handle, "A").run_id
    runreel.label(run_id, "success", False)

    def reworded(order_id):
        return f"{handle.__wrapped__(order_id)} h"

    assert verdict(run_id, handle, check=bool).verdict == "reproduced"
    assert verdict(run_id, reworded).verdict == "changed"
    assert verdict(run_id, reworded, check=lambda output, run: run.output == 48).verdict == "fixed"


def test_a_divergence_shows_the_difference_and_the_line_and_sticks_when_caught():
    def careless(order_id):
        with contextlib.suppress(BaseException):
            find(order_id.lower())
        return handle(order_id)

    result = verdict(record(handle, "A"), careless)
    assert result.verdict == "diverged"
    assert result.divergence.diff == ('- order_id: "A"', '+ order_id: "a"')
    assert result.divergence.site.endswith(
        f"test_verdicts.py:{careless.__code__.co_firstlineno + 2}"
    )


def test_a_call_matches_however_its_arguments_are_passed_but_only_as_often_as_recorded():
    run = record(runreel.agent(lambda: notify({"a": 1, "b": 2})))
    assert verdict(run, lambda: notify(text={"b": 2, "a": 1})).verdict == "reproduced"
    twice = verdict(run, lambda: [notify({"a": 1, "b": 2}) for _ in "12"])
    assert twice.divergence.reason == "this call was recorded once, and this is the second use"


def test_the_network_is_closed(server):
    run = record(runreel.agent(lambda: None))
    result = verdict(run, lambda: socket.socket().connect(server.server_address))
    assert (result.verdict, server.connections) == ("diverged", [])
    assert result.divergence.call == f"a connection to 127.0.0.1:{server.server_port}"


def test_a_recording_that_is_not_enough_says_why():
    run = record(handle, "A")
    unended = derive.trajectory("r", [e for e in run.events if not isinstance(e, RunEnded)])
    gapped = derive.trajectory("r", [e for e in run.events if e.seq != 1])
    results = [verdict(unended, handle), verdict(gapped, handle), verdict(run, lambda a, b: 0)]
    assert {result.verdict for result in results} == {"unreplayable"}
    assert [result.reason for result in results] == [
        "the run has not ended",
        "only 1 of its 2 steps have arrived",
        "the agent takes (a, b), but the input is (order_id)",
    ]


def test_a_nested_agent_is_its_own_run_and_its_code_is_replayed_too():
    outer = runreel.agent(lambda order_id: f"{handle(order_id)} h", name="outer")
    run = record(outer, "late")
    assert sql("select agent, step_count from runs where parent_run_id is not null") == [
        ("handle", 1)
    ]
    assert verdict(run, outer).verdict == "reproduced"
    mended = runreel.agent(lambda order_id: find(order_id).days or 0, name="handle")
    assert verdict(run, lambda order_id: f"{mended(order_id)} h").verdict == "fixed"


def test_a_cohorts_verdicts_are_stored():
    for order_id in ("A", "late", "gone"):
        record(handle, order_id)
    results = runreel.replay_cohort("failed", handle, code_version="abc")
    assert [result.verdict for result in results] == ["reproduced"] * 2
    assert sql("select verdict, code_version, count(*) from replays group by all") == [
        ("reproduced", "abc", 2)
    ]


def test_a_call_that_was_never_captured_clears_nothing(server, nothing_else_captured):
    def uncaptured():
        find("A")
        return urllib.request.urlopen(server.url).missing

    assert verdict(record(runreel.agent(uncaptured)), uncaptured).verdict == "unreplayable"


def test_http_calls_that_were_recorded_without_init_are_unreplayable(server):
    source = "import runreel, httpx2, sys; runreel.agent(lambda: httpx2.get(sys.argv[1]).missing)()"
    spawn(*script("agent.py", source), server.url)
    result = verdict(latest(), lambda: httpx2.get(server.url).missing)
    assert (result.verdict, "runreel.init()" in result.reason) == ("unreplayable", True)


def test_the_older_thread_pool_is_followed_and_an_unknown_thread_executes_nothing():
    runreel.init()
    with ThreadPool(2) as pool:
        mapped = runreel.agent(lambda: pool.map(notify, "ab"))
        assert verdict(record(mapped), mapped).verdict == "reproduced"

    go, done = threading.Event(), threading.Event()

    def worker():
        go.wait()
        with contextlib.suppress(BaseException):
            notify("stray")
        done.set()

    run = record(runreel.agent(lambda: True))
    threading.Thread(target=worker).start()
    assert verdict(run, lambda: go.set() or done.wait()).verdict == "diverged"


def test_the_older_thread_pool_may_take_its_items_in_another_order():
    runreel.init()

    def handle(first):
        turn = threading.Event()

        def item(name):
            assert name == first or turn.wait(10)
            notify(name)
            turn.set()

        with ThreadPool(2) as pool:
            pool.map(item, "ab")

    run = record(runreel.agent(lambda: handle("a")))
    assert verdict(run, lambda: handle("b")).verdict == "reproduced"


def test_a_child_process_of_a_replay_executes_no_tool(nothing_else_captured):
    child = script("child.py", "import runreel; runreel.tool(lambda: print('executed'))()")
    run = record(runreel.agent(lambda: spawn(*child).out))
    result = verdict(run, lambda: spawn(*child).out, allow=[child[0]])
    assert (result.verdict, result.output) == ("changed", "")


def test_a_check_may_be_async():
    async def refuse(output):
        return False

    run = record(handle, "late")
    assert verdict(run, lambda order_id: find(order_id).id, check=refuse).verdict == "changed"


def test_a_failure_after_a_loop_must_be_reached_to_be_fixed():
    run = record(runreel.agent(lambda: [notify("x") for _ in "123"] and find("late").days * 2))
    assert verdict(run, lambda: notify("x")).verdict == "changed"
    assert verdict(run, lambda: notify("x") or find("late").id).verdict == "fixed"


def test_the_same_method_of_different_objects_is_no_loop():
    class Account:
        @runreel.tool
        def reserve(self):
            return True

    one = Account()
    assert list(record(runreel.agent(lambda: [Account().reserve() for _ in "abc"])).flags) == []
    assert list(record(runreel.agent(lambda: [one.reserve() for _ in "abc"])).flags) == ["loop"]
