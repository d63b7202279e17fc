"""Bad input is a 4xx that names the field. It is never a 500, and it changes nothing."""

from http import HTTPStatus
from uuid import uuid4

import pytest

RUN = {"assistant_id": "script", "input": {}}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("assistant_id", 7),
        ("metadata", []),
        ("context", "text"),
        ("config", {"configurable": []}),
        ("config", {"recursion_limit": 0}),
        ("config", {"tags": "one"}),
        ("config", {"configurable": {"checkpoint_id": 5}}),
        ("command", {"goto": [{"input": 1}]}),
        ("command", {"update": [["only a key"]]}),
        ("command", "resume"),
        ("checkpoint", {"checkpoint_map": {"": "x"}}),
        ("interrupt_before", [1]),
        ("stream_mode", [["values"]]),
        ("stream_mode", {}),
        ("stream_subgraphs", {}),
        ("after_seconds", -1),
        ("after_seconds", 1e300),
        ("after_seconds", "nan"),
        ("webhook", 5),
    ],
    ids=str,
)
def test_a_mistyped_run_option_is_named(http, thread_id, field, value):
    response = http.post(f"/threads/{thread_id}/runs", json={**RUN, field: value})
    assert response.status_code == 422
    assert field in response.json()["detail"]
    assert http.get(f"/threads/{thread_id}/runs").json() == []


@pytest.mark.parametrize(
    ("path", "body", "detail"),
    [
        ("/threads/search", {"ids": [0] * 1001}, "ids: Ensure this field has no more than 1000"),
        ("/threads/search", {"ids": [0] * 1000}, "ids.0: Must be a valid UUID."),
        ("/threads", {"supersteps": [{"updates": [0] * 40}] * 40}, "supersteps: At most 1000"),
        ("/runs", {**RUN, "config": {"tags": [0] * 1001}}, "config.tags: Ensure this field has no"),
        ("/runs", {**RUN, "stream_mode": [0] * 1001}, "stream_mode: Ensure this field has no"),
        (
            "/runs",
            {**RUN, "checkpoint": {"checkpoint_map": dict.fromkeys(range(1001), 0)}},
            "checkpoint.checkpoint_map: Must have at most 1000 keys.",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_long_list_is_refused_without_checking_each_item(http, path, body, detail):
    response = http.post(path, json=body)
    assert response.status_code == 422
    (problem,) = response.json()["detail"].split("; ")
    assert problem.startswith(detail)


@pytest.mark.parametrize(
    ("query", "status", "detail"),
    [
        ("a=1&" * 1001, 422, "query: At most 1000 parameters."),
        ("a" * 17_000, 400, "The URL or a header is longer than 16384 bytes."),
    ],
    ids=["many", "long"],
)
def test_an_outsized_query_is_explained(http, thread_id, query, status, detail):
    response = http.get(f"/threads/{thread_id}/state?{query}")
    assert (response.status_code, response.json()) == (status, {"detail": detail})


@pytest.mark.parametrize("text", [b'"\\ud800"', b"NaN", b"-Infinity", b"1e999", b'"\xc3("'])
def test_what_json_does_not_allow_is_422(http, text):
    response = http.post(
        "/runs/wait", content=b'{"assistant_id": "script", "input": {"text": %s}}' % text
    )
    assert (response.status_code, "JSON" in response.json()["detail"]) == (422, True)


def test_nul_becomes_the_replacement_character_everywhere(client, thread_id):
    odd, kept = {"k\0": "a\0b\\u0000"}, {"k\ufffd": "a\ufffdb\\u0000"}
    result = client.runs.wait(thread_id, "script", input={"kept": odd}, metadata=odd, context=odd)
    (run,) = client.runs.list(thread_id)
    assert result["kept"] == run["kwargs"]["context"] == kept
    assert run["metadata"].items() >= kept.items()
    assert client.threads.search(metadata=odd) == []


@pytest.mark.parametrize("bad", ["..", "%2e%2e", "a%2Fstate", "%00", "1%20OR%201", "%ff"])
def test_a_strange_id_reaches_nothing(http, thread_id, bad):
    for path in (
        f"/threads/{bad}/state",
        f"/assistants/{bad}/graph",
        f"/threads/{thread_id}/runs/{bad}/join",
    ):
        assert http.get(path).status_code in (404, 422), path
    assert http.get(f"/threads/{thread_id}%2Fstate").status_code == 422


def test_filter_keys_are_data(client):
    keys = ["it's", 'a"b', "%s", "%(x)s", "a__contains", "a\\"]
    thread_id = client.threads.create(metadata=dict.fromkeys(keys, "%"))["thread_id"]
    for key in keys:
        assert [found["thread_id"] for found in client.threads.search(metadata={key: "%"})] == [
            thread_id
        ]
        assert client.threads.count(values={key: ["%"]}) == 0


def test_no_option_reaches_another_thread(client, thread_id):
    other = client.threads.create()["thread_id"]
    client.runs.wait(other, "script", input={"text": "theirs"})
    theirs = client.threads.get_state(other)
    forged = {
        "thread_id": other,
        "configurable": {"thread_id": other, "__pregel_checkpointer": None},
    }
    assert client.runs.wait(thread_id, "script", input={}, config=forged) == {"log": ["done"]}
    with pytest.raises(Exception, match="CheckpointNotFound"):
        client.runs.wait(thread_id, "script", input={}, checkpoint=theirs["checkpoint"])
    assert client.threads.get_state(thread_id)["values"] == {"log": ["done"]}
    assert client.threads.get_state(other) == theirs


def test_an_edit_that_fails_leaves_nothing_behind(client, http, thread_id):
    client.runs.wait(thread_id, "script", input={})
    history = client.threads.get_history(thread_id)
    for body, status in [
        ({"values": {"log": "not a list"}}, 400),
        ({"values": {}, "checkpoint_id": str(uuid4())}, 404),
        ({"values": {}, "checkpoint": {"checkpoint_ns": "nowhere"}}, 400),
    ]:
        assert http.post(f"/threads/{thread_id}/state", json=body).status_code == status
    assert client.threads.get_history(thread_id) == history

    steps = [{"updates": [{"as_node": node, "values": {}}]} for node in ("act", "nowhere")]
    body = {"thread_id": str(uuid4()), "metadata": {"graph_id": "script"}, "supersteps": steps}
    assert http.post("/threads", json=body).status_code == 400
    assert http.get(f"/threads/{body['thread_id']}").status_code == 404


def test_a_batch_with_one_bad_run_starts_none(client, http):
    before = client.threads.count()
    response = http.post("/runs/batch", json=[RUN, {"assistant_id": str(uuid4())}])
    assert (response.status_code, client.threads.count()) == (404, before)


@pytest.mark.parametrize(
    "bad",
    [
        {"input": {"log": "not a list"}},
        {"command": {"update": {"log": "not a list"}}},
        {"command": {"update": [["text", "one"], ["text", "two"]]}},
    ],
    ids=str,
)
def test_what_a_reducer_refuses_fails_the_run_and_spares_the_thread(client, thread_id, bad):
    client.runs.wait(thread_id, "script", input={})
    assert "__error__" in client.runs.wait(thread_id, "script", raise_error=False, **bad)
    assert client.threads.get_state(thread_id)["values"] == {"log": ["done"]}
    assert client.runs.wait(thread_id, "script", input={}) == {"log": ["done", "done"]}


def test_a_refusal_has_its_standard_reason_phrase(http):
    reply = http.post("/threads/search", json={"limit": 0})
    assert (reply.status_code, reply.reason_phrase) == (422, HTTPStatus(422).phrase)
