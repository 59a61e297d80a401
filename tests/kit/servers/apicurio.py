"""Apicurio Registry in memory on loopback, which speaks Confluent's API."""

import os
import shutil
import tarfile
from pathlib import Path

from jgo.maven import MavenContext

from runreel import settings
from runreel.infra import broker, maven
from runreel.infra.processes import Processes
from runreel.locks import locked
from tests.kit.commands import eventually, unused_address
from tests.kit.servers.started import Server

VERSION = "2.3.1.Final"


class Apicurio(Server):
    def __init__(self, folder):
        self._folder, self._processes = folder, Processes(folder)
        self._address = unused_address()
        self.url = f"http://{self._address}/apis/ccompat/v6"

    def start(self):
        host, port = self._address.split(":")
        options = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dregistry.enable.sentry=false"]
        options += [f"-Dquarkus.http.host={host}", f"-Dquarkus.http.port={port}"]
        command = [broker.java(), *options, "-jar", str(_jar())]
        self._processes.start("registry", command, self._folder, {"PATH": os.defpath})
        eventually(lambda: "Listening on" in self._processes.log("registry").read_text(), True)

    def stop(self):
        self._processes.stop(["registry"], patience=0)


def _jar():
    cache = settings.load().cache
    folder = cache / f"apicurio-{VERSION}"
    with locked(cache / "apicurio.lock"):
        if not folder.exists():
            own = maven.read_settings(Path.home() / ".m2" / "settings.xml")
            context = MavenContext(
                resolver=maven._Resolver(own),
                repo_cache=cache / "apicurio-download",
                remote_repos={"mirror": own.mirror} if own.mirror else None,
            )
            release = context.project("io.apicurio", "apicurio-registry-app").at_version(VERSION)
            path = context.resolver.download(release.artifact("all", "tar.gz"))
            with tarfile.open(path) as archive:
                archive.extractall(draft := folder.with_suffix(".new"), filter="tar")
            draft.rename(folder)
            shutil.rmtree(context.repo_cache)
    return next(folder.glob("*-runner.jar"))
