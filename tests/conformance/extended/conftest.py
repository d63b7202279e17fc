"""Clients for a deployment of `app/`. AGENTSERVER_EXTENDED_URL points them at any other server.

Every user is new, so a test sees only its own data however much the server holds.
"""

import os
import time
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client
from langgraph_sdk.client import SyncLangGraphClient

from tests.harness import Deployment


def _eventually(check, timeout=20):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.1 if timeout <= 20 else 0.5)
    return result


@dataclass
class User:
    identity: str
    sdk: SyncLangGraphClient
    http: httpx.Client

    def thread(self, **options):
        return self.sdk.threads.create(**options)["thread_id"]

    def assistant(self, graph_id, **options):
        return self.sdk.assistants.create(graph_id, **options)["assistant_id"]

    def run(self, graph_id, input=None, *, thread_id=None, **options):
        """Runs to the end and returns the final values."""
        return self.sdk.runs.wait(thread_id, graph_id, input=input or {}, **options)

    def start(self, thread_id, graph_id="work", **options):
        """Starts a run that lasts a minute and returns its id once it is running."""
        run_id = self.sdk.runs.create(thread_id, graph_id, input={"sleep": 60}, **options)["run_id"]
        _eventually(lambda: self.status(thread_id, run_id) == "running")
        return run_id

    def status(self, thread_id, run_id):
        return self.sdk.runs.get(thread_id, run_id)["status"]

    def stop_everything(self):
        self.http.post("/runs/cancel", json={"status": "all"})
        for cron in self.sdk.crons.search():
            self.sdk.crons.delete(cron["cron_id"])


def _users(url):
    with ExitStack() as stack:

        def sign_in(suffix=""):
            identity = f"user-{uuid.uuid4().hex}{suffix}"
            headers = {"Authorization": f"Bearer {identity}"}
            sdk = get_sync_client(url=url, api_key=None, headers=headers, timeout=30)
            http = httpx.Client(base_url=url, headers=headers, timeout=30)
            user = User(identity, stack.enter_context(sdk), stack.enter_context(http))
            stack.callback(user.stop_everything)
            return user

        yield sign_in


@pytest.fixture(scope="session")
def extended_deployment():
    with Deployment(Path(__file__).parent / "app/langgraph.json") as deployment:
        deployment.start(jobs=10)
        yield deployment


@pytest.fixture(scope="session")
def extended_url(request):
    given = os.environ.get("AGENTSERVER_EXTENDED_URL")
    return given or request.getfixturevalue("extended_deployment").url


@pytest.fixture
def sign_in(extended_url):
    """Makes a user. The suffixes `-readonly` and `-bare` are explained by app/security.py."""
    yield from _users(extended_url)


@pytest.fixture(scope="module")
def module_sign_in(extended_url):
    yield from _users(extended_url)


@pytest.fixture
def alice(sign_in):
    return sign_in()


@pytest.fixture
def bob(sign_in):
    return sign_in()


@pytest.fixture
def anonymous(extended_url):
    with httpx.Client(base_url=extended_url, timeout=30) as raw:
        yield raw


@pytest.fixture(scope="session")
def eventually():
    """Polls `check` and returns its first true result."""
    return _eventually
