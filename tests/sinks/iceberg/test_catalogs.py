import sys

import pytest

from runreel import settings
from runreel.sinks import tables
from runreel.sinks.iceberg.lake import Lake
from tests.kit.commands import cli, unused_address


@pytest.mark.parametrize(
    ("kind", "uri", "cause"),
    [
        ("", "postgres://me:hush-hush@{}/catalog", "Connection refused"),
        ("", "postgresql://me@{}/catalog?password=hush-hush", "Connection refused"),
        ("", "postgresql://me:a@hush-hush@{}/catalog", "%40"),
        ("", "odd://me:hush-hush@{}/catalog", "catalog settings are wrong"),
        ("sql", "odd://me:hush-hush@{}/catalog", "odd"),
        ("", "http://me:hush-hush@{}", "needs `warehouse`"),
    ],
)
def test_a_catalog_that_cannot_be_opened_is_explained_without_its_password(
    kind, uri, cause, monkeypatch
):
    monkeypatch.setenv("RUNREEL_CATALOG_TYPE", kind)
    monkeypatch.setenv("RUNREEL_CATALOG_URI", uri.format(unused_address()))
    done = cli("runs")
    assert done.status == 2
    assert cause in done.err and "hush-hush" not in done.err


def test_a_rest_catalog_is_asked_for_its_warehouse_by_name(monkeypatch):
    monkeypatch.setenv("RUNREEL_CATALOG_URI", f"http://{unused_address()}")
    monkeypatch.setenv("RUNREEL_CATALOG_WAREHOUSE", "analytics")
    monkeypatch.setenv("RUNREEL_WAREHOUSE", "file:///tables")
    said = cli("runs").err
    assert "warehouse at file:///tables" in said and "config?warehouse=analytics" in said


def test_postgres_without_its_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    monkeypatch.setenv("RUNREEL_CATALOG_URI", f"postgresql://me@{unused_address()}/catalog")
    assert "runreel[postgres]" in cli("runs").err


def test_no_property_names_a_missing_column_since_spark_could_then_not_alter_the_table():
    def named(table):
        return {key.split(".")[-1] for key in table.properties if ".metrics.column." in key}

    lake = Lake(settings.load())
    for name in tables.SCHEMAS:
        assert named(lake.create(name)) <= set(tables.SCHEMAS[name].names)
    with lake.table("runs").transaction() as change:
        change.set_properties({"write.metadata.metrics.column.divergence": "none"})
    assert named(lake.create("runs")) == {"run_id", "input", "output", "error"}
