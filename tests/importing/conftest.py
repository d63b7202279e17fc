import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from tests.console.support import Staff, add_staff
from tests.harness import ROOT, Deployment


@pytest.fixture(scope="session")
def here():
    """The server that is imported into. It has no scheduler, so the import must do all itself."""
    with Deployment(ROOT / "tests/importing/app/langgraph.json") as deployment:
        add_staff(deployment, "admin", None)
        for process in deployment.start_api(wait=False), deployment.start_worker(wait=False):
            process.wait_until_ready()
        yield deployment


@pytest.fixture
def staff(here):
    return Staff(here, "admin")


@pytest.fixture
def saver(source_uri):
    with PostgresSaver.from_conn_string(source_uri) as stock:
        stock.setup()
        yield stock
