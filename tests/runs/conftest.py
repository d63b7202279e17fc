import pytest

from tests.runs.server import serving

# No test here waits for a lease to lapse, so none need depend on a busy machine renewing one.
LONG_LEASES = {"AGENTSERVER_LEASE_SECONDS": 120}


@pytest.fixture(scope="session")
def server():
    """Two API processes and two workers, which tests must leave running."""
    with serving(AGENTSERVER_CLOSE_DANGLING_TOOL_CALLS="true", **LONG_LEASES) as server:
        deployment = server.deployment
        server.apis = [deployment.start_api(wait=False) for _ in range(2)]
        server.workers = [deployment.start_worker(jobs=20, wait=False) for _ in range(2)]
        for process in deployment.processes:
            process.wait_until_ready()
        yield server


@pytest.fixture(scope="session")
def api_alone():
    with serving(**LONG_LEASES) as server:
        server.api = server.deployment.start_api()
        yield server


@pytest.fixture
def bare(api_alone):
    """An API process with no worker. What a test starts or leaves queued ends with it."""
    yield api_alone
    for process in api_alone.deployment.processes:
        if process is not api_alone.api:
            process.kill()
    api_alone.sql("TRUNCATE threads_thread, runs_lease CASCADE")
