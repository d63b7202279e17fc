"""The event protocol behind the extended app's auth handlers."""

import json
from contextlib import contextmanager
from uuid import uuid4

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.harness import ROOT, Deployment
from tests.protocols.events.wire import Wire, data, until

CONFIG = ROOT / "tests/conformance/extended/app/langgraph.json"


@pytest.fixture(scope="module")
def deployment():
    with Deployment(CONFIG) as started:
        for process in [started.start_api(wait=False), started.start_worker(wait=False)]:
            process.wait_until_ready()
        yield started


@pytest.fixture
def alice(deployment):
    return Wire(deployment.http(headers={"Authorization": f"Bearer user-{uuid4().hex}"}))


@pytest.fixture
def bob(deployment, alice):
    """Names Alice's thread."""
    wire = Wire(deployment.http(headers={"Authorization": f"Bearer user-{uuid4().hex}"}))
    wire.thread_id = alice.thread_id
    return wire


@contextmanager
def socket_of(wire):
    url = wire.http.base_url.copy_with(scheme="ws", path=f"/threads/{wire.thread_id}/stream/events")
    token = {k: v for k, v in wire.http.headers.items() if k == "authorization"}
    with connect(str(url), additional_headers=token, open_timeout=60) as socket:
        yield socket


def test_a_run_from_a_socket_is_the_callers(alice):
    start = {"assistant_id": "probe", "input": {}}
    with socket_of(alice) as socket:
        socket.send(json.dumps({"id": 1, "method": "run.start", "params": start}))
        assert json.loads(socket.recv(timeout=60))["type"] == "success"
    user = data(alice.heard("completed", "values"), "values")[-1]["result"]["user"]
    assert f"Bearer {user['identity']}" == alice.http.headers["authorization"]


def test_another_users_thread_is_closed_to_every_command_and_stream(deployment, alice, bob):
    alice.start("work", {"ask": True})
    [asked] = data(alice.heard("interrupted", "input"), "input.requested")
    for method, params in [
        ("run.start", {"assistant_id": "work", "input": "yes"}),
        ("input.respond", {"interrupt_id": asked["interrupt_id"], "response": "yes"}),
        ("state.fork", {"checkpoint_id": str(uuid4())}),
        *[(method, {}) for method in ("agent.getTree", "state.get", "state.listCheckpoints")],
    ]:
        assert bob.command(method, **params)["message"] == f"Thread {bob.thread_id} not found."
    assert len(alice.http.get(f"/threads/{alice.thread_id}/runs").json()) == 1

    path = f"/threads/{bob.thread_id}/stream/events"
    assert bob.http.post(path, json={"channels": ["values"]}).status_code == 404
    with socket_of(bob) as socket, pytest.raises(ConnectionClosed) as closed:
        assert json.loads(socket.recv(timeout=60))["type"] == "error"
        socket.recv(timeout=60)
    assert closed.value.rcvd.code == 4404
    with pytest.raises(InvalidStatus), socket_of(Wire(deployment.http())):
        pass


def test_listening_before_a_thread_exists_gives_no_right_to_it(alice, bob):
    with bob.listening("values") as his, alice.listening("values") as hers:
        alice.start("work", {"text": "secret"})
        assert data(until(hers, "completed"), "values")[-1]["result"] == "done: secret"
        assert [event["type"] for event in his] == ["error"]


def test_a_handlers_refusal_is_permission_denied(alice):
    refused = alice.command("run.start", assistant_id="work", metadata={"over_quota": True})
    assert (refused["error"], refused["message"]) == ("permission_denied", "quota used up")
