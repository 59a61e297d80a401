import random
import sys

import pytest
from pyiceberg.manifest import DataFileContent, FileFormat

from runreel import settings
from runreel.errors import RunreelError, UnknownRun
from runreel.schemas.events import Label
from runreel.schemas.messages import Assembled
from runreel.sinks import tables
from runreel.sinks.iceberg import commits, file_io
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.maintenance import delete_files
from runreel.warehouse.reader import Warehouse
from tests.kit import other_engine
from tests.kit.commands import cli, sql
from tests.kit.other_engine import agreed, table
from tests.kit.runs import ended, started, step, whole
from tests.sinks.maintenance.test_maintenance import DAY, IDS, filled, label, later, live, maintain  # noqa: F401
from tests.sinks.test_writer import around_next_commit, new_writer, runs
from tests.warehouse.test_erasing import SECRET, erase, leaks, secret


def deletes(name="runs"):
    return FileIndex().delete_files(table(name))


def expected(run_ids, failed=()):
    return [(run_id, run_id in failed) for run_id in run_ids]


def stored():
    return agreed("runs", "run_id", "failed")


def files_under(home):
    return {path: path.stat().st_size for path in home.glob("warehouse/**/*") if path.is_file()}


def before_rewrite(monkeypatch, work, name="runs"):
    """Do the work once, when copies of the table's files are written and not yet committed."""
    original = commits.commit

    def racing(found, files, edit, *more, **named):
        if edit.moved and found.name()[-1] == name:
            monkeypatch.setattr(commits, "commit", original)
            work()
        original(found, files, edit, *more, **named)

    monkeypatch.setattr(commits, "commit", racing)


@pytest.mark.parametrize("enabled", [True, False])
def test_another_engines_delete_holds_before_and_after_maintenance(enabled, later):  # noqa: F811
    writer = filled(15)
    delete_files.enable(writer.lake, enabled)
    reader, left = Warehouse(settings.load()), IDS[:7] + IDS[8:15]
    assert len(reader.cohort("true")) == 15
    other_engine.delete("runs", IDS[7])
    for _ in range(3):
        assert stored() == expected(left)
        assert (reader.cohort("true"), reader.known(IDS[:15])) == (left, set(left))
        maintain()
        later(4 * DAY)
    assert deletes() == []
    with pytest.raises(UnknownRun):
        reader.trajectory(IDS[7])


def test_a_label_for_a_run_that_another_engine_deleted_does_not_bring_it_back():
    writer = filled(2)
    other_engine.delete("runs", IDS[0])
    writer.commit(label(IDS[0]))
    maintain()
    assert stored() == expected(IDS[1:2])


@pytest.mark.parametrize(
    ("described", "named"),
    [
        ({"content": DataFileContent.EQUALITY_DELETES, "equality_ids": [1]}, "equality deletes"),
        ({"file_format": FileFormat.PUFFIN}, "deletion vectors"),
        ({"file_format": FileFormat.ORC}, "position deletes in ORC"),
    ],
)
def test_deletes_of_other_kinds_are_refused_before_anything_is_written(described, named, home):
    writer = filled(1)
    other_engine.delete("runs", IDS[0], **described)
    before = files_under(home)
    with pytest.raises(RunreelError, match=named):
        writer.commit(runs(IDS[1]))
    for command in (["runs"], ["show", IDS[0]], ["erase", IDS[0], "--yes"], ["maintain"]):
        done = cli(*command)
        assert (done.status, named in done.err) == (2, True), command
    new = files_under(home).keys() - before.keys()
    assert [path for path in new if "/runs/" in str(path) and path.suffix != ".stats"] == []
    assert [path for path in new if path.suffix == ".parquet"] == []


def test_late_labels_and_steps_leave_the_files_and_show_at_once_in_every_engine():
    writer = new_writer()
    writer.commit([*runs(*IDS[:40]), Assembled(IDS[40], [started(), step(2), ended(2)], [])])
    before = {*live("runs"), *live("steps")}
    for n in range(3):
        writer.commit(label(IDS[n]))
    writer.commit([Assembled(IDS[40], [step(1)], [])])
    assert before < {*live("runs"), *live("steps")}
    assert table("runs").current_snapshot().summary.operation.value == "overwrite"

    def check():
        assert stored() == expected(IDS[:41], IDS[:3])
        steps = agreed("steps", "run_id", "seq", "number")
        assert (len(steps), steps[-2:]) == (122, [(IDS[40], 1, 1), (IDS[40], 2, 2)])
        assert Warehouse(settings.load()).trajectory(IDS[40]).complete

    check()
    assert "runs: merged 4 files into 1; removed 3 delete files" in cli("maintain").out
    assert (len(deletes()), before < {*live("runs")}) == (1, False)
    check()
    assert cli("maintain", "--fold-deletes").status == 0
    assert deletes() == deletes("steps") == []
    check()


@pytest.mark.long
def test_a_file_is_copied_once_a_tenth_of_it_is_deleted_and_not_for_each_label(later):  # noqa: F811
    writer = new_writer()
    writer.commit(runs(*IDS[:20]))
    writer.commit(runs(*IDS[20:40]))
    later(2 * DAY)
    maintain(scheduled=True)
    (settled,) = live("runs")
    for n in range(4):
        assert settled in live("runs")
        writer.commit(label(IDS[n]))
        maintain(scheduled=True)
    assert (settled in live("runs"), deletes()) == (False, [])


def test_twenty_late_labels_among_20000_runs_write_about_as_much_as_twenty_new_runs(home):
    writer, ids = new_writer(), [f"{IDS[0][:-12]}{n:012x}" for n in range(20_020)]
    writer.commit(runs(ids[0]))
    (row,) = Warehouse(settings.load()).stored("runs", ids[:1])[ids[0]]
    writer.append("runs", [row | {"run_id": run_id} for run_id in ids[1:20_000]])

    def written(arrived):
        before = files_under(home)
        assert writer.commit(arrived) == 20
        return sum(size for path, size in files_under(home).items() if path not in before)

    new = written(runs(*ids[20_000:]))
    assert written([piece for run_id in ids[:20_000:1000] for piece in label(run_id)]) < new
    assert sql("select count(*), count(*) filter (failed) from runs") == [(20_020, 20)]


def test_a_label_takes_no_more_work_for_a_run_of_30000_steps_than_for_one_of_100(monkeypatch):
    writer, read, paths = new_writer(), file_io.read_range, []
    writer.commit(
        [
            Assembled(IDS[n], whole(IDS[n], size).events, [])
            for n, size in enumerate([1, 100, 30_000])
        ]
    )
    monkeypatch.setattr(file_io, "read_range", lambda *a: paths.append(a[1]) or read(*a))

    def calls(run_id):
        counted = []
        sys.setprofile(lambda *_: counted.append(None))
        try:
            assert writer.commit(label(run_id)) == 1
        finally:
            sys.setprofile(None)
        return len(counted)

    _, short, long = map(calls, IDS[:3])
    assert long < 1.5 * short
    assert paths and not [path for path in paths if "/steps/" in path]


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize(
    ("rival", "left", "failed"),
    [
        (lambda: other_engine.delete("runs", IDS[0]), IDS[1:4], []),
        (lambda: other_engine.delete("runs", IDS[1]), [IDS[0], *IDS[2:4]], IDS[:1]),
        (lambda: other_engine.rewrite("runs"), IDS[:4], IDS[:1]),
        (lambda: new_writer().commit(label(IDS[1])), IDS[:4], IDS[:2]),
        (lambda: new_writer().commit(label(IDS[0])), IDS[:4], IDS[:1]),
    ],
    ids=["its row deleted", "another deleted", "its file rewritten", "another labelled", "twice"],
)
def test_a_commit_between_a_labels_read_and_its_commit_is_kept(
    rival, left, failed, enabled, monkeypatch
):
    writer = new_writer()
    writer.commit(runs(*IDS[:4]))
    delete_files.enable(writer.lake, enabled)
    around_next_commit(monkeypatch, before=rival)
    writer.commit(label(IDS[0]))
    assert stored() == expected(left, failed)


def test_a_commit_that_is_retried_gives_its_files_the_sequence_number_that_it_gets(monkeypatch):
    writer = filled(1)
    around_next_commit(monkeypatch, before=lambda: new_writer().commit(runs(IDS[1])))
    writer.commit(label(IDS[0]))
    snapshot = (found := table("runs")).current_snapshot()
    ours = [m for m in snapshot.manifests(found.io) if m.added_snapshot_id == snapshot.snapshot_id]
    assert [(m.sequence_number, m.min_sequence_number) for m in ours] == [(3, 3), (3, 3)]


def test_rows_that_go_while_their_files_are_merged_stay_gone_and_the_merge_is_kept(monkeypatch):
    writer = new_writer()
    for n in range(4):
        writer.commit(runs(*IDS[n:40:4]))
    other_engine.delete("runs", IDS[2])

    def meanwhile():
        other_engine.delete("runs", IDS[6])
        writer.commit(label(IDS[33]))

    before_rewrite(monkeypatch, meanwhile)
    assert maintain()["runs"].merged_files == 4
    assert stored() == expected([i for i in IDS[:40] if i not in (IDS[2], IDS[6])], [IDS[33]])


def test_retention_goes_by_a_runs_latest_row_and_keeps_a_label_that_races_it(later, monkeypatch):  # noqa: F811
    monkeypatch.setenv("RUNREEL_KEEP_GOOD_STEPS_DAYS", "1")
    writer = new_writer()
    writer.commit(runs(*IDS[:20]))
    writer.commit(label(IDS[0]))
    later(2 * DAY)
    monkeypatch.setattr("runreel.sinks.maintenance.compaction.plan", lambda *_: [])
    before_rewrite(monkeypatch, lambda: writer.commit(label(IDS[5])))
    assert maintain()["steps"].cleared_runs == 19
    assert set(agreed("steps", "run_id")) == {(IDS[0],)}
    assert agreed("runs", "run_id", "failed", "steps_deleted") == [
        (run_id, run_id in (IDS[0], IDS[5]), run_id != IDS[0]) for run_id in IDS[:20]
    ]


def test_erase_removes_superseded_rows_and_delete_files_that_hold_them(home, monkeypatch):
    writer = new_writer()
    writer.commit([*secret(), *secret("h"), *runs(*IDS[:30])])
    writer.commit([*label(SECRET), *label(IDS[0])])
    other_engine.delete("runs", SECRET, with_rows=True)
    for name in ("runs", "steps"):
        other_engine.delete(name, "h")
    before_rewrite(monkeypatch, lambda: writer.commit(label(IDS[1])))
    assert cli("erase", SECRET, "h", "--yes").status == 0
    assert (leaks(home), stored()) == ([], expected(IDS[:30], IDS[:2]))


@pytest.mark.long
def test_the_stored_steps_of_an_erased_runs_child_leave_the_files_when_its_start_arrives():
    writer = new_writer()
    erase(SECRET)
    writer.commit([Assembled(IDS[1], [step(1)], []), *runs(IDS[0])])
    writer.commit(secret(IDS[1], parent_run_id=SECRET))
    assert [FileIndex().holding(table(name), IDS[1:2]) for name in ("runs", "steps")] == [[], []]


@pytest.mark.long
def test_reflag_replaces_each_row_once():
    writer = new_writer()
    looping = [started(), *(step(n, arguments="same") for n in range(1, 7)), ended(6)]
    writer.commit([Assembled(IDS[0], looping, []), *runs(IDS[1])])
    writer.commit(label(IDS[0], "true"))
    assert cli("reflag").status == 0
    assert agreed("runs", "run_id", "flags") == [(IDS[0], ["loop"]), (IDS[1], [])]


def test_a_released_table_gets_delete_files_only_between_an_upgrade_and_its_revert(monkeypatch):
    def state():
        return table("runs").properties[tables.FORMAT_PROPERTY], len(deletes())

    assert "no tables" in cli("upgrade").err
    monkeypatch.delitem(tables.PROPERTIES, tables.DELETES_PROPERTY)
    writer = new_writer()
    writer.commit(runs(*IDS[:30]))
    writer.commit(label(IDS[0]))
    assert state() == ("1", 0)
    assert "Upgraded runs, steps, pending_labels" in cli("upgrade").out
    assert (state(), cli("upgrade").out) == (("1", 0), "The tables are already upgraded.\n")
    writer.commit(label(IDS[1]))
    assert state() == ("2", 1)
    reverted = []
    around_next_commit(monkeypatch, before=lambda: reverted.append(cli("upgrade", "--revert")))
    writer.commit(label(IDS[2]))
    assert (reverted[0].status, state()) == (0, ("1", 0))
    assert stored() == expected(IDS[:30], IDS[:3])


@pytest.mark.long
def test_delete_files_that_are_replaced_are_swept_and_those_in_use_are_not(later, home):  # noqa: F811
    writer = new_writer()
    writer.commit(runs(*IDS[:60]))
    for run_id in IDS[:4]:
        writer.commit(label(run_id))
    for _ in range(4):
        maintain()
        later(3601)
    (kept,) = deletes()
    assert [f"file://{path}" for path in home.rglob("*-deletes.parquet")] == [kept.file_path]
    assert stored() == expected(IDS[:60], IDS[:4])


def test_any_mix_of_labels_deletes_and_rewrites_racing_each_other_ends_in_the_right_rows(
    monkeypatch, full
):
    chance, writer, model = random.Random(1), new_writer(), {}
    unused, files = iter(IDS), FileIndex()
    labelled = iter(range(10**6))

    def add():
        new = [next(unused) for _ in range(4)]
        writer.commit(runs(*new))
        model.update(dict.fromkeys(new, False))

    def relabel():
        run_id, number, bad = chance.choice(sorted(model)), next(labelled), chance.random() < 0.6
        event = Label(source=f"l{number}", at_us=number, name="success", value=str(not bad).lower())
        model[run_id] = bad
        new_writer().commit([Assembled(run_id, [event], [])])

    def delete():
        other_engine.delete("runs", run_id := chance.choice(sorted(model)))
        del model[run_id]

    def fold():
        maintain(files=files, fold_deletes=chance.random() < 0.5)

    for _ in range(3):
        add()
    for _ in range(150 if full else 4):
        rival = chance.choice(
            [relabel, relabel, delete, maintain, lambda: other_engine.rewrite("runs")]
        )
        work = chance.choice([relabel, relabel, fold, fold, add])
        with monkeypatch.context() as racing:
            around_next_commit(racing, before=rival)
            work()
        if len(model) < 6:
            add()
        assert stored() == sorted(model.items())
