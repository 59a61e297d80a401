"""A real Postgres server on loopback, from conda-forge, that asks for a password."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import psycopg2

from runreel import settings
from runreel.infra import conda
from runreel.locks import locked
from tests.kit.commands import eventually
from tests.kit.servers.secured import free_ports

VERSION = "18.6"
USER, PASSWORD = "runreel", "p@ss/word-of-postgres"


class Postgres:
    def __enter__(self):
        self.port, self._server = free_ports("postgres")["postgres"], None
        self._folder = Path(tempfile.mkdtemp(prefix="runreel-postgres-"))
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._server:
            self._server.send_signal(signal.SIGQUIT)  # at once, and with its children
            self._server.wait()
        shutil.rmtree(self._folder)

    def new_database(self):
        name = f"test_{os.urandom(4).hex()}"
        self.execute(f"create database {name}")
        return name

    def uri(self, database, password=PASSWORD):
        return f"postgresql://{USER}:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"

    def as_catalog(self, database, warehouse):
        """An Iceberg catalog in this database, in Spark's words."""
        return {
            "type": "jdbc",
            "uri": f"jdbc:postgresql://127.0.0.1:{self.port}/{database}",
            "jdbc.user": USER,
            "jdbc.password": PASSWORD,
            "warehouse": warehouse,
        }

    def execute(self, statement):
        with closing(psycopg2.connect(self.uri("postgres"))) as connection:
            connection.autocommit = True
            connection.cursor().execute(statement)

    def _start(self):
        # Its programs have their place written into them, and Postgres refuses to run as root,
        # whose cache no one else may enter. So each server gets an install of its own.
        cache, folder, prefix = settings.load().cache, self._folder, self._folder / "programs"
        with locked(cache / "fetch.lock"):
            conda.install("postgresql", VERSION, prefix, cache)
        (folder / "password").write_text(PASSWORD)
        how = {"cwd": folder, "env": {"PATH": os.defpath, "TZ": "GMT"}}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        making = ["-D", "data", "-U", USER, "--pwfile=password", "--auth=scram-sha-256"]
        making += ["--no-sync", "--no-locale", "--encoding=UTF8"]
        done = subprocess.run([prefix / "bin/initdb", *making], capture_output=True, **how)
        assert done.returncode == 0, done.stderr.decode()
        serving = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        with (folder / "log").open("w") as log:
            self._server = subprocess.Popen([prefix / "bin/postgres", *serving], stderr=log, **how)
        eventually(self._ready, True)

    def _ready(self):
        assert self._server.poll() is None, (self._folder / "log").read_text()
        try:
            self.execute("select 1")
        except psycopg2.OperationalError:
            return False
        return True
