"""SeaweedFS with its Iceberg REST catalog on. It loses concurrent commits: one writer only."""

import contextlib
import os
import random

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from runreel import settings
from runreel.infra import s3, stack
from runreel.infra.processes import Processes
from runreel.locks import locked
from tests.kit.commands import eventually
from tests.kit.servers.secured import listening
from tests.kit.servers.started import Server

BUCKET, KEY, SECRET = "warehouse", "key-of-rest", "secret-of-rest"


class RestCatalog(Server):
    def __init__(self, folder):
        self._folder, self._processes = folder, Processes(folder)
        free = filter(stack._free, random.sample(stack._PORT_RANGE, 100))
        self._ports = dict(zip((*s3.PORTS, "iceberg"), free, strict=False))
        self.uri = f"http://127.0.0.1:{self._ports['iceberg']}"
        self.endpoint = f"http://127.0.0.1:{self._ports['s3']}"

    def start(self):
        cache = settings.load().cache
        with locked(cache / "fetch.lock"):
            weed = s3.fetch(cache, print)
        command = s3.command(weed, self._folder, self._ports, KEY, SECRET)
        self._processes.start("s3", command, self._folder, {"PATH": os.defpath} | s3.ENVIRONMENT)
        eventually(lambda: listening(self._ports["iceberg"]) and self._made_bucket(), True)

    def stop(self):
        self._processes.stop(["s3"], patience=0)
        s3.remove_sockets(self._ports)

    def _made_bucket(self):
        """Its catalog keeps tables only in a bucket made through the S3 Tables API."""
        client = boto3.client(
            "s3tables",
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=Config(retries={"max_attempts": 0}),
        )
        with contextlib.suppress(BotoCoreError, ClientError):
            return bool(client.create_table_bucket(name=BUCKET))
        return False
