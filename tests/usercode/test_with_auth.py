"""What handlers, factories and custom routes receive when auth is on."""

import asyncio
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
from langgraph.config import get_store
from langgraph_sdk import Auth
from starlette.requests import Request

from agentserver.auth.authenticator import Authenticator
from agentserver.auth.callers import AuthCache
from tests.harness import Deployment


@pytest.fixture(scope="module")
def guarded():
    with Deployment(Path(__file__).parent / "app/guarded.json") as deployment:
        deployment.start()
        yield deployment


@pytest.fixture
def name():
    return uuid4().hex


@pytest.fixture
def ada(guarded, name):
    return guarded.client(headers={"authorization": name, "x-tenant": "ACME"})


@pytest.fixture
def own(ada, name):
    return ada.threads.create(metadata={"owner": name})["thread_id"]


@pytest.fixture
def asked(ada, name):
    return lambda action: ada.store.get_item(["asked", name], action)["value"]


def test_a_node_gets_the_contexts_user_id_and_the_callers_identity(ada, name):
    seen = ada.runs.wait(None, "witness", input={}, context={"user_id": "customer-7"})["seen"]
    assert (seen["context"]["user_id"], seen["configurable"]["user_id"]) == ("customer-7", name)


def test_a_run_handler_sees_the_user_and_may_edit_header_values(ada, name, own, asked):
    assert ada.runs.wait(own, "tenant", input={})["seen"] == "acme"

    given = asked("threads.create_run")["kwargs"]["config"]["configurable"]
    assert (given["x-tenant"], given["langgraph_auth_user_id"]) == ("ACME", name)
    (run,) = ada.runs.list(own)
    assert not {"x-tenant", "langgraph_auth_user"} & run["kwargs"]["config"]["configurable"].keys()


def test_a_factory_gets_header_values_for_every_use(ada, own):
    assistant_id = ada.assistants.create("tenant")["assistant_id"]
    assert "serve" in [node["id"] for node in ada.assistants.get_graph(assistant_id)["nodes"]]

    ada.runs.wait(own, "tenant", input={"seen": "fail"}, raise_error=False)
    assert ada.threads.get(own)["values"]["seen"] == "fail"

    ada.threads.update_state(own, {"seen": 1}, as_node="serve")
    assert ada.threads.get_state(own)["values"]["seen"] == 1
    assert ada.threads.get_history(own)[0]["values"]["seen"] == 1
    assert "x-tenant" not in ada.threads.get(own)["config"]["configurable"]


def test_one_who_may_not_read_a_thread_cannot_wait_or_stream_on_it(guarded, ada, own):
    bob = guarded.client(headers={"authorization": "bob"})

    with pytest.raises(httpx.HTTPStatusError, match="not found|404"):
        bob.runs.wait(own, "witness", input={})
    with pytest.raises(httpx.HTTPStatusError, match="not found|404"):
        list(bob.runs.stream(own, "witness", input={}))
    assert ada.runs.list(own) == []


def test_a_cancel_handler_is_told_which_runs(ada, own, asked):
    run_id = ada.runs.create(own, "witness", input={}, after_seconds=600)["run_id"]
    ada.runs.cancel(own, run_id)
    assert asked("threads.update")["metadata"] == {"run_ids": [run_id], "status": None}

    ada.runs.cancel_many(status="pending")
    assert asked("threads.update") == {
        "thread_id": None,
        "action": "interrupt",
        "metadata": {"run_ids": None, "status": "pending"},
    }


def test_a_crons_handlers_find_a_config(ada, name, own, asked):
    ada.crons.create_for_thread(own, "witness", schedule="0 0 1 1 *", input={})

    assert asked("crons.create")["payload"]["config"] == {"configurable": {}}
    given = asked("threads.create_run")["kwargs"]["config"]["configurable"]
    assert given["langgraph_auth_user_id"] == name


def test_an_update_handler_finds_unsent_keys_and_they_change_nothing(ada, asked):
    made = ada.assistants.create("witness", name="Kept", context={"tone": "warm"})

    updated = ada.assistants.update(made["assistant_id"], description="New")

    assert asked("assistants.update").items() >= {"name": None, "config": {}}.items()
    assert (updated["name"], updated["context"]) == ("Kept", {"tone": "warm"})


def test_authenticate_gets_a_custom_routes_path_params(ada, name):
    user = ada.http.get("/teams/red/me")
    assert (user["identity"], user["path_params"]) == (name, {"team": "red"})


def identity_from(handler, **scope):
    rules = Auth()
    rules.authenticate(handler)
    authenticator = Authenticator(rules, AuthCache())
    return lambda: asyncio.run(authenticator.caller(Request({"type": "http", **scope}))).identity


def test_authenticate_finds_the_store_without_a_custom_app():
    assert identity_from(lambda: "ada" if get_store() is not None else None)() == "ada"


def test_an_earlier_middlewares_user_is_no_cache_key():
    class Visitor:
        name = "ada"

    visitor = Visitor()
    identity = identity_from(lambda user: user.name, user=visitor)
    assert identity() == "ada"

    visitor.name = "bob"  # As when the next user is given the same address.
    assert identity() == "bob"
