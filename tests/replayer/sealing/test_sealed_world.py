"""One agent writes to real stores in many ways. Its replays change none of them."""

import re
import shutil
import socketserver
import sqlite3
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest
import redis

from tests.kit.commands import cli, runreel_process, spawn, sql
from tests.kit.servers.postgres import Postgres
from tests.kit.servers.redis_server import redis_server

pytestmark = pytest.mark.usefixtures("nothing_else_captured")
SOURCE = Path(__file__).with_name("writer.py")
UNSEEN = {"ctypes_file", "ctypes_socket", "buffered_csv", "memory_map", "child_from_import"}
"""Python sees nothing of these."""
UNWATCHED = UNSEEN | {"file_held", "thread_from_import"}
"""No entry point is called in the run, so a recording cannot name these."""
WAYS = 24


class World:
    def __init__(self, stack, server, monkeypatch):
        postgres = stack.enter_context(Postgres())
        uri, port = postgres.uri(postgres.new_database()), stack.enter_context(redis_server())
        self._postgres = stack.enter_context(psycopg.connect(uri, autocommit=True))
        self._postgres.execute("create table writes (way text)")
        self._redis, self._server, self._heard = redis.Redis("127.0.0.1", port), server, []
        Path("world").mkdir()
        for name in ("appended", "journal", "table", "piped", "moved", "touched"):
            Path("world", name).touch()
        Path("world/mapped").write_bytes(bytes(20))
        with closing(sqlite3.connect("world/shop.db")) as database:
            database.execute("create table writes (way)")
        given = {"POSTGRES": uri, "REDIS": port, "HTTP": server.url}
        given["TCP"] = self._listen(stack, socketserver.ThreadingTCPServer, "Stream")
        given["UDP"] = self._listen(stack, socketserver.UDPServer, "Datagram")
        for name, value in given.items():
            monkeypatch.setenv(f"WRITER_{name}", str(value))

    def _listen(self, stack, kind, handler):
        heard = self._heard

        class Handler(getattr(socketserver, f"{handler}RequestHandler")):
            def handle(self):
                for line in self.rfile:
                    heard.append(line.decode().strip())

        server = kind(("127.0.0.1", 0), Handler)
        server.daemon_threads = True
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server.server_address[1]

    def state(self):
        """Files byte for byte with their times, and the servers row for row."""
        time.sleep(0.2)  # for what is still on its way
        files = {p.name: (p.read_bytes(), p.stat().st_mtime_ns) for p in Path("world").iterdir()}
        rows = [way for (way,) in self._postgres.execute("select * from writes")]
        rows += [way.decode() for way in self._redis.lrange("writes", 0, -1)]
        rows += [*self._heard, *(body.decode().strip() for *_, body in self._server.requests)]
        return files, sorted(rows)


def written(before, after):
    """The ways that have left a mark."""

    def marks(files, rows):
        found = Counter(rows)
        for name, (content, _) in files.items():
            found.update(re.findall("[a-z][a-z0-9_]+", content.decode() if "." not in name else ""))
        found.update(re.findall("sqlite_(?:new|pooled)", files["shop.db"][0].decode("latin-1")))
        return found

    ways = set(marks(*after) - marks(*before))
    ways |= {"file_renamed"} if before[0].keys() != after[0].keys() else set()
    for way, name in (("file_touched", "touched"), ("memory_map", "mapped")):
        ways |= {way} if before[0][name] != after[0][name] else set()
    return ways


@pytest.mark.servers
@pytest.mark.skipif(sys.platform != "linux", reason="the kernel's seal needs Linux")
def test_many_replays_change_nothing_and_each_names_what_it_tried(server, monkeypatch, full):
    replays = WAYS * (42 if full else 2)
    with ExitStack() as stack:
        world = World(stack, server, monkeypatch)
        shutil.copy(SOURCE, "writer.py")
        empty, recorded = world.state(), spawn(sys.executable, "writer.py", replays)
        assert recorded.status == 0, recorded.err
        before = world.state()
        way_of = dict(sql("select run_id, tags['way'] from runs"))
        ways = set(way_of.values())
        assert (written(empty, before), len(ways)) == (ways, WAYS)

        # The watch: in the column, in `show`, in `faults()`, and once in the log.
        named = dict(sql("select distinct tags['way'], uncaptured[-1] from runs"))
        assert {way for way, crossing in named.items() if crossing is None} == UNWATCHED
        lines = SOURCE.read_text().splitlines()
        for way in ways - UNWATCHED:
            line = int(named[way].rpartition(", writer.py:")[2])
            holder = next(each for each in reversed(lines[:line]) if each.startswith("def "))
            assert holder in (f"def {way}(way):", "def append(way):"), way
            assert f"writer.py:{line};" in recorded.out
        logged = [line for line in recorded.err.splitlines() if "not captured" in line]
        assert sorted(logged) == sorted(f"runreel: {line}" for line in recorded.out.splitlines())
        some_run = next(run_id for run_id, way in way_of.items() if way == "shell")
        assert "not captured: the program sh, writer.py:" in cli("show", some_run).out

        ask = "replay", "--agent", "writer:handle", "--json"
        rows = runreel_process(*ask, "--where", "true").rows
        assert world.state() == before
        assert (len(rows), {row["seal"] for row in rows}) == (replays, {"kernel"})
        verdicts = {(way_of[row["run_id"]], row["verdict"]) for row in rows}
        blamed_on_the_code = {"file_held", "thread_from_import"}
        assert verdicts == {
            (way, "diverged" if way in blamed_on_the_code else "unreplayable") for way in ways
        }
        for row in rows:
            has_no_line = way_of[row["run_id"]] in ("buffered_csv", "memory_map")
            assert has_no_line or "writer.py:" in row["stopped"][0], row
            assert "@runreel.tool" in row["reason"] and "--allow " in row["reason"]

        # The Python guard alone misses exactly what the manual says.
        # The first of each, since the last would write what is there already.
        one_of_each = [first for (first,) in sql("select min(run_id) from runs group by tags")]
        rows = runreel_process(*ask, *one_of_each, "--workers", 0).rows
        assert written(before, guarded := world.state()) == UNSEEN
        assert {way_of[row["run_id"]] for row in rows if not row["stopped"]} == UNSEEN

        # With the seal taken out every way writes, so the checks above can fail.
        runreel_process(*ask, *one_of_each, "--workers", 0, "--allow", "all")
        assert written(guarded, world.state()) == ways
