import base64
import http.client
import json
import signal
import subprocess
import sys
import urllib.request
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from runreel import settings
from runreel.viewer import document
from runreel.viewer.server import serving
from runreel.viewer.site import Site
from tests.kit.commands import cli, sql
from tests.viewer.scenes import order, store

JSON = {"Content-Type": "application/json"}


def fetch(address, path, headers=None, body=None):
    with closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)) as connection:
        connection.request("POST" if body else "GET", path, body, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def test_another_site_can_neither_read_nor_label(address):
    store({"a": order(0, "Hi")})
    label = json.dumps({"id": "a", "success": False})
    for headers in (
        {"Host": "rebound.example"},
        {"Host": "localhost.example:80"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert fetch(address, "/api/runs", headers).status == 403
        assert fetch(address, "/api/label", headers | JSON, label).status == 403
    assert fetch(address, "/api/label", {"Content-Type": "text/plain"}, label).status == 400
    assert sql("select failed from runs") == [(False,)]
    linked = fetch(address, "/runs", {"Sec-Fetch-Site": "cross-site", "Host": "localhost:8000"})
    assert linked.status == 200
    assert "default-src 'none'" in linked.getheader("Content-Security-Policy")


def test_bad_input_gets_its_cause(address):
    store({"a": order(0, "Hi")})
    for path, status, cause in [
        ("/api/run?id=nope", 404, "no run has the id 'nope'"),
        ("/api/run", 400, "names no run"),
        ("/api/step?id=a&step=9", 400, "from 1 to 3"),
        ("/api/runs?page=-1", 400, "page must be"),
        ("/api/runs?since=yesterday", 400, "since must be a time"),
        ("/api/runs?outcome=odd", 400, "outcome must be"),
        ("/api/runs?cluster=x", 400, "not a cluster id"),
        ("/api/fleet?where=true)%20OR%20(true", 400, "cannot be read"),
        ("/api/compare?a=a&replay=r", 400, "not in the replay"),
        ("/api/replays?id=r", 400, "no replay has the id"),
        ("/static/..%2Fserver.py", 404, "Not Found"),
    ]:
        response = fetch(address, path)
        assert (response.status, cause in response.text) == (status, True), response.text
    for body, status in [("[", 400), ('{"id": "a"}', 400), ('{"id": "x", "success": true}', 404)]:
        assert fetch(address, "/api/label", JSON, body).status == status


@pytest.mark.parametrize("name", ["app.js", "dom.js", "run.css", "runs_page.js"])
def test_a_static_file_is_found_at_its_released_address(address, name):
    (path,) = document.STATIC.rglob(name)
    with urllib.request.urlopen(f"{address}static/{name}") as response:
        assert response.read() == path.read_bytes()


def test_with_a_token_every_request_needs_it():
    with closing(Site(settings.load(token="sé:cret"))) as site, serving(site, "127.0.0.1", 0) as at:
        for given, status in [("me:sé:cret", 200), ("me:wrong", 401), ("", 401)]:
            basic = f"Basic {base64.b64encode(given.encode()).decode()}"
            for path in ("/", "/api/runs"):
                assert (
                    fetch(at, path, {"Authorization": basic, "Host": "ui.example"}).status == status
                )
        assert fetch(at, "/").getheader("WWW-Authenticate").startswith("Basic")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ui", "--host", "0.0.0.0"], "set `token`"),
        (["ui", "--port", "70000"], "cannot listen"),
        (["show", "a", "--html", "--json"], "not both"),
    ],
)
def test_a_bad_command_gets_one_message(arguments, cause):
    done = cli(*arguments)
    assert (done.status, cause in done.err) == (2, True)


def test_the_command_prints_its_address_serves_and_stops():
    command = [sys.executable, "-m", "runreel", "ui", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            assert json.loads(fetch(address, "/api/runs").text)["count"] == 0
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
