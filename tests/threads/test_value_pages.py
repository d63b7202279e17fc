"""The thread's own copy of its values: what is stored, read, sliced and found."""

from random import Random
from uuid import uuid4

import orjson
import pytest
from django.db import transaction

from agentserver import db
from threads import access, operations, snapshots, values
from threads.models import Thread, ValuePage

ITEMS = [{"n": n, "text": "x" * (500 if n % 11 else 5000)} for n in range(45)]
STATE = {
    "small": 1,
    "files": {f"{-n}.md": {"size": n, "text": "y" * 900} for n in range(30)},
    "report": "z" * 9000,
    "document": {"title": "t", "inside": {"log": ITEMS, "long": "w" * 3000}, "after": None},
    "log": ITEMS,
    "numbers": list(range(5000)),
}


def record(thread_id, held):
    with transaction.atomic():
        thread = access.lock(thread_id)
        snapshots.record(thread, snapshots.Summary.at_end(held, "checkpoint"), {})
        snapshots.save(thread)


def thread_with(held):
    operations.insert(thread_id := uuid4(), {})
    record(thread_id, held)
    return thread_id


def in_first_format(items):
    thread_id, count = thread_with({"log": []}), len(items) // 4
    for number in range(count):
        page = items[number * 4 : number * 4 + 4]
        ValuePage.objects.create(thread_id=thread_id, key="log", number=number, items=page)
    paged = {"log": [count, "a digest"]} if count else {}
    Thread.objects.filter(pk=thread_id).update(
        values={"log": items[count * 4 :]}, paged_lists=paged
    )
    return thread_id


def as_json(thread_id):
    thread = access.find(thread_id, whole=True)
    assert orjson.dumps(values.whole(thread, to_send=True)) == orjson.dumps(values.whole(thread))
    return orjson.dumps(values.whole(thread))


def page_versions(thread_id):
    query = "SELECT id, xmin::text FROM threads_valuepage WHERE thread_id = %(id)s"
    return set(db.execute(query, {"id": thread_id}))


@pytest.mark.parametrize("store", [lambda items: thread_with({"log": items}), in_first_format])
@pytest.mark.parametrize("length", [0, 3, 12, 45])
def test_a_slice_is_what_the_whole_list_has_there(store, length):
    thread_id = store(items := ITEMS[:length])
    for before in (None, 0, 1, 7, 8, 20, 44, 1000):
        for limit in (1, 7, 100):
            found = values.list_slice(thread_id, "log", before, limit)
            assert found == (items[:before][-limit:], length)


@pytest.mark.parametrize("held", [{}, {"log": "text"}, {"log": {"a": "x" * 9000}}, [1], None])
def test_what_is_no_list_has_no_slice(held):
    assert values.list_slice(thread_with(held), "log", None, 10) == ([], 0)
    assert values.list_slice(uuid4(), "log", None, 10) == ([], 0)


def test_values_read_back_in_order_whatever_came_before():
    thread_id, chance = in_first_format(ITEMS), Random(1)
    assert as_json(thread_id) == orjson.dumps({"log": ITEMS})
    choices = [*STATE.values(), ITEMS[:20], ITEMS[3:], dict(list(STATE["files"].items())[::2])]
    for held in [STATE] + [
        {key: chance.choice(choices) for key in chance.sample(list(STATE), 4)} for _ in range(30)
    ]:
        record(thread_id, held)
        assert as_json(thread_id) == orjson.dumps(held)
    record(thread_id, {})
    assert not page_versions(thread_id)


def test_only_the_pages_that_changed_are_written():
    before = page_versions(thread_id := thread_with(STATE))
    record(thread_id, {**STATE, "small": 2})
    assert page_versions(thread_id) == before
    record(thread_id, {**STATE, "files": {**STATE["files"], "-7.md": {"text": "Y" * 900}}})
    assert len(page_versions(thread_id) - before) == 1
    assert len(orjson.dumps(Thread.objects.get(pk=thread_id).values)) < 16_000


@pytest.mark.parametrize(
    "wanted",
    [
        {"report": STATE["report"]},
        {"report": None},
        {"report": ""},
        {"files": {"0.md": {"size": 0}, "-29.md": {}}},
        {"files": {"0.md": {"size": 1}}},
        {"files": {}, "log": [], "small": 1},
        {"files": []},
        {"document": {"inside": {"log": [{"n": 1}, {"n": 30}, {"n": 44}], "long": "w" * 3000}}},
        {"document": {"inside": {"log": [{"n": 1}, {"n": 99}]}}},
        {"document": {"log": [{"n": 1}]}},
        {"document": {"after": None}, "numbers": [4999, 0]},
        {"log": {"n": 1}},
    ],
    ids=range(12),
)
def test_a_search_finds_what_jsonb_containment_would(wanted):
    both = {"whole": orjson.dumps(STATE).decode(), "wanted": orjson.dumps(wanted).decode()}
    ((expected,),) = db.execute("SELECT %(whole)s::jsonb @> %(wanted)s::jsonb", both)
    found = Thread.objects.filter(values.containing(wanted), pk=thread_with(STATE))
    assert found.exists() == expected
