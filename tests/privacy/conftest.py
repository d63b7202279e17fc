import pytest

from tests.console.support import Staff, add_staff
from tests.harness import Deployment
from tests.privacy.support import APP

ENV = {
    "LS_CHECKPOINT_DELETE": '{"enabled": true, "pollIntervalMs": 3600000}',
    "AGENTSERVER_REQUESTS_PER_MINUTE": 100_000,
    "AGENTSERVER_LEASE_SECONDS": 4,
    "RESUMABLE_STREAM_TTL_SECONDS": 3600,
}


@pytest.fixture(scope="session")
def deployment():
    with Deployment(APP / "langgraph.json", env=ENV) as deployment:
        add_staff(deployment, "admin", None)
        deployment.start()
        yield deployment


@pytest.fixture(scope="session")
def admin(deployment):
    return Staff(deployment, "admin")
