"""Background steps that really ran, as their page is given them."""

import asyncio
import os
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import runreel
from runreel.stream import derive
from runreel.stream.trajectories.readings import read_steps
from runreel.viewer.drawing import Drawing
from tests.kit.runs import background, ended, record, started


def read(work, limit=1000):
    """Each step of a run that does this, as its texts by their roles."""
    runreel.init(service="books")
    run = record(runreel.agent(lambda: work() and None))
    assert run.error is None
    drawing = Drawing(run, read_steps(run))
    steps = [drawing.step(step.number, limit) for step in run.steps]
    return [{part["role"]: part["text"] for part in step["parts"]} for step in steps]


def test_queries_files_variables_and_commands_read_as_what_they_were(monkeypatch):
    monkeypatch.setenv("REGION", "north")

    async def in_a_loop():
        child = await asyncio.create_subprocess_exec("echo", "a b", stdout=subprocess.PIPE)
        await child.communicate()

    def work():
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute("create table t (id, name)")
            database.executemany("insert into t values (?, ?)", [(1, "Ada"), (2**60 + 1, None)])
            database.execute("select * from t where id > ?", (0,)).fetchall()
            database.execute("select id from t").fetchone()
            database.execute("select name from t")
        os.getenv("REGION"), os.getenv("NO_SUCH_REGION")
        Path("note.txt").write_text("two\nlines")
        Path("note.txt").read_text(), Path("gone").exists()
        Path("blob").write_bytes(b"\xff\0")
        subprocess.run(["wc", "-l", "note.txt"], capture_output=True)
        subprocess.run("cat >&2; exit 3", shell=True, input=b"oh", capture_output=True)
        os.system("exit 2")
        asyncio.run(in_a_loop())

    found = read(work)
    table = "id                   name\n-------------------  ----\n1                    Ada\n"
    table += "1152921504606846977  NULL"
    for expected in [
        {"SQL": "select * from t where id > ?", "parameters": "[0]", "rows": table},
        {"SQL": "select id from t", "rows": "id\n--\n1", "note": "The run read no further rows."},
        {"SQL": "select name from t", "note": "The run read none of its rows."},
        {"variable": "REGION", "set to": "north"},
        {"variable": "NO_SUCH_REGION", "note": "It was not set."},
        {"path": "note.txt", "written": "two\nlines"},
        {"path": "note.txt", "content": "two\nlines"},
        {"path": "gone", "result": "No such file or directory"},
        {"path": "blob", "written": "[2 bytes of binary data]"},
        {"command": "wc -l note.txt", "stdout": "1 note.txt\n", "result": "exit 0"},
        {"command": "cat >&2; exit 3", "stdin": "oh", "stderr": "oh", "result": "exit 3"},
        {"command": "exit 2", "result": "exit 2"},
        {"command": "echo 'a b'", "stdout": "a b\n", "result": "exit 0"},
    ]:
        assert expected in found
    assert "2 rows changed." in [step.get("note") for step in found]


@pytest.mark.long
def test_a_table_that_is_cut_counts_the_rows_that_it_leaves_out():
    query = "with n(i) as (select 1 union select i + 1 from n where i < 1200) select i from n"
    rows = read(lambda: sqlite3.connect(":memory:").execute(query).fetchall(), 300)[-1]["rows"]
    *lines, last = rows.splitlines()
    assert last == f"… [{1200 - int(lines[-1]):,} more rows]"


@pytest.mark.parametrize("kind", ["stores", "files", "variables", "processes", "unheard of"])
@pytest.mark.parametrize("body", [None, b"[1]", b"{", b'{"sql":1,"path":2,"name":[],"command":3}'])
def test_a_step_of_another_shape_is_still_shown(kind, body):
    given = {"request": body, "response": b'{"value": "kept", "rows": 1}', "format": "values"}
    step = replace(background(1), attributes={"background": kind}, **given)
    run = derive.trajectory("a", [started(), step, ended(1)])
    assert "kept" in str(Drawing(run, read_steps(run)).whole()["steps"][0]["parts"])


@pytest.mark.long
def test_the_other_drivers_rows_are_tables_too():
    import asyncpg
    import psycopg
    import psycopg2
    import pymysql
    import redis

    from tests.kit.servers.mysql import mysql_server
    from tests.kit.servers.postgres import Postgres
    from tests.kit.servers.redis_server import redis_server

    query = "select 1 as id, 'Ada' as name"

    async def with_asyncpg(uri):
        connection = await asyncpg.connect(uri)
        await connection.fetch(query)
        await connection.close()

    def work():
        uri = postgres.uri(database).replace("+psycopg2", "").replace("+psycopg", "")
        for connection in (
            psycopg.connect(uri),
            psycopg2.connect(uri),
            pymysql.connect(host="127.0.0.1", port=mysql_port, user="root"),
        ):
            with closing(connection), connection.cursor() as cursor:
                cursor.execute(query)
                cursor.fetchall()
        asyncio.run(with_asyncpg(uri))
        with redis.Redis("127.0.0.1", redis_port) as cache:
            cache.set("user:1", "Ada L")
            cache.get("user:1")

    with Postgres() as postgres, mysql_server() as mysql_port, redis_server() as redis_port:
        database = postgres.new_database()
        found = read(work)
    assert found.count({"SQL": query, "rows": "id  name\n--  ----\n1   Ada"}) == 4
    assert {"command": "SET user:1 'Ada L'", "result": "true"} in found
    assert {"command": "GET user:1", "result": "Ada L"} in found
