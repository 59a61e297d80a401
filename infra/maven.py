"""Fetches jars as the user's Maven would, with no Maven installed.

jgo resolves the dependencies. It does not read settings.xml and only warns of a wrong checksum, so
the downloads are made here.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import requests
from jgo.maven import Dependency, MavenContext, PythonResolver

from runreel.errors import RunreelError, first_line


@dataclass(frozen=True)
class MavenSettings:
    """What the user's settings.xml says about reaching Maven Central."""

    local_repository: Path
    mirror: str | None = None
    credentials: tuple[str, str] | None = field(default=None, repr=False)
    proxies: dict[str, str] = field(default_factory=dict, repr=False)
    offline: bool = False


def read_settings(path: Path) -> MavenSettings:
    """What a settings.xml says about reaching the central repository."""
    default = path.parent / "repository"
    if not path.exists():
        return MavenSettings(default)
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise RunreelError(f"cannot read {path}: {error}") from error

    def text(element: ElementTree.Element | None, name: str) -> str:
        written = (element.findtext(f"{{*}}{name}") or "") if element is not None else ""
        written = written.strip().replace("${user.home}", str(Path.home()))
        return re.sub(r"\$\{env\.(\w+)}", lambda found: os.environ.get(found[1], ""), written)

    def stands_for(mirror: ElementTree.Element, names: set[str]) -> bool:
        patterns = {pattern.strip() for pattern in text(mirror, "mirrorOf").split(",")}
        return "!central" not in patterns and bool(patterns & names)

    mirrors = root.findall("{*}mirrors/{*}mirror")
    mirror = next(
        (
            m
            for names in ({"central"}, {"*", "external:*"})
            for m in mirrors
            if stands_for(m, names)
        ),
        None,
    )
    servers = {text(server, "id"): server for server in root.findall("{*}servers/{*}server")}
    server = servers.get(text(mirror, "id") or "central")
    proxies = {}
    for proxy in reversed(root.findall("{*}proxies/{*}proxy")):
        if text(proxy, "active") != "false":
            user, password = (
                quote(text(proxy, name), safe="") for name in ("username", "password")
            )
            address = f"{text(proxy, 'host')}:{text(proxy, 'port') or 8080}"
            url = f"http://{user}:{password}@{address}" if user else f"http://{address}"
            direct = text(proxy, "nonProxyHosts").replace("|", ",").replace("*", "")
            proxies = {"http": url, "https": url, "no_proxy": direct}
    return MavenSettings(
        local_repository=Path(text(root, "localRepository") or default),
        mirror=text(mirror, "url").rstrip("/") or None,
        credentials=None
        if server is None
        else (text(server, "username"), text(server, "password")),
        proxies=proxies,
        offline=text(root, "offline") == "true",
    )


def fetch(coordinates: Sequence[str], folder: Path, say: Callable[[str], None]) -> None:
    """Put the jars, and all that they need, in `folder`. It exists only once it is whole."""
    settings = read_settings(Path.home() / ".m2" / "settings.xml")
    context = MavenContext(
        resolver=_Resolver(settings),
        repo_cache=folder.parent / "maven",
        local_repos=[settings.local_repository],
        remote_repos={"mirror": settings.mirror} if settings.mirror else None,
    )
    wanted = [
        Dependency(context.project(group, name).at_version(version).artifact())
        for group, name, version in (each.split(":") for each in coordinates)
    ]
    try:
        direct, indirect = context.resolver.resolve(wanted)
        say(f"downloading {len(direct) + len(indirect)} jars")
        with ThreadPoolExecutor(6) as pool:
            jars = list(pool.map(lambda each: each.artifact.resolve(), [*direct, *indirect]))
    except (OSError, RuntimeError, ValueError) as error:
        raise RunreelError(f"cannot fetch {coordinates[0]}: {first_line(error)}") from error
    draft = folder.with_name(folder.name + ".new")
    draft.mkdir(parents=True, exist_ok=True)
    for jar in jars:
        shutil.copyfile(jar, draft / jar.name)
    draft.rename(folder)
    shutil.rmtree(context.repo_cache, ignore_errors=True)


class _Resolver(PythonResolver):
    def __init__(self, settings: MavenSettings) -> None:
        super().__init__()
        self._settings = settings
        self._session = requests.Session()
        self._session.auth = settings.credentials

    def download(self, artifact: Any) -> Path:
        if self._settings.offline:
            raise RuntimeError("Maven's settings.xml says to stay offline")
        repository = next(iter(artifact.context.remote_repos.values()))
        url = f"{repository}/{artifact.component.path_prefix.as_posix()}/{artifact.filename}"
        response, checksum = self._get(url), self._get(f"{url}.sha1")
        response.raise_for_status()
        actual = hashlib.sha1(response.content, usedforsecurity=False).hexdigest()
        if checksum.ok and actual not in checksum.text.lower():
            raise RuntimeError(f"{artifact.filename} does not match its checksum")
        path: Path = artifact.cached_path
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(path.name + ".new")
        draft.write_bytes(response.content)
        return draft.rename(path)

    def _get(self, url: str) -> requests.Response:
        proxies = self._settings.proxies
        bypass = proxies and requests.utils.should_bypass_proxies(url, proxies["no_proxy"])
        return self._session.get(url, timeout=(10, 120), proxies={} if bypass else dict(proxies))
