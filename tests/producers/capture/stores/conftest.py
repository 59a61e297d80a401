import pytest

from tests.kit.servers.postgres import Postgres
from tests.kit.servers.redis_server import redis_server


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_port():
    with redis_server() as port:
        yield port
