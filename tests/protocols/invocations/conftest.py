from pathlib import Path

import pytest

from tests.harness import Deployment
from tests.protocols.invocations.sessions import Session


@pytest.fixture(scope="module")
def deployment():
    with Deployment(Path(__file__).parent / "app/langgraph.json") as running:
        running.api = running.start_api(wait=False)
        running.worker = running.start_worker()
        running.api.wait_until_ready()
        yield running


@pytest.fixture
def new_session(deployment):
    made = []

    def make(url=deployment.url, **options):
        made.append(Session(url, **options))
        return made[-1]

    yield make
    for each in made:
        each.http.close()


@pytest.fixture
def session(new_session):
    return new_session()
