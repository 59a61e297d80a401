"""A fork takes the answers that its own recording lacks from the other runs of its cohort."""

from pathlib import Path

import pytest

import runreel
from runreel import references
from tests.kit.commands import cli, script, sql
from tests.kit.runs import record

SOURCE = """
    import runreel
    runreel.init(service="depot")

    @runreel.tool
    def stock(item):
        with open("executed", "a") as log:
            log.write(".")
        if item in broken:
            raise TimeoutError
        return f"{item}: {next(counts)}"

    @runreel.tool(ignore=["session"])
    def basket(session): return session

    broken, counts = set(), iter(range(100))

    @runreel.agent
    def handle(item):
        if item == "mine":
            return basket("Ann's"), runreel.value("user", lambda: "Ann")
        return stock(item)

    def also_nuts(item): return stock(item), stock("nuts")
    def also_basket(item): return stock(item), basket("Bob's")
    def also_user(item): return stock(item), runreel.value("user", lambda: "Bob")
    def endless(item):
        while True: stock("nuts")
"""


@pytest.fixture
def handle():
    script("depot.py", SOURCE)
    return references.load("depot:handle")


def fork(agent, run, *more, where="true", workers=0):
    ask = "replay", "--where", where, "--agent", f"depot:{agent}", "--fork", "--json"
    rows = cli(*ask, "--workers", workers, *more).rows
    return next(row for row in rows if row["run_id"] == run.run_id)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_nearest_good_answer_is_borrowed_and_marked_and_no_tool_executes(handle, workers):
    record(handle, "nuts")
    lender = record(handle, "nuts")
    handle.__wrapped__.__globals__["broken"].add("nuts")
    record(handle, "nuts")
    run = record(handle, "bolts")

    row = fork("also_nuts", run, workers=workers)
    assert row["borrowed"] == [f"tool stock from run {lender.run_id}"]
    stored = runreel.reproduce(row["fork_run_id"])
    assert (stored.output, Path("executed").read_text()) == (("bolts: 2", "nuts: 1"), "....")
    marks = [step.event.attributes.get("borrowed_from") for step in stored.steps]
    assert marks == [None, lender.run_id]

    assert cli("erase", lender.run_id, "--yes").status == 0
    assert sql(f"select count(*) from runs where run_id = '{stored.run_id}'") == [(0,)]


def test_nothing_is_borrowed_from_outside_the_cohort_or_by_name_alone(handle):
    record(handle, "nuts")
    record(handle, "mine")
    run = record(handle, "bolts")
    rows = [
        fork("also_nuts", run, where="input like '%bolts%'"),
        fork("also_basket", run),
        fork("also_user", run),
    ]
    assert [(row["verdict"], row["borrowed"]) for row in rows] == [("diverged", [])] * 3


def test_a_permitted_tool_executes_and_a_loop_of_borrowing_ends(handle):
    record(handle, "nuts")
    run = record(handle, "bolts")
    assert "borrowed its 5 answers" in fork("endless", run, "--max-calls", 5)["reason"]
    row = fork("also_nuts", run, "--live-tool", "stock")
    assert (row["borrowed"], "nuts: 0" in row["output"]) == ([], False)
