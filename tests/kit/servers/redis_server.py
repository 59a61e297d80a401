"""A real Redis server on loopback, from conda-forge."""

import subprocess
import tempfile
from contextlib import contextmanager

from runreel import settings
from runreel.infra import conda
from runreel.locks import locked
from tests.kit.commands import eventually
from tests.kit.servers.secured import free_ports, listening

VERSION = "8.8.0"


@contextmanager
def redis_server():
    """Yields its port."""
    cache, port = settings.load().cache, free_ports("redis")["redis"]
    program = cache / f"redis-{VERSION}/bin/redis-server"
    with locked(cache / "fetch.lock"):
        if not program.exists():
            conda.install("redis-server", VERSION, program.parents[1], cache)
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            eventually(lambda: listening(port), True)
            yield port
        finally:
            server.kill()
