"""Completes the S3 properties from the environment and `~/.aws`, and keeps their keys fresh."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from runreel import aws_sessions
from runreel.errors import RunreelError
from runreel.sinks.s3 import properties as s3


class S3Access:
    """Says where a bucket is and with which keys to reach it. Thread-safe.

    Raises RunreelError for a property of `catalog` that cannot be honoured.
    """

    def __init__(self, catalog: Mapping[str, str], bucket: str) -> None:
        self._given, self._identity = s3.for_clients(catalog), s3.identity(catalog, "s3")
        self._bucket = bucket
        self._handed_out: set[str] = set()

    def properties(self) -> dict[str, str]:
        """All that a client needs, with keys that last some minutes more.

        It blocks while keys are fetched or renewed, and raises botocore's error if that fails.
        """
        return self._place | self._keys()

    def renewed(self, properties: Mapping[str, str]) -> Mapping[str, str]:
        """These properties with today's keys, unless theirs are another's, such as a catalog's."""
        if properties.get(s3.KEY_ID) not in self._handed_out:
            return properties
        return {**properties, **self._keys()}

    def _keys(self) -> dict[str, str]:
        who = self._identity
        if who.access_key_id and not who.role_arn:
            keys = who.access_key_id, who.secret_access_key, who.session_token
        else:
            found = aws_sessions.credentials_of(self._session, f"s3://{self._bucket}")
            frozen = found.get_frozen_credentials()
            keys = frozen.access_key, frozen.secret_key, frozen.token
            self._handed_out.add(frozen.access_key)
        return {name: value for name, value in zip(s3.KEYS, keys, strict=True) if value}

    @cached_property
    def _session(self) -> Any:
        return aws_sessions.new_session(self._identity)

    @cached_property
    def _place(self) -> dict[str, str]:
        """Region and endpoint are always named, so that no client has a guess of its own."""
        who = self._identity
        if who.region and who.access_key_id and s3.ENDPOINT in self._given:  # spares an import
            found = {s3.REGION: who.region, s3.CA_BUNDLE: os.environ.get("AWS_CA_BUNDLE")}
        else:
            found = self._configured()
        place = {name: value for name, value in found.items() if value} | self._given
        virtual = s3.names_bucket_in_host(place[s3.ENDPOINT], self._bucket)
        return {s3.VIRTUAL: str(virtual).lower()} | place

    def _configured(self) -> dict[str, str | None]:
        """What botocore makes of AWS_ENDPOINT_URL, AWS_USE_FIPS_ENDPOINT and so on. No request."""
        # With keys of its own, so that making the client looks for none.
        unsigned = replace(self._identity, role_arn=None, access_key_id="-", secret_access_key="-")
        session = aws_sessions.new_session(unsigned)
        region = session.get_config_variable("region") or aws_sessions.DEFAULT_REGION
        try:
            client = session.create_client("s3", region, endpoint_url=self._given.get(s3.ENDPOINT))
        except ValueError as error:
            raise RunreelError(f"the AWS settings are wrong: {error}") from None
        style = (client.meta.config.s3 or {}).get("addressing_style")
        return {
            s3.REGION: client.meta.region_name,
            s3.ENDPOINT: client.meta.endpoint_url,
            s3.VIRTUAL: {"virtual": "true", "path": "false"}.get(style or ""),
            s3.CA_BUNDLE: session.get_config_variable("ca_bundle"),
        }
