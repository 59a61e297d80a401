import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.transforms import IdentityTransform

from runreel import settings
from runreel.schemas.messages import Assembled
from runreel.sinks.iceberg import datafiles
from runreel.sinks.maintenance import delete_files
from runreel.warehouse.reader import Warehouse
from tests.kit import other_engine
from tests.kit.commands import cli, sql
from tests.kit.other_engine import agreed, table
from tests.kit.runs import ended, started, step
from tests.sinks.maintenance.test_maintenance import DAY, IDS, filled, label, later, live, maintain  # noqa: F401
from tests.sinks.test_writer import new_writer, runs
from tests.warehouse.test_erasing import SECRET, erase, leaks, secret


def fill_column(name, column, values):
    with table(name).update_schema() as update:
        update.union_by_name(pa.schema({column: pa.string()}))
    other_engine.rewrite(
        name, lambda rows: rows.drop_columns(column).append_column(column, [values(rows)])
    )


@pytest.mark.parametrize("enabled", [True, False])
def test_another_engines_columns_outlast_late_data_reflag_and_compaction(enabled):
    writer = new_writer()
    writer.commit([*runs("a"), Assembled("b", [started(), step(2), ended(2)], [])])
    delete_files.enable(writer.lake, enabled)
    fill_column("runs", "theirs", lambda rows: [f"of {i}" for i in rows["run_id"].to_pylist()])
    fill_column("steps", "note", lambda rows: [f"of {n}" for n in rows["seq"].to_pylist()])
    with table("runs").update_schema() as update:
        update.rename_column("theirs", "owner")
    writer.commit([*label("a"), Assembled("b", [step(1)], []), *runs("c")])
    assert cli("reflag").status == 0
    for _ in range(2):
        assert agreed("runs", "run_id", "failed", "owner") == [
            ("a", True, "of a"),
            ("b", False, "of b"),
            ("c", False, None),
        ]
        assert agreed("steps", "run_id", "number", "note")[3:5] == [
            ("b", 1, None),
            ("b", 2, "of 2"),
        ]
        maintain(fold_deletes=True)


def test_a_column_that_another_engine_dropped_leaves_a_warm_readers_view():
    filled(1)
    fill_column("runs", "theirs", lambda _: ["x"])
    reader = Warehouse(settings.load())
    assert "theirs" in reader.query("from runs")[0]
    with table("runs").update_schema() as update:
        update.delete_column("theirs")
    assert "theirs" not in reader.query("from runs")[0]


def move_data(folder):
    for name in ("runs", "steps"):
        other_engine.set_properties(name, {"write.data.path": f"file://{folder}"})


def test_erase_reaches_a_data_path_and_an_earlier_one_and_spares_other_tables_there(home):
    writer = filled(1)
    move_data(home / "first")
    writer.commit([*secret(), *runs(IDS[1])])
    other_engine.rewrite("steps")
    maintain(fold_deletes=True)
    move_data(home / "second")
    writer.commit(label(SECRET))
    pq.write_table(pa.table({"run_id": IDS[:1]}), theirs := home / "second/theirs.parquet")
    assert {path.relative_to(home).parts[0] for path in leaks(home)} >= {"first", "second"}
    assert cli("erase", SECRET, "--yes").status == 0
    assert (leaks(home), theirs.exists()) == ([], True)
    assert (agreed("runs", "run_id"), len(agreed("steps", "run_id"))) == (
        [(i,) for i in IDS[:2]],
        6,
    )


@pytest.mark.long
def test_erase_names_a_file_under_the_data_path_that_may_be_another_tables(home):
    writer = filled(1)
    move_data(home / "shared")
    writer.commit(secret())
    pq.write_table(pa.table({"run_id": [SECRET]}), theirs := home / "shared/copy.parquet")
    done = cli("erase", SECRET, "--yes")
    assert (done.status, str(theirs) in done.err, leaks(home)) == (2, True, [])
    theirs.unlink()
    assert cli("erase", SECRET, "--yes").status == 0


@pytest.mark.long
def test_a_sweep_deletes_the_tables_own_unused_files_under_a_data_path(later, home):  # noqa: F811
    writer = filled(1)
    move_data(home / "shared")
    for run_id in IDS[1:5]:
        writer.commit(runs(run_id))
    other_engine.rewrite("runs")
    writer.commit(label(IDS[0]))
    (theirs := home / "shared/theirs.parquet").touch()
    for _ in range(4):
        maintain()
        later(4 * DAY)
    assert set((home / "shared").rglob("*.parquet")) == {theirs, *live("runs"), *live("steps")}
    assert sql("select count(*), count(distinct run_id) from steps") == [(15, 5)]


@pytest.mark.parametrize("why", ["a sort order", "its size"])
def test_another_engines_rewrite_is_left_alone_and_keeps_its_order_when_it_must_be_copied(
    why, monkeypatch
):
    writer, order = new_writer(), random.Random(1).sample(range(30), 30)
    writer.commit(runs(*IDS[:30]))
    if why == "a sort order":
        with table("runs").update_sort_order() as update:
            update.desc("started_at", IdentityTransform())
    else:
        monkeypatch.setattr(datafiles, "_ARRANGED_BYTES", 1000)
    other_engine.rewrite("runs", lambda rows: rows.take(order))
    (theirs,) = live("runs")
    for run_id in IDS[30:34]:
        writer.commit(runs(run_id))
    assert (maintain()["runs"].merged_files, theirs in live("runs")) == (4, True)

    writer.commit(label(IDS[0]))
    erase(IDS[1])
    maintain(fold_deletes=True)
    found = [pq.ParquetFile(path).read()["run_id"].to_pylist() for path in live("runs")]
    assert [IDS[n] for n in order if n > 1] in found
    assert Warehouse(settings.load()).known(IDS[:40]) == set(IDS[:34]) - {IDS[1]}


@pytest.mark.long
def test_a_file_too_large_for_memory_is_copied_in_parts(monkeypatch):
    writer = new_writer()
    writer.commit(runs(*IDS[:30]))
    other_engine.rewrite("runs")
    monkeypatch.setattr(datafiles, "_ARRANGED_BYTES", 1000)
    monkeypatch.setattr(datafiles, "_PART_BYTES", 3 * live("runs")[0].stat().st_size)
    other_engine.delete("runs", IDS[20])
    assert maintain(fold_deletes=True)["runs"].new_files == 4
    assert agreed("runs", "run_id") == [(i,) for i in IDS[:30] if i != IDS[20]]
