from pathlib import Path

import pytest

from tests.harness import Deployment


@pytest.fixture(scope="session")
def deployment():
    with Deployment(Path(__file__).parent / "app/langgraph.json") as deployment:
        deployment.start()
        yield deployment


@pytest.fixture
def url(deployment):
    return deployment.url
