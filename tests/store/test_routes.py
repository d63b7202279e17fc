"""The /store routes of an app with an index and a default TTL."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from html import escape
from pathlib import Path

import pytest

from agentserver.store.models import item_id
from tests.console.support import Staff, add_staff
from tests.harness import Deployment, eventually

POOL_SIZE = 3


@pytest.fixture(scope="module")
def deployment():
    config = Path(__file__).parent / "app/langgraph.json"
    with Deployment(config, env={"LANGGRAPH_POSTGRES_POOL_MAX_SIZE": POOL_SIZE}) as started:
        started.start()
        yield started


@pytest.fixture
def url(deployment):
    return deployment.url


@pytest.fixture
def scores(client, root):
    def search(query, **options):
        found = client.store.search_items([root], query=query, **options)["items"]
        return {item["key"]: item["score"] and round(item["score"], 2) for item in found}

    return search


def test_ranks_by_cosine_with_unindexed_items_last(client, root, scores):
    client.store.put_item([root], "skipped", {"text": "cat"}, index=False)
    for key, text in {"half": "cat and dog", "same": "a cat", "none": "tea"}.items():
        client.store.put_item([root], key, {"text": text, "title": "cat"})
    ranking = [("same", 1), ("half", 0.71), ("none", 0), ("skipped", None)]
    assert list(scores("cat").items()) == ranking
    assert list(scores("cat", offset=2).items()) == ranking[2:]
    assert scores("cat", filter={"text": "tea"}, limit=1) == {"none": 0}


def test_a_put_may_choose_fields_and_the_best_counts(client, root, scores):
    value = {"text": "dog", "title": "cat", "parts": [{"body": "tea"}, {"body": "fish"}]}
    client.store.put_item([root], "k", value, index=["title", "parts[*].body"])
    assert [scores(word)["k"] for word in ("cat", "fish", "dog")] == [1, 1, 0]


def test_the_index_follows_updates_and_deletes(client, root, scores):
    for key in ("changed", "unindexed", "deleted"):
        client.store.put_item([root], key, {"text": "cat"})
    client.store.put_item([root], "changed", {"text": "dog"})
    client.store.put_item([root], "unindexed", {})
    client.store.delete_item([root], "deleted")
    assert scores("cat") == {"changed": 0, "unindexed": None}


def test_graphs_and_routes_share_one_index(client, root, scores):
    client.store.put_item([root], "by api", {"text": "dog"})
    job = {"namespace": [root], "save": {"by graph": "tea"}, "query": "dog"}
    assert client.runs.wait(None, "notes", input=job)["found"] == ["by api", "by graph"]
    assert list(scores("tea")) == ["by graph", "by api"]


def test_clients_and_staff_read_any_value_that_a_graph_stored(deployment, client, root):
    values = {"text": '{"a": 1}', "empty": "", "zero": 0, "no": False, "list": [1, {"a": None}]}
    client.runs.wait(None, "notes", input={"namespace": [root], "values": values})
    add_staff(deployment, "audrey", "Auditor")
    auditor = Staff(deployment, "audrey")

    found = client.store.search_items([root], query="cat")["items"]
    assert {item["key"]: item["value"] for item in found} == values
    for key, value in values.items():
        assert repr(client.store.get_item([root], key)["value"]) == repr(value)
        page = auditor.get(f"store/storeitem/{item_id([root], key)}/")
        assert f"<pre>{escape(json.dumps(value, indent=2))}</pre>" in page.text


def test_a_failed_embedding_is_502_and_keeps_the_old_value(client, http, root):
    client.store.put_item([root], "k", {"text": "cat"})
    body = {"namespace": [root], "key": "k", "value": {"text": "fail"}}
    assert http.put("/store/items", json=body).status_code == 502
    assert client.store.get_item([root], "k")["value"] == {"text": "cat"}


def test_slow_embeddings_hold_up_no_other_request(client, root, tmp_path):
    gates = [tmp_path / str(n) for n in range(POOL_SIZE + 1)]
    with ThreadPoolExecutor(len(gates)) as pool:
        puts = [
            pool.submit(client.store.put_item, [root], gate.name, {"text": f"wait {gate}"})
            for gate in gates
        ]
        eventually(lambda: all(gate.exists() for gate in gates))
        assert client.store.search_items([root])["items"] == []
        for gate, put in zip(gates, puts, strict=True):
            gate.unlink()
            put.result()


def test_the_default_ttl_applies_unless_null_or_another_is_given(deployment, http, root):
    for key, ttl in {"default": {}, "never": {"ttl": None}, "own": {"ttl": 5}}.items():
        http.put("/store/items", json={"namespace": [root], "key": key, "value": {}, **ttl})
    stored = deployment.sql("SELECT key, ttl FROM store_item WHERE namespace[1] = %s", [root])
    assert dict(stored) == {"default": timedelta(hours=1), "never": None, "own": timedelta(0, 300)}


def test_the_scheduler_removes_expired_items(deployment, client, root):
    client.store.put_item([root], "kept", {"text": "cat"})
    client.store.put_item([root], "expired", {"text": "cat"}, ttl=0.001)
    keys = "SELECT key FROM store_item WHERE namespace[1] = %s"
    eventually(lambda: deployment.sql(keys, [root]) == [("kept",)])


def test_nul_becomes_the_replacement_character_everywhere(client, root, scores):
    client.store.put_item([root, "\0"], "\0", {"text": "a\0b"})
    item = client.store.get_item([root, "\0"], "\0")
    assert (item["key"], item["value"]) == ("\ufffd", {"text": "a\ufffdb"})
    assert scores("\0", filter={"text": "a\0b"}) == {"\ufffd": 1}


@pytest.mark.parametrize(
    "bad",
    [
        {"ttl": "soon"},
        {"ttl": "nan"},
        {"ttl": -1},
        {"ttl": 1e300},
        {"index": "text"},
        {"index": [1]},
        {"key": 1},
        {"value": "text"},
        {"namespace": "a"},
        {"namespace": [None]},
        {"namespace": ["a"] * 101},
    ],
)
def test_a_bad_put_is_refused_by_name(http, bad):
    response = http.put("/store/items", json={"namespace": ["a"], "key": "k", "value": {}, **bad})
    assert response.status_code == 422
    assert response.json()["detail"].startswith(*bad)


@pytest.mark.parametrize(
    ("path", "bad"),
    [
        ("items/search", {"filter": []}),
        ("items/search", {"filter": {"n": {"$gt": {}}}}),
        ("items/search", {"namespace_prefix": ["a.b"]}),
        ("items/search", {"offset": -1}),
        ("namespaces", {"suffix": [""]}),
        ("namespaces", {"max_depth": 10**30}),
    ],
)
def test_a_bad_search_is_refused(http, path, bad):
    assert http.post(f"/store/{path}", json=bad).status_code == 422
