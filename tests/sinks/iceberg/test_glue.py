"""Glue as the catalog: through a stand-in for its REST endpoint, and through moto."""

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from runreel import settings
from runreel.schemas.events import Label
from runreel.schemas.messages import Assembled
from runreel.sinks import tables
from runreel.sinks.iceberg.catalogs import rest
from runreel.sinks.iceberg.lake import Lake
from tests.kit.aws import glue_rest, moto_front
from tests.kit.commands import cli, sql
from tests.sinks.test_writer import at, new_writer, runs


@pytest.fixture
def glue(aws, tmp_path, set_catalog, monkeypatch):
    """The tables' files are local, so that the stand-in has no S3 client of its own."""
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("RUNREEL_WAREHOUSE", f"file://{tmp_path}/tables")
    with glue_rest.GlueRest(tmp_path) as started:
        set_catalog(started.properties())
        yield started


@pytest.fixture
def waits(monkeypatch):
    class Clock:
        sleep = (waited := []).append

    monkeypatch.setattr(rest, "time", Clock)
    return Clock.waited


def store_label_and_erase():
    writer = new_writer()
    writer.commit(runs("a", "b"), at(writer, p0=4))
    writer.commit([Assembled("b", [Label(source="x", name="success", value="false")], [])])
    assert cli("maintain").status == cli("erase", "a", "--yes").status == 0
    assert sql("select run_id, failed from runs") == [("b", True)]
    assert new_writer().progress().stored["runs"] == {"p0": 4}


def test_tables_are_created_and_used_without_staging_and_signed_by_the_role(
    glue, set_catalog, tmp_path
):
    keys = {"client.access-key-id": "AKIAGIVEN", "client.secret-access-key": moto_front.SECRET}
    set_catalog({"client.role-arn": moto_front.ROLE, **keys})
    store_label_and_erase()
    assert (
        Lake(settings.load()).table("runs").location() == f"file://{tmp_path}/tables/runreel/runs"
    )
    assert {(key[:4], *scope) for key, *scope in glue.signers} == {("ASIA", "eu-west-1", "glue")}


def test_a_catalog_that_chooses_locations_is_left_to(glue, set_catalog, tmp_path):
    with glue_rest.GlueRest(tmp_path, f"file://{tmp_path}/its-own") as choosing:
        set_catalog(choosing.properties())
        assert "/its-own/" in Lake(settings.load()).create("runs").location()


def test_a_new_table_has_the_columns_and_ids_that_pyiceberg_gives_its_arrow_schema(tmp_path):
    plain = SqlCatalog("plain", uri="sqlite://", warehouse=f"file://{tmp_path}")
    plain.create_namespace("plain")
    for name, columns in tables.SCHEMAS.items():
        table = Lake(settings.load()).create(name)
        assert table.schema() == plain.create_table(("plain", name), columns).schema()
        (by,) = table.spec().fields
        assert (table.schema().find_column_name(by.source_id), by.name) == ("shard", "shard")


def test_a_busy_catalog_is_asked_again_after_longer_and_longer_waits(glue, waits):
    lake = Lake(settings.load())
    lake.create("runs")
    glue.refusals += [glue_rest.THROTTLED, (429, {}), (503, {}), (429, {"Retry-After": "7"})]
    assert lake.table("runs")
    assert waits == sorted(waits) and waits[0] >= 0.25 and waits[3] == 7


def test_a_catalog_that_stays_busy_is_given_up_on_and_other_errors_are_not_retried(glue, waits):
    for refusals, expected in (([glue_rest.THROTTLED] * 6, 5), ([(400, {})], 0)):
        waits.clear()
        glue.refusals += refusals
        done = cli("runs")
        assert done.status == 2 and "Rate exceeded" in done.err and len(waits) == expected


@pytest.mark.parametrize("login", [{}, {"rest.sigv4-enabled": "false", "credential": "me:secret"}])
@pytest.mark.filterwarnings("ignore:.*OAuth2 server URI")
def test_a_catalog_that_never_answers_is_an_error_in_the_stated_time(login, glue, set_catalog):
    set_catalog({"rest.client.socket-timeout-ms": "200", **login})
    glue.silent = True
    done = cli("runs")
    assert done.status == 2 and "did not answer in 0.2 s" in done.err


@pytest.mark.parametrize(
    ("unset", "cause"),
    [("AWS_REGION", "needs a region"), ("AWS_ACCESS_KEY_ID", "no AWS credentials")],
)
def test_what_signing_lacks_is_named(unset, cause, glue, monkeypatch):
    monkeypatch.delenv(unset)
    assert cause in cli("runs").err and not glue.signers


@pytest.mark.long
def test_glues_own_api_has_the_region_the_role_and_a_timeout(aws, set_catalog, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    set_catalog({"type": "glue", "client.role-arn": moto_front.ROLE, "glue.max-retries": "2"})
    store_label_and_erase()
    calls = aws.to("glue") + aws.to("s3")
    assert {(call.key[:4], call.region) for call in calls} == {("ASIA", "eu-west-1")}
    config = Lake(settings.load()).table("runs").catalog.glue.meta.config
    assert (config.connect_timeout, config.read_timeout) == (5, 20)
