"""Sets up boto3 and PyArrow from the same completed properties. DuckDB's turn is in warehouse/."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from pyarrow.fs import AwsStandardS3RetryStrategy

from runreel import aws_sessions
from runreel.errors import RunreelError
from runreel.sinks.s3 import properties as s3


def boto3_client(properties: Mapping[str, str]) -> Any:
    """A client that asks for the configured encryption with each PUT. Its keys are not renewed."""
    from botocore.config import Config

    proxy = properties.get(s3.PROXY)
    client = aws_sessions.new_session(aws_sessions.Identity()).create_client(
        "s3",
        properties[s3.REGION],
        endpoint_url=properties[s3.ENDPOINT],
        verify=properties.get(s3.CA_BUNDLE),
        aws_access_key_id=properties[s3.KEY_ID],
        aws_secret_access_key=properties[s3.SECRET],
        aws_session_token=properties.get(s3.TOKEN),
        config=Config(
            connect_timeout=s3.seconds(properties, s3.CONNECT_TIMEOUT),
            read_timeout=s3.seconds(properties, s3.REQUEST_TIMEOUT),
            retries={"mode": "standard", "max_attempts": s3.count(properties, s3.NUM_RETRIES)},
            proxies={"http": proxy, "https": proxy} if proxy else None,
            # The endpoint already shows these, and botocore refuses to be told twice.
            use_fips_endpoint=False,
            use_dualstack_endpoint=False,
            s3={
                "addressing_style": "virtual" if s3.truth(properties, s3.VIRTUAL) else "path",
                "use_accelerate_endpoint": False,
                "use_dualstack_endpoint": False,
            },
        ),
    )
    arguments = {"ServerSideEncryption": s3.ENCRYPTION, "SSEKMSKeyId": s3.KMS_KEY}
    encryption = {key: properties[name] for key, name in arguments.items() if name in properties}
    client.meta.events.register(
        "provide-client-params.s3.PutObject", lambda params, **_: params | encryption
    )
    return client


def pyarrow_options(properties: Mapping[str, str]) -> dict[str, Any]:
    """The arguments of an S3FileSystem. It has none for encryption, so it must not upload then."""
    return {
        "region": properties[s3.REGION],
        "endpoint_override": properties[s3.ENDPOINT],
        "force_virtual_addressing": s3.truth(properties, s3.VIRTUAL),
        "access_key": properties[s3.KEY_ID],
        "secret_key": properties[s3.SECRET],
        "session_token": properties.get(s3.TOKEN),
        "proxy_options": properties.get(s3.PROXY),
        "tls_ca_file_path": properties.get(s3.CA_BUNDLE),
        "connect_timeout": s3.seconds(properties, s3.CONNECT_TIMEOUT),
        "request_timeout": s3.seconds(properties, s3.REQUEST_TIMEOUT),
        "retry_strategy": _retry_strategy(properties),
        "allow_delayed_open": True,  # a small file is one PUT, not a multipart upload of three
    }


def _retry_strategy(properties: Mapping[str, str]) -> Any:
    if s3.RETRY_STRATEGY not in properties:
        return AwsStandardS3RetryStrategy(max_attempts=1 + s3.count(properties, s3.NUM_RETRIES))
    try:
        return pkgutil.resolve_name(properties[s3.RETRY_STRATEGY])()
    except (ImportError, AttributeError, ValueError) as error:
        raise RunreelError(f"cannot use {s3.RETRY_STRATEGY}: {error}") from None
