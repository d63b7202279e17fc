"""The store as a graph sees it."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db.models import F
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore

from agentserver.store import config, items
from agentserver.store.errors import InvalidOperation
from agentserver.store.models import StoreItem
from agentserver.store.postgres import PostgresStore

LABELS = ["a", "ab", "a_", "%", "a b", "a-", "B", "é", "\\", "NULL", '{"}']
FIELDS = ["x", "0", "a__b", "c.d", "it's", '"', "%s", "\\", "é\n", ""]
LEAVES = [None, True, 2, 2.5, -3, "2", "", "%", "it's", [], [2], [2, "2"], [[2]]]


@pytest.fixture
def store():
    return PostgresStore(config.TtlSection())


def document(rng, depth=2):
    return {
        name: document(rng, depth - 1) if depth and rng.random() < 0.3 else rng.choice(LEAVES)
        for name in rng.sample(FIELDS, rng.randint(0, 6))
    }


def condition(rng, value):
    """A filter that is likely to match `value`, or nearly to."""
    wanted = {}
    for name in rng.sample(FIELDS, rng.randint(0, 2)):
        field = value.get(name) if rng.random() < 0.8 else rng.choice(LEAVES)
        if rng.random() < 0.4:
            field = {rng.choice(["$eq", "$ne"]): field}
        elif isinstance(field, dict):
            field = condition(rng, field)
        wanted[name] = field
    return wanted


def contents(found):
    return {(item.namespace, item.key): item.value for item in found}


def keys(store, *prefix, **options):
    return sorted(item.key for item in store.search(prefix, **options))


def age(root, minutes):
    StoreItem.objects.under([root]).update(expires_at=F("expires_at") - timedelta(minutes=minutes))


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_the_in_memory_store(store, root, seed):
    rng, model, values = random.Random(seed), InMemoryStore(), []

    def labels(choices=LABELS):
        return tuple(rng.choices(choices, k=rng.randint(0, 3)))

    for _ in range(200):
        namespace, key = (root, *labels()), rng.choice("kl")
        values.append(value := {**document(rng), "n": rng.randint(-5, 5) / 2})
        op = PutOp(namespace, key, value if rng.random() < 0.85 else None)
        store.batch([op]), model.batch([op])
        wanted = condition(rng, rng.choice(values))
        if rng.random() < 0.3:
            wanted["n"] = {rng.choice(["$gt", "$gte", "$lt", "$lte"]): rng.randint(-2, 2)}
        prefix = (root, *labels()[:1])
        ours, theirs = (each.search(prefix, filter=wanted, limit=999) for each in (store, model))
        assert contents(ours) == contents(theirs), wanted

    # The in-memory store goes on listing a namespace that was emptied.
    fresh = InMemoryStore()
    fresh.batch(PutOp(item.namespace, item.key, {}) for item in model.search((), limit=999))
    for _ in range(100):
        options = {
            "prefix": (root, *labels([*LABELS[:3], "*"])[:2]),
            "suffix": labels([*LABELS[-3:], "*"])[:2],
            "max_depth": rng.choice([None, 1, 2, 3]),
            "offset": rng.choice([0, 0, 2]),
            "limit": rng.choice([3, 100]),
        }
        assert store.list_namespaces(**options) == fresh.list_namespaces(**options), options


@pytest.mark.parametrize(
    "value",
    [*LEAVES[1:], False, 0, 0.0, {}, '{"a": 1}', "null", '"quoted"', "true", [None, {"a": [1]}]],
    ids=repr,
)
def test_any_json_value_comes_back_as_it_was_put(store, root, value):
    store.put((root,), "alone", value)
    store.batch([PutOp((root,), "batched", value), PutOp((root,), "deleted", None)])
    found = [store.get((root,), "alone"), *store.search((root,))]
    assert [repr(item.value) for item in found] == [repr(value)] * 3

    store.put((root,), "alone", None)
    assert keys(store, root) == ["batched"]


def test_a_value_that_json_lacks_is_stored_as_it_would_be_in_a_field(store, root):
    for key, value in {"nan": float("nan"), "tuple": (1, "a"), "nul": "a\0"}.items():
        store.put((root,), key, value)
    found = {item.key: item.value for item in store.search((root,))}
    assert found == {"nan": None, "tuple": [1, "a"], "nul": "a\ufffd"}


def test_a_value_that_is_no_object_is_filtered_as_an_object_with_no_fields(store, root):
    others = {"empty": {}, "list": [{"a": 1}], "name": "a", "number": 1, "text": '{"a": 1}'}
    for key, value in {"object": {"a": 1}, **others}.items():
        store.put((root,), key, value)
    for wanted in ({"a": 1}, {"a": {"$eq": 1}}, {"a": {"$gt": 0}}):
        assert keys(store, root, filter=wanted) == ["object"]
    for wanted in ({"a": None}, {"a": {"$ne": 1}}):
        assert keys(store, root, filter=wanted) == list(others)
    for wanted in ({"0": {"a": 1}}, {"a": {}}):
        assert keys(store, root, filter=wanted) == []


def test_a_batch_reads_before_it_writes_and_its_last_put_wins(store, root):
    namespace = (root,)
    store.put(namespace, "k", {"n": 0})
    ops = [PutOp(namespace, "k", None), GetOp(namespace, "k"), PutOp(namespace, "k", {"n": 2})]
    assert asyncio.run(store.abatch(ops))[1].value == {"n": 0}
    assert store.get(namespace, "k").value == {"n": 2}


def test_batches_in_opposite_orders_do_not_deadlock(store, root):
    def write(seed):
        rng = random.Random(seed)
        names = rng.sample(range(20), 20)
        store.batch(PutOp((root,), str(n), rng.choice([None, {"by": seed}])) for n in names)

    store.retries = False
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(60)))
    assert len({item.value["by"] for item in store.search((root,), limit=20)}) == 1


def test_ranges_compare_like_with_like(store, root):
    for key, value in {"number": 10, "date": "2030-01-02", "list": [10], "flag": True}.items():
        store.put((root,), key, {"v": value})
    assert keys(store, root, filter={"v": {"$gt": -1e300, "$lt": 1e300}}) == ["number"]
    assert keys(store, root, filter={"v": {"$gte": "2030-01-01"}}) == ["date"]
    assert keys(store, root, filter={"v": {"$lt": '" || @ != "'}}) == []


@pytest.mark.parametrize(
    "wanted", [{"v": {"$in": [1]}}, {"v": {"$gt": None}}, {str(n): n for n in range(201)}]
)
def test_a_filter_that_cannot_be_honoured_is_refused(store, root, wanted):
    with pytest.raises(InvalidOperation, match="filter"):
        store.search((root,), filter=wanted)


def test_names_may_be_longer_than_an_index_row(store, root):
    rng = random.Random(0)
    long = "".join(chr(rng.randrange(0x10000, 0x1F000)) for _ in range(5000))
    for ending in "ab":
        store.put((root, long + ending), long + ending, {long: long})
    assert store.get((root, long + "a"), long + "a").value == {long: long}
    assert keys(store, root, long + "b", filter={long: long}) == [long + "b"]
    assert keys(store, root, long) == []
    assert store.list_namespaces(prefix=(root, long + "a")) == [(root, long + "a")]


def test_unstorable_text_is_replaced(store, root):
    namespace, text = (root, "\ud800"), "a\x00\ud800"
    store.put(namespace, text, {text: text, "nan": float("nan")}, index=[text])
    clean = "a\ufffd\ufffd"
    assert store.get(namespace, text).value == {clean: clean, "nan": None}
    assert keys(store, *namespace, filter={text: text}) == [clean]
    assert store.list_namespaces(prefix=namespace, suffix=namespace) == [(root, "\ufffd")]


def test_the_default_ttl_applies_unless_the_put_gives_its_own(root):
    store = PostgresStore(config.TtlSection(default_ttl=10))
    store.put((root, "default"), "default", {})
    store.put((root,), "longer", {}, ttl=30)
    store.put((root,), "never", {}, ttl=None)
    age(root, 11)
    assert keys(store, root) == ["longer", "never"]
    assert store.get((root, "default"), "default") is None
    assert store.list_namespaces(prefix=(root,)) == [(root,)]


@pytest.mark.parametrize("configured", [True, False])
@pytest.mark.parametrize("asked", [None, True, False])
def test_reads_restart_the_ttl_as_asked_or_else_as_configured(root, configured, asked):
    store = PostgresStore(config.TtlSection(default_ttl=10, refresh_on_read=configured))
    for key in ("got", "searched", "unread"):
        store.put((root,), key, {"name": key})
    age(root, 6)
    store.get((root,), "got", refresh_ttl=asked)
    store.search((root,), filter={"name": "searched"}, refresh_ttl=asked)
    age(root, 6)
    refreshed = configured if asked is None else asked
    assert keys(store, root) == (["got", "searched"] if refreshed else [])


def test_a_put_over_an_expired_item_creates_a_new_one(store, root):
    store.put((root,), "k", {}, ttl=0)
    store.put((root,), "k", {})
    item = store.get((root,), "k")
    assert item.created_at == item.updated_at


@pytest.mark.parametrize("ttl", [-1, float("nan"), 1e300])
def test_an_impossible_ttl_is_refused(store, root, ttl):
    with pytest.raises(InvalidOperation, match="ttl"):
        store.put((root,), "k", {}, ttl=ttl)


def test_the_sweep_removes_expired_rows_batch_by_batch(store, root, monkeypatch):
    monkeypatch.setattr(items, "SWEEP_BATCH", 2)
    store.batch(PutOp((root,), str(n), {}, ttl=ttl) for n, ttl in enumerate([None, 9, *[0] * 5]))
    items.sweep()
    assert sorted(StoreItem.objects.under([root]).values_list("key", flat=True)) == ["0", "1"]
