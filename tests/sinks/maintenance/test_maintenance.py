import random
import threading
import time
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import runreel
from runreel import settings
from runreel.schemas.events import Error, Label
from runreel.schemas.messages import Assembled
from runreel.sinks.iceberg import commits, file_names, size_tiers
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.maintenance import delete_files, one_pass
from runreel.sinks.maintenance.schedule import keep_maintaining
from runreel.sinks.writer import Writer
from runreel.stream import derive
from tests.kit.commands import cli, eventually, sql
from tests.kit.runs import record, step, whole
from tests.sinks.test_writer import COUNTS, around_next_commit, at, new_writer, runs

DAY = 86_400
IDS = [f"01a2abdd-147e-7143-b09e-{n:012x}" for n in range(999)]


@pytest.fixture
def later(monkeypatch):
    real, passed = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + passed[0])
    return lambda seconds: passed.__setitem__(0, passed[0] + seconds)


def filled(count=4):
    writer = new_writer()
    for n in reversed(range(count)):
        writer.commit(runs(IDS[n]), at(writer, p0=count - n))
    return writer


def maintain(**options):
    return {
        done.table: done
        for done in one_pass.maintain(Lake(settings.load()), settings.load(), **options)
    }


def live(name):
    table = Lake(settings.load()).table(name)
    return [Path(file.file_path.removeprefix("file://")) for file in FileIndex().live(table)]


def label(run_id, value="false"):
    return [Assembled(run_id, [Label(source="x", name="success", value=value)], [])]


def test_tiers_rewrite_each_byte_a_logarithmic_number_of_times():
    chance, sizes, arrived, rewritten = random.Random(1), [], 0, 0
    for _ in range(4096):
        sizes.append(chance.randint(1, 19))
        arrived += sizes[-1]
        for group in list(size_tiers.groups(sizes, int, 10_000, 4)):
            assert sum(group) <= 10_000
            for size in group:
                sizes.remove(size)
            sizes.append(sum(group))
            rewritten += sum(group)
    assert rewritten / arrived < 8
    assert len(sizes) < 20


def test_compaction_sorts_and_keeps_every_row_and_offset():
    writer = filled()
    before = sql("from steps order by run_id, number"), sql("from runs order by run_id")
    assert "steps: merged 4 files into 1" in cli("maintain", "--dry-run").out
    assert len(live("steps")) == 4
    assert {row["merged_files"] for row in cli("maintain", "--json").rows} == {0, 4}
    (path,) = live("steps")
    assert pq.ParquetFile(path).read()["run_id"].to_pylist() == sorted(IDS[:4] * 3)
    assert (sql("from steps order by run_id, number"), sql("from runs order by run_id")) == before
    assert writer.progress().stored["runs"] == {"p0": 4}


def test_row_groups_are_small_and_end_between_runs():
    writer, text = new_writer(), "x" * 300_000
    writer.append("steps", [{"run_id": i, "input": text} for i in IDS[:20] for _ in range(3)])
    parquet = pq.ParquetFile(*live("steps"))
    groups = [parquet.read_row_group(n) for n in range(parquet.num_row_groups)]
    assert max(group.nbytes for group in groups) < 4_700_000
    assert sum(len(set(group["run_id"].to_pylist())) for group in groups) == 20


def test_compaction_goes_on_without_a_file_that_was_replaced_meanwhile(monkeypatch):
    writer, original = filled(), commits.commit
    delete_files.enable(writer.lake, False)

    def racing(table, files, edit, *more, **named):
        if edit.same_rows and table.name()[-1] == "runs":
            writer.commit(label(IDS[0]))
        original(table, files, edit, *more, **named)

    monkeypatch.setattr(commits, "commit", racing)
    assert maintain()["runs"].merged_files == 3
    assert sql("select failed from runs order by run_id") == [(True,), *[(False,)] * 3]


def test_grace_counts_from_when_a_file_was_last_used_and_then_nothing_is_left(later, home):
    filled()
    old = live("steps")
    later(5 * DAY)
    maintain()
    later(3500)
    maintain()
    assert all(path.exists() for path in old)
    for _ in range(3):
        later(3601)
        done = maintain()
    assert not any(path.exists() for path in old)
    assert done["steps"] == one_pass.Done(
        "steps",
        deleted_files=done["steps"].deleted_files,
        deleted_bytes=done["steps"].deleted_bytes,
    )
    table = Lake(settings.load()).table("steps")
    found = {p.name for p in home.glob("warehouse/runreel/steps/[dm]*/**/*") if p.is_file()}
    assert {name for name in found if not name.startswith("upkeep-")} == FileIndex().reachable(
        table
    )
    assert sql(COUNTS) == [(4, 12)]


def test_a_writer_that_slept_through_a_sweep_starts_again(later, monkeypatch, home):
    writer = filled(1)

    def sleep():
        (orphan,) = set(home.glob("warehouse/runreel/steps/data/*/*")) - set(live("steps"))
        maintain()
        later(3601)
        maintain()
        assert not orphan.exists()

    around_next_commit(monkeypatch, before=sleep)
    writer.commit(runs(IDS[1]), at(writer, p0=2))
    assert sql(COUNTS) == [(2, 6)]


def test_files_of_other_engines_tables_and_people_are_spared(later, home):
    writer = filled(1)
    folder = live("steps")[0].parent
    theirs, notes = folder / "00000-0-theirs.parquet", folder / "notes.txt"
    beside = home / "warehouse/runreel/steps_old/data/a.parquet"
    beside.parent.mkdir(parents=True)
    for path in (theirs, notes, beside):
        path.touch()

    def sweep(days):
        for _ in range(2):
            later(days * DAY / 2)
            maintain()

    sweep(1)
    assert theirs.exists()
    twin = folder / file_names.data_file(writer.lake.table("runs"), 0)
    twin.touch()
    sweep(9)
    assert theirs.exists() and twin.exists()
    twin.unlink()
    sweep(1)
    assert [path.exists() for path in (theirs, notes, beside)] == [False, True, True]


def test_snapshots_stay_few_but_a_tagged_one_stays_even_if_tagged_at_the_last_moment(
    later, monkeypatch
):
    writer = new_writer()
    for run_id in IDS[:8]:
        writer.append("runs", [{"run_id": run_id}])
    table = writer.lake.table("runs")
    oldest = table.snapshots()[0].snapshot_id
    around_next_commit(monkeypatch, before=table.manage_snapshots().create_tag(oldest, "a").commit)
    for run_id in IDS[8:12]:
        writer.append("runs", [{"run_id": run_id}])
    assert len(table.refresh().snapshots()) == 9
    for _ in range(3):
        later(DAY)
        maintain()
    assert table.refresh().scan(snapshot_id=oldest).to_arrow()["run_id"].to_pylist() == IDS[:1]
    assert table.scan().to_arrow().num_rows == 12


def test_offsets_and_rows_survive_another_engines_commits():
    writer = filled()
    table = writer.lake.table("runs")
    row = table.scan(row_filter=f"run_id = '{IDS[0]}'").to_arrow()
    table.append(row.set_column(0, row.field(0), pa.array([IDS[9]], row.field(0).type)))
    table.overwrite(row, overwrite_filter=f"run_id = '{IDS[0]}'")
    with table.update_schema() as update:
        update.union_by_name(pa.schema({"theirs": pa.int64()}))
    assert maintain()["runs"].merged_files >= 4
    assert writer.progress().stored["runs"] == {"p0": 4}
    writer.commit(runs(IDS[5]), at(writer, p0=5))
    stored = table.refresh().scan().to_arrow()["run_id"].to_pylist()
    assert sorted(stored) == [*IDS[:4], IDS[5], IDS[9]]
    assert table.current_snapshot().summary["total-records"] == "6"


def test_retention_takes_good_runs_steps_first_and_keeps_every_row(later, monkeypatch):
    monkeypatch.setenv("RUNREEL_KEEP_GOOD_STEPS_DAYS", "1")
    monkeypatch.setenv("RUNREEL_KEEP_STEPS_DAYS", "5")
    bad = whole("bad", error=Error(type="E", message=""))
    writer = new_writer()
    writer.commit([*runs("good"), derive.judged("bad", bad.events, settings.load()).as_message()])
    rows = "select * exclude (steps_deleted, unreplayable) from runs order by run_id"
    before = sql(rows)
    assert maintain()["steps"].cleared_runs == 0
    later(2 * DAY)
    assert maintain()["steps"].cleared_runs == 1
    writer.commit([*runs("good"), Assembled("good", [step(9)], [])])
    assert cli("reflag").status == 0
    assert (sql(rows), sql("select distinct run_id from steps")) == (before, [("bad",)])
    assert "retention has deleted its steps" in cli("show", "good").out
    result = runreel.replay("good", lambda: None)
    assert (result.verdict, result.reason) == ("unreplayable", "retention has deleted its steps")

    writer.commit(label("good"))
    query = "select status, failed, step_count, steps_deleted from runs where run_id = 'good'"
    assert sql(query) == [("ok", True, 3, True)]
    later(4 * DAY)
    assert maintain()["steps"].cleared_runs == 1
    assert sql(COUNTS) == [(2, 0)]


def test_retention_that_was_killed_leaves_the_row_right_and_finishes_later(later, monkeypatch):
    monkeypatch.setenv("RUNREEL_KEEP_STEPS_DAYS", "1")
    writer = filled(1)
    later(2 * DAY)

    def die():
        raise KeyboardInterrupt

    around_next_commit(monkeypatch, after=die)
    with pytest.raises(KeyboardInterrupt):
        maintain()
    assert sql(COUNTS) == [(1, 0)]
    writer.commit([Assembled(IDS[0], [step(1)], []), *label(IDS[0])])
    assert sql("select status, failed, step_count from runs") == [("ok", True, 3)]
    maintain()
    assert sql("select steps_deleted, (select count(*) from steps) from runs") == [(True, 0)]


def test_pending_labels_go_once_applied_even_one_that_raced_its_run(monkeypatch):
    writer = new_writer()
    writer.commit([*label("early"), *label("waiting")])
    writer.commit(runs("early"))
    around_next_commit(monkeypatch, before=lambda: new_writer().commit(label("raced")))
    writer.commit(runs("raced"))
    assert maintain()["pending_labels"].cleared_runs == 2
    assert sql("select run_id from pending_labels") == [("waiting",)]
    assert sql("select failed from runs") == [(True,), (True,)]


def test_the_embedded_warehouse_maintains_itself_now_and_then(later, monkeypatch):
    monkeypatch.setattr("runreel.sinks.embedded._MAINTAIN_FOR_SECONDS", 600)
    monkeypatch.setenv("RUNREEL_MAINTAIN_SECONDS", "600")
    agent = runreel.agent(lambda: None)
    filled()
    record(agent)
    before = len(live("steps"))
    later(601)
    record(agent)
    assert (before, len(live("steps"))) == (4, 1)


def test_a_failed_pass_is_reported_and_the_next_one_runs(monkeypatch):
    filled()
    stop, reports = threading.Event(), []

    def fail():
        raise OSError("no room")

    def report(succeeded):
        reports.append(succeeded)
        if succeeded:
            stop.set()

    around_next_commit(monkeypatch, before=fail)
    keep_maintaining(replace(settings.load(), maintain_seconds=0.01), stop, report)
    assert (reports, len(live("runs"))) == ([False, True], 1)


@pytest.mark.long
@pytest.mark.servers
def test_two_maintainers_beside_a_busy_writer_on_s3_lose_nothing(pipeline):
    fast = replace(pipeline.settings, maintain_seconds=0.3, grace_seconds=2)
    lake, stop, count = Lake(fast), threading.Event(), 100
    writer = Writer(lake, fast)
    progress = writer.progress()
    threads = [threading.Thread(target=keep_maintaining, args=(fast, stop)) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for n in range(count):
            progress.reached = {"p0": n}
            writer.commit([*runs(IDS[n]), *label(IDS[n // 2])], progress)
        client, bucket = lake.s3_client(), fast.topic_prefix

        def few_files():
            listed = client.list_objects_v2(Bucket=bucket, Prefix="warehouse/runreel/steps/data/")
            return listed["KeyCount"] < 20

        eventually(few_files, True)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert sql(COUNTS) == [(count, 3 * count)]
    assert sql("select count(*) from runs where failed") == [(count // 2,)]
    assert writer.progress().stored["runs"] == {"p0": count - 1}
