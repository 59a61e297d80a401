"""moto's S3, STS and Glue behind a front that notes who asked what, and can say to slow down."""

import io
import re
from collections import Counter
from dataclasses import dataclass

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.wrappers import Response

from tests.kit.servers.loopback import Loopback

KEY, SECRET = "AKIAOFTHEMACHINE", "secret-of-aws"
ROLE = "arn:aws:iam::123456789012:role/runreel-sink"
_MOTO = DomainDispatcherApplication(create_backend_app)
_CLIENTS = {"Botocore": "boto3", "aws-sdk-cpp": "pyarrow", "duckdb": "duckdb"}
_SLOW_DOWN = "<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


@dataclass
class Call:
    client: str
    key: str
    region: str
    service: str
    method: str
    host: str
    path: str
    headers: dict
    body: bytes


class Aws(Loopback):
    """`slow_down` holds how many of each client's next requests to S3 get a 503."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.calls, self.slow_down = [], Counter()

    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }

    def to(self, service):
        return [call for call in self.calls if call.service == service]

    def answer(self, request):
        body, headers = request.get_data(), {k.lower(): v for k, v in request.headers}
        request.environ["wsgi.input"] = io.BytesIO(body)
        signed = re.search(r"Credential=(\w+)/\d+/([^/]+)/([^/]+)", headers["authorization"])
        client = next(name for mark, name in _CLIENTS.items() if mark in headers["user-agent"])
        call = Call(
            client, *signed.groups(), request.method, request.host, request.path, headers, body
        )
        self.calls.append(call)
        if call.service == "s3" and self.slow_down[client] > 0:
            self.slow_down[client] -= 1
            return Response(_SLOW_DOWN, 503, mimetype="application/xml")
        return _MOTO


class DenyingSts(Loopback):
    def answer(self, request):
        error = "<Error><Code>AccessDenied</Code><Message>User is not authorized</Message></Error>"
        return Response(f"<ErrorResponse>{error}</ErrorResponse>", 403, mimetype="text/xml")


def secret_of(key):
    """The secret of the machine's key, or of one that moto's STS gave out."""
    from moto.sts.models import sts_backends

    assumed = sts_backends["123456789012"]["aws"].get_assumed_role_from_access_key(key)
    return assumed.secret_access_key if assumed else SECRET
