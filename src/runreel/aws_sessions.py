"""The botocore sessions from which every AWS client of runreel takes its region and its keys.

botocore alone finds credentials and assumes roles. PyArrow and DuckDB are handed the keys that it
has at the moment, since their own chains would look in other places and ask another STS endpoint.
It is imported late, since a local warehouse has no use for it.
"""

import os
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from runreel.errors import RunreelError

CONNECT_SECONDS, SILENT_SECONDS, RETRIES = 5, 20, 3
DEFAULT_REGION = "us-east-1"


@dataclass(frozen=True)
class Identity:
    """Who to be at AWS. What is None is left to the environment and `~/.aws`."""

    region: str | None = None
    profile_name: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    role_arn: str | None = None
    role_session_name: str | None = None
    role_external_id: str | None = None


def new_session(identity: Identity) -> Any:
    """A session whose calls time out and back off, and whose keys are renewed before they expire.

    A role is assumed when its keys are first wanted. Finding the keys that assume it may block.
    """
    from botocore import credentials

    session = _without_role(identity)
    if not identity.role_arn:
        return session
    # MSK closes a connection whose session name changes, as botocore's own choice may.
    request = {"RoleSessionName": identity.role_session_name or "runreel"}
    if identity.role_external_id:
        request["ExternalId"] = identity.role_external_id
    source = credentials_of(session, f"assuming {identity.role_arn}")
    region = session.get_config_variable("region") or DEFAULT_REGION
    sts = partial(session.create_client, region_name=region)
    fetcher = credentials.AssumeRoleCredentialFetcher(sts, source, identity.role_arn, request)
    keys = credentials.DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")
    assumed = _without_role(Identity(identity.region, identity.profile_name))
    resolver = credentials.CredentialResolver([provider_of(keys)])
    assumed.register_component("credential_provider", resolver)
    return assumed


def credentials_of(session: Any, purpose: str) -> Any:
    """The session's credentials. Raises RunreelError, which names the purpose, if it has none."""
    if (found := session.get_credentials()) is None:
        raise RunreelError(f"boto3 finds no AWS credentials for {purpose}")
    return found


def provider_of(keys: Any) -> Any:
    """These credentials, for code that asks for one of botocore's providers."""
    from botocore.credentials import CredentialProvider

    provider = CredentialProvider()
    provider.load = lambda: keys
    return provider


@cache
def _loader() -> Any:
    """Shared, since reading a service's description is most of the cost of a client."""
    from botocore.loaders import create_loader

    return create_loader(os.environ.get("AWS_DATA_PATH"))


def _without_role(identity: Identity) -> Any:
    from botocore.config import Config
    from botocore.session import Session

    session = Session(profile=identity.profile_name)
    session.register_component("data_loader", _loader())
    # botocore reads only AWS_DEFAULT_REGION, while AWS's other SDKs and its runtimes use this.
    if region := identity.region or os.environ.get("AWS_REGION"):
        session.set_config_variable("region", region)
    if identity.access_key_id:
        session.set_credentials(
            identity.access_key_id, identity.secret_access_key, identity.session_token
        )
    session.set_default_client_config(
        Config(
            connect_timeout=CONNECT_SECONDS,
            read_timeout=SILENT_SECONDS,
            retries={"mode": "standard", "max_attempts": RETRIES},
        )
    )
    return session
