"""One thread, spoken to in the event protocol."""

import json
import time
from contextlib import contextmanager
from uuid import uuid4

PATIENCE_SECONDS = 90


class Wire:
    def __init__(self, http):
        self.http, self.thread_id = http, str(uuid4())

    def command(self, method, **params):
        envelope = {"id": 1, "method": method, "params": params}
        return self.http.post(f"/threads/{self.thread_id}/commands", json=envelope).json()

    def start(self, graph, input, **params):
        started = self.command("run.start", assistant_id=graph, input=input, **params)
        return started["result"]["run_id"]

    def finish(self, graph, input, **params):
        run_id = self.start(graph, input, **params)
        self.http.get(f"/threads/{self.thread_id}/runs/{run_id}/join").raise_for_status()
        return run_id

    @contextmanager
    def listening(self, *channels, headers=None, **filters):
        path, body = (
            f"/threads/{self.thread_id}/stream/events",
            {"channels": ["lifecycle", *channels]},
        )
        with self.http.stream("POST", path, json=body | filters, headers=headers) as response:
            response.raise_for_status()
            yield _events(response)

    def heard(self, phase, *channels, **filters):
        with self.listening(*channels, **filters) as events:
            return until(events, phase)


def _events(response):
    deadline = time.monotonic() + PATIENCE_SECONDS
    for line in response.iter_lines():  # Heartbeats keep this turning.
        assert time.monotonic() < deadline, "an event never arrived"
        if line.startswith("data:"):
            yield json.loads(line[5:])


def until(events, phase):
    taken = []
    for event in events:
        taken.append(event)
        if phases([event]) == [phase]:
            return taken
    raise AssertionError("the stream closed")


def data(events, method):
    return [event["params"]["data"] for event in events if event.get("method") == method]


def phases(events):
    return [each["event"] for each in data(events, "lifecycle")]
