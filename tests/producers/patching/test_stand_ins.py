"""What takes the place of a built-in is safe in C's hands, and what it misses is said."""

import ctypes
import datetime as dt
import os
import sqlite3
import time
from unittest import mock

import runreel
from runreel.producers.patching.stand_ins import StandIn, original_of
from tests.kit.commands import script, spawn
from tests.kit.runs import record


def fields(thing, count):
    """As C code reads them that takes the object for a struct without asking its type."""
    return list((ctypes.c_void_p * count).from_address(id(thing) + object.__basicsize__))


def test_c_code_finds_the_originals_struct_in_each_stand_in():
    runreel.init()
    connection = sqlite3.connect(":memory:")
    functions = time.time, open, os.mkdir, dt.datetime.now, dt.datetime.today, connection.execute
    for each in (*functions, connection.set_authorizer):
        assert type(each) is StandIn
        assert fields(each, 3) == fields(original_of(each), 3)
    for each in (vars(dt.datetime)["now"], sqlite3.Cursor.execute):
        assert fields(each, 2) == fields(original_of(each), 2)
    connection.close()


def test_a_special_method_of_a_c_class_is_replaced_and_the_class_stays_closed():
    source = """
        from datetime import timedelta
        from runreel.producers.patching.stand_ins import set_method

        set_method(timedelta, "__neg__", lambda self: "replaced")
        print(-timedelta(1), timedelta(1) * 2)
        timedelta.other = 1
    """
    done = spawn(*script("special.py", source))
    assert done.out == "replaced 2 days, 0:00:00\n"
    assert "immutable type" in done.err


def test_a_run_recorded_while_travelling_replays_at_home():
    source = """
        import datetime, time, runreel
        runreel.init()
        import time_machine

        @runreel.agent
        def handle():
            return datetime.datetime.now().year, time.gmtime().tm_year, runreel.current_run().id

        with time_machine.travel("1985-10-26"):
            *years, run_id = handle()
        runreel.flush()
        print(years, runreel.replay(run_id, handle).verdict)
    """
    done = spawn(*script("shop.py", source))
    assert (done.status, done.out) == (0, "[1985, 1985] reproduced\n"), done.err


def test_the_other_ways_to_read_the_clock_replay():
    runreel.init()

    @runreel.agent
    def handle():
        with_id = time.clock_gettime(time.CLOCK_REALTIME), time.clock_gettime_ns(0)
        return *with_id, time.ctime(), time.ctime(0)

    run = record(handle)
    assert runreel.replay(run, handle).output == run.output != handle()


def test_a_clock_that_other_code_has_replaced_is_a_fault():
    runreel.init()
    handle = runreel.agent(lambda: time.time())
    handle()
    assert not [cause for cause in runreel.faults().causes if "time.time" in cause]
    with mock.patch("time.time", lambda: 5.0):
        assert handle() == 5.0
    assert [cause for cause in runreel.faults().causes if "has replaced time.time" in cause]


def test_init_under_a_mock_records_the_clock_once_the_mock_is_gone():
    source = """
        import time, runreel
        from unittest import mock

        with mock.patch("time.time", lambda: 5.0):
            runreel.init()
        handle = runreel.agent(lambda: (time.time(), runreel.current_run().id))
        run_id = handle()[1]
        runreel.flush()
        print(runreel.replay(run_id, handle).verdict, runreel.faults().causes)
    """
    done = spawn(*script("shop.py", source))
    assert done.out == "reproduced {}\n", done.err


def test_a_clock_that_was_taken_before_init_is_a_fault():
    source = """
        import dataclasses, datetime, functools, time, runreel

        @dataclasses.dataclass
        class Ticket:
            at: object = dataclasses.field(default_factory=datetime.datetime.now)

        def stamp(clock=time.time): ...

        now = functools.partial(datetime.datetime.now, datetime.UTC)
        runreel.init()

        def later(clock=time.time): ...

        with runreel.run("shop"):
            print(*(cause.split()[5] for cause in runreel.faults().causes))
    """
    done = spawn(*script("shop.py", source))
    assert done.out == "__main__.Ticket.at __main__.stamp __main__.now\n", done.err


def test_without_ctypes_the_clock_is_left_alone_and_a_fault_says_so():
    source = """
        import sys, time, runreel

        sys.modules["ctypes"], before = None, time.time
        runreel.init()
        with runreel.run("shop"):
            print(time.time is before, *runreel.faults().causes)
    """
    done = spawn(*script("shop.py", source))
    assert done.out.startswith("True ") and "the clock are not recorded" in done.out, done.err
