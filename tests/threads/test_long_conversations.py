"""Messages and history are read a page at a time."""

import httpx
import pytest

TEXTS = [f"{n} " + "x" * 300 for n in range(99)]


@pytest.fixture
def read(client, http, thread_id):
    """Reads a page of a conversation of 100 messages, as their texts and the next cursor."""
    client.runs.wait(thread_id, "echo", input={"messages": TEXTS})

    def read(**params):
        response = http.get(f"/threads/{thread_id}/messages", params=params).raise_for_status()
        texts = [message["content"] for message in response.json()]
        return texts, response.headers.get("X-Pagination-Next")

    return read


def remove(client, thread_id, *places):
    held = client.threads.get(thread_id)["values"]["messages"]
    removals = [{"type": "remove", "id": held[at]["id"], "content": ""} for at in places]
    client.threads.update_state(thread_id, {"messages": removals})


def test_pages_give_each_message_once_while_the_conversation_grows(client, http, thread_id, read):
    seen, cursor = read(limit=23)
    while cursor:
        client.runs.wait(thread_id, "echo", input={"messages": ["more"]})
        texts, cursor = read(limit=23, before=cursor)
        seen += texts
    assert seen == [f"echo: {TEXTS[-1]}", *reversed(TEXTS)]

    newest = http.get(f"/threads/{thread_id}/messages")
    assert newest.json() == client.threads.get(thread_id)["values"]["messages"][:-51:-1]
    assert newest.headers["X-Pagination-Total"] == "108"


def test_a_cursor_follows_its_message_or_says_that_it_is_gone(client, http, thread_id, read):
    _, cursor = read(limit=10)
    remove(client, thread_id, *range(30), 88)
    texts, older = read(limit=3, before=cursor)
    assert texts == [TEXTS[89], TEXTS[87], TEXTS[86]]
    assert read(limit=100, before=older) == (TEXTS[85:29:-1], None)

    remove(client, thread_id, -10)
    assert http.get(f"/threads/{thread_id}/messages", params={"before": cursor}).status_code == 409


def test_any_list_can_be_paged_and_anything_else_is_empty(client, http, thread_id):
    path = f"/threads/{thread_id}/messages"
    assert http.get(path).json() == []
    client.runs.wait(thread_id, "steps", input={"label": "a"})
    first = http.get(path, params={"key": "log", "limit": 2})
    rest = http.get(path, params={"key": "log", "before": first.headers["X-Pagination-Next"]})
    assert (first.json(), rest.json()) == (["a:three", "a:two"], ["a:one"])
    assert [http.get(path, params={"key": key}).json() for key in ("label", "\0")] == [[], []]
    for wrong in ("limit=0", "before=7", f"before={'9' * 30}.{'0' * 16}"):
        assert http.get(f"{path}?{wrong}").status_code == 422


def test_a_long_history_is_the_same_as_its_short_pages(client, thread_id):
    for _ in range(4):
        client.runs.wait(thread_id, "steps", input={})
    states = client.threads.get_history(thread_id, limit=7)
    while page := client.threads.get_history(thread_id, limit=7, before=states[-1]["checkpoint"]):
        states += page
    assert len(states) == 20

    for limit in (10, 11, 20, 1000):
        assert client.threads.get_history(thread_id, limit=limit) == states[:limit]
    steps = client.threads.get_history(thread_id, limit=99, metadata={"source": "loop"})
    assert steps == [state for state in states if state["metadata"]["source"] == "loop"]
    at = states[3]["checkpoint"]
    assert client.threads.get_history(thread_id, limit=99, checkpoint=at) == [states[3]]


def test_a_history_that_fails_late_is_cut_short(shared_deployment, client, http, thread_id):
    for _ in range(3):
        client.runs.wait(thread_id, "steps", input={})
    shared_deployment.sql(
        "UPDATE checkpoints_checkpoint SET body = 'damaged' WHERE thread_id = %s"
        " AND parent_id IS NULL",
        [thread_id],
    )
    assert len(client.threads.get_history(thread_id, limit=10)) == 10
    with pytest.raises(httpx.TransportError):
        http.get(f"/threads/{thread_id}/history?limit=100")
    client.threads.delete(thread_id)
