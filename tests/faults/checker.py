"""Compares the tables with what the agents know that they sent."""

import json
from collections import Counter, defaultdict
from contextlib import closing, suppress
from pathlib import Path

import duckdb

from runreel.schemas import chunks, codec
from runreel.schemas.messages import DeadLetter
from runreel.sinks.iceberg.lake import Lake
from runreel.stream import derive
from tests.faults.neighbours import LATE_LABEL
from tests.faults.scripts import script_of
from tests.kit.duckdb_alone import duckdb_alone

_ROWS = {
    "runs": f"select run_id, status, failed, step_count, labels['{LATE_LABEL}'] as late, "
    "md5(input) as input, {microseconds}(stored_at) as stored from runs",
    "steps": "select run_id, seq, number, md5(event) as event, "
    "{microseconds}(stored_at) as stored from steps",
}


def findings(world):
    """Everything that is wrong, by kind, and how many steps were compared."""
    lake, found = Lake(world.settings), defaultdict(list)
    runs, steps = _by_run(lake, "runs"), _by_run(lake, "steps")
    if returned := world.deleted & (runs.keys() | steps.keys()):
        found["returned"] = list(returned)
    for run_id, value in world.labels.items():
        stored = [dict(row["labels"]).get(LATE_LABEL) for row in runs[run_id]]
        if run_id not in world.deleted and stored[-1:] != [value]:
            found["label lost"].append(run_id)
    for run_id in (runs.keys() | steps.keys() | world.flushed.keys()) - world.deleted:
        promised = world.flushed.get(run_id, (None, 0, False))
        for kind in set(_faults(run_id, runs[run_id], steps[run_id], *promised)):
            found[kind].append(run_id)
    if missing := world.corrupt - _dead_letters(world):
        found["no dead letter"] = list(missing)
    if regressions := list(_offsets_gone_back()):
        found["offset went back"] = regressions
    if world.spark:
        found |= _disagreements(world, lake)
    return dict(found), sum(map(len, steps.values()))


def _disagreements(world, lake):
    """The rows that another engine does not give just as often as PyIceberg's scan does."""
    found = {}
    for name, query in _ROWS.items():
        table, in_duckdb = lake.table(name), query.format(microseconds="epoch_us")
        scanned = duckdb.connect().register(name, table.scan().to_arrow()).sql(in_duckdb)
        expected = Counter(scanned.fetchall())
        ours = world.command("sql", "--json", in_duckdb).rows
        for engine, rows in {
            "runreel": [row.values() for row in ours],
            "DuckDB": duckdb_alone(in_duckdb, {name: table.metadata_location}),
            "Spark": world.spark(query.format(microseconds="unix_micros")),
        }.items():
            given = Counter(map(tuple, rows))
            if given != expected:
                found[f"{engine} differs on {name}"] = [*(given - expected), *(expected - given)]
    return found


def _by_run(lake, name):
    """Read by PyIceberg's own scan, and not by runreel's reader."""
    wanted = {"runs": "events status failed flags step_count labels", "steps": "event number"}[name]
    rows = defaultdict(list)
    for batch in lake.table(name).scan().select("run_id", *wanted.split()).to_arrow().to_batches():
        for row in batch.to_pylist():
            rows[row["run_id"]].append(row)
    return rows


def _faults(run_id, run_rows, step_rows, key, step_count, ended):
    step_events = [codec.decode_event(row["event"]) for row in step_rows]
    if len(run_rows) > 1 or max(Counter(e.seq for e in step_events).values(), default=0) > 1:
        yield "twice"
        return
    if not run_rows or len(step_rows) < step_count:
        yield "lost"
        return
    (row,) = run_rows
    run = derive.trajectory(run_id, [*map(codec.decode_event, row["events"]), *step_events])
    if not run.started or (ended and not run.complete):
        yield "lost"
        return
    key = key or run.input["key"]  # a run that was never flushed may be stored in part
    script = script_of(key)
    stored = [(step.name, step.arguments, step.result) for step in run.steps]
    if stored != [("look_up", *call) for call in script.calls[: len(stored)]]:
        yield "altered"
    numbers = sorted(each["number"] for each in step_rows)
    if run.input != {"key": key} or numbers != list(range(1, row["step_count"] + 1)):
        yield "altered"
    if ended:
        outcome = (run.output, run.error and run.error.message, run.labelled_bad)
        if outcome != (*((None, key) if script.raises else (key, None)), script.labelled_bad):
            yield "altered"
        judged = ("error", ["exception"]) if script.raises else ("ok", [])
        if (row["status"], row["flags"], row["failed"]) != (
            *judged,
            script.raises or script.labelled_bad,
        ):
            yield "misjudged"


def _dead_letters(world):
    joiner, values, count = chunks.Joiner(), set(), sum(world.offsets("dead"))
    with closing(world.consumer("reader")) as consumer:
        partitions = world.partitions("dead")
        for each in partitions:
            each.offset = 0
        consumer.assign(partitions)
        for message in consumer.consume(count, 60) if count else ():
            if whole := joiner.add(message.key(), message.value(), message.offset(), 0):
                values.add(codec.decode(whole[0], DeadLetter).value)
    return values


def _offsets_gone_back():
    """Only a stale writer, or a commit that drops the offsets, can do that to `runs`."""
    commits = []
    for line in Path("commits.jsonl").read_text().splitlines():
        with suppress(ValueError):  # cut short by a kill or a full disk
            commits.append(json.loads(line))
    latest = {}
    for _, version, offsets in sorted((c for c in commits if c[0] == "runs"), key=lambda c: c[1]):
        if any(offsets.get(partition, -1) < at for partition, at in latest.items()):
            yield f"at version {version}"
        latest = offsets
