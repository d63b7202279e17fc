"""With only `@auth.on.threads` set, no route lets one user reach another's thread.

Every route is either tried here, or listed as one that cannot name a thread.
"""

import json
from uuid import uuid4

import pytest
from django.urls import get_resolver

from tests.auth.test_url_table import PUBLIC, walk

SECRET = "purple-teapot"
RUN = {"assistant_id": "echo", "input": {"messages": ["hi"]}}
THREAD, RUNS = "/threads/<thread_id>", "/threads/<thread_id>/runs"
INVOCATIONS = "/assistants/<assistant_id>/invocations"


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def a2a_message(**ids):
    return {"messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "hi"}], **ids}


# The method, the route, and the body. `<name>` stands for an id of the owner's.
REACHING = [
    ("post", f"{RUNS}/crons", {**RUN, "schedule": "0 0 1 1 *"}),
    ("get", "/runs/crons/<cron_id>", None),
    ("patch", "/runs/crons/<cron_id>", {"input": {"messages": ["other"]}}),
    ("patch", "/runs/crons/<cron_id>", {"enabled": False}),
    ("delete", "/runs/crons/<cron_id>", None),
    *(("post", f"{RUNS}{way}", RUN) for way in ("", "/wait", "/stream")),
    ("get", RUNS, None),
    *(("get", f"{RUNS}/<run_id>{way}", None) for way in ("", "/join", "/stream")),
    *(("get", f"{RUNS}/<run_id>/{way}", None) for way in ("steps", "usage")),
    ("delete", f"{RUNS}/<run_id>", None),
    ("post", f"{RUNS}/<run_id>/cancel", None),
    ("post", "/runs/batch", [{**RUN, "thread_id": "<thread_id>"}]),
    ("post", "/runs/cancel", {"thread_id": "<thread_id>", "run_ids": ["<pending_id>"]}),
    ("post", "/threads", {"thread_id": "<thread_id>", "if_exists": "do_nothing"}),
    *(("get", f"{THREAD}{way}", None) for way in ("", "/stream", "/storage", "/history", "/state")),
    ("get", f"{THREAD}/messages", None),
    ("patch", THREAD, {"metadata": {"n": 1}}),
    ("delete", THREAD, None),
    ("post", f"{THREAD}/copy", None),
    ("post", f"{THREAD}/history", {}),
    ("post", f"{THREAD}/state", {"values": {"messages": ["edit"]}}),
    ("patch", f"{THREAD}/state", {"metadata": {"n": 1}}),
    ("post", f"{THREAD}/state/checkpoint", {"checkpoint": {"checkpoint_id": "<checkpoint_id>"}}),
    ("get", f"{THREAD}/state/<checkpoint_id>", None),
    ("post", f"{THREAD}/commands", {"id": 1, "method": "state.get"}),
    ("post", f"{THREAD}/commands", {"id": 1, "method": "run.start", "params": RUN}),
    ("post", f"{THREAD}/stream/events", {"channels": ["values"]}),
    *(
        (method, f"{base}{way}", body)
        for base in ("/invocations", INVOCATIONS)
        for method, way, body in [
            ("post", "", {"message": "hi"}),
            ("get", "/<invocation_id>", None),
            ("post", "/<invocation_id>/cancel", None),
        ]
    ),
    (
        "post",
        "/a2a/<assistant_id>",
        rpc("message/send", message=a2a_message(contextId="<thread_id>")),
    ),
    ("post", "/a2a/<assistant_id>", rpc("tasks/get", id="<task_id>")),
    ("post", "/a2a/<assistant_id>", rpc("tasks/resubscribe", id="<task_id>")),
    ("post", "/threads/prune", {"thread_ids": ["<thread_id>"]}),
]
# These succeed for anyone, on whatever that caller may see.
FILTERED = [
    *(
        ("post", f"/runs/crons/{way}", {"metadata": {"of": "<owner>"}})
        for way in ("search", "count")
    ),
    *(("post", f"/threads/{way}", {"metadata": {"of": "<owner>"}}) for way in ("search", "count")),
    ("post", "/runs/cancel", {"status": "all"}),
    ("delete", "/assistants/<assistant_id>", None),
]
# A feedback URL is public, since its token is the credential. Only a run's stream gives one out.
NAME_NO_THREAD = (
    *PUBLIC,
    *("/runs", "/runs/wait", "/runs/stream", "/runs/crons", "/runs/usage", "/mcp", "/mcp/"),
    *("/assistants", "/assistants/search", "/assistants/count"),
    *(f"/assistants/<assistant_id>/{way}" for way in ("versions", "latest", "graph", "schemas")),
    *("/assistants/<assistant_id>/subgraphs", "/assistants/<assistant_id>/subgraphs/<namespace>"),
    *("/store/items", "/store/items/search", "/store/namespaces", "/ui/<key>"),
    *("/.well-known/agent-card.json", "/a2a/<assistant_id>/.well-known/agent-card.json"),
)


class Owner:
    """A user with a thread, and with everything that can lead to it."""

    def __init__(self, deployment, route, body):
        self.deployment, self.name = deployment, f"owner-{uuid4().hex}"
        headers = {"authorization": self.name}
        client, http = deployment.client(headers=headers), deployment.http(headers=headers)
        marked, wanted = {"of": self.name, "note": SECRET}, f"{route} {body}"
        thread_id = client.threads.create(metadata=marked)["thread_id"]
        client.runs.wait(thread_id, "echo", input={"messages": [SECRET]})
        self.ids = ids = {"owner": self.name, "thread_id": thread_id, "assistant_id": "echo"}
        ids["run_id"] = client.runs.list(thread_id)[0]["run_id"]
        ids["checkpoint_id"] = client.threads.get_state(thread_id)["checkpoint_id"]
        ids["cron_id"] = client.crons.create_for_thread(
            thread_id, "echo", schedule="0 0 1 1 *", input={"messages": [SECRET]}, metadata=marked
        )["cron_id"]
        if route.endswith("/cancel"):
            pending = client.runs.create(thread_id, "echo", input={}, after_seconds=3600)
            ids["run_id"] = ids["pending_id"] = pending["run_id"]
        if "invocations" in route:
            answer = http.post("/invocations?agent_session_id=s", json={"message": SECRET})
            ids["invocation_id"] = answer.headers["x-agent-invocation-id"]
        if "<task_id>" in wanted:
            sent = rpc("message/send", message=a2a_message(contextId=thread_id))
            ids["task_id"] = http.post("/a2a/echo", json=sent).json()["result"]["id"]
        if route == "/assistants/<assistant_id>":
            ids["assistant_id"] = client.assistants.create("echo")["assistant_id"]
            client.runs.wait(thread_id, ids["assistant_id"], input={"messages": ["hi"]})

    def rows(self):
        return self.deployment.sql(
            """
            SELECT t.thread_id, t.updated_at,
                ARRAY(SELECT r::text FROM runs_run r WHERE r.thread_id = t.thread_id ORDER BY 1),
                ARRAY(SELECT c::text FROM crons_cron c WHERE c.thread_id = t.thread_id ORDER BY 1)
            FROM threads_thread t WHERE metadata->>'owner' = %s ORDER BY 1
            """,
            [self.name],
        )

    def ask(self, user, method, route, body):
        """The status, and the text unless it is a stream that need not end."""
        text = json.dumps([route, body])
        for name, value in self.ids.items():
            text = text.replace(f"<{name}>", value)
        path, body = json.loads(text)
        http = self.deployment.http(headers={"authorization": user, "x-agent-user-id": self.name})
        query = {"agent_session_id": "s", "delete_threads": "true"}
        with http.stream(method, path, json=body, params=query) as reply:
            is_stream = "event-stream" in reply.headers.get("content-type", "")
            return reply.status_code, "" if is_stream else reply.read().decode().strip()


def succeeded(status, text):
    return status < 300 and '"error":{' not in text and '"type":"error"' not in text


def test_every_route_is_in_the_table():
    served = {
        (method, route)
        for route, view in walk(get_resolver().url_patterns)
        for method in ("get", "post", "put", "patch", "delete")
        if hasattr(view.view_class, method) and route not in NAME_NO_THREAD
    }
    about_the_assistant = {(method, "/assistants/<assistant_id>") for method in ("get", "patch")}
    assert served - about_the_assistant == {row[:2] for row in REACHING + FILTERED}


@pytest.mark.parametrize(("method", "route", "body"), REACHING)
def test_only_the_owner_gets_through(threads_only, method, route, body):
    owner = Owner(threads_only, route, body)
    before = owner.rows()
    status, text = owner.ask("stranger", method, route, body)
    assert not succeeded(status, text) and status < 500 and SECRET not in text
    assert owner.rows() == before
    assert succeeded(*owner.ask(owner.name, method, route, body))


@pytest.mark.parametrize(("method", "route", "body"), FILTERED)
def test_a_stranger_finds_and_changes_nothing(threads_only, method, route, body):
    owner = Owner(threads_only, route, body)
    before = owner.rows()
    _, text = owner.ask("stranger", method, route, body)
    assert text in ("", "[]", "0")
    assert owner.rows() == before
    if method != "delete":  # The assistant is gone by now.
        assert owner.ask(owner.name, method, route, body)[1] != text or owner.rows() != before
