import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psycopg
import pytest

from tests.kit.commands import cli, runreel_process, sql
from tests.kit.model_server import completion
from tests.kit.servers.postgres import Postgres
from tests.kit.servers.redis_server import redis_server

SOURCE = Path(__file__).with_name("support_service.py").read_text()
TABLES = """
    create table shop as select 'Boots' as name;
    create table turns (chat text);
    create table orders as select n as id, nullif(n, 3) as days from generate_series(0, 4) n;
"""


def serve_chats(chats):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-m", "uvicorn", "--fd", str(listener.fileno()), "service:app"]
        service = subprocess.Popen([*command, "--log-level=critical"], pass_fds=[listener.fileno()])

    def chat(number):
        url = f"{address}/chats/c{number}"
        return [client.post(url, params={"order": order}).status_code for order in range(5)]

    try:
        limits = httpx.Limits(max_keepalive_connections=0)
        with httpx.Client(timeout=120, limits=limits) as client, ThreadPoolExecutor(20) as pool:
            return list(pool.map(chat, range(chats)))
    finally:
        service.terminate()
        service.wait()


@pytest.mark.servers
@pytest.mark.long
def test_a_thousand_turns_replay_with_no_server_and_a_bug_of_a_deleted_row_is_fixed(
    server, monkeypatch
):
    server.answer = lambda path, body: completion("Soon.")
    Path("service.py").write_text(SOURCE)
    Path("data").mkdir()
    Path("data/policy.csv").write_text("returns,30")
    with Postgres() as postgres, redis_server() as port:
        address = postgres.uri(postgres.new_database())
        monkeypatch.setenv("SHOP_DATABASE", address.replace("://", "+psycopg://"))
        monkeypatch.setenv("SHOP_REDIS", str(port))
        monkeypatch.setenv("SHOP_MODEL", server.url)
        with psycopg.connect(address, autocommit=True) as database:
            database.execute(TABLES)
            assert serve_chats(200) == [[200, 200, 200, 500, 200]] * 200
            database.execute("delete from orders where id = 3")
    server.stop()
    Path("data/policy.csv").unlink()
    assert sql("select count(*), count(*) filter (failed) from runs") == [(1000, 200)]
    assert sql("select distinct uncaptured from runs") == [([],)]

    verified = runreel_process("verify", "--agent", "service:turn", "--limit", "1000")
    assert "1,000 of 1,000 runs reproduce" in verified.out, verified.out + verified.err
    Path("service.py").write_text(SOURCE.replace("days * 24", "days and days * 24"))
    fixed = cli("replay", "--where", "failed", "--agent", "service:turn", "--json")
    assert [row["verdict"] for row in fixed.rows] == ["fixed"] * 200, fixed.rows[0]
