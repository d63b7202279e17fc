import json
from uuid import uuid4

import httpx

from tests.harness import eventually


class Session:
    """One user talking to `chat` in one session."""

    def __init__(self, url, user="ada", name=None, root="/assistants/chat/invocations"):
        self.name, self.root = name or str(uuid4()), root
        headers = {"authorization": f"Bearer {user}"}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=120)

    def post(self, message, headers=None, **fields):
        body = {"message": message, **fields}
        query = {"agent_session_id": self.name}
        return self.http.post(self.root, params=query, json=body, headers=headers)

    def say(self, message, **fields):
        """The reply of a blocking turn, which the graph writes as JSON."""
        return json.loads(self.post(message, **fields).raise_for_status().json()["response"])

    def submit(self, message, **fields):
        return self.post(message, background=True, **fields).raise_for_status().json()["id"]

    def hold(self, directory, verb="hold"):
        invocation_id = self.submit(f"{verb} {directory}")
        eventually((directory / "holding").exists)
        return invocation_id

    def get(self, invocation_id):
        return self.http.get(f"{self.root}/{invocation_id}")

    def cancel(self, invocation_id):
        return self.http.post(f"{self.root}/{invocation_id}/cancel")

    def ended(self, invocation_id):
        def if_over():
            envelope = self.get(invocation_id).raise_for_status().json()
            return envelope["status"] not in ("queued", "in_progress") and envelope

        return eventually(if_over, timeout=180)

    def thread_id(self):
        wanted = {"metadata": {"agent_session_id": self.name}}
        (thread,) = self.http.post("/threads/search", json=wanted).json()
        return thread["thread_id"]


def answer(paused, output):
    return [
        {
            "type": "function_call_output",
            "call_id": paused["output"][0]["call_id"],
            "output": output,
        }
    ]


def question(paused):
    return json.loads(paused["output"][0]["arguments"])["value"]
