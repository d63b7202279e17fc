"""Every route in `/docs` has a summary, and an example that works as it is."""

import json
import re

from agentserver.serving.examples import FIRST_STEPS, PLACEHOLDERS, START
from tests.console.support import paused, say

# This project has several graphs and no UI. tests/browser/test_react.py sends these examples.
ELSEWHERE = ("/ui/", "/invocations")


def routes(http):
    paths = http.get("/openapi.json").json()["paths"]
    return [(method, path, each) for path, item in paths.items() for method, each in item.items()]


def example(method, path, operation, ids):
    """The arguments of the request that Try it out sends, with `ids` for the placeholders."""
    given = {"path": {}, "query": {}, "header": {}}
    for parameter in operation.get("parameters", []):
        assert "example" in parameter or not parameter.get("required"), (path, parameter["name"])
        if (value := parameter.get("example", parameter["schema"].get("default"))) is not None:
            given[parameter["in"]][parameter["name"]] = value
    request = {"method": method, "url": path.format(**given["path"]), "params": given["query"]}
    if body := operation.get("requestBody"):
        request["json"] = body["content"]["application/json"]["example"]
    text = json.dumps(request)
    for name, placeholder in PLACEHOLDERS.items():
        if placeholder in text:
            text = text.replace(placeholder, ids(name))
    return json.loads(text)


def assert_works(http, request):
    with http.stream(**request) as response:
        is_endless = "/runs/" not in request["url"] and "stream" in request["url"]
        text = "" if is_endless and response.is_success else response.read().decode()
    assert response.is_success, (request, text)
    # Runs, JSON-RPC and the event protocol each report a failure inside a 200.
    assert not re.search(r'"__error__"|event: error|"error":\{"code"|^\{"type":"error"', text), (
        request
    )


class Made(dict):
    """What a person would have made before a route, each made when it is first needed."""

    def __init__(self, client, http, path):
        self.client, self.http, self.path = client, http, path

    def __missing__(self, name):
        self[name] = getattr(self, name)()
        return self[name]

    def thread_id(self):
        return paused(self.client, "agent", say("Hello"))

    def run_id(self):
        if self.path.endswith("/cancel"):
            return self.client.runs.create(self["thread_id"], "agent", after_seconds=999)["run_id"]
        return self.client.runs.list(self["thread_id"])[0]["run_id"]

    def checkpoint_id(self):
        return self.client.threads.get_state(self["thread_id"])["checkpoint_id"]

    def assistant_id(self):
        return self.client.assistants.create("agent")["assistant_id"]

    def cron_id(self):
        return self.client.crons.create("agent", schedule="@yearly", input=say("Hi"))["cron_id"]

    def invocation_id(self):
        invoked = self.http.post("/assistants/agent/invocations", json={"message": "Hello"})
        return invoked.headers["x-agent-invocation-id"]

    def feedback_url(self):
        events = self.client.runs.stream(None, "agent", input=say("Hi"), feedback_keys=["good"])
        return [event.data["good"] for event in events if event.event == "feedback"][0]


def test_every_route_has_a_short_summary(http):
    wrong = [
        (method, path, operation.get("summary"))
        for method, path, operation in routes(http)
        if not 0 < len(operation.get("summary", "")) <= 90
    ]
    assert not wrong


def test_every_example_works(client, http):
    for method, path, operation in routes(http):
        if not path.startswith(ELSEWHERE):
            made = Made(client, http, path)
            request = example(method, path, operation, made.__getitem__)
            if path.startswith("/feedback/"):
                request["url"] = made["feedback_url"]
            assert_works(http, request)


def test_the_first_steps_come_first(http):
    assert http.get("/openapi.json").json()["tags"][0]["name"] == START
    assert tuple(route[:2] for route in routes(http) if START in route[2]["tags"]) == FIRST_STEPS
