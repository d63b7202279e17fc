"""Walks every route, so that a new one cannot be left open by accident."""

import json
import re
from uuid import uuid4

import pytest
from django.urls import URLResolver, get_resolver
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from agentserver.serving import routes

PUBLIC = {
    "/",
    "/ok",
    "/metrics",
    "/info",
    "/docs",
    "/openapi.json",
    "/readiness",
    "/feedback/tokens/<token>",
}
PUBLIC |= {"/ui/<key>/<file>"}
# It belongs to no resource, and only names files that are public.
AUTHENTICATED_ONLY = {"/ui/<key>"}
# An invocation is looked up under its caller's identity, so a handler is asked only once it exists.
KEYED_BY_CALLER = re.compile(r".*/invocations/<invocation_id>(/cancel)?")
RUN = {"assistant_id": "probe", "input": {}}
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
BODIES = {
    "/threads/<thread_id>/commands": {"id": 1, "method": "run.start", "params": RUN},
    "/threads/<thread_id>/stream/events": {"channels": ["values"]},
    "/mcp": LIST_TOOLS,
    "/mcp/": LIST_TOOLS,
    "/a2a/<assistant_id>": {**LIST_TOOLS, "method": "tasks/get", "params": {"id": str(uuid4())}},
    "/invocations": {"message": "hi"},
    "/assistants": {"graph_id": "probe"},
    "/assistants/<assistant_id>/latest": {"version": 1},
    "/threads/prune": {"thread_ids": [str(uuid4())]},
    "/runs/batch": [RUN],
    "/runs/cancel": {"status": "all"},
    "/store/items": {"namespace": ["a"], "key": "k", "value": {}},
    "/store/items/search": {"namespace_prefix": []},
}


def walk(patterns, prefix="/"):
    for entry in patterns:
        route = prefix + str(entry.pattern).strip("^$")
        if not isinstance(entry, URLResolver):
            yield route, entry.callback
        elif entry.app_name != "admin":
            yield from walk(entry.url_patterns, route)


def example(route):
    path = re.sub(r"<[^>]+>", lambda _: str(uuid4()), route)
    assert routes.resolve(path) or routes.resolve(path, "websocket"), f"no example for {route}"
    return path


def requests():
    for route, view in walk(get_resolver().url_patterns):
        if not routes.is_public(view):
            for method in ("get", "post", "put", "patch", "delete"):
                if hasattr(view.view_class, method):
                    yield method, route


def refused(response):
    """JSON-RPC and the event protocol refuse inside a reply. 405 does nothing for anyone."""
    return response.status_code in (403, 405) or '"Forbidden"' in response.text


def test_only_the_listed_routes_are_public():
    everything = [
        *walk(get_resolver().url_patterns),
        *walk(get_resolver(routes.SOCKET_URLCONF).url_patterns),
    ]
    assert {route for route, view in everything if routes.is_public(view)} == PUBLIC


def test_every_other_route_needs_credentials(anonymous):
    statuses = {
        (m, route): anonymous.request(m, example(route)).status_code for m, route in requests()
    }
    assert len(statuses) > 40
    assert {request: status for request, status in statuses.items() if status != 401} == {}


def test_every_other_route_asks_the_handlers(sign_in):
    denied, answered = sign_in("denied"), {}
    for method, route in requests():
        body = BODIES.get(route, {**RUN, "schedule": "0 0 1 1 *", "checkpoint": {}})
        query = {"namespace": "a", "key": "k", "assistant_id": str(uuid4())}
        response = denied.raw.request(method, example(route), json=body, params=query)
        exempt = route in AUTHENTICATED_ONLY or KEYED_BY_CALLER.fullmatch(route)
        if not (refused(response) or exempt):
            answered[f"{method} {route}"] = response.status_code, response.text[:200]
    assert not answered, "\n".join(map(str, answered.items()))


def test_every_socket_needs_credentials(guarded):
    paths = [example(route) for route, _ in walk(get_resolver(routes.SOCKET_URLCONF).url_patterns)]
    for path in [*paths, "/no/such/socket"]:
        with pytest.raises(InvalidStatus, match="403"):
            connect(guarded.url.replace("http", "ws") + path, proxy=None)


def test_a_socket_serves_the_threads_owner_alone(guarded, alice, bob):
    path = f"/threads/{alice.threads.create()['thread_id']}/stream/events"
    command = {"id": 1, "method": "subscription.subscribe", "params": {"channels": ["values"]}}

    def opened(user):
        url = f"{guarded.url.replace('http', 'ws')}{path}?token={user.identity}"
        return connect(url, proxy=None, open_timeout=60)

    with opened(alice) as socket:
        socket.send(json.dumps(command))
        assert json.loads(socket.recv(60))["type"] == "success"
    with opened(bob) as socket:
        assert json.loads(socket.recv(60))["type"] == "error"
        with pytest.raises(ConnectionClosedError, match="4404"):
            socket.recv(60)
