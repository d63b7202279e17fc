"""The server on the oldest LangGraph: what it refuses, and what it leaves for a newer one."""

import subprocess
import sys

import pytest

from tests.deployment.record_release import CHAT, PAUSED, fill, readings
from tests.deployment.test_releases import narrowed
from tests.harness import ROOT, Deployment

HAS = "This server has 1.0.0."


@pytest.fixture(scope="module")
def oldest_python():
    subprocess.run([ROOT / "scripts/setup-oldest"], check=True)
    return str(ROOT / ".venv/oldest/bin/python")


@pytest.fixture(scope="module")
def url(oldest_python):
    with Deployment(python=oldest_python) as deployment:
        deployment.start_api()
        yield deployment.url


@pytest.mark.parametrize(
    ("asked", "refusal"),
    [
        ({"command": {"resume": "yes"}, "strict_resume": True}, "strict_resume needs LangGraph"),
        ({"input": {}, "stream_mode": ["tools"]}, 'The stream mode "tools" needs LangGraph 1.2'),
        ({"config": {"configurable": {"__event_streaming_v2": True}}}, "The event protocol"),
    ],
)
def test_a_run_that_needs_a_newer_langgraph_is_refused(client, http, thread_id, asked, refusal):
    reply = http.post(f"/threads/{thread_id}/runs", json={"assistant_id": "approval"} | asked)
    assert reply.status_code == 422
    assert refusal in reply.json()["detail"] and HAS in reply.json()["detail"]
    assert client.runs.list(thread_id) == []


def test_the_event_protocol_is_refused(client, http, thread_id):
    start = {"id": 1, "method": "run.start", "params": {"assistant_id": "echo", "input": {}}}
    assert HAS in http.post(f"/threads/{thread_id}/commands", json=start).text
    assert client.runs.list(thread_id) == []


def test_what_the_oldest_stored_opens_on_the_newest(oldest_python):
    with Deployment(python=oldest_python) as deployment:
        api = deployment.start_api()
        client = fill(deployment)
        worker = deployment.start_worker()
        nested = client.threads.create()["thread_id"]
        (question,) = client.runs.wait(nested, "nested", input={"request": "pay"})["__interrupt__"]
        (run,) = client.runs.list(nested)
        steps = deployment.http().get(f"/threads/{nested}/runs/{run['run_id']}/steps").json()
        outer, *_, inner = steps
        assert (inner["status"], inner["parent_id"]) == ("interrupted", outer["step_id"])
        before = readings(client)
        worker.kill()
        api.kill()

        deployment.python = sys.executable
        deployment.start()
        client = deployment.client()

        assert narrowed(readings(client), before) == before
        resumed = client.runs.wait(PAUSED, "approval", command={"resume": "yes"})
        assert resumed["outcome"] == "pay -> yes"
        resumed = client.runs.wait(nested, "nested", command={"resume": {question["id"]: "yes"}})
        assert resumed["outcome"] == "pay -> yes"
        assert len(client.runs.wait(CHAT, CHAT, input={"messages": ["more"]})["messages"]) == 8
