from functools import cached_property
from pathlib import Path
from uuid import uuid4

import pytest

from tests.console.support import Staff, add_staff, say
from tests.harness import Deployment, eventually
from tests.providers.mock import MockProvider


@pytest.fixture(scope="session")
def provider():
    with MockProvider() as mock:
        yield mock


@pytest.fixture(scope="session")
def deployment(provider):
    env = {"MOCK_PROVIDER_URL": provider.url, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    env |= {"LANGGRAPH_AES_KEY": "k" * 32, "AGENTSERVER_LEASE_SECONDS": 5}
    with Deployment(Path(__file__).parent / "app/langgraph.json", env=env) as started:
        add_staff(started, "audrey", "Auditor")
        started.start()
        yield started


@pytest.fixture
def url(deployment):
    return deployment.url


@pytest.fixture(scope="session")
def auditor(deployment):
    return Staff(deployment, "audrey")


class Turn:
    """A run on a new thread, for an assistant of its own so that its totals are its own too."""

    def __init__(self, deployment, client, http, graph, text, context, **options):
        self.deployment, self.client, self.http = deployment, client, http
        self.assistant_id = client.assistants.create(graph, context=context)["assistant_id"]
        self.thread_id = client.threads.create()["thread_id"]
        run = client.runs.create(self.thread_id, self.assistant_id, input=say(text), **options)
        self.run_id, self.path = run["run_id"], f"/threads/{self.thread_id}/runs/{run['run_id']}"

    @cached_property
    def result(self):
        return self.http.get(f"{self.path}/join").json()

    def join(self):
        assert self.result is not None
        return self

    def cancel(self, action="interrupt"):
        self.client.runs.cancel(self.thread_id, self.run_id, wait=True, action=action)

    def status(self):
        return self.http.get(self.path).json()["status"]

    def steps(self, kind=None):
        found = self.http.get(f"{self.path}/steps").raise_for_status().json()
        return [step for step in found if kind in (None, step["kind"])]

    def outline(self):
        """Each step as its path from the top, and its status."""
        paths = {None: ""}
        for step in (steps := self.steps()):
            paths[step["step_id"]] = f"{paths[step['parent_id']]}/{step['name']}"
        return [(paths[step["step_id"]][1:], step["status"]) for step in steps]

    def usage(self):
        return self.http.get(f"{self.path}/usage").raise_for_status().json()

    def totals(self):
        query = """SELECT sum(calls), sum(input_tokens), sum(output_tokens)
                   FROM run_steps_usagetotal WHERE assistant_id = %s"""
        return self.deployment.sql(query, [self.assistant_id])[0]


@pytest.fixture
def start(deployment, client, http):
    def start_a_turn(graph, text, model="home-made", guard=None, **options):
        context = {"model": model, "guard": guard}
        return Turn(deployment, client, http, graph, text, context, **options)

    return start_a_turn


@pytest.fixture
def slow(provider):
    """A city whose forecast waits until the test ends, or sets `provider.released[city]`."""
    yield (city := f"Slow{uuid4().hex}")
    provider.released[city].set()


@pytest.fixture
def until_asked(provider, slow):
    return lambda: eventually(lambda: slow in provider.released)
