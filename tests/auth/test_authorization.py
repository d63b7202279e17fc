import json
from uuid import uuid4

import pytest

PROBE = {"assistant_id": "probe", "input": {}}


def found_by(user, verdict):
    headers = {"x-private-filter": json.dumps({"owner": user.identity, **verdict})}
    return sorted(thread["metadata"]["name"] for thread in user.threads.search(headers=headers))


def test_filters_compare_whole_values_and_take_keys_literally(alice):
    odd = "it's__%\"0"
    for name, value in {
        "one": ["a"],
        "two": ["a", "b"],
        "text": "a",
        "map": {"a": 1, "b": 2},
    }.items():
        alice.threads.create(metadata={"name": name, odd: value, "0": value})
    for key in (odd, "0"):
        assert found_by(alice, {key: ["a"]}) == found_by(alice, {key: {"$eq": ["a"]}}) == ["one"]
        assert found_by(alice, {key: "a"}) == ["text"]
        assert found_by(alice, {key: {"a": 1}}) == []
        assert found_by(alice, {key: {"b": 2, "a": 1}}) == ["map"]
        assert found_by(alice, {key: {"$contains": "a"}}) == ["one", "two"]
        assert found_by(alice, {key: {"$contains": ["b", "a"]}}) == ["two"]


@pytest.mark.parametrize("verdict", [{"owner": {"$ne": "x"}}, {"$or": []}, "yes"])
def test_a_verdict_that_is_not_understood_allows_nothing(alice, verdict):
    headers = {"x-private-filter": json.dumps(verdict)}
    assert alice.raw.post("/threads/search", json={}, headers=headers).status_code == 500


def test_a_run_makes_no_lasting_thread_for_one_who_may_not_create_threads(sign_in):
    guest = sign_in("guest")
    absent = guest.raw.post(f"/threads/{uuid4()}/runs", json={**PROBE, "if_not_exists": "create"})
    kept = guest.raw.post("/runs", json={**PROBE, "on_completion": "keep"})
    assert (absent.status_code, kept.status_code) == (403, 403)
    assert "result" in guest.runs.wait(None, "probe", input={})
    assert guest.threads.count() == 0


def test_naming_anothers_thread_in_the_options_reaches_only_ones_own(alice, bob):
    foreign, own = alice.threads.create()["thread_id"], bob.threads.create()["thread_id"]
    alice.runs.wait(foreign, "probe", input={"given": "alice's"})
    before = alice.threads.get_history(foreign)
    named = {"thread_id": foreign}
    for options in [{"config": {"configurable": named}}, {"config": named}, {"context": named}]:
        values = bob.runs.wait(own, "probe", input={}, **options)
        assert values["result"]["configurable"]["thread_id"] == own
    checkpoint = before[0]["checkpoint"]
    for path, body in [
        ("runs/wait", {**PROBE, "checkpoint": checkpoint}),
        ("state/checkpoint", {"checkpoint": checkpoint}),
        ("state", {"values": {"given": "bob's"}, "checkpoint": checkpoint}),
        ("history", {"checkpoint": named, "before": {"configurable": checkpoint}}),
    ]:
        response = bob.raw.post(f"/threads/{own}/{path}", json=body)
        assert response.status_code < 500 and "alice's" not in response.text
    assert alice.threads.get_history(foreign) == before


def test_the_user_cannot_be_forged_through_context_config_or_headers(alice, bob):
    claim = {"user_id": bob.identity, "langgraph_auth_user_id": bob.identity, "tone": "warm"}
    assistant = alice.assistants.create("probe", context=claim)["assistant_id"]
    for result in [
        alice.runs.wait(None, "probe", input={}, context=claim),
        alice.runs.wait(None, assistant, input={}),
    ]:
        # The context is the app's own, where `user_id` may name a customer, say.
        assert result["result"].pop("context") == {"user_id": bob.identity, "tone": "warm"}
        assert result["result"]["configurable"]["user_id"] == alice.identity
        assert bob.identity not in json.dumps(result)
    for result in [
        alice.runs.wait(None, "probe", input={}, config={"configurable": claim}),
        alice.runs.wait(None, "probe", input={}, config=claim),
        alice.runs.wait(None, "probe", input={}, headers=claim),
    ]:
        seen = result["result"]["configurable"]
        assert (seen["user_id"], seen["tone"]) == (alice.identity, "warm")
        assert bob.identity not in json.dumps(result)


def test_idempotent_replay_is_per_user_and_needs_the_thread_still(alice, bob):
    thread_id = alice.threads.create()["thread_id"]

    def post(user):
        return user.raw.post(f"/threads/{thread_id}/runs/wait", json=PROBE, headers=key)

    key = {"Idempotency-Key": uuid4().hex}
    assert post(alice).json() == post(alice).json()
    assert post(bob).status_code == 404
    alice.threads.update(thread_id, metadata={"owner": bob.identity})
    assert post(alice).status_code == 404


def test_a_finished_stateless_run_stays_its_owners(alice, bob):
    run = alice.runs.create(None, "probe", input={"given": "alice's"}, stream_resumable=True)
    thread_id, path = run["thread_id"], f"/threads/{run['thread_id']}/runs/{run['run_id']}"
    assert alice.raw.get(f"{path}/join").json()["given"] == "alice's"
    assert [bob.raw.get(f"{path}/{how}").status_code for how in ("join", "stream")] == [404, 404]
    assert bob.raw.post("/threads", json={"thread_id": thread_id}).status_code == 409
    takeover = bob.raw.post(f"/threads/{thread_id}/runs", json={**PROBE, "if_not_exists": "create"})
    assert takeover.status_code == 404


def test_prune_with_one_foreign_id_changes_nothing(alice, bob):
    ids = [user.threads.create()["thread_id"] for user in (alice, bob)]
    assert bob.raw.post("/threads/prune", json={"thread_ids": ids}).status_code == 404
    assert (alice.threads.count(), bob.threads.count()) == (1, 1)


def test_deleting_an_assistant_with_its_threads_spares_those_of_others(alice, bob):
    assistant_id = alice.assistants.create("probe")["assistant_id"]
    for user in (alice, bob):
        user.threads.create(metadata={"assistant_id": assistant_id})
    alice.assistants.delete(assistant_id, delete_threads=True)
    assert (alice.threads.count(), bob.threads.count()) == (0, 1)


def test_a_stream_does_not_outlive_its_thread_into_anothers(guarded, alice, bob):
    thread_id = alice.threads.create()["thread_id"]
    with alice.raw.stream("GET", f"/threads/{thread_id}/stream") as stream:
        # As if another process had deleted it while Redis was away: nothing is announced.
        guarded.sql("DELETE FROM threads_thread WHERE thread_id = %s", [thread_id])
        bob.threads.create(thread_id=thread_id)
        bob.runs.wait(thread_id, "probe", input={"given": "bob's"})
        assert "event:" not in stream.read().decode()
