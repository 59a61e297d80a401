"""Reads the deployment files in infra/."""

import json
import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"


def compose():
    return yaml.safe_load((INFRA / "compose.yaml").read_text())["services"]


def alerts():
    [group] = yaml.safe_load((INFRA / "monitoring/alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def dashboard_queries():
    """With Grafana's variables filled in."""
    panels = json.loads((INFRA / "monitoring/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [each.replace("$__rate_interval", "1m").replace("$service", ".*") for each in queries]


def image_variables():
    return dict(re.findall(r"(RUNREEL_\w+)=(\S+)", (INFRA / "Dockerfile").read_text()))


def build_context():
    """What .dockerignore lets in."""
    return re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
