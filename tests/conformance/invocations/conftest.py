"""Black-box tests of the Invocations protocol, on a deployment of their own by default.

AGENTSERVER_INVOCATIONS_URL names another server by the part before "/invocations". That server
hosts `concierge` from app/ with a checkpointer, allows background invocations, has steering off,
can run two invocations at once and takes the caller's identity from the x-agent-user-id header.
"""

import os
import time
import uuid
from pathlib import Path

import httpx
import pytest

from tests.harness import Deployment

PATIENCE = 30


class Caller:
    """One user talking in one session."""

    def __init__(self, http, session, user):
        self.http = http
        self.session = session
        self.headers = {"x-agent-user-id": user} if user else {}
        self.sleepers = []

    def _request(self, message, invocation_id=None, **fields):
        chosen = {"x-agent-invocation-id": invocation_id} if invocation_id else {}
        return {
            "params": {"agent_session_id": self.session},
            "headers": self.headers | chosen,
            "json": {"message": message, **fields},
        }

    def post(self, message, **fields):
        return self.http.post("/invocations", **self._request(message, **fields))

    def open_stream(self, message):
        return self.http.stream("POST", "/invocations", **self._request(message, stream=True))

    def say(self, message, **fields):
        """Run a blocking turn that must succeed, and return its body."""
        reply = self.post(message, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def submit(self, message, **fields):
        """Start a background turn that must be accepted, and return its id."""
        reply = self.post(message, background=True, **fields)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def occupy(self):
        """Keep the session busy until the returned invocation is cancelled or the test ends."""
        invocation_id = self.submit("sleep 120")
        self.sleepers.append(invocation_id)
        self.wait(invocation_id, "in_progress")
        return invocation_id

    def get(self, invocation_id):
        return self.http.get(f"/invocations/{invocation_id}", headers=self.headers)

    def cancel(self, invocation_id):
        return self.http.post(f"/invocations/{invocation_id}/cancel", headers=self.headers)

    def wait(self, invocation_id, status):
        """Poll until the invocation has `status`, and return its envelope."""
        deadline = time.monotonic() + PATIENCE
        while (envelope := self.get(invocation_id).raise_for_status().json())["status"] != status:
            assert envelope["status"] in {"queued", "in_progress"}, envelope
            assert time.monotonic() < deadline, envelope
            time.sleep(0.05)
        return envelope


@pytest.fixture(scope="module")
def url():
    if named := os.environ.get("AGENTSERVER_INVOCATIONS_URL"):
        yield named
        return
    config = Path(__file__).parent / "app/langgraph.json"
    with Deployment(config, env={"AGENTSERVER_TRUST_USER_HEADER": "true"}) as deployment:
        for process in deployment.start_api(wait=False), deployment.start_worker(wait=False):
            process.wait_until_ready()
        yield deployment.url


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, timeout=PATIENCE) as raw:
        yield raw


@pytest.fixture
def new_caller(http):
    callers = []

    def make(session=None, user=None):
        callers.append(Caller(http, session or f"chat-{uuid.uuid4()}", user))
        return callers[-1]

    yield make
    for caller in callers:
        for invocation_id in caller.sleepers:
            caller.cancel(invocation_id)


@pytest.fixture
def caller(new_caller):
    return new_caller()
