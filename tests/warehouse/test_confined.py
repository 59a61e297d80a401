from pathlib import Path
from unittest.mock import MagicMock

import duckdb
import pytest

from runreel import settings
from runreel.errors import RunreelError
from runreel.warehouse.confined import ConfinedWarehouse
from tests.viewer.scenes import order, store


@pytest.fixture
def confined():
    store({"a": order(0, "Hi")})
    Path("private.csv").write_text("secret\n1\n")
    return ConfinedWarehouse(settings.load(), seconds=30, megabytes=200)


def test_a_condition_reads_the_tables_as_they_are_now(confined):
    where = "run_id IN (WITH own AS (FROM Steps) SELECT run_id FROM own, unnest(tool_calls)) -- x"
    confined.check(where)
    assert confined.cohort(where) == ["a"]
    store({"b": order(1, "Hi")})
    assert confined.cohort(where) == ["a", "b"]


def test_a_condition_that_does_anything_else_is_refused(confined):
    for where, cause in {
        "EXISTS (FROM 'private.csv')": "not private.csv",
        "EXISTS (FROM READ_TEXT('private.csv'))": "not read_text",
        "EXISTS (FROM query('SELECT 1'))": "not query",
        "EXISTS (FROM query_table('era' || 'sed'))": "not query_table",
        "EXISTS (FROM erased)": "not erased",
        "EXISTS (FROM duckdb_secrets())": "not duckdb_secrets",
        "EXISTS (FROM information_schema.tables)": "not tables",
        "EXISTS (WITH pg_settings AS (FROM pg_settings) FROM pg_settings)": "not pg_settings",
        "EXISTS (FROM (SHOW ALL TABLES))": "not the catalog",
        "('s3_secret_access_key').current_setting() = ''": "not current_setting",
        "true; COPY runs TO 'out.csv'": "can only read",
        "true; SELECT 1": "one condition",
        "true) OR (true": "cannot be read",
        "true UNION FROM runs": "only a condition",
        "true LIMIT 1": "only a condition",
        "true\0": "not text",
    }.items():
        with pytest.raises(RunreelError, match=cause):
            confined.check(where)
    with pytest.raises(RunreelError, match="can only read"):
        confined.arrow("COPY runs TO 'out.csv'")


def test_the_database_itself_is_locked_to_the_tables_files(confined, home):
    for statement in (
        "FROM 'private.csv'",
        f"FROM read_blob('{home}/catalog.db')",
        f"FROM read_text('{home}/warehouse/runreel/runs/data/../../../../../private.csv')",
        "COPY runs TO 'out.csv'",
        "SET enable_external_access = true",
        "SET memory_limit = '1TB'",
    ):
        with pytest.raises(duckdb.Error, match=r"Permission|locked"):
            confined.database.cursor(["runs"]).execute(statement)


def test_a_query_is_stopped_at_its_limits(confined):
    with pytest.raises(RunreelError, match="more than 200 MB"):
        confined.cohort(
            "(SELECT count(DISTINCT range || repeat('x', 999)) FROM range(9999999)) > 0"
        )
    hurried = ConfinedWarehouse(settings.load(), seconds=0.05, megabytes=200)
    with pytest.raises(RunreelError, match=r"more than 0\.05 s"):
        hurried.cohort("(SELECT sum(hash(range)) FROM range(20_000_000_000)) = 0")
    assert confined.cohort("true") == ["a"]


def test_a_fault_inside_duckdb_costs_one_query_and_not_the_server(confined):
    assert confined.cohort("true") == ["a"]
    confined.database._shared = invalidated = MagicMock()
    fatal = duckdb.FatalException("the database has been invalidated")
    invalidated.sql.return_value.fetchall.side_effect = [[(0,)], fatal]
    cursor = invalidated.cursor.return_value.__enter__.return_value
    cursor.execute.side_effect = fatal
    with pytest.raises(RunreelError, match="invalidated"):
        confined.cohort("true")
    assert confined.cohort("true") == ["a"]
