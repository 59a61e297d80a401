import io
import sys

import fastavro
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from runreel import settings
from runreel.producers.delivery.packing import Packer
from runreel.producers.delivery.spool import SpoolWriter
from runreel.schemas.events import Label
from runreel.schemas.messages import Assembled
from runreel.sinks.iceberg import commits
from runreel.sinks.maintenance import one_pass
from runreel.warehouse import erasing
from runreel.warehouse.reader import Warehouse
from tests.kit.commands import cli, sql
from tests.kit.runs import ended, started, step
from tests.sinks.maintenance.test_maintenance import IDS, filled
from tests.sinks.test_writer import around_next_commit, new_writer, runs

MARKER = "zz-secret"
SECRET = IDS[50]


def secret(run_id=SECRET, **fields):
    events = [started(service=MARKER, **fields), step(1, MARKER, result=MARKER), ended(1)]
    return [Assembled(run_id, events, [])]


def leaks(home):
    """Every file in which the marker can be found, once it is decoded."""
    found = []
    for path in filter(lambda path: path.is_file(), home.rglob("*")):
        text = repr(path.read_bytes())
        if path.suffix == ".parquet":
            text += repr(pq.ParquetFile(path).read().to_pylist())
        elif path.suffix == ".avro":
            text += repr(list(fastavro.reader(io.BytesIO(path.read_bytes()))))
        if MARKER in text:
            found.append(path)
    return found


def erase(*run_ids):
    return erasing.erase(Warehouse(settings.load()), run_ids)


def stored():
    return [run_id for (run_id,) in sql("select run_id from runs order by run_id")]


def test_nothing_of_an_erased_run_is_left_in_any_file_and_redelivery_brings_nothing_back(home):
    writer = filled(3)
    label = [Assembled(SECRET, [Label(source="x", name="note", value=MARKER)], [])]
    fork = secret("fork", attributes={"forked_from": SECRET})
    family = [*secret(), *fork, *secret("child", parent_run_id="fork")]
    writer.commit(label)
    writer.commit([*family, *runs(IDS[3])])
    writer.append("replays", [{"run_id": SECRET, "output": MARKER}, {"run_id": IDS[0]}])
    steps = writer.lake.table("steps")  # another engine keeps bounds of every column
    steps.overwrite(steps.scan().to_arrow())
    one_pass.maintain(writer.lake, settings.load())
    spool = SpoolWriter(settings.load())  # its process lives on, so the segment stays
    spool.append(Packer(SECRET, settings.load()).pack(secret()[0].events))
    assert {path.suffix for path in leaks(home)} == {".parquet", ".avro", ".spool"}

    done = cli("erase", SECRET[-12:], "--yes", "--json")
    spool.close()
    assert [tuple(row.values()) for row in done.rows] == [
        (SECRET, "chosen"),
        ("fork", "fork"),
        ("child", "child"),
    ]
    assert leaks(home) == []

    late = [*secret("grandchild", parent_run_id="late"), *secret("late", parent_run_id="child")]
    writer.commit([*family, *label, *late])
    writer.commit([Assembled("late", [step(2, MARKER)], [])])
    writer.append("replays", [{"run_id": SECRET, "output": MARKER}])
    assert leaks(home) == []
    assert stored() == IDS[:4]
    assert sql("select (select count(*) from steps), count(*) from replays") == [(12, 1)]
    assert "was erased" in cli("show", SECRET).err


@pytest.mark.parametrize("committed", [0, 1])
def test_a_sink_that_read_the_tables_just_before_an_erase_stores_nothing_of_it(
    committed, home, monkeypatch
):
    writer = filled(1)

    def race():
        around_next_commit(monkeypatch, before=lambda: erase(SECRET))

    around_next_commit(monkeypatch, after=race) if committed else race()
    writer.commit([*secret(), *runs(IDS[1])])
    assert (leaks(home), stored()) == ([], IDS[:2])


def test_a_compaction_that_began_before_an_erase_brings_nothing_back(home, monkeypatch):
    writer, original = filled(3), commits.commit
    writer.commit(secret())

    def racing(table, files, edit, *more, **named):
        if edit.same_rows:
            monkeypatch.setattr(commits, "commit", original)
            erase(SECRET)
        original(table, files, edit, *more, **named)

    monkeypatch.setattr(commits, "commit", racing)
    one_pass.maintain(writer.lake, settings.load())
    assert (leaks(home), stored()) == ([], IDS[:3])


def test_an_interrupted_erase_finishes_when_run_again(home, monkeypatch):
    new_writer().commit([*secret(), *runs(IDS[0])])
    original, command = SqlCatalog.commit_table, ("erase", "--where", "service like 'zz%'", "--yes")

    def dying(catalog, table, *more):
        response = original(catalog, table, *more)
        if stored() == IDS[:1]:
            raise OSError("gone")
        return response

    monkeypatch.setattr(SqlCatalog, "commit_table", dying)
    assert (cli(*command).status, bool(leaks(home))) == (2, True)
    monkeypatch.setattr(SqlCatalog, "commit_table", original)
    assert (cli(*command).status, leaks(home)) == (0, [])


def test_a_run_can_be_erased_before_it_arrives(home):
    assert cli("erase", SECRET[-12:], "--yes").status == 2
    assert "not stored" in cli("erase", SECRET, "--yes").out
    new_writer().commit(secret())
    assert (leaks(home), stored()) == ([], [])


def test_erase_changes_nothing_unless_it_is_confirmed_and_can_finish(monkeypatch):
    writer = filled(1)

    def answering(text, terminal=True):
        monkeypatch.setattr(sys, "stdin", io.StringIO(text))
        sys.stdin.isatty = lambda: terminal
        return cli("erase", IDS[0])

    assert "--yes" in answering("y\n", terminal=False).err
    assert answering("\n").status == 2
    assert IDS[0] in cli("erase", "--where", "true", "--dry-run").out
    for arguments in ([], [""], ["--where", ""], [IDS[0], "--where", "true"]):
        assert cli("erase", "--yes", *arguments).status == 2
    table = writer.lake.table("steps")
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "audit").commit()
    assert "'audit' of the table steps" in answering("y\n").err
    assert (stored(), sql("from erased")) == (IDS[:1], [])
    table.manage_snapshots().remove_tag("audit").commit()
    assert (answering("y\n").status, stored()) == (0, [])
