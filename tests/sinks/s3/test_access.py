"""What each client is handed for AWS's own endpoints. No test here makes a request."""

from urllib.parse import urlsplit

import duckdb
import pytest

from runreel.errors import RunreelError
from runreel.settings import Settings
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.s3 import clients
from runreel.sinks.s3.access import S3Access
from runreel.warehouse.sql import s3_access

KEYS = {"s3.access-key-id": "key", "s3.secret-access-key": "hush-hush"}
VPC = "bucket.vpce-1a2b3c4d-5e6f.s3.eu-west-1.vpce.amazonaws.com"
FIPS = "s3-fips.us-east-2.amazonaws.com"


def handed(catalog, bucket="runs"):
    """The region and the bucket's address, if all three clients are given the same."""
    properties = S3Access(KEYS | catalog, bucket).properties()

    def address(host, virtual):
        return f"https://{bucket}.{host}" if virtual else f"https://{host}/{bucket}"

    client = clients.boto3_client(properties)
    link = client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "k"})
    arrow = clients.pyarrow_options(properties)
    host = urlsplit(arrow["endpoint_override"]).netloc
    s3_access.grant(database := duckdb.connect(), properties)
    ((text,),) = database.sql("select secret_string from duckdb_secrets()").fetchall()
    secret = dict(part.split("=", 1) for part in text.split(";"))
    (agreed,) = {
        (client.meta.region_name, link.partition("/k?")[0]),
        (arrow["region"], address(host, arrow["force_virtual_addressing"])),
        (secret["region"], address(secret["endpoint"], secret["url_style"] == "vhost")),
    }
    return agreed


@pytest.mark.parametrize(
    ("environment", "catalog", "region", "address"),
    [
        ({}, {}, "us-east-1", "runs.s3.amazonaws.com"),
        (
            {"AWS_REGION": "eu-west-1", "AWS_DEFAULT_REGION": "us-west-2"},
            {},
            "eu-west-1",
            "runs.s3.eu-west-1.amazonaws.com",
        ),
        (
            {"AWS_REGION": "eu-west-1"},
            {"client.region": "cn-north-1"},
            "cn-north-1",
            "runs.s3.cn-north-1.amazonaws.com.cn",
        ),
        (
            {"AWS_USE_FIPS_ENDPOINT": "true"},
            {"client.region": "eu-west-1", "s3.region": "us-east-2"},
            "us-east-2",
            f"runs.{FIPS}",
        ),
        ({}, {"s3.region": "us-east-2", "s3.endpoint": FIPS}, "us-east-2", f"runs.{FIPS}"),
        (
            {"AWS_USE_DUALSTACK_ENDPOINT": "true", "AWS_DEFAULT_REGION": "us-west-2"},
            {},
            "us-west-2",
            "runs.s3.dualstack.us-west-2.amazonaws.com",
        ),
        (
            {"AWS_ENDPOINT_URL_S3": f"https://{VPC}"},
            {"s3.region": "eu-west-1"},
            "eu-west-1",
            f"{VPC}/runs",
        ),
        (
            {"AWS_REGION": "eu-west-1"},
            {"s3.endpoint": f"https://{VPC}", "s3.path-style-access": "false"},
            "eu-west-1",
            f"runs.{VPC}",
        ),
    ],
)
def test_all_clients_get_the_same_region_and_endpoint(
    environment, catalog, region, address, monkeypatch
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert handed(catalog) == (region, f"https://{address}")


def test_a_profile_is_read_and_a_bucket_with_a_dot_goes_in_the_path(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[profile runs]\nregion = ap-south-1\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    expected = "ap-south-1", "https://s3.ap-south-1.amazonaws.com/my.runs"
    assert handed({"client.profile-name": "runs"}, "my.runs") == expected


def test_keys_that_a_catalog_vended_are_not_replaced_by_ours(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ours")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush-hush")
    access = S3Access({"s3.region": "eu-west-1", "s3.endpoint": VPC}, "runs")
    vended = access.properties() | KEYS
    assert access.renewed(vended) == vended


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("s3.sse.type", "custom"),
        ("s3.server-side-encryption", "kms"),
        ("s3.sse-kms-key-id", "alias/runs"),
        ("s3.signer", "S3V4RestSigner"),
        ("s3.anonymous", "true"),
        ("s3.resolve-region", "true"),
        ("client.assume-role.arn", "arn"),
        ("s3.regoin", "eu-west-1"),
        ("s3.request-timeout", "0"),
        ("s3.connect-timeout", "soon"),
        ("s3.retry.num-retries", "-1"),
        ("s3.force-virtual-addressing", "perhaps"),
        ("s3.endpoint", "ftp://127.0.0.1"),
        ("s3.proxy-uri", "http://me:hush-hush@127.0.0.1:port"),
        ("s3.secret-access-key", ""),
        ("s3.role-session-name", "sink"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(name, value):
    with pytest.raises(RunreelError, match=name.removeprefix("s3.")) as refused:
        S3Access(KEYS | {name: value}, "runs")
    assert "hush-hush" not in str(refused.value)


@pytest.mark.parametrize(
    ("warehouse", "more"),
    [("s3://runs", {"py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}), ("s3a://runs", {})],
)
def test_encryption_is_refused_where_the_writer_would_drop_it(warehouse, more):
    catalog = KEYS | more | {"s3.server-side-encryption": "AES256"}
    with pytest.raises(RunreelError, match="server-side-encryption"):
        Lake(Settings(warehouse=warehouse, catalog=catalog)).file_properties()
