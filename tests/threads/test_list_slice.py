from uuid import uuid4

import pytest
from django.db import transaction

from threads import access, operations, snapshots, values


def thread_with(held):
    operations.insert(thread_id := uuid4(), {})
    with transaction.atomic():
        thread = access.lock(thread_id)
        snapshots.record(thread, snapshots.Summary.at_end(held, "checkpoint"), {})
        snapshots.save(thread)
    return thread_id


@pytest.mark.parametrize("length", [0, 3, 16, 45])
def test_a_slice_is_what_the_whole_list_has_there(length):
    items = [{"n": n, "text": "x" * 500} for n in range(length)]
    thread_id = thread_with({"log": items, "other": items[::-1]})
    for before in (None, 0, 1, 7, 8, 20, 44, 1000):
        for limit in (1, 7, 100):
            found = values.list_slice(thread_id, "log", before, limit)
            assert found == (items[:before][-limit:], length)


@pytest.mark.parametrize("held", [{}, {"log": "text"}, {"log": {"a": "x" * 9000}}, [1], None])
def test_what_is_no_list_has_no_slice(held):
    assert values.list_slice(thread_with(held), "log", None, 10) == ([], 0)
    assert values.list_slice(uuid4(), "log", None, 10) == ([], 0)
