"""A real MySQL server on loopback, from conda-forge."""

import os
import subprocess
import tempfile
from contextlib import contextmanager

from runreel import settings
from runreel.infra import conda
from runreel.locks import locked
from tests.kit.commands import eventually
from tests.kit.servers.secured import free_ports, listening

VERSION = "9.6.0"


@contextmanager
def mysql_server():
    """Yields its port. The user is `root`, with no password."""
    cache, port = settings.load().cache, free_ports("mysql")["mysql"]
    program = cache / f"mysql-{VERSION}/bin/mysqld"
    with locked(cache / "fetch.lock"):
        if not program.exists():
            conda.install("mysql-server", VERSION, program.parents[1], cache)
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "--no-defaults", f"--datadir={folder}/data", "--skip-log-bin"]
        command += ["--performance-schema=OFF", *["--user=root"] * (os.geteuid() == 0)]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
        command += ["--bind-address=127.0.0.1", f"--port={port}", "--mysqlx=OFF"]
        command += [f"--socket={folder}/socket", f"--log-error={folder}/log"]
        with subprocess.Popen(command) as server:
            try:
                eventually(lambda: listening(port), True)
                yield port
            finally:
                server.kill()
