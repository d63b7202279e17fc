"""Run these with `pytest examples/agent`."""

import pytest


def ask(client, text):
    thread_id = client.threads.create()["thread_id"]
    return thread_id, client.runs.wait(thread_id, "agent", input={"messages": [text]})


def test_an_order_is_looked_up_with_no_approval(agentserver_client):
    _, values = ask(agentserver_client, "Where is order 42?")
    assert "delivered on Monday" in values["messages"][-1]["content"]


@pytest.mark.parametrize(("decision", "is_refunded"), [("approve", True), ("reject", False)])
def test_a_refund_waits_for_a_decision(agentserver_client, decision, is_refunded):
    thread_id, _ = ask(agentserver_client, "Refund order 42")
    (waiting,) = agentserver_client.threads.search(status="interrupted")
    assert waiting["thread_id"] == thread_id

    answer = {"resume": {"decisions": [{"type": decision}]}}
    values = agentserver_client.runs.wait(thread_id, "agent", command=answer)
    assert ("is refunded" in values["messages"][-1]["content"]) == is_refunded
