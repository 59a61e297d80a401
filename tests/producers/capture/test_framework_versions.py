"""Runs and versions in which a framework's tools are not recorded. tests/setups has the rest."""

import importlib
import sys
from types import ModuleType

import pytest

import runreel
from runreel.errors import RunreelError
from runreel.producers.patching import imports
from tests.kit.runs import record

PATCHER = "runreel.producers.capture.frameworks"


@pytest.mark.parametrize(
    "name", ["adk", "agno", "autogen", "crewai", "dspy", "llama_index", "smolagents", "strands"]
)
def test_replay_refuses_a_version_that_could_not_be_patched(name, monkeypatch):
    runreel.init(skip_capture=["frameworks"])
    older = record(runreel.agent(lambda: 1))
    runreel.init()
    run = record(runreel.agent(lambda: 1))
    monkeypatch.setitem(sys.modules, "unknown_version", ModuleType("unknown_version"))
    try:
        imports.when_imported("unknown_version", f"{PATCHER}.{name}")
        with pytest.raises(RunreelError, match=r"unknown_version.*would execute its tools"):
            runreel.replay(run, lambda: 1)
        assert runreel.replay(older, lambda: 1).verdict == "reproduced"
    finally:
        del imports.failed[name]


def test_a_run_recorded_without_frameworks_needs_no_steps_for_their_tools():
    class Tool:
        name, inputs = "double", ("number",)

        def __call__(self, number):
            return self.forward(number)

        def forward(self, number):
            executed.append(number)
            return 2 * number

    executed, module = [], ModuleType("tools")
    module.Tool = Tool
    importlib.import_module(f"{PATCHER}.smolagents").patch(module)
    agent = runreel.agent(lambda number: Tool()(number))
    runreel.init(skip_capture=["frameworks"])
    older = record(agent, 1)
    runreel.init()
    run = record(agent, 2)

    assert [[step.name for step in each.steps] for each in (older, run)] == [[], ["double"]]
    assert [runreel.replay(each, agent).verdict for each in (older, run)] == ["reproduced"] * 2
    assert executed == [1, 2, 1]
