"""Random calls on each driver give equal values, types and errors plain, recorded and replayed."""

import datetime
import decimal
import random
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import aiosqlite
import asyncpg
import grpc
import psycopg
import psycopg2.extras
import pymysql
import pytest
import redis
import redis.asyncio
import sqlalchemy
from google.protobuf.struct_pb2 import Struct
from sqlalchemy.ext.asyncio import create_async_engine

from tests.kit.servers.mysql import mysql_server
from tests.producers.capture.stores.three_ways import outcome, shown, three_ways, waited

TEXTS = ["plain", "", "naïve 日本", "it's \\ \n $x", None]
BYTES = [b"text", b"\xff\x00", b""]
RICH = """
    select 1.50::numeric as n, '2024-02-03 04:05:06+02'::timestamptz as at, '1 day'::interval as i,
    '{"$": [1, null]}'::jsonb as j, array[1, 2] as a, int4range(1, 5) as r, '10.0.0.1'::inet as ip,
    'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid as u, 'NaN'::float as f, '\\xff'::bytea as b
"""


@pytest.fixture
def seeds(full):
    return range(25 if full else 2)


async def use_a_cursor(connection, cursor, seed, mark, more=()):
    """The calls that every driver of the DB-API takes."""
    chance, outcomes = random.Random(seed), []
    insert = f"insert into item values ({mark}, {mark})"

    def row():
        return chance.randrange(25), chance.choice(TEXTS)

    async def ran(*arguments, many=False):
        await waited((cursor.executemany if many else cursor.execute)(*arguments))

    async def iterated():
        if hasattr(cursor, "__aiter__"):
            return [each async for each in cursor]
        return list(cursor)

    async def selected():
        await ran(f"select * from item where id >= {mark} order by id", (chance.randrange(9),))
        return [await outcome(chance.choice(reads)) for _ in range(chance.randrange(4))]

    async def failed():
        found = await outcome(lambda: ran("select nothing from nowhere"))
        await waited(connection.rollback())
        return found

    async def inserted(*arguments, many=False):
        found = await outcome(lambda: ran(insert, *arguments, many=many))
        await waited(connection.commit())
        return found

    reads = [cursor.fetchone, cursor.fetchall, lambda: cursor.fetchmany(2), iterated]
    calls = [
        *[selected] * 4,
        *[lambda: inserted(row())] * 3,
        lambda: inserted(iter([row() for _ in range(3)]), many=True),
        lambda: ran("select id, id, name from item order by 1"),
        lambda: ran(f"update item set name = {mark} where id < 9", ("changed",)),
        lambda: (cursor.description, cursor.rowcount, getattr(cursor, "rownumber", None)),
        *[failed, connection.commit, connection.rollback, *reads, *more],
    ]
    await ran("drop table if exists item")
    await ran("create table item (id int primary key, name text)")
    await waited(connection.commit())
    outcomes += [await outcome(chance.choice(calls)) for _ in range(60)]
    outcomes += [await outcome(each) for each in more]
    await waited(cursor.close())
    await waited(connection.close())
    return outcomes


@pytest.mark.parametrize("factory", [None, sqlite3.Row, lambda cursor, row: {"all": row}])
def test_sqlite3(factory, seeds):
    async def program(seed):
        connection = sqlite3.connect("shop.db")
        connection.row_factory = factory

        def in_a_block():
            with connection:
                connection.execute("insert into item values (100, ?)", (BYTES[1],))
                connection.execute("insert into item values (:id, 'x')", {"id": 100 + seed % 2})

        more = [
            in_a_block,
            lambda: connection.execute("select * from item order by id").fetchone(),
            lambda: (connection.in_transaction, isinstance(connection, sqlite3.Connection)),
            lambda: connection.execute("insert into item values (200, 'x')").lastrowid,
            lambda: connection.executescript("delete from item where id > 150; select 1").rowcount,
            lambda: connection.execute("select ?", ()),
        ]
        return await use_a_cursor(connection, connection.cursor(), seed, "?", more)

    three_ways(program, seeds)


def test_aiosqlite(seeds):
    async def program(seed):
        connection = await aiosqlite.connect("shop.db")
        connection.row_factory = aiosqlite.Row
        return await use_a_cursor(connection, await connection.cursor(), seed, "?")

    three_ways(program, seeds)


@pytest.mark.servers
@pytest.mark.parametrize(
    ("kind", "factory"),
    [
        (psycopg.Connection, psycopg.rows.tuple_row),
        (psycopg.Connection, psycopg.rows.namedtuple_row),
        (psycopg.AsyncConnection, psycopg.rows.dict_row),
    ],
)
def test_psycopg(kind, factory, postgres, seeds):
    address = postgres.uri(postgres.new_database())

    async def program(seed):
        connection = await waited(kind.connect(address, row_factory=factory))

        async def one(*arguments):
            return await waited((await waited(connection.execute(*arguments))).fetchone())

        def in_blocks():
            with connection.transaction() as outer:
                with connection.transaction():
                    connection.execute("delete from item")
                    raise psycopg.Rollback
                with connection.cursor("named") as named:
                    found = named.execute("select * from item order by id").fetchmany(3)
            with connection.pipeline():
                found += connection.execute("select 7 as seven").fetchall()
            return found, outer.status

        name = psycopg.sql.SQL("select 1 as {}").format(psycopg.sql.Identifier("a"))
        more = [
            lambda: one(RICH),
            lambda: one("select %s as j", [psycopg.types.json.Jsonb({"a": [1]})]),
            lambda: one("select %s as u, %s as d", [uuid.UUID(int=1), decimal.Decimal("1.0")]),
            lambda: one(name),
            lambda: name.as_string(connection),
            lambda: (connection.info.transaction_status, connection.info.server_version),
            lambda: connection.set_autocommit(False),
            *[in_blocks] * (kind is psycopg.Connection),
        ]
        return await use_a_cursor(connection, connection.cursor(), seed, "%s", more)

    three_ways(program, seeds)


@pytest.mark.servers
@pytest.mark.parametrize("factory", [None, "DictCursor", "RealDictCursor", "NamedTupleCursor"])
def test_psycopg2(factory, postgres, seeds):
    address = postgres.uri(postgres.new_database())

    async def program(seed):
        kind = factory and getattr(psycopg2.extras, factory)
        connection = psycopg2.connect(address, cursor_factory=kind)

        def one(*arguments, name=None):
            with connection, connection.cursor(name) as cursor:
                cursor.execute(*arguments)
                return cursor.fetchone(), cursor.closed

        def many():
            values = [(300, "a\\"), (301, None)]
            insert = "insert into item values %s on conflict do nothing returning id"
            return psycopg2.extras.execute_values(connection.cursor(), insert, values, fetch=True)

        more = [
            lambda: one(RICH),
            lambda: one("select %s as j", [psycopg2.extras.Json({"a": [1]})]),
            lambda: one("select %s as b", [psycopg2.Binary(BYTES[1])]),
            lambda: one("select 7 as seven", name="named"),
            lambda: (connection.status, connection.closed, connection.get_transaction_status()),
            lambda: isinstance(connection, psycopg2.extensions.connection),
            many,
        ]
        return await use_a_cursor(connection, connection.cursor(), seed, "%s", more)

    three_ways(program, seeds)


@pytest.mark.servers
@pytest.mark.long
def test_pymysql(seeds):
    async def program(seed):
        kind = [pymysql.cursors.Cursor, pymysql.cursors.DictCursor][seed % 2]
        connection = pymysql.connect(host="127.0.0.1", port=port, user="root", cursorclass=kind)
        cursor = connection.cursor()
        connection.select_db("shop")

        def rich():
            cursor.execute("select 1.50, date '2024-02-03', time '04:05', x'ff', %s", (BYTES[0],))
            return cursor.fetchall()

        more = [rich, connection.ping, connection.get_autocommit, connection.get_server_info]
        return await use_a_cursor(connection, cursor, seed, "%s", more)

    with mysql_server() as port:
        with pymysql.connect(host="127.0.0.1", port=port, user="root") as first:
            first.query("create database shop")
        three_ways(program, seeds)
        three_ways(with_sqlalchemy(f"mysql+pymysql://root@127.0.0.1:{port}/shop"), range(3))


@pytest.mark.servers
def test_asyncpg(postgres, seeds):
    address = postgres.uri(postgres.new_database())

    async def program(seed):
        chance = random.Random(seed)
        pool = await asyncpg.create_pool(address, min_size=1, max_size=2)
        select = "select * from item where id >= $1 order by id"
        insert = "insert into item values ($1, $2)"

        def row():
            return chance.randrange(25), chance.choice(TEXTS)

        async def in_blocks():
            async with pool.acquire() as connection, connection.transaction():
                async with connection.transaction():
                    await connection.execute(insert, *row())
                found = [each async for each in connection.cursor(select, 3)]
                cursor = await connection.cursor(select, 0)
                found += [await cursor.fetch(2), await cursor.fetchrow()]
                statement = await connection.prepare(select)
                found += [await statement.fetch(5), statement.get_statusmsg()]
                return found, statement.get_attributes(), connection.is_in_transaction()

        calls = [
            lambda: pool.execute(insert, *row()),
            lambda: pool.executemany(insert, iter([row(), row()])),
            lambda: pool.fetch(select, chance.randrange(9)),
            lambda: pool.fetchrow("select id, id, name from item order by 1"),
            lambda: pool.fetchval("select $1::date", datetime.date(2024, 2, 3)),
            lambda: pool.fetchrow(RICH),
            lambda: pool.fetch("select nothing from nowhere"),
            in_blocks,
        ]
        await pool.execute("drop table if exists item")
        await pool.execute("create table item (id int primary key, name text)")
        outcomes = [await outcome(each) for each in [*calls, *chance.choices(calls, k=25)]]
        await pool.close()
        return outcomes

    three_ways(program, seeds)


def with_sqlalchemy(address):
    item = sqlalchemy.Table(
        "item",
        sqlalchemy.MetaData(),
        sqlalchemy.Column("id", sqlalchemy.Integer, primary_key=True, autoincrement=False),
        sqlalchemy.Column("name", sqlalchemy.Text),
        sqlalchemy.Column("data", sqlalchemy.JSON),
    )

    def work(connection, chance):
        def row():
            return {"id": chance.randrange(9), "name": chance.choice(TEXTS), "data": {"a": [1]}}

        try:
            with connection.begin_nested():
                connection.execute(item.insert(), [row(), row()])
        except sqlalchemy.exc.IntegrityError as error:
            return type(error.orig).__name__
        finally:
            connection.commit()
        return [tuple(each) for each in connection.execute(item.select().order_by("id"))]

    async def program(seed):
        chance, is_async = random.Random(seed), "asyncpg" in address or "aio" in address
        make = create_async_engine if is_async else sqlalchemy.create_engine
        engine = make(address, pool_pre_ping=True)

        async def connected(function):
            if not is_async:
                with engine.begin() if function in tables else engine.connect() as connection:
                    return function(connection)
            async with engine.begin() if function in tables else engine.connect() as connection:
                return await connection.run_sync(function)

        tables = [item.metadata.drop_all, item.metadata.create_all]
        calls = [*tables, *[partial(work, chance=chance)] * 4]
        outcomes = [shown(await connected(each)) for each in calls]
        await waited(engine.dispose())
        return outcomes

    return program


@pytest.mark.servers
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg", "pysqlite", "aiosqlite"])
def test_sqlalchemy(driver, postgres, full):
    address = postgres.uri(postgres.new_database()).replace("://", f"+{driver}://")
    address = f"sqlite+{driver}:///shop.db" if "sqlite" in driver else address
    three_ways(with_sqlalchemy(address), range(10 if full else 1))


@pytest.mark.servers
@pytest.mark.parametrize(("module", "as_text"), [(redis, False), (redis.asyncio, True)])
def test_redis(module, as_text, redis_port, seeds):
    async def program(seed):
        chance = random.Random(seed)
        client = module.Redis(port=redis_port, db=1 + as_text, decode_responses=as_text)

        def key():
            return chance.choice("abc")

        def value():
            return chance.choice([*TEXTS[:-1], 5, 1.5, *BYTES * (not as_text)])

        async def watching():
            pipeline = client.pipeline()
            await waited(pipeline.watch("n"))
            before = await waited(pipeline.get("n"))
            if chance.random() < 0.5:
                await waited(client.incr("n"))
            pipeline.multi()
            return before, await waited(pipeline.set("n", 3).execute())

        calls = [
            lambda: client.set(key(), value()),
            lambda: client.get(key()),
            lambda: client.incr(key()),
            lambda: client.hset("h", key(), value()),
            lambda: client.hgetall("h"),
            lambda: client.sadd("s", value()),
            lambda: client.smembers("s"),
            lambda: client.zadd("z", {key(): chance.random()}),
            lambda: client.zrange("z", 0, -1, withscores=True),
            lambda: client.lpush("h", 1),
            lambda: client.set("a", None),
            lambda: client.pipeline().incr(key()).get("a").execute(raise_on_error=False),
            lambda: client.pipeline(transaction=False).lpush("h", 1).execute(),
            lambda: client.register_script("return redis.call('incr', KEYS[1])")(["n"]),
            watching,
        ]
        await waited(client.flushdb())
        outcomes = [await outcome(each) for each in [*calls, *chance.choices(calls, k=30)]]
        await waited(client.aclose() if as_text else client.close())
        return outcomes

    three_ways(program, seeds)


@pytest.fixture
def grpc_address():
    def one(request, context):
        context.set_trailing_metadata([("left", "3")])
        if request["count"] == 3:
            context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")
        return Struct(fields={"twice": {"number_value": request["count"] * 2}})

    def many(request, context):
        yield from [request] * int(request["count"])
        yield one(request, context)

    forms = Struct.FromString, Struct.SerializeToString
    handlers = {
        "One": grpc.unary_unary_rpc_method_handler(one, *forms),
        "Many": grpc.unary_stream_rpc_method_handler(many, *forms),
    }
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("Shop", handlers)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(0).wait()


@pytest.mark.parametrize("module", [grpc, grpc.aio])
def test_grpc(module, grpc_address, seeds):
    async def program(seed):
        chance, forms = random.Random(seed), (Struct.SerializeToString, Struct.FromString)
        channel = module.insecure_channel(grpc_address, [("grpc.enable_http_proxy", 0)])
        one = channel.unary_unary("/Shop/One", *forms)
        many = channel.unary_stream("/Shop/Many", *forms)

        async def called(is_stream):
            request, found = Struct(fields={"count": {"number_value": chance.randrange(5)}}), []
            try:
                if is_stream:
                    call = many(request)
                    if module is grpc:
                        found.extend(call)
                    else:
                        async for each in call:
                            found.append(each)
                elif module is grpc:
                    found.append(one(request, metadata=[("authorization", "secret")]))
                    call = one.with_call(request)[1]
                else:
                    found.append(await (call := one(request)))
            except grpc.RpcError as error:
                call, found = error, [*found, type(error).__name__]
            status = [await waited(each()) for each in (call.code, call.details)]
            return found, status, list(await waited(call.trailing_metadata()))

        outcomes = [await outcome(partial(called, chance.random() < 0.5)) for _ in range(14)]
        await waited(channel.close())
        return outcomes

    three_ways(program, seeds)
