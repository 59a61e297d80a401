"""What looks like an error and is none, and what looks like none and is one."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import runreel
from tests.kit.commands import cli, sql
from tests.kit.runs import latest, record


def test_a_pause_for_approval_is_no_failure_but_an_exception_in_that_tool_is():
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command, interrupt

    @tool
    def refund(amount: int):
        """Refund, if a person approves."""
        return {"yes": "refunded"}[interrupt("May I?")]

    builder = StateGraph(MessagesState).add_node("tools", ToolNode([refund]))
    graph = builder.add_edge(START, "tools").compile(InMemorySaver())

    @runreel.agent
    def handle(answer):
        config = {"configurable": {"thread_id": answer}}
        ask = AIMessage("", tool_calls=[{"id": "1", "name": "refund", "args": {"amount": 5}}])
        assert "__interrupt__" in graph.invoke({"messages": [ask]}, config)
        return graph.invoke(Command(resume=answer), config)["messages"][-1].content

    runreel.init()
    run = record(handle, "yes")
    paused, _ = [step for step in run.steps if step.kind == "tool"]
    assert (run.output, paused.error.type, run.flags) == ("refunded", "GraphInterrupt", {})
    run = record(handle, "maybe")
    _, broke = [step.number for step in run.steps if step.kind == "tool"]
    assert {(f.rule, f.step) for f in run.failures} == {("exception", broke), ("tool_error", broke)}


def test_an_mcp_error_marker_under_http_200_is_a_tool_error_and_reaches_the_agent():
    from mcp import Client

    async def ask(url):
        async with Client(url) as client:
            return await client.call_tool("weather", {"city": "Atlantis"})

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        command = [sys.executable, "-m", "tests.matrix.mcp_server", str(listener.fileno())]
        served = subprocess.Popen(
            command,
            pass_fds=[listener.fileno()],
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        )
    try:
        plain = asyncio.run(ask(url))
        runreel.init()
        assert asyncio.run(runreel.agent(ask)(url)) == plain
    finally:
        served.kill()
        served.wait()
    run = latest()
    assert plain.is_error
    assert (run.failed, list(run.flags)) == (False, ["tool_error"])
    assert run.flags["tool_error"].evidence == f"weather: {plain.content[0].text}"


def test_reflag_applies_new_rules_to_history_and_a_label_keeps_them(monkeypatch):
    find = runreel.tool(lambda n: n, name="find")
    handle = runreel.agent(lambda count: [find(n) for n in range(count)])
    long, _ = record(handle, 3), record(handle, 1)
    query = "select failed, flags, signature, stored_at from runs order by step_count"
    before = sql(query)
    assert cli("reflag").err.startswith("0 of 2 runs changed")

    monkeypatch.setenv("RUNREEL_BUDGET_STEPS", "2")
    told = {"added": ["step_budget"], "removed": [], "was_failed": False, "failed": True}
    assert cli("reflag", "--dry-run", "--json").rows == [{"run_id": long.run_id} | told]
    assert cli("reflag", "--where", "step_count = 1").status == 0
    assert sql(query) == before
    assert "step_budget" in cli("reflag").out
    after = sql(query)
    assert (after[0], after[1][:2], after[1][3]) == (
        before[0],
        (True, ["step_budget"]),
        before[1][3],
    )

    monkeypatch.delenv("RUNREEL_BUDGET_STEPS")
    runreel.label(long.run_id, "seen", True)
    runreel.flush()
    assert sql(query) == after
    assert "1 no longer failed" in cli("reflag").err
    assert (sql(query), sql("select count(*) from steps")) == (before, [(4,)])
