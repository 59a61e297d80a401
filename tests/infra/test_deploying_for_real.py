"""The deployment files, put through the real tools as far as that goes with no container engine."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import requests
import yaml

from runreel import settings
from runreel.infra import conda, s3, stack
from runreel.locks import locked
from runreel.schemas.events import Error
from tests.kit import deployment
from tests.kit.commands import eventually, spawn, unused_address
from tests.kit.deployment import INFRA, ROOT
from tests.kit.runs import whole
from tests.kit.servers import postgres

pytestmark = pytest.mark.long
UV = os.environ.get("UV") or "uv"
SECRETS = {"S3_SECRET": "of-s3", "POSTGRES_PASSWORD": postgres.PASSWORD, "GRAFANA_PASSWORD": "g"}


def tool(package, version, program=None):
    cache = settings.load().cache
    prefix = cache / f"{package}-{version}"
    path = prefix / "bin" / (program or package)
    with locked(cache / "fetch.lock"):
        if not path.exists():
            conda.install(package, version, prefix, cache)
    return path


def succeed(*command, **options):
    done = spawn(*command, timeout=900, **options)
    assert done.status == 0, done.out + done.err
    return done.out


def compose_config(variables):
    command = [tool("docker-compose", "5.5.1"), "--env-file", os.devnull]
    return spawn(*command, "-f", INFRA / "compose.yaml", "config", env=variables)


def test_compose_takes_the_file_only_with_every_password():
    assert compose_config(SECRETS).status == 0
    for name in SECRETS:
        refused = compose_config(SECRETS | {name: ""})
        assert (refused.status, name in refused.err) == (1, True)


def test_the_manifests_render_and_fit_the_schemas_of_kubernetes():
    kubectl = tool("kubernetes-client", "1.34.3", "kubectl")
    rendered = succeed(kubectl, "kustomize", INFRA / "kubernetes")
    validate = [UV, "tool", "run", "kubernetes-validate==1.37.0", "--strict", "all.yaml"]
    Path("all.yaml").write_text(rendered)
    assert succeed(*validate).count("passed") == len(list(yaml.safe_load_all(rendered)))
    Path("all.yaml").write_text(rendered.replace("livenessProbe", "livelinessProbe"))
    assert spawn(*validate).status != 0


def built_as_in_the_dockerfile(folder):
    source, installed = folder / "source", folder / "opt"
    source.mkdir()
    for name in deployment.build_context():
        if (ROOT / name).is_dir():
            unwanted = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=unwanted)
        else:
            shutil.copy(ROOT / name, source)
    text = (INFRA / "Dockerfile").read_text().replace("\\\n", "")
    step = re.findall(r"^RUN (.*)", text, re.MULTILINE)[0].replace("/opt/runreel", str(installed))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    succeed("sh", "-c", step, cwd=source, env=os.environ | {"PATH": path, "PYTHONPATH": ""})
    shutil.rmtree(source)  # the last stage has none of it
    return installed / "bin" / "runreel"


@pytest.fixture
def start():
    with ExitStack() as running:

        def started(name, command, variables):
            log = running.enter_context(Path(f"{name}.log").absolute().open("w"))
            process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
            running.callback(lambda: print(name, Path(log.name).read_text()[-2000:]))
            running.callback(process.wait)
            running.callback(process.kill)
            return process

        yield started


def answers(url):
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


def start_s3(service, start, request):
    """With the file's own arguments, moved to loopback and to free ports."""
    free = filter(stack._free, reversed(stack._PORT_RANGE))
    ports = dict(zip(s3.PORTS, free, strict=False))
    request.addfinalizer(lambda: s3.remove_sockets(ports))
    Path("data").mkdir()
    moved = [a.replace("0.0.0.0", "127.0.0.1").replace("/data", "data") for a in service["command"]]
    moved += [f"-{name}.port={port}" for name, port in ports.items()]
    moved += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    start("s3", [s3.fetch(settings.load().cache, print), *moved], service["environment"])
    health = service["healthcheck"]["test"][-1].replace("8333", str(ports["s3"]))
    eventually(lambda: answers(health), True)
    return f"http://127.0.0.1:{ports['s3']}"


def start_prometheus(addresses, start):
    config = yaml.safe_load((INFRA / "monitoring/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(INFRA / "monitoring" / name) for name in config["rule_files"]]
    for scrape in config["scrape_configs"]:
        [name] = scrape.pop("dns_sd_configs")[0]["names"]
        scrape["static_configs"] = [{"targets": [addresses[name]]}]
    Path("prometheus.yml").write_text(yaml.safe_dump(config))
    address = unused_address()
    arguments = [f"--web.listen-address={address}", "--storage.tsdb.path=series"]
    start("prometheus", [tool("prometheus", "2.34.0"), *arguments], {})
    eventually(lambda: answers(f"http://{address}/-/ready"), True)
    return lambda query: requests.get(
        f"http://{address}/api/v1/query", {"query": query}, timeout=30
    ).json()["data"]["result"]


@pytest.mark.servers
@pytest.mark.install
def test_the_built_jobs_run_as_compose_sets_them_and_feed_the_dashboard(
    pipeline, start, tmp_path, request
):
    runreel = built_as_in_the_dockerfile(tmp_path)
    services = yaml.safe_load(compose_config(SECRETS).out)["services"]
    endpoint = start_s3(services["s3"], start, request)
    assert requests.get(f"{endpoint}/runreel", timeout=30).status_code == 403
    database = postgres.Postgres().__enter__()
    request.addfinalizer(database.__exit__)
    database.execute("create database catalog")
    places = {
        "kafka:19092": pipeline.settings.kafka,
        "http://s3:8333": endpoint,
        "postgres:5432": f"127.0.0.1:{database.port}",
    }
    addresses, variables, jobs = {}, {}, []
    for job in ("stream", "sink"):
        addresses[job] = unused_address()
        variables[job] = deployment.image_variables() | {
            "RUNREEL_HOME": str(tmp_path / job),
            "RUNREEL_METRICS_ADDRESS": addresses[job],
            "RUNREEL_TOPIC_PREFIX": pipeline.settings.topic_prefix,
            "RUNREEL_MAINTAIN_SECONDS": "2",
        }
        for name, value in services[job]["environment"].items():
            variables[job][name] = re.sub("|".join(places), lambda at: places[at[0]], value)
        jobs.append(start(job, [runreel, *services[job]["command"]], variables[job]))
    eventually(lambda: all(answers(f"http://{at}/readyz") for at in addresses.values()), True)

    ask = start_prometheus(addresses, start)
    pipeline.send_raw("events", [(b"run", b"no event")])

    def unanswered():
        failed = whole(os.urandom(8).hex(), error=Error(type="KeyError", message="days"))
        dropping = whole(os.urandom(8).hex(), attributes={"dropped_events": "1"})
        pipeline.send(failed, dropping)
        return [
            query
            for query in deployment.dashboard_queries()
            if all(each["value"][1] == "NaN" for each in ask(query))
        ]

    eventually(unanswered, [])
    eventually(
        lambda: {each["metric"]["alertname"] for each in ask('ALERTS{alertstate="firing"}')},
        {"RunreelDeadLetters", "RunreelAgentsDropping"},
    )
    print(succeed(runreel, "doctor", "--timeout", 60, env=variables["sink"]))
    print(succeed(runreel, "status", env=variables["sink"]))
    for job in jobs:
        job.terminate()
    assert [job.wait(60) for job in jobs] == [0, 0]
