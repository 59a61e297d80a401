"""One difference is planted in a random program, and Compare must mark it first.

The runs are recorded, replayed and stored for real. `--full` takes 500 pairs of each sort.
"""

import asyncio
import json
import re

import pytest

import runreel
from tests.kit.commands import sql
from tests.viewer.compare import programs
from tests.viewer.compare.programs import IN_ANSWERS, IN_CODE, PROGRAMS, planted

EXTRAS = ("extra", "extra at the end", "repeat")
# The call that comes in a step's place may be nearest to that step, or to a later one.
FATES = dict.fromkeys(("skip", "other tool"), ("skipped", "diverged"))
FATES |= {"swap": ("reordered",), "system": ("tolerated",)}
ONLY_VALUES = ("argument", "value", "system", "temperature")


@pytest.fixture(autouse=True)
def recording(server):
    runreel.init(service="shop")
    server.answer, programs.MODEL["url"] = programs.model, server.url


def record(by_case):
    """Returns the runs' ids by case."""
    PROGRAMS.update(by_case)
    for case in by_case:
        asyncio.run(programs.agent(case))
    assert runreel.flush()
    rows = sql("select input, run_id from runs where parent_run_id is null")
    return {json.loads(given)["case"]: run_id for given, run_id in rows}


def sub_agents():
    """The tag of the call behind each sub-agent's run, by its id."""
    rows = sql("select run_id, input from runs where parent_run_id is not null")
    return {run_id: json.loads(given)["tag"] for run_id, given in rows}


def tag_of(step):
    asked = next(part for part in step["parts"] if part["role"] in ("arguments", "user", "input"))
    return re.search("<.*?>", asked["text"])[0]


def first_difference(rows, owners):
    """The row, its steps' tags, and the tag of the sub-agent that it lies in."""
    at, row = next((n, row) for n, row in enumerate(rows) if row["change"] in ("text", "path"))
    depth, owner = len(row.get("within", ())), None
    if depth:
        caller = next(r for r in reversed(rows[:at]) if len(r.get("within", ())) < depth)
        owner = tag_of(caller["a"])
    steps = [row[side] for side in "ab" if row.get(side)]
    assert all(owners.get(step["run_id"]) == owner for step in steps)
    return row, {tag_of(step) for step in steps}, owner


def test_in_a_replay(site, full):
    cases = {seed: planted(seed, IN_CODE) for seed in range(500 if full else len(IN_CODE))}
    ids = record({seed: case.old for seed, case in cases.items()})
    PROGRAMS.update({seed: case.new for seed, case in cases.items()})
    runreel.replay_cohort("parent_run_id is null", programs.agent, tolerate="system")
    ((replay_id,),), owners = sql("select distinct replay_id from replays"), sub_agents()

    for seed, case in cases.items():
        rows = site.answer("compare", {"a": ids[seed], "replay": replay_id})["rows"]
        row, tags, owner = first_difference(rows, owners)
        what = seed, case.kind
        if case.kind == "sub-agent's output":
            assert (row.get("title"), owner) == ("outcome", case.tag), what
        elif case.kind in EXTRAS:  # a row of its own, or the step whose turn it took
            assert owner == case.agent_tag, what
            assert tags <= case.following and (tags or row["divergence"]), what
        else:
            assert (tags, owner) == ({case.tag}, case.agent_tag), what
            assert row["fate"] in FATES.get(case.kind, ("diverged",)), what


def test_in_a_second_run(site, full):
    kinds = IN_CODE | IN_ANSWERS
    cases = {seed: planted(seed, kinds) for seed in range(500 if full else len(kinds))}
    record({seed: case.old for seed, case in cases.items()})
    record({seed: case.new for seed, case in cases.items()})
    pairs = "select input, list(run_id order by started_at) from runs where parent_run_id is null"
    ids = {json.loads(given)["case"]: both for given, both in sql(f"{pairs} group by 1")}
    owners = sub_agents()

    for seed, case in cases.items():
        a, b = ids[seed]
        row, tags, owner = first_difference(
            site.answer("compare", {"a": a, "b": b})["rows"], owners
        )
        what = seed, case.kind
        if case.kind == "sub-agent's output":
            assert (row.get("title"), owner) == ("outcome", case.tag), what
            continue
        assert owner == case.agent_tag, what
        if case.kind == "swap":
            assert tags and tags <= {case.tag, *case.following}, what
            continue
        assert tags == {case.tag}, what
        assert row["change"] == ("text" if case.kind in ONLY_VALUES else "path"), what
        assert (bool(row["a"]), bool(row["b"])) == (case.kind not in EXTRAS, case.kind != "skip"), (
            what
        )
