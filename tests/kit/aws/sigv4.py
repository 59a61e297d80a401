"""Signature Version 4 as AWS's reference describes it, to check what botocore's users send."""

import hashlib
import hmac
from urllib.parse import quote


def signature(secret, scope, moment, method, path, query, headers, body):
    """`scope` is date/region/service/aws4_request, and `headers` are the signed ones."""
    pairs = sorted(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in query)
    lines = "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in sorted(headers))
    content = hashlib.sha256(body).hexdigest()
    parts = method, quote(path), "&".join(pairs), lines, ";".join(sorted(headers)), content
    request = hashlib.sha256("\n".join(parts).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{request}"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()
