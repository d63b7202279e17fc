"""What clients receive from a graph, and what its output schema keeps from them."""

import json

import pytest
from langgraph.pregel.remote import RemoteGraph

from agentserver import compat

QUESTION = {"question": "why"}
ALL = {"question": "why", "scratch": "PRIVATE too", "answer": "42"}


@pytest.mark.parametrize("graph", ["private", "private_made"])
def test_wait_gives_the_output_and_reads_give_the_state(client, thread_id, graph):
    assert client.runs.wait(thread_id, graph, input=QUESTION) == {"answer": "42"}
    assert client.runs.wait(None, graph, input=QUESTION) == {"answer": "42"}

    (run,) = client.runs.list(thread_id)
    assert client.runs.join(thread_id, run["run_id"]) == ALL
    assert client.threads.get(thread_id)["values"] == ALL
    assert client.threads.get_state(thread_id)["values"] == ALL
    assert client.threads.get_history(thread_id)[0]["values"] == ALL


def test_values_and_updates_carry_only_the_output(client, thread_id):
    parts = list(
        client.runs.stream(
            thread_id,
            "private",
            input=QUESTION,
            stream_mode=["values", "updates"],
            stream_subgraphs=True,
        )
    )

    assert [part.data for part in parts if part.event == "values"] == [{"answer": "42"}]
    assert ("updates", {"answer": {"answer": "42"}}) in [part[:2] for part in parts]
    assert any(part.event.startswith("updates|inner:") for part in parts)
    assert "PRIVATE" not in json.dumps(parts)


def test_a_threads_stream_carries_only_the_output(client, http, thread_id):
    list(
        client.runs.stream(thread_id, "private", input=QUESTION, stream_mode=["values", "updates"])
    )

    assert_only_output(
        http, "GET", f"/threads/{thread_id}/stream", "run_done", headers={"Last-Event-ID": "-"}
    )


@pytest.mark.skipif(not compat.v3_events.available, reason="Needs the event protocol")
def test_the_event_protocol_carries_only_the_output(http, thread_id):
    start = {
        "id": 1,
        "method": "run.start",
        "params": {"assistant_id": "private", "input": QUESTION},
    }
    http.post(f"/threads/{thread_id}/commands", json=start).raise_for_status()

    wanted = {"channels": ["values", "updates", "lifecycle"], "since": 0}
    assert_only_output(
        http, "POST", f"/threads/{thread_id}/stream/events", '"data":{"answer":"42"}', json=wanted
    )


def assert_only_output(http, method, path, ending, **request):
    received = ""
    with http.stream(method, path, **request) as response:
        for line in response.iter_lines():
            received += line
            if ending in line:
                break
    assert '{"answer":"42"}' in received and "PRIVATE" not in received


def test_remote_graph_and_mcp_give_the_output(url, http):
    assert RemoteGraph("private", url=url).invoke(QUESTION) == {"answer": "42"}

    call = {"name": "private", "arguments": QUESTION}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    response = http.post("/mcp", json=request, headers={"Accept": "application/json"})
    assert response.json()["result"]["structuredContent"] == {"answer": "42"}


def test_a_paused_run_gives_its_interrupt_and_no_private_state(client, thread_id):
    paused = client.runs.wait(thread_id, "private", input={"question": "pause"})

    assert [each["value"] for each in paused.pop("__interrupt__")] == ["Sure?"]
    assert paused == {}


def test_a_run_that_never_starts_gives_no_private_state(client, http, thread_id):
    client.runs.wait(thread_id, "private_made", input=QUESTION)
    delayed = {"assistant_id": "private_made", "input": QUESTION, "after_seconds": 600}

    with http.stream("POST", f"/threads/{thread_id}/runs/wait", json=delayed) as waiting:
        http.post(waiting.headers["content-location"] + "/cancel").raise_for_status()
        assert json.loads(waiting.read()) == {"answer": "42"}


def test_callback_events_are_named_for_the_graph(client):
    _, first, *_ = client.runs.stream(None, "witness", input={}, stream_mode="events")
    assert (first.data["event"], first.data["name"]) == ("on_chain_start", "witness")


@pytest.mark.parametrize("graph", ["counting", "limited"])
def test_callback_events_do_not_change_the_recursion_limit(client, graph):
    def ending(*modes):
        parts = client.runs.stream(None, graph, input={}, stream_mode=["values", *modes])
        last = [part.data for part in parts if part.event in ("values", "error")][-1]
        return last.get("error"), last.get("log"), last.get("seen", {}).get("recursion_limit")

    assert ending("events") == ending()


def test_a_runs_metadata_includes_its_configs(client, thread_id):
    config = {"metadata": {"team": "red", "shift": "late"}}
    run = client.runs.create(
        thread_id, "witness", input={}, config=config, metadata={"team": "blue"}
    )
    assert run["metadata"].items() >= {"team": "blue", "shift": "late"}.items()
    assert run["kwargs"]["config"]["metadata"] == run["metadata"]


def test_a_subgraphs_whole_messages_come_under_the_plain_names(client):
    parts = client.runs.stream(
        None, "nested", input={"messages": []}, stream_mode="messages", stream_subgraphs=True
    )
    assert [part.event for part in parts] == ["metadata", "messages/metadata", "messages/complete"]


def test_a_debug_checkpoint_names_that_of_a_subgraphs_task(client, thread_id):
    parts = client.runs.stream(thread_id, "nested", input={"messages": []}, stream_mode="debug")
    checkpoints = [part.data["payload"] for part in parts if part.data.get("type") == "checkpoint"]

    (task,) = checkpoints[1]["tasks"]
    assert task["checkpoint"] == {"thread_id": thread_id, "checkpoint_ns": f"inner:{task['id']}"}


def test_a_thread_shows_its_error_until_it_recovers(client, thread_id):
    error = client.runs.wait(thread_id, "private", input={}, raise_error=False)["__error__"]

    assert client.threads.get(thread_id)["error"] == error
    assert client.threads.search(ids=[thread_id], select=["error"]) == [{"error": error}]
    assert client.http.post(f"/threads/{thread_id}/copy", json=None)["error"] == error

    client.runs.wait(thread_id, "private", input=QUESTION)
    assert client.threads.get(thread_id)["error"] is None
