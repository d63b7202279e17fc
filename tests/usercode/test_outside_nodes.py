"""The store and the runtime, for code that runs when no node does."""

import pytest


@pytest.mark.parametrize(("context", "way"), [(None, "plain_way"), ({"tone": "warm"}, "warm_way")])
def test_an_edit_gives_the_next_edge_its_store_and_context(client, thread_id, context, way):
    client.runs.wait(thread_id, "routed", input={}, context=context)
    client.store.put_item(["routes"], thread_id, {"plain": "plain_way", "warm": "warm_way"})

    client.threads.update_state(thread_id, {"seen": 1}, as_node="begin")

    assert client.threads.get_state(thread_id)["next"] == [way]


def test_so_do_a_new_threads_supersteps(client):
    supersteps = [{"updates": [{"values": {"seen": 1}, "as_node": "begin"}]}]
    thread = client.threads.create(graph_id="routed", supersteps=supersteps)
    assert client.threads.get_state(thread["thread_id"])["values"]["seen"] == 1


@pytest.mark.parametrize("path", ["/motto", "/motto/sync"])
def test_custom_routes_and_the_lifespan_find_the_store(http, path):
    assert http.get(path).json() == {"text": "Open all hours"}
