from pathlib import Path
from uuid import uuid4

import pytest

from tests.harness import Deployment


@pytest.fixture(scope="session")
def guarded():
    config = Path(__file__).parent / "app/langgraph.json"
    env = {"BG_JOB_ISOLATED_LOOPS": "true", "LOG_LEVEL": "DEBUG"}
    with Deployment(config, env=env) as deployment:
        deployment.api = deployment.start_api(wait=False)
        deployment.worker = deployment.start_worker()
        deployment.api.wait_until_ready()
        yield deployment


@pytest.fixture
def sign_in(guarded):
    """Gives a new user's SDK client, with `raw` for plain HTTP."""

    def new_user(kind="user", **headers):
        headers["authorization"] = identity = f"{kind}-{uuid4().hex}"
        user = guarded.client(headers=headers)
        user.identity, user.raw = identity, guarded.http(headers=headers)
        return user

    return new_user


@pytest.fixture
def alice(sign_in):
    return sign_in()


@pytest.fixture
def bob(sign_in):
    return sign_in()


@pytest.fixture
def anonymous(guarded):
    return guarded.http()


@pytest.fixture(scope="session")
def threads_only():
    """A server whose only handler is `@auth.on.threads`, and whose pool has two connections."""
    env = {"AGENTSERVER_TRUST_USER_HEADER": "true", "LANGGRAPH_POSTGRES_POOL_MAX_SIZE": 2}
    with Deployment(Path(__file__).parent / "app/threads_only.json", env=env) as deployment:
        for process in [deployment.start_api(wait=False), deployment.start_worker(wait=False)]:
            process.wait_until_ready()
        yield deployment
