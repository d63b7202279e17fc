"""A FastAPI app with the default order, middleware before auth, and public custom routes."""

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.harness import eventually


def test_custom_routes_are_public_and_see_the_lifespans_state(anonymous):
    assert anonymous.get("/hello").json() == {"assistants": 4}


def test_lifespan_runs_in_the_worker_too(alice):
    assert alice.runs.wait(None, "probe", input={})["result"]["pool"] == "open"


def test_middleware_comes_before_auth_and_sees_refusals(alice, anonymous):
    for http, status in [(alice.raw, 200), (anonymous, 401)]:
        response = http.post("/threads/count", json={})
        assert (response.status_code, response.headers["x-had-user"]) == (status, "False")


def test_a_path_rewritten_by_middleware_is_authenticated_as_what_it_became(alice, anonymous):
    alias = {"x-private-alias": "/threads/count"}
    assert anonymous.post("/ok", json={}, headers=alias).status_code == 401
    assert alice.raw.post("/ok", json={}, headers=alias).json() == 0


def test_built_in_route_wins_and_start_up_says_so(guarded, alice):
    assert alice.threads.search() == []
    assert "/threads/search is never reached" in guarded.api.log
    assert guarded.api.log.count("is never reached") == 1


def test_app_keeps_its_own_paths_beside_the_admin(anonymous):
    assert anonymous.get("/admin/reports").json() == "the app's own"
    assert "csrfmiddlewaretoken" in anonymous.get("/admin/login/").text
    assert anonymous.get("/static/admin/css/base.css").status_code == 200


def test_openapi_has_the_apps_routes_schemas_and_security(anonymous):
    document = anonymous.get("/openapi.json").json()
    assert document["paths"]["/hello"]["get"]["security"] == []
    assert {"Greeting", "Error"} <= document["components"]["schemas"].keys()
    assert "requestBody" in document["paths"]["/threads/search"]["post"]


def test_the_apps_own_cors_rules_are_the_servers(anonymous):
    for origin, allowed in [("https://app.example", True), ("https://other.example", False)]:
        headers = {"origin": origin, "access-control-request-method": "POST"}
        response = anonymous.options("/threads", headers=headers)
        assert ("access-control-allow-origin" in response.headers) is allowed


def test_sockets_are_served_to_allowed_origins_only(guarded):
    url = f"{guarded.url.replace('http', 'ws')}/echo"
    for origin in [None, "https://app.example", guarded.url]:
        with connect(url, origin=origin, proxy=None, open_timeout=60) as socket:
            socket.send("hi")
            assert socket.recv() == "hi"
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, origin="https://other.example", proxy=None, open_timeout=60)


def test_in_process_client_streams_hangs_up_and_reaches_custom_routes(alice):
    """The worker has isolated loops, so the stream crosses from one loop to another."""
    thread_id = alice.threads.create()["thread_id"]
    values = alice.runs.wait(None, "relay", input={"given": thread_id})
    assert values["result"] == ["tick", {"assistants": 4}]
    eventually(lambda: alice.runs.list(thread_id)[0]["status"] == "interrupted")


def test_in_process_client_is_the_user_in_a_sync_node_or_else_nobody(alice, bob):
    bob.threads.create()
    thread_id = alice.threads.create()["thread_id"]
    assert alice.runs.wait(thread_id, "detached", input={"given": "same thread"})["result"] == 1
    with pytest.raises(Exception, match="cannot tell whose run this is"):
        alice.runs.wait(thread_id, "detached", input={"given": "another thread"})
