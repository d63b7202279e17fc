"""A mount prefix, disabled routes and a lifespan, on a server with no auth."""

import re
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount, Route

from agentserver.serving import customapp, extensions, routes
from tests.harness import Deployment

PREFIX = "/my/api"


@pytest.fixture(scope="module")
def mounted():
    config = Path(__file__).parent / "app/custom/langgraph.json"
    with Deployment(config, env={"REDIS_CLUSTER": "true"}) as deployment:
        deployment.api = deployment.start_api()
        yield deployment


@pytest.fixture
def url(mounted):
    return mounted.url


def test_routes_live_under_the_prefix_and_health_at_the_root_too(http):
    paths = ["/ok", f"{PREFIX}/ok", f"{PREFIX}/info", "/info", f"{PREFIX}x/info", "/admin/login/"]
    assert [http.get(path).status_code for path in paths] == [200, 200, 200, 404, 404, 404]


def test_locations_are_relative_to_the_prefix_whatever_the_client_says(http):
    body, headers = {"assistant_id": "same", "after_seconds": 600}, {"daphne-root-path": "/my"}
    location = http.post(f"{PREFIX}/runs", json=body, headers=headers).headers["content-location"]
    assert location.startswith("/threads/")  # The SDKs append it to their own URL.
    assert http.get(PREFIX + location).json()["status"] == "pending"


@pytest.mark.parametrize("page", ["/admin", "/docs", "/", ""])
def test_pages_link_to_files_under_the_prefix(http, page):
    response = http.get(PREFIX + page, follow_redirects=True)
    links = re.findall(r'(?:href|src|action)="(/[^"]*)"', response.text)
    assert links and all(link.startswith(f"{PREFIX}/") for link in links)
    assert {http.get(link, follow_redirects=True).status_code for link in links} == {200}


def test_disabled_routes_are_gone_from_the_server_and_its_document(http):
    assert http.post(f"{PREFIX}/store/namespaces", json={}).status_code == 404
    document = http.get(f"{PREFIX}/openapi.json").json()
    paths = [path for path in document["paths"] if "/invocations" not in path]  # Those are runs.
    gone = [path for path in paths if path.startswith(("/store", "/assistants"))]
    assert (gone, document["servers"]) == (["/assistants/count"], [{"url": PREFIX}])


def test_app_keeps_a_path_that_a_built_in_route_came_to_later(http):
    assert http.get(f"{PREFIX}/threads/1/messages").json() == "the app's own"
    paths = http.get(f"{PREFIX}/openapi.json").json()["paths"]
    assert [path for path in paths if path.endswith("/messages")] == ["/threads/{id}/messages"]


@pytest.mark.parametrize(
    ("route", "is_kept"),
    [
        (Route("/", Response()), True),
        (Route("/{rest:path}", Response()), True),
        (Mount("/", Response()), True),
        (Mount("/site", Response()), False),
    ],
)
def test_app_keeps_its_own_home_page(monkeypatch, route, is_kept):
    monkeypatch.setattr(routes, "_left_to_the_app", set())
    customapp.around(Starlette(routes=[route]), Response())
    assert (routes.resolve("/") is None) == is_kept


def test_app_may_replace_a_disabled_route_and_still_use_it_in_process(mounted, http):
    path = f"{PREFIX}/assistants/count"
    assert http.get(path).json() == {"assistants": 1, "url": path}
    assert "never reached" not in mounted.api.log


def test_unsupported_settings_are_named(mounted):
    assert "sidecars is not supported" in mounted.api.log
    assert "REDIS_CLUSTER is not supported" in mounted.api.log


def test_failing_lifespan_stops_api_and_worker_and_a_good_one_closes_once(mounted):
    failing = [
        start({"FAIL_TO_START": "1"}, wait=False)
        for start in (mounted.start_api, mounted.start_worker)
    ]
    for process in failing:
        assert process.wait(180) == 1
        assert "http.app: its lifespan failed: OSError: the pool cannot open" in process.log
        assert "is ready" not in process.log
    mounted.api.terminate()
    mounted.api.terminate()
    assert mounted.api.wait() == 0
    assert mounted.api.log.count("lifespan closed") == 1


@pytest.mark.parametrize(
    ("group", "gone", "kept"),
    [
        ("runs", ["/runs/crons", "/threads/1/runs/2", "/invocations"], ["/threads/1/state"]),
        ("threads", ["/threads", "/threads/1/state"], ["/threads/1/runs", "/threadsx"]),
        ("meta", ["/", "/info", "/docs", "/openapi.json", "/metrics"], ["/ok"]),
        ("a2a", ["/a2a/1", "/.well-known/agent-card.json"], ["/mcp"]),
        ("mcp", ["/mcp", "/mcp/"], ["/a2a/1"]),
        ("ui", ["/ui/agent/entrypoint.js"], ["/info"]),
    ],
)
def test_what_each_switch_removes(monkeypatch, group, gone, kept):
    monkeypatch.setattr(routes, "_disabled_groups", lambda: {group})
    assert list(filter(routes.is_disabled, gone + kept)) == gone


@pytest.mark.parametrize(
    ("host", "warned"),
    [("0.0.0.0", True), ("::", True), ("127.0.0.1", False), ("::1", False), ("localhost", False)],
)
def test_listening_beyond_loopback_without_auth_is_warned_of(caplog, host, warned):
    extensions.warn_if_exposed(host)
    assert ("NO AUTHENTICATION" in caplog.text) is warned
