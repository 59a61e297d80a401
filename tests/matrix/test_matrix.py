"""Makes the table in docs/clients.md. Set UPDATE_DOCS=1 to write it there."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from tests.kit.commands import cli, runreel_process, spawn, sql
from tests.matrix import providers
from tests.matrix.cells import COLUMNS, ROWS

ROOT = Path(__file__).parents[2]
RUNS = """
    select run_id, tags['row'] as row, tags['column'] as col, status, runs.error, runs.input_tokens,
           runs.cost_usd, count(*) filter (kind = 'tool') as tools
    from runs left join steps using (run_id) group by all order by run_id desc
"""


def test_every_cell_replays_in_a_new_process_with_the_servers_stopped(server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    server.answer = providers.answer
    with socket.create_server(("127.0.0.1", 0)) as listener:
        mcp_url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        command = [sys.executable, "-m", "tests.matrix.mcp_server", str(listener.fileno())]
        mcp_server = subprocess.Popen(command, pass_fds=[listener.fileno()])
    try:
        live = os.environ | {"MATRIX_LIVE": "1"}
        recorded = spawn(sys.executable, "-m", "tests.matrix.cells", server.url, mcp_url, env=live)
    finally:
        mcp_server.kill()
        mcp_server.wait()
        server.stop()
    assert recorded.status == 0, recorded.err

    runs = cli("sql", "--json", RUNS).rows
    assert [run for run in runs if (run["status"] == "error") != (run["col"] == "errors")] == []
    assert [run for run in runs if run["col"] == "tools" and run["tools"] != 2] == []
    answered = [run for run in runs if run["row"] != "MCP client" and run["col"] != "errors"]
    assert [run for run in answered if not (run["input_tokens"] and run["cost_usd"])] == []
    assert sql("select distinct name from steps where kind = 'http'") == []
    assert sql("select distinct uncaptured from runs") == [([],)]
    assert "not captured" not in recorded.err

    Path("executed").unlink()
    # Backwards, so that what a library does only on its first use falls in other runs.
    arguments = [*(run["run_id"] for run in runs), "--agent", "tests.matrix.cells:cell", "--json"]
    replayed = runreel_process("replay", *arguments)
    cells = {(run["row"], run["col"]): row for run, row in zip(runs, replayed.rows, strict=True)}
    wrong = {
        cell: (r["verdict"], r["reason"], r["divergence"])
        for cell, r in cells.items()
        if r["verdict"] != "reproduced"
    }
    assert wrong == {}
    assert not Path("executed").exists()

    lines = [["", *COLUMNS], ["---"] * (1 + len(COLUMNS))]
    lines += [[row, *(cells[row, column]["verdict"] for column in COLUMNS)] for row in ROWS]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    page = ROOT / "docs/clients.md"
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(re.sub(r"(?m)(^\|.*\n)+", table, page.read_text(), count=1))
    assert table in page.read_text()
