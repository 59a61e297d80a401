"""Real servers under load, each sent SIGTERM at a random moment."""

import http.client
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from tests.kit.commands import sql
from tests.kit.servers.redis_server import redis_server

GUNICORN = "-m gunicorn --workers=2 --bind=fd://{fd} --no-control-socket -c hooks.py"
CELERY = "-m celery -A tasks worker -c 2 --without-mingle --without-gossip --without-heartbeat"
WORKERS = {
    "sync": "service:wsgi",
    "threads": "--threads=4 service:wsgi",
    "gevent": "-k gevent service:wsgi",
    "uvicorn": "-k uvicorn.workers.UvicornWorker service:asgi",
}
# The command, and its exit status with no runreel.
SERVERS = {
    "no server": ("-m service", -signal.SIGTERM),
    "uvicorn": ("-m uvicorn --fd={fd} service:asgi", -signal.SIGTERM),
    **{f"gunicorn {name}": (f"{GUNICORN} {rest}", 0) for name, rest in WORKERS.items()},
    **{f"gunicorn {n} preloaded": (f"{GUNICORN} --preload {r}", 0) for n, r in WORKERS.items()},
    "celery prefork": (CELERY, 0),
    "celery recycling": (f"{CELERY} --max-tasks-per-child=3", 0),
    "celery threads": (f"{CELERY} --pool=threads", 0),
}
IN_CI = ("gunicorn gevent preloaded", "gunicorn uvicorn", "celery recycling")
# A worker that is still starting can miss gunicorn's signal, with or without runreel.
HOOKS = """
import os
def post_worker_init(worker):
    with open(os.environ["NOTES"] + ".ready", "a") as file:
        file.write("+")
"""


def ask(port, done):
    while not done.is_set():
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        with suppress(OSError, http.client.HTTPException), closing(connection):
            connection.request("GET", "/", headers={"Connection": "close"})
            connection.getresponse().read()
        done.wait(0.005)


def stop(name, server, delay, redis):
    """Returns the exit status, and the ids of the runs that returned."""
    notes, ready, log = (Path(f"{name}.{end}") for end in ("notes", "notes.ready", "log"))
    notes.touch()
    ready.write_text("" if "gunicorn" in server else "++")
    variables = {
        "STOP": name,
        "NOTES": str(notes),
        "BROKER": f"redis://127.0.0.1:{redis}",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("stops")), *sys.path]),
    }
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
        command, port = SERVERS[server][0], listener.getsockname()[1]
        started = subprocess.Popen(
            [sys.executable, *command.format(fd=listener.fileno()).split()],
            pass_fds=[listener.fileno()],
            env=os.environ | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    done = threading.Event()
    clients = [threading.Thread(target=ask, args=(port, done)) for _ in range(4 * ("{" in command))]
    try:
        for client in clients:
            client.start()
        deadline = time.monotonic() + 120
        while len(notes.read_text().split()) < 8 or ready.read_text() != "++":
            assert started.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        time.sleep(delay)
        started.terminate()
        status = started.wait(120)
    finally:
        done.set()
        with suppress(ProcessLookupError):
            os.killpg(started.pid, signal.SIGKILL)  # as the end of a container does
        started.wait()
        for client in clients:
            client.join()
    return status, notes.read_text().split()


def test_no_run_that_returned_is_lost_or_failed_by_a_graceful_stop(full):
    chance = random.Random(13)
    servers = [list(SERVERS)[n % len(SERVERS)] for n in range(200)] if full else IN_CI
    Path("hooks.py").write_text(HOOKS)
    with redis_server() as redis, ThreadPoolExecutor(5) as pool:
        stops = [
            pool.submit(stop, f"stop-{number}", server, chance.uniform(0, 0.4), redis)
            for number, server in enumerate(servers)
        ]
    stored = {
        run_id: rest
        for run_id, *rest in sql("select run_id, status, failed, step_count, flags from runs")
    }
    counts = {server: Counter() for server in servers}
    for server, each in zip(servers, stops, strict=True):
        status, returned = each.result()
        bad = sum(stored.pop(run_id, None) != ["ok", False, 2, []] for run_id in returned)
        wrong = status != SERVERS[server][1]
        counts[server].update(stops=1, returned=len(returned), bad=bad, wrong_status=wrong)
    others = Counter((status, *flags) for status, _, _, flags in stored.values())
    for server, counted in counts.items():
        print(f"{server:28}{dict(counted)}")
    print("all:", dict(sum(counts.values(), Counter())), "did not return:", dict(others))
    assert {server: c for server, c in counts.items() if c["bad"] or c["wrong_status"]} == {}
    assert set(others) <= {("error", "shutdown"), ("ok",)}
