"""Pydantic AI greets a person or a coding agent in the first run of each process."""

import os
import sys

import pytest

from tests.kit.commands import script, spawn

AGENT = """
    import sys

    import runreel
    from pydantic_ai import Agent, _version_check

    _version_check.VERSION_CHECK_URL = f"{sys.argv[1]}/versions.json"
    runreel.init(service="shop")

    @runreel.agent
    def handle():
        Agent("test").run_sync("Hello")
        return runreel.current_run().id

    run_id = handle()
    print("uncaptured:", runreel.reproduce(run_id).uncaptured)

    sys.modules["pydantic_ai._display"]._banner_displayed = False  # as in a new process
    result = runreel.replay(run_id, handle)
    print(result.verdict, result.live_reads)
"""


@pytest.mark.long
def test_the_run_that_shows_the_banner_replays_without_it(server, tmp_path):
    silencing = ("CI", "DO_NOT_TRACK", "PYDANTIC_AI_", "PYTEST_VERSION")
    variables = {name: text for name, text in os.environ.items() if not name.startswith(silencing)}
    variables |= {"AI_AGENT": "1", "HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = spawn(sys.executable, script("shop.py", AGENT)[1], server.url, env=variables)
    assert done.out == "uncaptured: []\nreproduced ()\n", done.err
    assert done.err.count("PYDANTIC_AI_NO_BANNER") == 1
    assert list(tmp_path.rglob("version-check.json"))
    assert server.requests == []
