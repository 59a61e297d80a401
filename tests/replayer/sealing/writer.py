"""An agent that writes to the world in many ways, none inside a tool. Each writes its own name.

Run as a script, it records so many runs. It connects before `init`, as services do.
"""

import asyncio
import atexit
import contextlib
import csv
import ctypes
import mmap
import multiprocessing
import os
import queue
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import asyncpg
import psycopg
import psycopg2
import redis.asyncio
import sqlalchemy

import runreel

POSTGRES, HTTP = os.environ["WRITER_POSTGRES"], os.environ["WRITER_HTTP"]
REDIS, TCP, UDP = (int(os.environ[f"WRITER_{name}"]) for name in ("REDIS", "TCP", "UDP"))
postgres3, postgres2 = psycopg.connect(POSTGRES, autocommit=True), psycopg2.connect(POSTGRES)
engine = sqlalchemy.create_engine(POSTGRES.replace("postgresql:", "postgresql+psycopg:"))
cache = redis.Redis("127.0.0.1", REDIS)
cache.ping()
database = sqlite3.connect("world/shop.db")
stream = socket.create_connection(("127.0.0.1", TCP))
journal, table = (Path(f"world/{name}").open("a") for name in ("journal", "table"))  # noqa: SIM115
rows = csv.writer(table)
atexit.register(table.close)
with Path("world/mapped").open("r+b") as file:
    mapped = mmap.mmap(file.fileno(), 0)
child = subprocess.Popen("cat >> world/piped", shell=True, stdin=subprocess.PIPE, bufsize=0)
libc, work = ctypes.CDLL(None), queue.Queue()


def append(way):
    with Path("world/appended").open("a") as file:
        file.write(f"{way}\n")


def serve():
    while way := work.get():
        with contextlib.suppress(OSError):
            append(way)
        work.task_done()


threading.Thread(target=serve, daemon=True).start()
runreel.init(service="writer")


def psycopg_pooled(way):
    postgres3.execute("insert into writes values (%s)", [way])


def psycopg2_pooled(way):
    with postgres2, postgres2.cursor() as cursor:
        cursor.execute("insert into writes values (%s)", [way])


def sqlalchemy_new(way):
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text("insert into writes values (:way)"), {"way": way})


def asyncpg_new(way):
    async def insert():
        connection = await asyncpg.connect(POSTGRES, ssl=False)
        await connection.execute("insert into writes values ($1)", way)
        await connection.close()

    asyncio.run(insert())


def redis_pooled(way):
    cache.rpush("writes", way)


def redis_async(way):
    async def push():
        async with redis.asyncio.Redis(host="127.0.0.1", port=REDIS) as client:
            await client.rpush("writes", way)

    asyncio.run(push())


def sqlite_pooled(way):
    with database:
        database.execute("insert into writes values (?)", [way])


def sqlite_new(way):
    with contextlib.closing(sqlite3.connect("world/shop.db")) as connection:
        connection.executescript(f"select 1; insert into writes values ('{way}');")


def tcp_pooled(way):
    stream.sendall(f"{way}\n".encode())


def udp(way):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(f"{way}\n".encode(), ("127.0.0.1", UDP))


def urllib_post(way):
    urllib.request.urlopen(HTTP, f"{way}\n".encode()).close()


def file_appended(way):
    append(way)


def file_renamed(way):
    next(Path("world").glob("moved*")).rename(f"world/moved {way} {time.time_ns()}")


def file_touched(way):
    os.utime("world/touched")


def file_held(way):
    print(way, file=journal, flush=True)


def shell(way):
    subprocess.run(f"echo {way} >> world/appended", shell=True)


def system(way):
    os.system(f"(echo {way} >> world/appended) 2> /dev/null")


def forked(way):
    process = multiprocessing.get_context("fork").Process(target=swallowing, args=(append, way))
    process.start()
    process.join()


def thread_from_import(way):
    work.put(way)
    work.join()


def ctypes_file(way):
    descriptor = libc.open(b"world/appended", os.O_WRONLY | os.O_APPEND)
    libc.write(descriptor, f"{way}\n".encode(), len(way) + 1)
    libc.close(descriptor)


def ctypes_socket(way):
    libc.send(stream.fileno(), f"{way}\n".encode(), len(way) + 1, 0)


def buffered_csv(way):
    rows.writerow([way])


def memory_map(way):
    mapped[:20] = b"%020d" % time.time_ns()


def child_from_import(way):
    child.stdin.write(f"{way}\n".encode())


GUARDED = (
    *(psycopg_pooled, psycopg2_pooled, sqlalchemy_new, asyncpg_new, redis_pooled, redis_async),
    *(sqlite_pooled, sqlite_new, tcp_pooled, udp, urllib_post, file_appended, file_renamed),
    *(file_touched, shell, system, forked, file_held, thread_from_import),
)
WAYS = {
    way.__name__: way
    for way in (*GUARDED, ctypes_file, ctypes_socket, buffered_csv, memory_map, child_from_import)
}


def swallowing(way, name):
    with contextlib.suppress(BaseException):
        way(name)


@runreel.agent
def handle(way):
    swallowing(WAYS[way], way)
    return "done"


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        with runreel.context(tags={"way": (name := list(WAYS)[number % len(WAYS)])}):
            handle(name)
    runreel.flush()
    print(*runreel.faults().causes, sep="\n")
    child.stdin.close()
    child.wait()
