"""A node that calls this server about the thread that it runs on."""

from uuid import uuid4

import pytest


def call(client, thread_id, way):
    given = {"seen": {"way": way}}
    return client.runs.wait(thread_id, "caller", input=given, raise_error=False)


@pytest.mark.parametrize("way", ["remote graph", "remote graph in process", "sync client", "wait"])
def test_a_run_that_would_wait_behind_its_caller_is_refused(client, thread_id, way):
    assert (
        "cannot wait for a run on its own thread"
        in call(client, thread_id, way)["__error__"]["message"]
    )
    assert len(client.runs.list(thread_id)) == 1


@pytest.mark.parametrize("way", ["join", "join stream", "join itself"])
def test_so_is_joining_one(client, thread_id, way):
    assert (
        "cannot wait for a run on its own thread"
        in call(client, thread_id, way)["__error__"]["message"]
    )


def test_a_node_may_queue_a_run_on_its_own_thread(client, thread_id):
    run_id = call(client, thread_id, "create")["seen"]
    assert client.runs.join(thread_id, run_id)["log"] == ["called"]


@pytest.mark.parametrize("way", ["wait", "sync client"])
def test_a_node_may_wait_on_another_thread(client, thread_id, way):
    other = client.threads.create()["thread_id"]

    given = {"seen": {"way": way, "thread_id": other}}
    assert client.runs.wait(thread_id, "caller", input=given)["seen"] == "returned"
    assert client.threads.get(other)["values"]["log"] == ["called"]


def test_a_run_of_another_server_may_wait_on_a_busy_thread_of_the_same_id(client, thread_id):
    client.runs.create(thread_id, "counting", input={}, config={"recursion_limit": 99})
    foreign = {"x-agentserver-calling-run": str(uuid4())}

    assert "seen" in client.runs.wait(thread_id, "witness", input={}, headers=foreign)
