from pathlib import Path

import pytest

import runreel


@pytest.fixture(autouse=True)
def capturing(home, monkeypatch):
    """A working folder apart from runreel's own files."""
    Path("work").mkdir()
    monkeypatch.chdir("work")
    runreel.init()
