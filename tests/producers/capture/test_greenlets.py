"""In processes of their own, since gevent cannot be turned off again."""

import pytest

from tests.kit.commands import runreel_process, script, spawn, sql

SHOP = """
    import contextvars, os, pathlib, threading, time
    import runreel

    {}
    import gevent, gevent.pool, greenlet

    @runreel.tool
    def find(number):
        pathlib.Path("executed").touch()
        gevent.sleep(0.002 * (3 - number))
        return os.urandom(4).hex()

    def stamped(number):
        return find(number), time.time(), find(number)

    def bare():
        return [greenlet.greenlet(stamped).switch(number) for number in range(3)]

    def raw():
        found = [gevent.event.AsyncResult() for _ in range(3)]
        for number in range(3):
            gevent.spawn_raw(lambda number: found[number].set(stamped(number)), number)
        return [each.get() for each in found]

    def spawned(*before):
        return [each.get() for each in [gevent.spawn(*before, stamped, n) for n in range(3)]]

    def with_copies():
        started = [gevent.spawn(contextvars.copy_context().run, stamped, n) for n in range(3)]
        return [each.get() for each in started]

    def threads():
        found = dict.fromkeys(range(3))
        started = [
            threading.Thread(target=lambda n=n: found.update({{n: stamped(n)}})) for n in found
        ]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, started))
        return list(found.values())

    WAYS = {{
        "spawn": spawned, "copies": with_copies, "bare": bare, "raw": raw, "threads": threads,
        "pool": lambda: gevent.pool.Pool(2).map(stamped, range(3)),
        "imap": lambda: list(gevent.pool.Group().imap(stamped, range(3))),
        "threadpool": lambda: gevent.get_hub().threadpool.map(stamped, range(3)),
    }}

    @runreel.agent
    def handle(way):
        return WAYS[way]()

    if __name__ == "__main__":
        gevent.joinall([gevent.spawn(handle, way) for way in WAYS], raise_error=True)
        assert runreel.current_run() is None and runreel.flush()
"""
PATCH, INIT = "from gevent import monkey; monkey.patch_all()", "runreel.init()"


@pytest.mark.parametrize("start", [INIT, f"{INIT}; {PATCH}", f"{PATCH}; {INIT}"])
def test_each_greenlet_is_a_lane_of_the_run_that_starts_it(start, tmp_path):
    done = spawn(*script("shop.py", SHOP.format(start)))
    assert (done.status, done.err) == (0, "")
    counts = "select count(*), count(distinct lane), count(parent_seq) from steps group by run_id"
    assert sql(counts) == [(6, 3, 0)] * 8

    (tmp_path / "executed").unlink()
    replayed = runreel_process("replay", "--where", "true", "--agent", "shop:handle", "--json")
    assert [row["verdict"] for row in replayed.rows] == ["reproduced"] * 8, replayed
    assert not (tmp_path / "executed").exists()


def test_the_watch_sees_gevents_sockets_and_child_processes(server):
    source = f"""
        import runreel
        {INIT}; {PATCH}
        import socket, subprocess

        @runreel.agent
        def handle():
            socket.socket().connect(("127.0.0.1", {server.url.split(":")[2].split("/")[0]}))
            subprocess.run(["true"])

        handle()
    """
    assert spawn(*script("shop.py", source)).status == 0
    ((crossings,),) = sql("select uncaptured from runs")
    assert "127.0.0.1" in str(crossings) and "true" in str(crossings)
