import pytest

from tests.api.support import APP
from tests.harness import Deployment


@pytest.fixture(scope="package")
def deployment():
    env = {"AGENTSERVER_KEEP_ALIVE_SECONDS": 0.2, "LANGGRAPH_POSTGRES_POOL_MAX_SIZE": 5}
    with Deployment(APP, env=env, private_services=True) as deployment:
        deployment.start(jobs=10)
        yield deployment


@pytest.fixture
def url(deployment):
    return deployment.url


@pytest.fixture
def gate(tmp_path):
    """A node waits for this file. It is made at the end, so that no run is left holding a slot."""
    path = tmp_path / "gate"
    yield path
    path.touch()
