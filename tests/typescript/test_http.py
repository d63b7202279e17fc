"""`auth.path` and `http.app` in TypeScript."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph_sdk.errors import APIStatusError
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.harness import ROOT, Deployment, eventually

ANN, BOB = ({"authorization": f"Bearer {name}"} for name in ("ann", "bob"))


@pytest.fixture(scope="module")
def deployment():
    with Deployment(ROOT / "tests/typescript/app/guarded.json") as started:
        started.api, worker = started.start_api(wait=False), started.start_worker(wait=False)
        started.api.wait_until_ready()
        worker.wait_until_ready()
        yield started


@pytest.fixture
def ann(deployment):
    return deployment.client(headers=ANN)


def status_of(call, *arguments):
    with pytest.raises(APIStatusError) as raised:
        call(*arguments)
    return raised.value.status_code


def test_authenticate_refuses_with_its_status_and_hides_its_own_errors(http):
    refused = http.post("/threads", json={})
    assert (refused.status_code, refused.json()) == (401, {"detail": "Who?"})
    assert refused.headers["www-authenticate"] == "Bearer"

    broken = http.post("/threads", json={}, headers={"authorization": "Bearer broken"})
    assert (broken.status_code, broken.json()) == (500, {"detail": "Internal server error"})


def test_the_user_reaches_the_graph_with_what_the_handler_read(http):
    body = {"assistant_id": "factory", "input": {"log": []}}

    (entry,) = http.post("/runs/wait", json=body, headers=ANN | {"x-read-body": "1"}).json()["log"]

    user = entry["user"]
    assert (user["identity"], user["path"], user["body"]) == ("ann", "/runs/wait", body)


def test_the_most_specific_handler_edits_filters_and_refuses(ann, deployment):
    bob = deployment.client(headers=BOB)
    thread = ann.threads.create(metadata={"owner": "bob", "kept": 1})

    assert thread["metadata"] == {"owner": "ann", "kept": 1}
    assert status_of(bob.threads.get, thread["thread_id"]) == 404
    assert bob.threads.search() == []
    assert status_of(ann.assistants.search) == 403
    with pytest.raises(APIStatusError, match="threads:delete with read"):
        ann.threads.delete(thread["thread_id"])
    ann.store.put_item(["notes"], "a", {"text": "mine"})
    assert ann.store.get_item(["notes"], "a")["namespace"] == ["ann", "notes"]
    assert bob.store.search_items(["notes"])["items"] == []


def test_a_filter_with_no_value_allows_nothing(ann, http, deployment):
    ann.threads.create()

    answer = http.post("/threads/search", json={}, headers={"authorization": "Bearer nobody"})

    assert answer.status_code == 500
    assert "a filter with no value for 'owner'" in deployment.api.log


def test_users_who_share_a_client_each_act_as_themselves(http):
    def owners(name):
        body, headers = {"assistant_id": "shared", "input": {}}, {"authorization": f"Bearer {name}"}
        return http.post("/runs/wait", json=body, headers=headers).json().get("log")

    names = [f"user{number}" for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(owners, names)) == [[name] * 3 for name in names]


def test_a_route_gets_its_request_and_can_call_the_server(http):
    answer = http.post("/shout/a%20b?end=!", content="body")

    assert (answer.status_code, answer.json()) == (201, ["a b", "!", "body"])
    assert answer.headers.get_list("set-cookie") == ["a=1", "b=2"]
    assert http.get("/count").json() == 3
    assert http.get("/nowhere").status_code == 404
    failed = http.get("/fail")
    assert (failed.status_code, "a secret" in failed.text) == (500, False)


def test_a_route_streams_and_learns_that_its_client_has_left(http):
    with http.stream("GET", "/ticks") as response:
        assert next(response.iter_lines()) == "data: tick"

    eventually(lambda: http.get("/left").json() == 1)


def test_no_route_shadows_a_built_in_one(http, deployment):
    assert http.get("/ok").json() == {"ok": True}
    assert http.post("/threads/search", json={}, headers=BOB).json() == []
    thread = http.post("/threads", json={}, headers=ANN).json()
    found = http.get(f"/threads/{thread['thread_id']}", headers=ANN)
    assert (found.json(), found.headers["content-type"]) == (thread, "application/json")
    assert http.get("/runs/usage").status_code == 401
    assert http.get("/assistants/chat", headers=ANN).json()["graph_id"] == "chat"
    assert http.post("/threads", json={}, headers=ANN | {"x-rest": "1"}).status_code == 418
    assert "/threads/search is never reached" in deployment.api.log


def test_middleware_changes_the_requests_and_responses_of_built_in_routes(http):
    headers = {"x-key": "cyd", "x-stamp": "1", "x-peek": "1", "x-wrap": "1"}

    answer = http.post("/threads", json={}, headers=headers)

    assert answer.json()["wrapped"]["metadata"] == {"stamped": True, "owner": "cyd"}
    assert answer.headers["x-seen"] == "/threads"


def test_a_run_streams_through_middleware_and_is_cancelled_when_its_client_leaves(ann, http):
    thread_id = ann.threads.create()["thread_id"]
    body = {
        "assistant_id": "chat",
        "input": {"messages": ["hi"]},
        "context": {"tokens": 10_000, "token_delay": 0.05},
        "stream_mode": "messages-tuple",
        "on_disconnect": "cancel",
    }

    with http.stream("POST", f"/threads/{thread_id}/runs/stream", json=body, headers=ANN) as reply:
        assert reply.headers["x-seen"].endswith("/runs/stream")
        assert next(line for line in reply.iter_lines() if "t1 " in line)

    eventually(lambda: ann.runs.list(thread_id)[0]["status"] == "interrupted")


def test_middleware_guards_every_spelling_of_a_path_and_sockets(ann, http, url):
    thread_id, blocked = ann.threads.create()["thread_id"], ANN | {"x-block": "1"}
    for path in (f"/threads/{thread_id}", f"/%74hreads/{thread_id}"):
        assert http.get(path, headers=ANN).status_code == 200
        assert http.get(path, headers=blocked).status_code == 418

    address = f"ws{url.removeprefix('http')}/threads/{thread_id}/stream/events"
    with pytest.raises(InvalidStatus):
        connect(address, additional_headers=blocked)
    with connect(address, additional_headers={"x-key": "ann"}) as socket:
        socket.send(json.dumps({"id": 1, "method": "state.get", "params": {}}))
        assert json.loads(socket.recv(60))["id"] == 1
