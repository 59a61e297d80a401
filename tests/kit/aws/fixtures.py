"""Fixtures that point every AWS client at moto."""

import os

import pytest


@pytest.fixture
def aws(monkeypatch):
    """Also for STS and Glue, with the keys of a machine and a new bucket as the warehouse."""
    from tests.kit.aws.moto_front import Aws

    with Aws() as started:
        for name, value in started.environment().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("RUNREEL_WAREHOUSE", f"s3://bucket-{os.urandom(6).hex()}/tables")
        yield started


@pytest.fixture
def set_catalog(monkeypatch):
    def set_all(properties):
        for name, value in properties.items():
            variable = name.replace(".", "__").replace("-", "_").upper()
            monkeypatch.setenv(f"RUNREEL_CATALOG_{variable}", value)

    return set_all
