from dataclasses import replace

import duckdb
import pyarrow as pa
import pytest

from benchmarks.tables import counting
from runreel import settings
from runreel.errors import RunreelError
from runreel.sinks import tables
from runreel.sinks.iceberg import file_io, footers
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.warehouse import erasing
from runreel.warehouse.reader import Warehouse
from runreel.warehouse.sql import database
from tests.sinks.test_writer import new_writer, runs

TRACES = [f"{n * 2654435761 % 2**32:08x}" for n in range(60)]


def test_a_warm_reader_sees_each_new_commit():
    reader, writer = Warehouse(settings.load()), new_writer()
    for count, run_id in enumerate(TRACES[:3], 1):
        assert not reader.known([run_id])
        writer.commit(runs(run_id))
        assert len(reader.trajectory(run_id).steps) == 3
        assert reader.rows("select count(*) as n from runs") == [{"n": count}]


def test_no_statement_changes_the_next_and_other_files_are_read_afresh(tmp_path):
    reader, own = Warehouse(settings.load()), tmp_path / "own.parquet"
    new_writer().commit(runs("a"))
    for number in (1, 2):
        reader.rows(f"drop view runs; copy (select {number} as n) to '{own}'")
        assert reader.rows(f"select n from runs, '{own}'") == [{"n": number}]
    assert reader.rows("select run_id from runs") == [{"run_id": "a"}]


@pytest.mark.parametrize(
    ("sql", "parameters"),
    [
        ("select count(*) as n from query_table('ru' || 'ns')", []),
        ("select count(*) as n from query_table(?)", ["runs"]),
        ("from query('select count(*) as n from ru' || 'ns')", []),
        ("set variable t = 'ru' || 'ns'; select count(*) n from query_table(getvariable('t'))", []),
        (
            "create macro m(t) as table from query_table('r' || t); select count() n from m('uns')",
            [],
        ),
        ("select count as n from (summarize runs) where column_name = 'run_id'", []),
        ('select count(*) as n from memory.main."RUNS"', []),
    ],
)
def test_a_table_is_read_as_it_is_now_however_the_query_names_it(sql, parameters):
    reader, writer = Warehouse(settings.load()), new_writer()
    for count, run_id in enumerate("ab", 1):
        writer.commit(runs(run_id))
        assert reader.rows(sql, parameters) == [{"n": count}]


def test_a_table_whose_name_is_only_part_of_the_text_is_not_loaded(monkeypatch):
    reader, loaded, load = Warehouse(settings.load()), [], Lake.table
    new_writer().commit(runs("a"))
    monkeypatch.setattr(Lake, "table", lambda lake, name: loaded.append(name) or load(lake, name))
    assert reader.rows("select steps_deleted as erased from runs -- replays") == [{"erased": False}]
    with pytest.raises(RunreelError, match="syntax error"):
        reader.rows("selec * from steps")
    assert loaded == ["runs"]


def test_a_query_does_not_trip_over_the_deleted_files_of_a_table_that_an_earlier_one_read():
    reader = Warehouse(settings.load())
    new_writer().commit(runs("a", "b"))
    assert reader.cohort("true") == ["a", "b"]
    erasing.erase(Warehouse(settings.load()), ["a"])
    assert reader.rows("select distinct run_id from steps") == [{"run_id": "b"}]
    assert reader.cohort("true") == ["b"]


def test_an_error_in_the_middle_of_a_result_is_explained():
    sql = "select if(range < 900000, 1, error('late')) from range(1000000)"
    with pytest.raises(RunreelError, match="late"):
        Warehouse(settings.load()).arrow(sql).read_all()


def test_and_so_is_one_that_duckdb_reports_as_an_interruption():
    cursor, sql = duckdb.connect(), "select error(?) from range(9)"
    with pytest.raises(Exception, match="late"), database.true_cause(cursor, sql, ["late"]):
        raise OSError("INTERRUPT Error: Interrupted!")


def test_a_random_id_is_sought_in_its_own_shard_and_read_from_one_file(monkeypatch):
    writer, paths, read = new_writer(), [], file_io.read_range
    writer.commit(runs(*TRACES[::2]))
    writer.commit(runs(*TRACES[1::2]))
    monkeypatch.setattr(file_io, "read_range", lambda *a: paths.append(a[1]) or read(*a))
    reader = Warehouse(settings.load())
    reader.trajectory(TRACES[7])
    assert all(f"shard={tables.shard(TRACES[7])}/" in path for path in paths)
    paths.clear()
    reader.trajectory(TRACES[7])
    assert len(paths) == 2


@pytest.mark.parametrize("indexed", [True, False])
def test_runs_are_found_behind_a_long_footer_or_one_with_no_index(monkeypatch, indexed):
    writer = new_writer()
    monkeypatch.setattr(footers, "_LONGEST_GUESS", 100)
    with monkeypatch.context() as writing:
        writing.setattr(footers, "INDEX_KEY", footers.INDEX_KEY if indexed else "other")
        writer.commit(runs(*TRACES[::2]))
    assert Warehouse(settings.load()).known(TRACES) == set(TRACES[::2])


@pytest.mark.servers
def test_on_s3_a_commit_only_puts_and_a_look_up_is_two_requests(pipeline):
    direct = settings.load()
    with counting.relay(Lake(direct).s3_properties()["s3.endpoint"]) as (address, seen):
        warehouse = Warehouse(replace(direct, catalog={**direct.catalog, "s3.endpoint": address}))
        warehouse.writer.commit(runs("a"))
        seen.clear()
        warehouse.writer.commit(runs("b"))
        assert seen == [b"PUT"] * 8  # data, manifest, manifest list and metadata, of two tables
        warehouse.trajectory("b")
        seen.clear()
        warehouse.trajectory("b")
        assert seen == [b"GET"] * 2
        seen.clear()
        warehouse.lake.reach()
        assert seen == [b"HEAD"]

        table, files = warehouse.lake.table("runs"), FileIndex()
        [gone] = files.write(table, pa.table({"run_id": ["c"]}))
        assert files.rows(table, [gone], ["c"])
        table.io.delete(gone.file_path)
        with pytest.raises(FileNotFoundError):  # which makes a reader start again
            files.rows(table, [gone], ["c"])
