"""An agent that passes credentials through every kind of place that is recorded."""

import json
from urllib.parse import urlsplit

import boto3
import requests
from botocore.config import Config

import runreel
from tests.producers.redaction.planted import SHAPES, letters

NAMED = {
    name: letters(name)
    for name in ("mcp", "header", "azure", "assertion", "aws", "session", "db", "blob", "link")
}
keys = {"own": SHAPES | NAMED, "question": "Which?"}
"""What the agent holds without having been given it in the run."""


@runreel.tool
def echo(**given):
    return {"text": " ".join(given.values()), "file": "\n".join(given.values()).encode()}


@runreel.tool
def connect(dsn, password):
    raise ConnectionError(f"{dsn} refused {password}")


def aws(service, url, key="key", secret="secret", token=None):
    config = Config(retries={"max_attempts": 1})
    return boto3.client(service, "us-east-1", None, True, None, url, key, secret, token, config)


def holder(url):
    own = keys["own"]
    shaped = echo(**{f"a{n}": own[name] for n, name in enumerate(SHAPES)})["text"]
    requests.post(f"{url}/token", {"grant_type": "jwt-bearer", "assertion": own["assertion"]})
    ask = {
        "model": "m",
        "messages": [{"role": "user", "content": text} for text in (shaped, keys["question"])],
        "mcp_servers": [{"authorization_token": own["mcp"]}],
        "tools": [{"type": "mcp", "headers": {"Authorization": own["header"]}}],
        "data_sources": [{"parameters": {"authentication": {"key": own["azure"]}}}],
    }
    requests.post(f"{url}/v1/chat/completions", json=ask)
    role = aws("sts", url).assume_role(RoleArn="arn:aws:iam::1:role/shop", RoleSessionName="shop")
    store = aws("secretsmanager", url, *list(role["Credentials"].values())[:3])
    login = json.loads(store.get_secret_value(SecretId="db")["SecretString"])
    blob = store.get_secret_value(SecretId="blob")["SecretBinary"]
    link = requests.get(f"{url}/link").json()["url"]
    requests.get(f"{url}/file?{urlsplit(link).query}")
    echo(note=blob.decode())
    connect(f"postgres://{login['user']}:{login['password']}@{login['host']}", login["password"])
