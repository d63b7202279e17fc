from pathlib import Path

import pytest

from tests.harness import Deployment

CONFIG = Path(__file__).parent / "app/langgraph.json"


@pytest.fixture(scope="module")
def deployment():
    with Deployment(CONFIG) as started:
        for process in [started.start_api(wait=False), started.start_worker(wait=False)]:
            process.wait_until_ready()
        yield started


@pytest.fixture(scope="module")
def url(deployment):
    return deployment.url
