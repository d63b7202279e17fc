"""Which web pages may use a development server that has no authentication."""

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.dev.projects import greeter_project
from tests.harness import Deployment, eventually
from tests.harness.dev import Dev

STRANGER = "https://stranger.example"


@pytest.fixture(scope="module")
def given():
    with Deployment() as services:
        yield services


@pytest.fixture(scope="module")
def dev(given):
    env = {"DATABASE_URI": given.database_uri, "REDIS_URI": given.redis_uri}
    env["AGENTSERVER_ALLOWED_HOSTS"] = "tunnel.example"
    with Dev(greeter_project(), "--no-reload", env=env) as started:
        yield started.wait_until_ready()


def count(server, **headers):
    return httpx.post(f"{server.url}/threads/count", json={}, headers=headers)


def test_local_pages_and_langchains_tools_are_served(dev):
    for origin in (
        *("http://localhost:3000", "http://127.0.0.1:5173", "http://[::1]", "http://a.localhost"),
        *("https://smith.langchain.com", "https://eu.smith.langchain.com"),
        "https://agentchat.vercel.app",
    ):
        reply = count(dev, origin=origin)
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, "*")
    assert count(dev, host="localhost").is_success
    assert count(dev, host="tunnel.example", origin="https://tunnel.example").is_success


def test_other_pages_are_told_which_setting_would_allow_them(dev):
    for origin in (
        STRANGER,
        "null",
        "http://localhost.example",
        "https://smith.langchain.com.test",
    ):
        reply = count(dev, origin=origin)
        assert (reply.status_code, "CORS_ALLOW_ORIGINS" in reply.text) == (403, True)
    dev.wait_for_log(STRANGER)
    thread_id = httpx.post(f"{dev.url}/threads", json={}).json()["thread_id"]
    socket = f"ws://127.0.0.1:{dev.port}/threads/{thread_id}/stream/events"
    with connect(socket, origin="http://localhost:3000"), pytest.raises(InvalidStatus, match="403"):
        connect(socket, origin=STRANGER)


@pytest.mark.parametrize("path", ["/info", "/admin/"])
def test_a_host_name_that_is_not_the_servers_is_refused(dev, path):
    reply = httpx.get(dev.url + path, headers={"host": f"stranger.example:{dev.port}"})
    assert (reply.status_code, "AGENTSERVER_ALLOWED_HOSTS" in reply.text) == (403, True)


@pytest.mark.parametrize(
    "env",
    [
        {"AGENTSERVER_DEV_HOST": "0.0.0.0"},
        {"AGENTSERVER_DEV_HOST": "127.0.0.1", "CORS_ALLOW_ORIGINS": "*"},
    ],
)
def test_another_address_or_a_cors_setting_lifts_the_rule(given, env):
    with given.start_api(env=env) as api:
        assert count(api, origin=STRANGER, host="stranger.example").is_success


def test_authentication_lifts_the_rule():
    with Deployment(env={"AGENTSERVER_DEV_HOST": "127.0.0.1"}) as deployment:
        api = deployment.start_api()
        key = {"x-api-key": deployment.manage("apikey", "create", "first").stdout.strip()}
        eventually(lambda: count(api, origin=STRANGER, **key).is_success)
