"""Follows docs/tutorial.md from its own code blocks, in one shell, and checks what it shows."""

import calendar
import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit.commands import unused_address

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
RUN_ID = r"[0-9a-f]{8}-[0-9a-f-]{27}"
VARYING = "|".join([RUN_ID, r"\d{4}-\d\d-\d\d \d\d:\d\d", r"in [\d.]+s.*", *calendar.day_name])
BEFORE_THE_FIX = "runreel replay --cluster d6e9cd78 --agent support:handle\n"
END = "end of the block, with status"


@pytest.fixture
def shell():
    """Types a block into bash, and gives its exit status and all that it printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "PYTHONUNBUFFERED": "1", "COLUMNS": "120"}
    # A reader has none of the other plugins that are installed here, which are slow to import.
    variables["PYTEST_ADDOPTS"] = "--disable-plugin-autoload -p runreel"
    with subprocess.Popen(
        ["bash"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | variables,
        text=True,
        start_new_session=True,
    ) as bash:
        if hasattr(os, "sched_setaffinity"):  # or each core's worker imports the framework
            os.sched_setaffinity(bash.pid, {max(os.sched_getaffinity(0))})

        def run(block):
            print(f'{block}echo "{END} $?"', file=bash.stdin, flush=True)
            printed = ""
            while END not in (line := bash.stdout.readline()):
                assert line, printed
                printed += line
            return int(line.split()[-1]), printed

        yield run
        with contextlib.suppress(ProcessLookupError):
            os.killpg(bash.pid, signal.SIGKILL)


def shows(shown, printed):
    """`…` stands for any text, and a line of it for any lines."""
    shown, printed = (re.sub(VARYING, "_", text) for text in (shown, printed))
    pattern = "".join(
        r"(?:.*\n)*?" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
        for line in shown.splitlines()
    )
    return re.fullmatch(pattern, printed) is not None


def apply(diff, path):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def test_each_step_prints_what_the_page_shows(shell, full):
    page = PAGE.read_text().replace("8765", unused_address().partition(":")[2])
    assert BEFORE_THE_FIX in page
    if not full:  # `verify` reproduces the same failures, and each replay imports the framework
        page = re.sub(rf"```sh\n{BEFORE_THE_FIX}```\s+```text.*?```", "", page, flags=re.DOTALL)
    run_id, printed, failing, compared = "", "", [], 0
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            Path(block.split()[1]).write_text(block)
        elif language == "diff":
            apply(block, Path("support.py"))
        elif language == "text":
            assert shows(block, printed), f"The page shows:\n{block}\nIt printed:\n{printed}"
            compared += 1
        elif "uv pip install" not in block:  # test_installing.py installs both extras
            status, printed = shell(block.replace("RUN_ID", run_id))
            failing += [(block, status)] * bool(status)
            if "runreel clusters" in block:
                run_id = re.search(RUN_ID, printed)[0][-8:]
    assert failing == [(BEFORE_THE_FIX, 1)] * full
    assert compared == page.count("```text") > 0


def test_the_page_installs_the_version_of_the_framework_that_is_tested():
    pinned = re.findall(
        r'"(pydantic-ai-slim\S+)"', (PAGE.parents[1] / "pyproject.toml").read_text()
    )
    assert {*re.findall(r'"(pydantic-ai-slim\S+)"', PAGE.read_text())} == {*pinned} != set()
