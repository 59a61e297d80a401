"""Makes the table of set-ups in docs/clients.md. Set UPDATE_DOCS=1 to write its rows there."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.kit.commands import cli, eventually, spawn, sql
from tests.kit.servers.secured import free_ports, listening
from tests.setups import model
from tests.setups.world import LEDGER, RUNS

pytestmark = pytest.mark.long
ROOT = Path(__file__).parents[2]
SETUPS = {
    "langgraph": ("LangGraph with `SqliteSaver`", "langgraph"),
    "openai_agents": ("OpenAI Agents SDK with `SQLiteSession`", "openai-agents"),
    "adk": ("Google ADK with `SqliteSessionService`", "google-adk"),
    "agno": ("Agno", "agno"),
    "autogen": ("AutoGen", "autogen-agentchat"),
    "crewai": ("CrewAI", "crewai"),
    "dspy": ("DSPy, with its cache", "dspy"),
    "llama_index": ("LlamaIndex", "llama-index-core"),
    "mini_swe_agent": ("mini-swe-agent", "mini-swe-agent"),
    "smolagents_code": ("smolagents' `CodeAgent`", "smolagents"),
    "smolagents_tool_calling": ("smolagents' `ToolCallingAgent`", "smolagents"),
    "strands": ("Strands", "strands-agents"),
}
IN_OUR_ENVIRONMENT = ("langgraph", "openai_agents")
# No telemetry, trace uploads, update checks, or downloads of price lists and tokenizers.
QUIET = {
    "AGNO_TELEMETRY": "false",
    "ANONYMIZED_TELEMETRY": "False",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MSWEA_SILENT_STARTUP": "1",
    "OTEL_SDK_DISABLED": "true",
}


@pytest.fixture(scope="session")
def frameworks_python(tmp_path_factory):
    """The interpreter of an environment with the other frameworks. SETUPS_PYTHON reuses one."""
    if reused := os.environ.get("SETUPS_PYTHON"):
        return reused
    folder = tmp_path_factory.mktemp("frameworks")
    python = folder / "bin/python"
    made = spawn("uv", "venv", "--python", sys.executable, folder)
    assert made.status == 0, made.err
    wanted = ["-r", ROOT / "pyproject.toml", "--extra", "replay"]
    wanted += ["-r", Path(__file__).with_name("requirements.txt")]
    installed = spawn("uv", "pip", "install", "--no-compile-bytecode", "--python", python, *wanted)
    assert installed.status == 0, installed.err
    return python


def module(python, *command, **variables):
    """Run a module with a home folder of its own, where frameworks keep their caches."""
    Path("user").mkdir(exist_ok=True)
    env = {key: value for key, value in os.environ.items() if not key.startswith("XDG_")} | QUIET
    env |= {"HOME": str(Path("user").absolute()), "PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{ROOT}"}
    return spawn(python, "-m", *command, env=env | variables, input="", timeout=400)


def exported():
    """Backwards, so that what a library does only on its first use falls in another run."""
    assert cli("export", "--where", "true", "--to", "runs").status == 0
    return sorted(Path("runs").iterdir(), reverse=True)


def stores():
    """Every file that an agent or its framework keeps, here or in its home folder."""
    ours = ("home", "runs")
    files = [path for path in Path().rglob("*") if path.is_file() and path.parts[0] not in ours]
    return {str(path): path.read_bytes() for path in files}


@pytest.mark.parametrize("name", SETUPS)
def test_twenty_runs_replay_in_a_new_process_and_an_edit_diverges(name, server, request):
    own = name in IN_OUR_ENVIRONMENT
    python = sys.executable if own else request.getfixturevalue("frameworks_python")

    def run(prompt, *command):
        setup = json.dumps([name, f"Be {prompt} to the customer.", server.url])
        return module(python, *command, SETUP=setup)

    server.answer = model.answer
    recorded = run("kind", "tests.setups.service")
    assert recorded.status == 0, recorded.err
    server.stop()
    assert [line for line in recorded.err.splitlines() if "runreel:" in line] == []
    assert len(Path(LEDGER).read_text().split()) == RUNS
    assert sql("select status, uncaptured, count(*) from runs group by all") == [("ok", [], RUNS)]
    assert sql("select count(*) from runs where cost_usd > 0") == [(RUNS,)]
    assert sql("select name from steps where kind = 'http'") == []
    tools = sql("select name, count(*), count(error) from steps where kind = 'tool' group by all")
    assert tools == ([] if name == "mini_swe_agent" else [("reserve", RUNS, 1)])

    before = stores()
    replay = ["tests.setups.replaying", "tests.setups.service:handle", *exported()]
    same, edited = run("kind", *replay), run("rude", *replay)
    assert len(same.rows) == len(edited.rows) == RUNS, same.err + edited.err
    assert [row for row in same.rows if row["verdict"] != "reproduced"] == []
    assert [row for row in edited.rows if row["verdict"] != "diverged"] == []
    assert [row for row in edited.rows if "rude" not in str(row["divergence"])] == []
    assert stores() == before

    title, package = SETUPS[name]
    version = f"import importlib.metadata as m; print(m.version({package!r}))"
    counts = [Counter(row["verdict"] for row in each.rows) for each in (same, edited)]
    cells = [f"{count} {verdict}" for each in counts for verdict, count in each.items()]
    row = f"| {' | '.join([title, spawn(python, '-c', version).out.strip(), *cells])} |\n"
    page = ROOT / "docs/clients.md"
    if os.environ.get("UPDATE_DOCS"):
        others = re.sub(rf"(?m)^\| {re.escape(title)} \| \d.*\n", "", page.read_text())
        head, rule, rows = others.rpartition("| --- | --- | --- | --- |\n")
        page.write_text(head + rule + "".join(sorted([*rows.splitlines(True), row], key=str.lower)))
    assert row in page.read_text()


def test_each_other_kind_of_tool_is_one_step_and_does_not_execute(server, frameworks_python):
    server.answer = model.answer
    recorded = module(frameworks_python, "tests.setups.tool_kinds", server.url)
    assert recorded.status == 0, recorded.err
    server.stop()
    kinds = len(Path(LEDGER).read_text().split())
    assert sql("select uncaptured, count(*) from runs group by all") == [([], kinds)]
    steps = (
        "select name, count(*), count(distinct run_id) from steps where kind = 'tool' group by 1"
    )
    assert sql(steps) == [("reserve", kinds, kinds)]

    before = stores()
    replay = ["tests.setups.replaying", "tests.setups.tool_kinds:handle", *exported()]
    replayed = module(frameworks_python, *replay)
    assert len(replayed.rows) == kinds, replayed.err
    assert [row for row in replayed.rows if row["verdict"] != "reproduced"] == []
    assert stores() == before


def test_a_vector_store_replays_through_recorded_with_its_server_stopped(frameworks_python):
    port = free_ports("chroma")["chroma"]
    serve = [Path(frameworks_python).with_name("chroma"), "run", "--path", "chroma"]
    serve += ["--host", "127.0.0.1", "--port", str(port)]

    def run(nearest, *command):
        return module(frameworks_python, *command, PORT=str(port), NEAREST=str(nearest))

    with subprocess.Popen(serve, env=os.environ | QUIET, stdout=subprocess.DEVNULL) as chroma:
        try:
            eventually(lambda: listening(port), True)
            recorded = run(3, "tests.setups.vector_store")
        finally:
            chroma.kill()
    assert recorded.status == 0, recorded.err
    assert sql("select status, uncaptured, count(*) from runs group by all") == [("ok", [], 20)]

    replay = ["tests.setups.replaying", "tests.setups.vector_store:handle", *exported()]
    same, edited = run(3, *replay), run(4, *replay)
    assert [row["verdict"] for row in same.rows] == ["reproduced"] * 20, same.out + same.err
    assert [row["verdict"] for row in edited.rows] == ["diverged"] * 20
    assert "n_results: 4" in str(edited.rows[0]["divergence"])
