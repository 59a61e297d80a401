"""boto3, PyArrow and DuckDB at work against moto, seen from the server's side."""

import os
import ssl
import time
from pathlib import Path
from urllib.parse import parse_qs

import duckdb
import pytest
import time_machine
from pyarrow.fs import S3FileSystem

from runreel import settings
from runreel.errors import RunreelError
from runreel.schemas.events import Label
from runreel.schemas.messages import Assembled
from runreel.sinks.iceberg import table_folder
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.s3 import clients
from runreel.warehouse.reader import Warehouse
from runreel.warehouse.sql import s3_access
from tests.kit.aws import moto_front
from tests.kit.commands import cli, sql
from tests.kit.servers.secured import Certificates
from tests.sinks.test_writer import new_writer, runs

ALL = {"boto3", "pyarrow", "duckdb"}


def store_and_query():
    new_writer().commit(runs("a"))
    assert sql("select run_id from runs") == [("a",)]


def of_each_client(aws, what):
    calls = aws.to("s3")
    assert {call.client for call in calls} == ALL
    return {getattr(call, what) for call in calls}


def test_every_client_signs_for_aws_region_and_the_bucket_is_made_there(aws, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    store_and_query()
    assert of_each_client(aws, "region") == {"eu-west-1"}
    assert any(b"<LocationConstraint>eu-west-1<" in call.body for call in aws.calls)


def test_every_client_uses_the_role_and_its_next_keys(aws, set_catalog):
    role = {"s3.role-arn": moto_front.ROLE, "s3.role-external-id": "tenant-7"}
    set_catalog({**role, "client.region": "eu-north-1"})
    warehouse = Warehouse(settings.load())
    warehouse.writer.commit(runs("a"))
    held = warehouse.lake.table("runs")
    assert warehouse.arrow("from runs").read_all().num_rows == 1
    (first,), (assumed,) = of_each_client(aws, "key"), aws.to("sts")
    assert of_each_client(aws, "region") == {assumed.region} == {"eu-north-1"}
    assert first != assumed.key == moto_front.KEY
    asked = parse_qs(assumed.body.decode())
    assert (asked["RoleArn"], asked["ExternalId"]) == ([moto_front.ROLE], ["tenant-7"])

    aws.calls.clear()
    with time_machine.travel(time.time() + 3600):
        assert table_folder.listing(held)
        assert held.io.new_input(held.metadata_location).exists()
        assert warehouse.arrow("from runs").read_all().num_rows == 1
        warehouse.lake.create_bucket()
    (second,) = of_each_client(aws, "key")
    assert second not in (first, moto_front.KEY) and len(aws.to("sts")) == 1


def test_a_role_that_cannot_be_assumed_is_explained(aws, set_catalog, monkeypatch):
    set_catalog({"s3.role-arn": moto_front.ROLE})
    with moto_front.DenyingSts() as sts:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", sts.url)
        done = cli("runs")
    assert done.status == 2 and "AssumeRole" in done.err and "not authorized" in done.err
    assert not aws.calls


def test_every_object_is_encrypted_as_asked(aws, set_catalog):
    set_catalog({"s3.server-side-encryption": "aws:kms", "s3.sse-kms-key-id": "alias/runs"})
    store_and_query()
    new_writer().commit(runs("b", "c"))
    new_writer().commit([Assembled("c", [Label(source="x", name="success", value="false")], [])])
    assert sql("select run_id from runs where failed") == [("c",)]
    assert cli("maintain").status == cli("erase", "b", "--yes").status == 0
    assert "wrote, read and deleted" in cli("doctor").out
    sql(f"copy (select run_id from runs) to '{settings.load().warehouse}/copy.csv'")
    writes = [c for c in aws.to("s3") if c.method in ("PUT", "POST") and c.path.count("/") > 1]
    assert {Path(call.path).suffix for call in writes} >= {".parquet", ".avro", ".json", ".csv", ""}
    assert any("-deletes" in call.path for call in writes)
    client = Lake(settings.load()).s3_client()
    for call in writes:
        if call.client != "duckdb":  # whose upload has several requests
            assert call.headers.get("x-amz-server-side-encryption") == "aws:kms", call.path
            assert call.headers["x-amz-server-side-encryption-aws-kms-key-id"] == "alias/runs"
    bucket = writes[0].path.split("/")[1]
    assert client.head_object(Bucket=bucket, Key="tables/copy.csv")["SSEKMSKeyId"] == "alias/runs"


def test_every_client_goes_through_the_proxy(aws, set_catalog):
    with moto_front.Aws() as direct:
        set_catalog({"s3.endpoint": direct.url, "s3.proxy-uri": aws.url})
        store_and_query()
    assert of_each_client(aws, "host") == {direct.url.removeprefix("http://")} and not direct.calls


def test_every_client_trusts_the_named_authority_and_no_stranger(aws, tmp_path, monkeypatch):
    made, tls = Certificates(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(made.server)
    monkeypatch.setenv("RUNREEL_CATALOG_S3__RETRY__NUM_RETRIES", "0")
    with moto_front.Aws(tls) as secure:
        monkeypatch.setenv("AWS_ENDPOINT_URL", secure.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", made.ca)
        store_and_query()
        assert of_each_client(secure, "key") == {moto_front.KEY}
        monkeypatch.setenv("AWS_CA_BUNDLE", made.stranger)
        secure.calls.clear()
        for read in readers(Lake(settings.load()), "absent").values():
            with pytest.raises(Exception, match=r"(?i)ssl|certificate"):
                read()
        assert not secure.calls


def readers(lake, key):
    """Each client's way to read one object."""
    bucket, properties = lake.location.split("/")[2], lake.s3_properties()
    s3_access.grant(database := duckdb.connect(), properties)
    client = clients.boto3_client(properties)
    files = S3FileSystem(**clients.pyarrow_options(properties))
    return {
        "boto3": lambda: client.get_object(Bucket=bucket, Key=key)["Body"].read(),
        "pyarrow": lambda: files.open_input_file(f"{bucket}/{key}").read(),
        "duckdb": lambda: database.sql(f"from read_blob('s3://{bucket}/{key}')").fetchone()[1],
    }


@pytest.mark.parametrize("client", sorted(ALL))
def test_each_client_tries_again_when_told_to_slow_down_and_gives_up_on_silence(
    client, aws, set_catalog
):
    set_catalog({"s3.request-timeout": "5"})
    lake = Lake(settings.load())
    lake.create_bucket()
    lake.s3_client().put_object(Bucket=lake.location.split("/")[2], Key="k", Body=b"content")
    aws.slow_down[client] = 2
    assert readers(lake, "k")[client]() == b"content"
    assert aws.slow_down[client] == 0

    set_catalog({"s3.request-timeout": "1", "s3.retry.num-retries": "0"})
    aws.silent = True
    with pytest.raises(Exception, match=r"(?i)time(d )?out"):
        readers(Lake(settings.load()), "k")[client]()


def test_without_credentials_nothing_is_asked(aws, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") and "KEY" in name]:
        monkeypatch.delenv(name)
    with pytest.raises(RunreelError, match="no AWS credentials"):
        Lake(settings.load()).table("runs")
    assert not aws.calls
