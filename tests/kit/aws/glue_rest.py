"""A stand-in for Glue's Iceberg REST endpoint, over a SQL catalog.

From AWS's documentation: it is below /iceberg, takes only SigV4, knows a catalog by its account,
and cannot stage a creation. From its users' reports: it demands a location, and throttles with a
400 and a header.
"""

import json
import re
import threading

from pyiceberg import exceptions
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import CommitTableRequest
from werkzeug.wrappers import Response

from tests.kit.aws import moto_front, sigv4
from tests.kit.servers.loopback import Loopback

ACCOUNT = "123456789012"
THROTTLED = 400, {"x-amzn-ErrorType": "ThrottlingException"}
_STATUS = {
    exceptions.NoSuchNamespaceError: 404,
    exceptions.NoSuchTableError: 404,
    exceptions.NamespaceAlreadyExistsError: 409,
    exceptions.TableAlreadyExistsError: 409,
    exceptions.CommitFailedException: 409,
    exceptions.BadRequestError: 400,
}


class GlueRest(Loopback):
    """`refusals` are the status and headers of its next answers, and `signers` who has asked.

    With `own_folder` it chooses locations and refuses a client's, as S3 Tables does.
    """

    def __init__(self, folder, own_folder=None):
        super().__init__()
        self.refusals, self.signers, self._own_folder = [], [], own_folder
        self._catalog = SqlCatalog("glue", uri=f"sqlite:///{folder}/glue.db", warehouse=own_folder)
        self._lock = threading.Lock()

    def properties(self):
        signing = {"rest.sigv4-enabled": "true", "rest.signing-name": "glue"}
        return {"uri": f"{self.url}/iceberg", "warehouse": ACCOUNT, **signing}

    def answer(self, request):
        if not self._is_signed(request):
            return _error(403, "the signature does not match")
        if self.refusals:
            status, headers = self.refusals.pop(0)
            return _error(status, "Rate exceeded", headers)
        try:
            with self._lock:
                return Response(json.dumps(self._route(request)), mimetype="application/json")
        except tuple(_STATUS) as error:
            return _error(_STATUS[type(error)], str(error))

    def _is_signed(self, request):
        pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
        if not (found := re.fullmatch(pattern, request.headers.get("Authorization", ""))):
            return False
        key, scope, names, signature = found.groups()
        self.signers.append((key, *scope.split("/")[1:3]))
        return signature == sigv4.signature(
            moto_front.secret_of(key),
            scope,
            request.headers["X-Amz-Date"],
            request.method,
            request.path,
            request.args.items(),
            {name: request.headers[name] for name in names.split(";")},
            request.get_data(),
        )

    def _route(self, request):
        path = request.path.removeprefix("/iceberg/v1/").removeprefix(f"catalogs/{ACCOUNT}/")
        match request.method, *path.split("/"):
            case "GET", "config" if request.args["warehouse"] == ACCOUNT:
                return {"defaults": {"prefix": f"catalogs/{ACCOUNT}"}, "overrides": {}}
            case "POST", "namespaces":
                self._catalog.create_namespace(tuple(request.json["namespace"]))
                return request.json
            case "GET", "namespaces", name:
                self._catalog.load_namespace_properties(name)
                return {"namespace": [name], "properties": {}}
            case "POST", "namespaces", namespace, "tables":
                asked = CreateTableRequest.model_validate({"location": None} | request.json)
                return _described(self._create(namespace, asked))
            case "GET", "namespaces", namespace, "tables", name:
                return _described(self._catalog.load_table((namespace, name)))
            case "POST", "namespaces", namespace, "tables", name:
                asked = CommitTableRequest.model_validate(request.json)
                table = self._catalog.load_table((namespace, name))
                return _described(
                    self._catalog.commit_table(table, asked.requirements, asked.updates)
                )
        raise exceptions.BadRequestError(f"no such operation: {request.method} {request.path}")

    def _create(self, namespace, asked):
        if asked.stage_create:
            raise exceptions.BadRequestError("Stage create is not supported")
        if bool(asked.location) == bool(self._own_folder):
            raise exceptions.BadRequestError("Location information cannot be null, or is not taken")
        return self._catalog.create_table(
            (namespace, asked.name),
            asked.table_schema,
            asked.location,
            asked.partition_spec,
            properties=asked.properties,
        )


def _described(table):
    metadata = json.loads(table.metadata.model_dump_json())
    return {"metadata-location": table.metadata_location, "metadata": metadata}


def _error(status, message, headers=None):
    body = json.dumps({"error": {"code": status, "message": message, "type": "GlueException"}})
    return Response(body, status, headers, mimetype="application/json")
