"""The deployment files agree with the code. No container is run."""

import os
import re
import tomllib
import urllib.request

import pytest
import yaml
from prometheus_client import Counter, Gauge, Histogram

from runreel import monitoring, settings
from runreel.infra import broker, s3
from runreel.infra.doctor import setup
from runreel.sinks import metrics as sink_metrics
from runreel.stream import metrics as stream_metrics
from tests.kit import deployment
from tests.kit.commands import unused_address
from tests.kit.deployment import INFRA, ROOT

KUSTOMIZATION = yaml.safe_load((INFRA / "kubernetes/kustomization.yaml").read_text())
CONFIG_MAP = dict(each.split("=") for each in KUSTOMIZATION["configMapGenerator"][0]["literals"])
PODS = [
    document["spec"]["template"]
    for name in KUSTOMIZATION["resources"]
    for document in yaml.safe_load_all((INFRA / "kubernetes" / name).read_text())
    if document["kind"] == "Deployment"
]
SERIES = {Counter: ["_total"], Gauge: [""], Histogram: ["_bucket", "_count", "_sum"]}
METRICS = [
    each
    for module in (monitoring, stream_metrics, sink_metrics)
    for each in vars(module).values()
    if type(each) in SERIES
]


@pytest.mark.parametrize("query", [*deployment.dashboard_queries(), *deployment.alerts().values()])
def test_a_query_uses_only_metrics_and_labels_that_the_code_defines(query):
    labels_of = {m._name + end: m._labelnames for m in METRICS for end in SERIES[type(m)]}
    used = set(re.findall(r"runreel_\w+", query))
    assert used and used <= labels_of.keys()
    grouped = re.findall(r"\w+", " ".join(re.findall(r"\bby \((.*?)\)", query)))
    known = {"le", *(label for name in used for label in labels_of[name])}
    assert {*grouped, *re.findall(r'(\w+)=~?"', query)} <= known


def test_every_metric_and_alert_is_in_the_manual_and_every_alert_has_a_case():
    manual = (ROOT / "docs/operations.md").read_text()
    names = [*(each._name for each in METRICS), *deployment.alerts()]
    assert [name for name in names if f"`{name}" not in manual] == []
    cases = yaml.safe_load((ROOT / "tests/infra/alert_cases.yml").read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    assert {c["alertname"] for c in checks if c.get("exp_alerts")} == deployment.alerts().keys()


def test_every_variable_is_a_setting_with_a_valid_value(monkeypatch):
    files = [INFRA / "Dockerfile", *INFRA.rglob("*.yaml"), ROOT / "docs/operations.md"]
    named = {name for path in files for name in re.findall(r"RUNREEL_\w+", path.read_text())}
    named.remove("RUNREEL_KAFAK")  # the manual's example of a slip
    assert [each.level for each in setup.of_variables(dict.fromkeys(named, ""))] == ["ok"]
    sink = deployment.compose()["sink"]["environment"]
    for variables in (deployment.image_variables(), sink, CONFIG_MAP):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        assert (settings.load().log_format, settings.load().kafka_properties) == ("json", {})


def test_probes_and_scrapes_use_the_jobs_port_and_routes():
    address = deployment.image_variables()["RUNREEL_METRICS_ADDRESS"]
    assert CONFIG_MAP["RUNREEL_METRICS_ADDRESS"] == address
    port = address.rpartition(":")[2]
    check = deployment.compose()["sink"]["healthcheck"]["test"][-1]
    paths = set(re.findall(rf":{port}(/\w+)", check))
    assert paths == {"/readyz"}
    for pod in PODS:
        [container] = pod["spec"]["containers"]
        ports = {each["name"]: str(each["containerPort"]) for each in container["ports"]}
        assert pod["metadata"]["annotations"]["prometheus.io/port"] == port
        for kind in ("startup", "liveness", "readiness"):
            probe = container[f"{kind}Probe"]["httpGet"]
            assert (ports[probe["port"]], probe["path"] == "/readyz") == (port, kind == "readiness")
            paths.add(probe["path"])
    for scrape in yaml.safe_load((INFRA / "monitoring/prometheus.yml").read_text())[
        "scrape_configs"
    ]:
        [found] = scrape["dns_sd_configs"]
        assert (found["names"][0] in deployment.compose(), str(found["port"])) == (True, port)
    health, address = monitoring.Health(), unused_address()
    health.joined = True
    with monitoring.serving(address, health):
        assert {urllib.request.urlopen(f"http://{address}{p}").status for p in paths} == {200}


def test_compose_stays_on_loopback_with_no_password_and_no_telemetry():
    services = deployment.compose()
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        for name, value in service.get("environment", {}).items():
            assert not re.search("PASSWORD|SECRET", name) or re.fullmatch(r"\$\{\w+:\?.*}", value)
        mounted = [each.partition(":")[0] for each in service.get("volumes", ())]
        assert all((INFRA / each).is_file() for each in mounted if each.startswith("."))
    assert "-master.telemetry=false" in services["s3"]["command"]
    assert services["grafana"]["environment"]["GF_ANALYTICS_REPORTING_ENABLED"] == "false"


def test_images_have_the_versions_that_are_tested():
    tags = [deployment.compose()[name]["image"].partition(":")[2] for name in ("kafka", "s3")]
    assert tags == [broker.VERSION, s3.VERSION]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert KUSTOMIZATION["images"][0]["newTag"] == project["version"]


def test_pods_run_as_the_images_user_and_get_no_service_variables():
    [user] = re.findall(r"^USER (\d+)", (INFRA / "Dockerfile").read_text(), re.MULTILINE)
    assert [
        (pod["spec"]["securityContext"]["runAsUser"], pod["spec"]["enableServiceLinks"])
        for pod in PODS
    ] == [(int(user), False)] * 2


def test_dockerignore_lets_in_every_folder_that_the_package_links_to():
    links = [each for each in (ROOT / "src/runreel").iterdir() if each.is_symlink()]
    targets = {os.path.relpath(each.resolve(), ROOT) for each in links}
    assert targets and targets - set(deployment.build_context()) == set()
