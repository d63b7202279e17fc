"""Run these with `pytest examples/django`."""

import pytest


@pytest.mark.parametrize("item", ["teapot", "kettle"])
def test_each_test_begins_with_no_orders(agentserver_client, item):
    values = agentserver_client.runs.wait(None, "orders", input={"item": item})
    assert values["confirmed_orders"] == 1
