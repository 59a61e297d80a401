import faulthandler
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from runreel import settings
from runreel.infra.stack import Stack
from runreel.producers.sdk import process
from runreel.schemas.capture_kinds import KINDS
from tests.kit.aws.fixtures import aws, set_catalog  # noqa: F401
from tests.kit.model_server import ModelServer
from tests.kit.pipeline import Pipeline

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests reach only servers that they started, whatever the developer has set up.
for name in list(os.environ):
    if name.startswith(
        ("RUNREEL_", "AWS_", "OPENAI_", "ANTHROPIC_", "GOOGLE_", "LANGCHAIN_")
    ) and name not in (
        "RUNREEL_CACHE",
        "AWS_CA_BUNDLE",
    ):
        del os.environ[name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LANGSMITH_TRACING": "false",
    "PYTEST_ADDOPTS": "-p no:langsmith_plugin",  # a second's import in each pytest that tests run
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the large tests at their full size")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("full")


@pytest.fixture(autouse=True)
def time_limit(full):
    """At its full size a test may take far longer than `faulthandler_timeout` allows."""
    if full:
        faulthandler.dump_traceback_later(2 * 3600, exit=True, file=sys.__stderr__)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has its own spool, warehouse and working folder."""
    monkeypatch.setenv("RUNREEL_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    process.configure({})
    yield tmp_path / "home"
    process.configure({})
    for script in tmp_path.glob("*.py"):  # many tests write a `shop.py` of their own
        sys.modules.pop(script.stem, None)


@pytest.fixture
def nothing_else_captured(home, monkeypatch):
    """Runs record their model and tools only, which leaves all else to the watch and the seal."""
    monkeypatch.setenv("RUNREEL_SKIP_CAPTURE", ",".join(KINDS))
    process.configure({})


@pytest.fixture
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real trajectories in ../shared/data are not part of the project")
    return folder


@pytest.fixture
def tau_bench(shared_data):
    return shared_data / "tau-bench" / "airline-gpt-4o.json"


@pytest.fixture
def server():
    with ModelServer() as started:
        yield started


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Kafka and S3. If they cannot be fetched or started, the tests fail."""
    stack = Stack(settings.load(home=tmp_path_factory.mktemp("stack")))
    try:
        yield stack.up(["kafka", "s3"])
    finally:
        stack.down()


@pytest.fixture
def pipeline(servers, home, monkeypatch):
    """Topics and a bucket of this test's own on the shared servers, set as a user would."""
    with Pipeline(servers, monkeypatch) as made:
        yield made
