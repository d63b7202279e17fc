import pytest

from tests.harness import ROOT, Deployment, npm
from tests.providers.mock import MockProvider

APP = ROOT / "tests/typescript/app"


@pytest.fixture(scope="session", autouse=True)
def packages():
    return npm.installed_packages(ROOT)


@pytest.fixture(scope="session")
def provider():
    with MockProvider() as mock:
        yield mock


@pytest.fixture(scope="session")
def outage(tmp_path_factory):
    """If this file holds a process's id, its next Node fails to import `src/trouble.ts`."""
    return tmp_path_factory.mktemp("outage") / "away"


@pytest.fixture(scope="session")
def deployment(provider, outage):
    """Python and TypeScript graphs in one config. A run may die alone once and go on."""
    env = {"PROVIDER_URL": provider.url, "BG_JOB_MAX_RETRIES": 1, "AGENTSERVER_LEASE_SECONDS": 6}
    env |= {"OUTAGE_FILE": str(outage), "AGENTSERVER_WEBHOOK_SECRET": "whsec_" + "A" * 32}
    with Deployment(APP / "langgraph.json", env) as started:
        started.start(jobs=10)
        yield started


@pytest.fixture
def url(deployment):
    return deployment.url
