"""Semantic search in process, where the size at which the index takes over can be lowered."""

import asyncio
import json
import random

import pytest
from django.db import connection
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from agentserver.background import eventloop
from agentserver.project.env import ConfigError
from agentserver.store import config, vectors
from agentserver.store.embedding import Embedder
from agentserver.store.errors import EmbeddingFailed
from agentserver.store.management.commands import reembed
from agentserver.store.models import StoreItem
from agentserver.store.postgres import PostgresStore

DIMS = 6


def scatter(texts, dims=DIMS):
    generators = map(random.Random, texts)
    return [[rng.gauss(0, 1) for _ in range(dims)] for rng in generators]


async def scatter_later(texts):
    await asyncio.sleep(0)
    return scatter(texts)


def indexed(embed, dims=DIMS):
    vectors.prepare(dims, replace=True)
    index = config.IndexSection(dims=dims, embed="given", fields=["text", "parts[*]"])
    return PostgresStore(config.TtlSection(), Embedder(index, embed))


def ranking(store, root, **options):
    return {item.key: item.score for item in store.search((root,), **options)}


@pytest.fixture(autouse=True)
def no_vectors_left():
    yield
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE IF EXISTS store_vector")


@pytest.mark.parametrize("exact_up_to", [0, 1000])
def test_ranks_as_the_in_memory_store_does(root, monkeypatch, exact_up_to):
    monkeypatch.setattr(vectors, "EXACT_UP_TO", exact_up_to)
    store = indexed(scatter)
    model = InMemoryStore(index={"dims": DIMS, "embed": scatter, "fields": ["text", "parts[*]"]})
    for each in (store, model):
        each.batch(
            PutOp((root,), str(n), {"text": str(n), "parts": [f"{n}a", f"{n}b"], "lot": n % 7})
            for n in range(30)
        )
    for options in ({}, {"offset": 10}, {"filter": {"lot": 3}}, {"limit": 50}):
        ours, theirs = (ranking(each, root, query="q", **options) for each in (store, model))
        assert list(ours) == list(theirs)
        assert ours == pytest.approx(theirs, abs=1e-5)


def test_a_filtered_search_fills_its_page_from_far_behind_the_nearest(root, monkeypatch):
    monkeypatch.setattr(vectors, "EXACT_UP_TO", 0)
    store = indexed(lambda texts: [[1, float(text), 0, 0, 0, 0] for text in texts])
    store.batch(PutOp((root,), str(n), {"text": n / 500, "far": n >= 1490}) for n in range(1500))
    store.put((root,), "unindexed", {"text": 0, "far": True}, index=False)
    found = ranking(store, root, query="0", filter={"far": True}, limit=11)
    assert list(found) == [*map(str, range(1490, 1500)), "unindexed"]
    assert found["unindexed"] is None


def test_an_item_with_many_vectors_takes_one_place_on_the_page(root, monkeypatch):
    monkeypatch.setattr(vectors, "EXACT_UP_TO", 0)
    store = indexed(lambda texts: [[1, float(text), 0, 0, 0, 0] for text in texts])
    store.put((root,), "many", {"parts": [n / 100 for n in range(100)]})
    store.put((root,), "one", {"text": 5})
    assert list(ranking(store, root, query="0", limit=2)) == ["many", "one"]


@pytest.mark.parametrize("dims", [3072, 4096])
def test_vectors_may_be_wider_than_a_full_precision_index(root, monkeypatch, dims):
    monkeypatch.setattr(vectors, "EXACT_UP_TO", 0)
    store = indexed(lambda texts: scatter(texts, dims), dims)
    store.batch(PutOp((root,), text, {"text": text}) for text in "abc")
    assert ranking(store, root, query="b", limit=1) == pytest.approx({"b": 1})


def test_values_that_are_no_objects_are_embedded_and_embedded_again(root):
    store = indexed(scatter)
    store.put((root,), "text", '{"text": "a"}', index=["$"])
    store.put((root,), "zero", 0, index=["$"])
    store.put((root,), "list", ["a", "b"], index=["[*]"])
    store.put((root,), "has no such field", '{"text": "a"}')

    def check():
        for key, query in {"text": json.dumps('{"text": "a"}'), "zero": "0", "list": "b"}.items():
            assert ranking(store, root, query=query, limit=1) == pytest.approx({key: 1})
        assert ranking(store, root, query="a")["has no such field"] is None

    check()
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM store_vector")
    reembed._embed(store.embedder, list(StoreItem.objects.under([root])))
    check()


def test_a_zero_vector_scores_zero(root):
    store = indexed(lambda texts: [[float(text)] * DIMS for text in texts])
    store.batch(PutOp((root,), text, {"text": text}) for text in ("-1", "0", "1"))
    assert list(ranking(store, root, query="1").values()) == pytest.approx([1, 0, -1])


@pytest.mark.parametrize("embed", [scatter, scatter_later])
def test_sync_methods_work_on_the_event_loops_own_thread(root, embed):
    store = indexed(embed)

    async def node():
        store.put((root,), "sync", {"text": "a"})
        await store.aput((root,), "async", {"text": "b"})
        return list(ranking(store, root, query="a"))

    assert eventloop.spawn(node()).result(60) == ["sync", "async"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([[1.0]], "1 dimensions"),
        ([], "0 vectors"),
        ([[1e99] * DIMS], "finite"),
        (None, "TypeError"),
    ],
)
def test_a_failed_embedding_names_its_cause_and_loses_nothing(root, given, cause):
    indexed(scatter).put((root,), "k", {"text": "old"})
    with pytest.raises(EmbeddingFailed, match=cause):
        indexed(lambda texts: given).put((root,), "k", {"text": "new"})
    assert ranking(indexed(scatter), root, query="old") == pytest.approx({"k": 1})


def test_changed_dims_are_refused():
    vectors.prepare(DIMS)
    with pytest.raises(ConfigError, match="dims is 7, but the stored vectors have 6"):
        vectors.prepare(7)
