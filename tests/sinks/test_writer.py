import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException

from runreel import settings
from runreel.schemas.events import Label
from runreel.schemas.messages import Assembled
from runreel.sinks import tables
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.writer import StaleWriter, Writer
from tests.kit.commands import sql
from tests.kit.runs import whole

COUNTS = "select (select count(*) from runs), (select count(*) from steps)"


def runs(*run_ids):
    return [Assembled(run_id, whole(run_id).events, []) for run_id in run_ids]


def new_writer():
    return Writer(Lake(settings.load()), settings.load())


def at(writer, **reached):
    progress = writer.progress()
    progress.reached = reached
    return progress


def around_next_commit(monkeypatch, before=lambda: None, after=lambda: None):
    original = SqlCatalog.commit_table

    def commit_table(*arguments):
        monkeypatch.setattr(SqlCatalog, "commit_table", original)
        before()
        response = original(*arguments)
        after()
        return response

    monkeypatch.setattr(SqlCatalog, "commit_table", commit_table)


def test_a_runs_partition_is_its_day_or_a_bucket():
    assert tables.shard("01a2abdd-147e-7143-b09e-73ffcd15ab72") == "2026-12-25"
    assert {tables.shard(f"trace-{n}") for n in range(99)} == {"h0", "h1", "h2", "h3"}


def test_offsets_are_stored_with_the_rows_and_without_any():
    writer = new_writer()
    assert writer.commit(runs("a"), at(writer, p0=4)) == 1
    assert writer.commit(runs("a"), at(writer, p0=9)) == 0
    assert new_writer().progress().stored["runs"] == {"p0": 9}
    assert sql(COUNTS) == [(1, 3)]


def test_a_late_label_replaces_one_row_and_keeps_its_neighbours():
    new_writer().commit(runs(*"abcdefghij"))
    new_writer().commit([Assembled("c", [Label(source="x", name="success", value="false")], [])])
    assert sql("select run_id from runs where failed") == [("c",)]
    assert sql(COUNTS) == [(10, 30)]


@pytest.mark.parametrize("moment", ["before staging", "at the commit"])
def test_a_stale_writer_cannot_commit(moment, monkeypatch):
    stale, current = new_writer(), new_writer()
    progress = at(stale, p0=1)

    def take_over():
        current.commit(runs("b"), at(current, p0=2))

    take_over() if moment == "before staging" else around_next_commit(monkeypatch, before=take_over)
    with pytest.raises(StaleWriter):
        stale.commit(runs("a"), progress)
    assert sql("select distinct run_id from steps") == [("b",)]


@pytest.mark.parametrize(("other", "expected"), [("a", (1, 3)), ("b", (2, 6))])
def test_writers_that_race_store_each_row_once(other, expected, monkeypatch):
    one, two = new_writer(), new_writer()
    progress = at(one, p0=1)
    around_next_commit(monkeypatch, before=lambda: two.commit(runs(other), at(two, p1=1)))
    one.commit(runs("a"), progress)
    assert sql(COUNTS) == [expected]
    assert one.progress().stored["runs"] == {"p0": 1, "p1": 1}


@pytest.mark.parametrize("error", [CommitFailedException, CommitStateUnknownException])
def test_a_commit_whose_answer_is_lost_is_stored_once(error, monkeypatch):
    def lose_answer():
        raise error("no answer")

    writer = new_writer()
    progress = at(writer, p0=1)
    around_next_commit(monkeypatch, after=lose_answer)
    try:
        writer.commit(runs("a"), progress)
    except CommitStateUnknownException:
        assert sql(COUNTS) == [(0, 3)]
        writer.commit(runs("a"), at(writer, p0=1))
    assert sql(COUNTS) == [(1, 3)]
